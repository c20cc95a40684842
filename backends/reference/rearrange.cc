// Operators that move elements by position, whatever their type.

#include "graph/ops/movement/rearrange.h"

#include <algorithm>

#include "backends/reference/elements.h"
#include "backends/reference/families.h"
#include "graph/ops/axes.h"
#include "graph/ops/movement/slice.h"

namespace upflow::reference {
namespace {

Status Permute(const Call& call, ExtentsView dims, std::span<const int64_t> perm) {
  GatherElements(call.input(0), PermutedOffsets(dims, perm), call.output(0));
  return Ok();
}

Status Transpose(const ops::Transpose& op, Call& call) {
  return Permute(call, call.input(0).dims(), op.Permutation(call.input(0).rank()));
}

Status BlockShuffle(const ops::BlockShuffle& op, Call& call) {
  const auto [view, perm] = op.Of(call.input(0).dims());
  return Permute(call, view, perm);
}

Status Expand(Call& call) {
  GatherElements(call.input(0), BroadcastOffsets(call.input(0).dims(), call.output(0).dims()), call.output(0));
  return Ok();
}

Status Slice(Call& call) {
  const Tensor& data = call.input(0);
  UF_ASSIGN_OR_RETURN(const auto ranges, ops::SliceRanges(data.dims(), call.optional_input(1), call.optional_input(2),
                                                          call.optional_input(3), call.optional_input(4)));
  Extents strides = RowMajorStrides(data.dims());
  int64_t first = 0;
  for (size_t axis = 0; axis < data.rank(); ++axis) {
    first += ranges[axis].start * strides[axis];
    strides[axis] *= ranges[axis].step;
  }
  GatherElements(data, StridedOffsets(call.output(0).dims(), strides, first), call.output(0));
  return Ok();
}

Status Concat(const ops::Concat& op, Call& call) {
  const Tensor& out = call.output(0);
  const size_t axis = op.axis.In(out.rank());
  const auto [outer, extent, inner] = ops::SplitAt(out.dims(), axis);
  int64_t next = 0;
  for (int64_t block = 0; block < outer; ++block) {
    for (size_t input = 0; input < call.input_count(); ++input) {
      const int64_t count = call.input(input).dims()[axis] * inner;
      CopyElements(call.input(input), block * count, out, next, count);
      next += count;
    }
  }
  return Ok();
}

Status Split(const ops::Split& op, Call& call) {
  const Tensor& data = call.input(0);
  const size_t axis = op.axis.In(data.rank());
  const auto [outer, extent, inner] = ops::SplitAt(data.dims(), axis);
  int64_t next = 0;
  for (int64_t block = 0; block < outer; ++block) {
    for (size_t output = 0; output < call.output_count(); ++output) {
      const int64_t count = call.output(output).dims()[axis] * inner;
      CopyElements(data, next, call.output(output), block * count, count);
      next += count;
    }
  }
  return Ok();
}

// Fills `out` from the data. locate(position) turns the position of a result into that of its source, or gives false
// to leave that result alone.
template <class Locate>
Status Remap(const Call& call, const Locate& locate) {
  const Tensor& out = call.output(0);
  const Extents strides = RowMajorStrides(call.input(0).dims());
  Extents position(out.rank());
  Extents source;
  int64_t next = 0;
  do {
    source = position;
    if (locate(source)) CopyElements(call.input(0), OffsetOf(source, strides), out, next);
    ++next;
  } while (Advance(position, out.dims()));
  return Ok();
}

Status Tile(Call& call) {
  return Remap(call, [&](Extents& position) {
    for (size_t axis = 0; axis < position.size(); ++axis) position[axis] %= call.input(0).dims()[axis];
    return true;
  });
}

// Brings any position into an axis of this extent.
int64_t FoldedInto(ops::Pad::Mode mode, int64_t position, int64_t extent) {
  if (mode == ops::Pad::Mode::kEdge || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  const int64_t period = mode == ops::Pad::Mode::kWrap ? extent : 2 * (extent - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

Status Pad(const ops::Pad& op, Call& call) {
  const Tensor& data = call.input(0);
  UF_ASSIGN_OR_RETURN(const auto margins, ops::Pad::MarginsOf(data.rank(), call.input(1), call.optional_input(3)));
  UF_ASSIGN_OR_RETURN(const Tensor fill, ops::Pad::FillValue(data.dtype(), call.optional_input(2)));
  FillWith(fill, call.output(0));
  return Remap(call, [&](Extents& position) {
    for (size_t axis = 0; axis < position.size(); ++axis) {
      const int64_t first = std::max<int64_t>(-margins.before[axis], 0);
      const int64_t kept = data.dims()[axis] - first + std::min<int64_t>(margins.after[axis], 0);
      const int64_t at = position[axis] - margins.before[axis] - first;
      if (op.mode == ops::Pad::Mode::kConstant && (at < 0 || at >= kept)) return false;
      position[axis] = first + FoldedInto(op.mode, at, kept);
    }
    return true;
  });
}

Status Trilu(const ops::Trilu& op, Call& call) {
  const int64_t k = call.has_input(1) ? call.input(1).IntAt(0) : 0;
  FillWithZeros(call.output(0));
  return Remap(call, [&](const Extents& position) {
    const int64_t diagonal = position.back() - position[position.size() - 2];
    return op.upper ? diagonal >= k : diagonal <= k;
  });
}

Status ReverseSequence(const ops::ReverseSequence& op, Call& call) {
  const int64_t steps = call.input(0).dims()[op.time_axis];
  const Ints lengths = ToInts(call.input(1));
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 0 || lengths[i] > steps) {
      return OutOfRange("sequence_lens[{}] is {}, but must be 0 to {}", i, lengths[i], steps);
    }
  }
  return Remap(call, [&](Extents& position) {
    const int64_t length = lengths[position[op.batch_axis()]];
    if (position[op.time_axis] < length) position[op.time_axis] = length - 1 - position[op.time_axis];
    return true;
  });
}

constexpr KernelDef kKernels[] = {
    {"Concat", Parsed<Concat>},
    {"DepthToSpace", Parsed<BlockShuffle>},
    {"Expand", Expand},
    {"Pad", Parsed<Pad>},
    {"ReverseSequence", Parsed<ReverseSequence>},
    {"Slice", Slice},
    {"SpaceToDepth", Parsed<BlockShuffle>},
    {"Split", Parsed<Split>},
    {"Tile", Tile},
    {"Transpose", Parsed<Transpose>},
    {"Trilu", Parsed<Trilu>},
};

}  // namespace

std::span<const KernelDef> RearrangeKernels() { return kKernels; }

}  // namespace upflow::reference
