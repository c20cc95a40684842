#include "backends/cpu/native/key_table.h"

#include <cmath>
#include <functional>

#include "backends/cpu/native/numbers.h"

namespace upflow::cpu {
namespace {

auto Spells(const Tensor& keys, std::string_view text) {
  return [texts = keys.data<StringRef>(), text](int64_t position) { return texts[position].view() == text; };
}

}  // namespace

KeyTable::KeyTable(Tensor keys, OfEqualKeys wins)
    : keys_(std::move(keys)), has_floats_(IsFloat(keys_.dtype())), positions_(keys_.count()) {
  for (int64_t done = 0, count = keys_.count(); done < count; ++done) {
    const int64_t index = wins == OfEqualKeys::kFirst ? done : count - 1 - done;
    if (keys_.dtype() == DType::kString) {
      const std::string_view text = keys_.data<StringRef>()[index].view();
      positions_.Insert(std::hash<std::string_view>()(text), Spells(keys_, text), index);
    } else {
      positions_.Insert(CodeOfNumber(keys_.dtype(), keys_.data(), index), CodeTable::AnyPosition, index);
    }
  }
}

int64_t KeyTable::Find(DType dtype, const void* elements, int64_t index) const {
  if (dtype == DType::kString) return Find(static_cast<const StringRef*>(elements)[index].view());
  return positions_.Find(CodeOfNumber(dtype, elements, index), CodeTable::AnyPosition);
}

int64_t KeyTable::Find(std::string_view text) const {
  return positions_.Find(std::hash<std::string_view>()(text), Spells(keys_, text));
}

uint64_t KeyTable::CodeOfNumber(DType dtype, const void* elements, int64_t index) const {
  if (!has_floats_) return LoadInt(dtype, elements, index);
  const double x = LoadDouble(dtype, elements, index);
  return std::isnan(x) ? INT64_MAX : OrderKeyOf(x);
}

}  // namespace upflow::cpu
