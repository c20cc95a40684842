#pragma once

// Cuts and joins dense host tensors.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "scheduler/memory/buffer.h"

namespace upflow::structural {

Buffer ScalarBuffer(DType dtype, int64_t value);
// The one element of a position, a count or a condition.
Result<int64_t> ScalarOf(const Buffer& buffer);

// `count` slices along `axis`, from `start` on.
Result<Buffer> Cut(const Buffer& whole, size_t axis, int64_t start, int64_t count, const Memory& memory);
// One slice, without that axis.
Result<Buffer> SliceAt(const Buffer& whole, size_t axis, int64_t index, const Memory& memory);

// Along an axis that the pieces have, or along a new one. Either may be negative.
Result<Buffer> Concatenate(std::span<const Buffer> pieces, int64_t axis, const Memory& memory);
Result<Buffer> Stack(std::span<const Buffer> pieces, int64_t axis, const Memory& memory);

// The results of a loop's turns, copied end to end. Kept as buffers, those of an endless loop would fill the machine
// with bookkeeping that no limit counts.
class Pile {
 public:
  explicit Pile(Memory memory) : memory_(std::move(memory)) {}

  bool empty() const { return count_ == 0; }
  Status Add(const Buffer& slice);
  // Along a new axis. The pile must not be empty.
  Result<Buffer> Stack(int64_t axis, bool backwards = false) const;

 private:
  Memory memory_;
  Buffer first_;
  int64_t count_ = 0;
  std::shared_ptr<Storage> bytes_;
  std::vector<std::shared_ptr<Storage>> characters_;  // Of strings.
};

}  // namespace upflow::structural
