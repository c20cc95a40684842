#include "scheduler/structural/pieces.h"

#include <algorithm>

#include "graph/ops/axes.h"
#include "scheduler/memory/strings.h"

namespace upflow::structural {
namespace {

std::byte* BytesOf(const Buffer& buffer) { return static_cast<std::byte*>(buffer.data()); }

// Copied strings still point at the characters of their source.
Result<Buffer> SelfContained(Buffer buffer, const Memory& memory) {
  if (buffer.dtype != DType::kString) return buffer;
  return CopyStrings(buffer.AsTensor(), memory);
}

}  // namespace

Buffer ScalarBuffer(DType dtype, int64_t value) { return Buffer::Of(Tensor::FromInts(dtype, {}, {&value, 1})); }

Result<int64_t> ScalarOf(const Buffer& buffer) {
  if (CountOf(buffer.dims) == 1) return LoadInt(buffer.dtype, buffer.data(), 0);
  return InvalidArgument("it needs one {}, but was given {}", buffer.dtype, FormatExtents(buffer.dims));
}

Result<Buffer> Cut(const Buffer& whole, size_t axis, int64_t start, int64_t count, const Memory& memory) {
  Extents dims = whole.dims;
  dims[axis] = count;
  UF_ASSIGN_OR_RETURN(Buffer piece, Buffer::Allocate(memory, whole.dtype, std::move(dims)));
  const ops::AxisSplit split = ops::SplitAt(whole.dims, axis);
  const size_t slice_size = split.inner * SizeOf(whole.dtype);
  const size_t run = count * slice_size;
  for (int64_t outer = 0; run > 0 && outer < split.outer; ++outer) {
    std::copy_n(BytesOf(whole) + (outer * split.extent + start) * slice_size, run, BytesOf(piece) + outer * run);
  }
  return SelfContained(std::move(piece), memory);
}

Result<Buffer> SliceAt(const Buffer& whole, size_t axis, int64_t index, const Memory& memory) {
  Result<Buffer> slice = Cut(whole, axis, index, 1, memory);
  if (slice.ok()) slice->dims.erase(slice->dims.begin() + axis);
  return slice;
}

Result<Buffer> Concatenate(std::span<const Buffer> pieces, int64_t axis, const Memory& memory) {
  if (pieces.empty()) return InvalidArgument("the sequence is empty, so the shape of the result is unknown");
  UF_ASSIGN_OR_RETURN(const size_t at, ops::ResolveAxis(axis, pieces[0].dims.size()));
  Extents dims = pieces[0].dims;
  int64_t total = 0;
  for (const Buffer& piece : pieces) {
    if (piece.dims.size() == dims.size()) dims[at] = piece.dims[at];
    if (piece.dims != dims || __builtin_add_overflow(total, dims[at], &total)) {
      return InvalidArgument("shapes {} and {} cannot be joined along axis {}", FormatExtents(pieces[0].dims),
                             FormatExtents(piece.dims), at);
    }
  }
  dims[at] = total;
  UF_ASSIGN_OR_RETURN(Buffer whole, Buffer::Allocate(memory, pieces[0].dtype, dims));
  if (CountOf(dims) == 0) return whole;
  const ops::AxisSplit split = ops::SplitAt(dims, at);
  std::byte* next = BytesOf(whole);
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (const Buffer& piece : pieces) {
      const size_t run = piece.dims[at] * split.inner * SizeOf(whole.dtype);
      next = std::copy_n(BytesOf(piece) + outer * run, run, next);
    }
  }
  return SelfContained(std::move(whole), memory);
}

Result<Buffer> Stack(std::span<const Buffer> pieces, int64_t axis, const Memory& memory) {
  std::vector<Buffer> slices(pieces.begin(), pieces.end());
  for (Buffer& slice : slices) {
    UF_ASSIGN_OR_RETURN(const size_t at, ops::ResolveAxis(axis, slice.dims.size() + 1));
    slice.dims.insert(slice.dims.begin() + at, 1);
  }
  return Concatenate(slices, axis, memory);
}

}  // namespace upflow::structural
