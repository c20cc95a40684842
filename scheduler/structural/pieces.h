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

}  // namespace upflow::structural
