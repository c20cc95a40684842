#include "backends/cpu/family.h"

namespace upflow::cpu {

// Each is defined in the file of its name in kernels/.

std::span<const Family* const> AllFamilies() {
  static constexpr std::initializer_list<const Family*> kFamilies = {};
  return kFamilies;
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
