#include "backends/reference/key_index.h"

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

namespace upflow::reference {
namespace {

int64_t NumberAt(const Tensor& tensor, int64_t index) {
  if (!IsFloat(tensor.dtype())) return tensor.IntAt(index);
  const double value = tensor.DoubleAt(index) + 0.0;  // Adding zero turns -0 into 0.
  return std::bit_cast<int64_t>(std::isnan(value) ? std::numeric_limits<double>::quiet_NaN() : value);
}

template <class Map>
int64_t PositionIn(const Map& positions, typename Map::key_type key) {
  const auto found = positions.find(key);
  return found != positions.end() ? found->second : KeyIndex::kAbsent;
}

}  // namespace

KeyIndex::KeyIndex(Tensor keys, OfEqualKeys wins) : keys_(std::move(keys)) {
  for (int64_t done = 0, count = keys_.count(); done < count; ++done) {
    const int64_t index = wins == OfEqualKeys::kFirst ? done : count - 1 - done;
    if (keys_.dtype() == DType::kString) {
      by_text_.try_emplace(keys_.data<StringRef>()[index].view(), index);
    } else {
      by_number_.try_emplace(NumberAt(keys_, index), index);
    }
  }
}

int64_t KeyIndex::Find(const Tensor& data, int64_t index) const {
  return data.dtype() == DType::kString ? PositionIn(by_text_, data.data<StringRef>()[index].view())
                                        : PositionIn(by_number_, NumberAt(data, index));
}

}  // namespace upflow::reference
