#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "graph/tensor/tensor.h"

namespace upflow::cpu {

inline constexpr int64_t kNotListed = -1;

// A hash table from 64-bit codes to positions, in one block of memory, and never more than half full.
class CodeTable {
 public:
  explicit CodeTable(int64_t most_entries)
      : slots_(std::bit_ceil<uint64_t>(2 * most_entries + 2)), shift_(std::countl_zero(slots_.size()) + 1) {}

  // Where a code is a digest, `is_match(position)` tells apart the entries that share it.
  int64_t Find(uint64_t code, const auto& is_match) const { return slots_[SlotOf(code, is_match)].position; }
  // Gives the position that the table has afterwards, which is the earlier one if there was one.
  int64_t Insert(uint64_t code, const auto& is_match, int64_t position) {
    Slot& slot = slots_[SlotOf(code, is_match)];
    if (slot.position == kNotListed) slot = {code, position};
    return slot.position;
  }
  static bool AnyPosition(int64_t /*position*/) { return true; }

 private:
  struct Slot {
    uint64_t code = 0;
    int64_t position = kNotListed;
  };

  size_t SlotOf(uint64_t code, const auto& is_match) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    for (size_t at = (code ^ code >> 29) * kGoldenRatio >> shift_;; at = (at + 1) & (slots_.size() - 1)) {
      const Slot& slot = slots_[at];
      if (slot.position == kNotListed || (slot.code == code && is_match(slot.position))) return at;
    }
  }

  std::vector<Slot> slots_;
  int shift_;
};

// Finds an element's position in a list of strings, integers or floats. All NaNs are one key, and so are both zeros.
class KeyTable {
 public:
  enum class OfEqualKeys : uint8_t { kFirst, kLast };
  KeyTable(Tensor keys, OfEqualKeys wins);

  // The elements are strings if the keys are. Among integer keys, floats are truncated.
  int64_t Find(DType dtype, const void* elements, int64_t index) const;
  int64_t Find(std::string_view text) const;

 private:
  uint64_t CodeOfNumber(DType dtype, const void* elements, int64_t index) const;

  Tensor keys_;
  bool has_floats_;
  CodeTable positions_;
};

}  // namespace upflow::cpu
