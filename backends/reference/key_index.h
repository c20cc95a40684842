#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>

#include "graph/tensor/tensor.h"

namespace upflow::reference {

// Finds an element's position in a list of strings, integers or floats. All NaNs are one key.
class KeyIndex {
 public:
  static constexpr int64_t kAbsent = -1;
  enum class OfEqualKeys : uint8_t { kFirst, kLast };

  KeyIndex(Tensor keys, OfEqualKeys wins);

  // `data` holds the same one of the three kinds as the keys.
  int64_t Find(const Tensor& data, int64_t index) const;

 private:
  Tensor keys_;  // Owns the characters.
  std::unordered_map<std::string_view, int64_t> by_text_;
  std::unordered_map<int64_t, int64_t> by_number_;
};

}  // namespace upflow::reference
