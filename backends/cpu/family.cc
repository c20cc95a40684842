#include "backends/cpu/family.h"

namespace upflow::cpu {

bool Family::StartsFrom(const Node& node) const {
  const std::string word = node.domain.empty() ? node.op : node.domain + "." + node.op;
  for (size_t at = ops.find(word); at != std::string_view::npos; at = ops.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || ops[at - 1] == ' ') && (end == ops.size() || ops[end] == ' ')) return true;
  }
  return false;
}

Result<const Family*> FamilyOf(const kit::KernelSpec& spec) {
  // The runtime's conversions between layouts come without a recipe.
  const std::string name = spec.recipe.empty() ? "copy" : spec.recipe.substr(0, spec.recipe.find(' '));
  for (const Family* family : AllFamilies()) {
    if (family->name == name) return family;
  }
  return Unsupported("the CPU backend has no kernel with the recipe \"{}\"", spec.recipe);
}

std::string_view NoteOf(const kit::KernelSpec& spec) {
  const size_t space = spec.recipe.find(' ');
  return space == std::string::npos ? "" : std::string_view(spec.recipe).substr(space + 1);
}

}  // namespace upflow::cpu
