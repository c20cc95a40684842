// Operators that rearrange elements in regular ways. All are copies between strided views, in whatever layouts.

#include <algorithm>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/movers.h"
#include "graph/ops/axes.h"
#include "graph/ops/movement/rearrange.h"
#include "graph/ops/movement/slice.h"
#include "graph/ops/shape/generator.h"

namespace upflow::cpu {
namespace {

Status Broadcast(Schedule& s, const Copier& copier) {
  copier.Add(s, s.Input(0), s.Output(0));
  return Ok();
}

Status ShuffleBlocks(Schedule& s, const Copier& copier) {
  const auto shuffle = ops::As<ops::BlockShuffle>(s.node()).Of(s.Input(0).dims);
  const View from = s.Input(0).Reshaped(shuffle.view).Permuted(shuffle.perm);
  copier.Add(s, from, s.Output(0).Reshaped(from.dims));
  return Ok();
}

Status Slice(Schedule& s, const Copier& copier) {
  View from = s.Input(0);
  UF_ASSIGN_OR_RETURN(const auto ranges,
                      ops::SliceRanges(from.dims, s.OnHost(1), s.OnHost(2), s.OnHost(3), s.OnHost(4)));
  for (size_t axis = 0; axis < from.rank(); ++axis) {
    const ops::SliceRange& range = ranges[axis];
    from = from.Narrowed(axis, range.start, range.count, range.step);
  }
  copier.Add(s, from, s.Output(0));
  return Ok();
}

Status Concat(Schedule& s, const Copier& copier) {
  const View whole = s.Output(0);
  const size_t axis = ops::As<ops::Concat>(s.node()).axis.In(whole.rank());
  int64_t start = 0;
  for (const ValueId input : s.node().inputs) {
    const View part = s.Of(input);
    copier.Add(s, part, whole.Narrowed(axis, start, part.dims[axis]));
    start += part.dims[axis];
  }
  return Ok();
}

Status Split(Schedule& s, const Copier& copier) {
  const View whole = s.Input(0);
  const size_t axis = ops::As<ops::Split>(s.node()).axis.In(whole.rank());
  int64_t start = 0;
  for (const ValueId output : s.node().outputs) {
    const View part = s.Of(output);
    copier.Add(s, whole.Narrowed(axis, start, part.dims[axis]), part);
    start += part.dims[axis];
  }
  return Ok();
}

Status Repeat(Schedule& s, const Copier& copier) {
  View from = s.Input(0);
  View to = s.Output(0);
  for (size_t axis = from.rank(); axis-- > 0;) {
    to = to.Blocked(axis, to.dims[axis] / from.dims[axis], from.dims[axis]);
    from = from.Inserted(axis);
  }
  copier.Add(s, from, to);
  return Ok();
}

Status Fill(Schedule& s, const Copier& copier) {
  const Tensor value = ops::As<ops::ConstantOfShape>(s.node()).value;
  copier.Add(s, s.Table(value.Reshaped({})), s.Output(0));
  return Ok();
}

struct Padding {
  ops::Pad::Mode mode;
  Extents before;
  Extents after;
};

// A stretch of a padded axis whose sources are evenly spaced.
struct Stretch {
  static constexpr int64_t kFill = -1;
  int64_t start;
  int64_t count;
  int64_t source;
  int64_t step;
};

// `position` counts from the first of `extent` elements.
int64_t PadSource(ops::Pad::Mode mode, int64_t position, int64_t extent) {
  using enum ops::Pad::Mode;
  if (position >= 0 && position < extent) return position;
  if (mode == kConstant || extent <= 0) return Stretch::kFill;
  if (mode == kEdge || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  const int64_t period = mode == kWrap ? extent : 2 * (extent - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

std::vector<Stretch> Stretches(const Padding& pad, size_t axis, int64_t input, int64_t output) {
  const int64_t cropped = std::max<int64_t>(-pad.before[axis], 0);
  const int64_t kept = input - cropped + std::min<int64_t>(pad.after[axis], 0);
  std::vector<Stretch> stretches;
  for (int64_t i = 0; i < output; ++i) {
    int64_t source = PadSource(pad.mode, i - pad.before[axis] - cropped, kept);
    if (source != Stretch::kFill) source += cropped;
    if (!stretches.empty() && (source == Stretch::kFill) == (stretches.back().source == Stretch::kFill)) {
      Stretch& last = stretches.back();
      if (last.count == 1) last.step = source - last.source;
      if (source == last.source + last.count * last.step) {
        ++last.count;
        continue;
      }
    }
    stretches.push_back({.start = i, .count = 1, .source = source, .step = 0});
  }
  return stretches;
}

// Pads `to` from `axis` on; the earlier axes of both views already match.
void PadFrom(size_t axis, Schedule& s, const Copier& copier, const Padding& pad, const View& fill, const View& from,
             const View& to) {
  if (axis == to.rank()) return copier.Add(s, from, to);
  for (const Stretch& stretch : Stretches(pad, axis, from.dims[axis], to.dims[axis])) {
    const View part = to.Narrowed(axis, stretch.start, stretch.count);
    if (stretch.source == Stretch::kFill) {
      copier.Add(s, fill, part);
    } else {
      PadFrom(axis + 1, s, copier, pad, fill, from.Narrowed(axis, stretch.source, stretch.count, stretch.step), part);
    }
  }
}

ScheduleBuilder Pad(LoweringContext& context) {
  return [dtype = context.input(0).dtype, copier = Copier(context, context.input(0).dtype)](Schedule& s) -> Status {
    const Node& node = s.node();
    UF_ASSIGN_OR_RETURN(const auto margins, ops::Pad::MarginsOf(s.Input(0).rank(), *s.OnHost(1), s.OnHost(3)));
    const Padding pad{ops::As<ops::Pad>(node).mode, margins.before, margins.after};
    UF_ASSIGN_OR_RETURN(const Tensor fixed_fill, ops::Pad::FillValue(dtype, nullptr));
    const bool has_fill = node.input(2) != kNoValue && CountOf(s.Input(2).dims) != 0;
    PadFrom(0, s, copier, pad, (has_fill ? s.Input(2) : s.Table(fixed_fill)).Reshaped({}), s.Input(0), s.Output(0));
    return Ok();
  };
}

// In inference it keeps every element.
Result<ScheduleBuilder> Dropout(LoweringContext& context) {
  const Tensor* training = context.Bake(context.node().input(2));
  if (context.has_input(2) && (training == nullptr || training->IntAt(0) != 0)) {
    return Unsupported("no code is generated for dropping elements at random");
  }
  if (!context.has_output(0)) return Unsupported("the data output is absent");
  const Copier data(context, context.input(0).dtype, MixesLayouts(context));
  if (!context.has_output(1)) return [=](Schedule& s) { return Broadcast(s, data); };
  const DType mask_type = context.output(1).dtype;
  return [=, mask = Copier(context, mask_type)](Schedule& s) {
    mask.Add(s, s.Table(Tensor::FromInts(mask_type, {}, {{1}})), s.Output(1));
    return Broadcast(s, data);
  };
}

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  const Node& node = context.node();
  if (node.Is("Pad")) return Pad(context);
  if (node.Is("Dropout")) return Dropout(context);
  using Rearrangement = Status (*)(Schedule&, const Copier&);
  static constexpr std::pair<std::string_view, Rearrangement> kRearrangements[] = {
      {"Concat", Concat}, {"ConstantOfShape", Fill},       {"DepthToSpace", ShuffleBlocks},
      {"Slice", Slice},   {"SpaceToDepth", ShuffleBlocks}, {"Split", Split},
      {"Tile", Repeat}};
  Rearrangement rearrange = Broadcast;
  for (const auto& [op, function] : kRearrangements) {
    if (node.op == op) rearrange = function;
  }
  if (rearrange == ShuffleBlocks) context.Require(node.inputs[0], Layout::kRowMajor);
  const bool has_first_output = context.has_output(0);
  const bool transposes = has_first_output && MixesLayouts(context);
  const Copier copier(context, has_first_output ? context.output(0).dtype : context.input(0).dtype, transposes);
  return [=](Schedule& s) { return rearrange(s, copier); };
}

Layout LayoutOf(const Planner& planner, const Node& node) {
  return node.Is("DepthToSpace") || node.Is("SpaceToDepth") ? Layout::kRowMajor : FollowInputs(planner, node);
}

}  // namespace

// It also makes the Identity kernels between layouts.
const Family kCopy = LoweredFamily<Lower>("copy",
                                          "BitCast Concat ConstantOfShape DepthToSpace Dropout Expand Pad Slice "
                                          "SpaceToDepth Split Tile",
                                          LayoutOf);

}  // namespace upflow::cpu
