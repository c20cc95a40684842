// Gathers and scatters. A first loop nest checks the indices and turns them into offsets, so no element moves unless
// all are in range.

#include "graph/ops/movement/indexing.h"

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/movers.h"
#include "graph/ops/axes.h"

namespace upflow::cpu {
namespace {

// Views that broadcast to the shape of a gather's result, or of a scatter's updates.
struct Selection {
  View offsets;
  View data;  // What an offset of zero selects.
};

class Locator {
 public:
  Locator(LoweringContext& context, DType index_type) {
    FormulaBuilder f;
    const Term so_far = f.Read(DType::kInt64);
    const Term index = f.Read(index_type).As(DType::kInt64);
    const Term extent = f.Number();
    const Term stride = f.Number();
    f.Write(so_far + Apply("CheckedIndex", {index, extent}) * stride);
    routine_ = context.Compile(f);
  }

  // Each tuple along the last axis of `tuples` indexes the axes of `data` from `first_axis` on.
  View Locate(Schedule& s, const View& tuples, const View& data, size_t first_axis) const {
    const size_t last = tuples.rank() - 1;
    const View offsets = s.Scratch(DType::kInt64, tuples.Removed(last).dims);
    View so_far = s.Table(Tensor::FromInts(DType::kInt64, {}, {{0}}));
    for (int64_t i = 0; i < tuples.dims[last]; ++i) {
      s.Add(routine_, {so_far, tuples.Narrowed(last, i, 1).Removed(last), View::Number(data.dims[first_axis + i]),
                       View::Number(data.strides[first_axis + i]), offsets});
      so_far = offsets;
    }
    return so_far;
  }

 private:
  Routine routine_;
};

size_t BatchAxes(const Node& node) { return node.Is("GatherND") ? ops::As<ops::GatherNd>(node).batch_axes : 0; }

// The node's indices pick whole slices of `data`, along one axis or, for the ND operators, several.
Result<Selection> SelectSlices(Schedule& s, const Locator& locator, const View& data) {
  const Node& node = s.node();
  View tuples = s.Input(1);
  size_t axis = 0;
  size_t shared_axes = 0;
  if (node.Is("Gather")) {
    axis = ops::As<ops::Gather>(node).axis.In(data.rank());
    tuples = tuples.Inserted(tuples.rank());
  } else {
    axis = BatchAxes(node);
    shared_axes = axis;
  }
  const size_t depth = tuples.dims.back();
  const View offsets = locator.Locate(s, tuples, data, axis);
  return Selection{offsets.Inserted(offsets.rank(), data.rank() - axis - depth),
                   data.Removed(axis, depth).Inserted(axis, tuples.rank() - 1 - shared_axes)};
}

Result<Selection> SelectElements(Schedule& s, const Locator& locator, View data) {
  const Node& node = s.node();
  const size_t axis =
      (node.Is("GatherElements") ? ops::As<ops::GatherElements>(node).axis : ops::As<ops::ScatterElements>(node).axis)
          .In(data.rank());
  const View indices = s.Input(1);
  const View offsets = locator.Locate(s, indices.Inserted(indices.rank()), data, axis);
  for (size_t other = 0; other < data.rank(); ++other) {
    if (other != axis && indices.dims[other] > data.dims[other]) {
      return InvalidArgument("indices {} reach beyond data {} on axis {}", FormatExtents(indices.dims),
                             FormatExtents(data.dims), other);
    }
  }
  data.dims = indices.dims;
  return Selection{offsets, data.Narrowed(axis, 0, 1)};
}

bool PicksElements(const Node& node) { return node.op.ends_with("Elements"); }

Result<Selection> Select(Schedule& s, const Locator& locator, const View& data) {
  return PicksElements(s.node()) ? SelectElements(s, locator, data) : SelectSlices(s, locator, data);
}

// Whether each index selects just one element.
Result<bool> HasUnitSlices(const LoweringContext& context) {
  const Node& node = context.node();
  if (PicksElements(node)) return true;
  size_t slice_begin = 0;
  if (node.Is("Gather")) {
    slice_begin = ops::As<ops::Gather>(node).axis.In(context.input(0).rank()) + 1;
  } else {
    const Dim& depth = context.input(1).shape->back();
    slice_begin = BatchAxes(node) + (depth.is_static() ? depth.value() : 0);
  }
  return context.InnermostAxis(node.inputs[0]).value_or(0) < slice_begin;
}

Result<ScheduleBuilder> Gather(LoweringContext& context, const Locator& locator) {
  context.Require(context.node().inputs[0], Layout::kRowMajor);
  UF_ASSIGN_OR_RETURN(const bool per_column, HasUnitSlices(context));
  return [=, fetch = FetchRoutine(context, context.input(0).dtype, per_column)](Schedule& s) -> Status {
    UF_ASSIGN_OR_RETURN(const Selection selection, Select(s, locator, s.Input(0)));
    s.Add(fetch, {selection.offsets, selection.data, s.Output(0)});
    return Ok();
  };
}

// Indices may repeat, so the updates are applied in order.
Result<ScheduleBuilder> Scatter(LoweringContext& context, const Locator& locator) {
  using enum ops::ScatterReduction;
  const Node& node = context.node();
  const ops::ScatterReduction reduction =
      PicksElements(node) ? ops::As<ops::ScatterElements>(node).reduction : ops::As<ops::ScatterNd>(node).reduction;
  const bool replaces = reduction == kNone;
  const DType dtype = replaces ? BitsType(context.input(0).dtype) : context.input(0).dtype;
  FormulaBuilder f(/*in_order=*/true);
  const Term offset = f.Read(DType::kInt64);
  Term update = f.Read(dtype);
  if (!replaces) {
    std::string_view op = reduction == kAdd ? "Add" : reduction == kMul ? "Mul" : reduction == kMax ? "Max" : "Min";
    if (dtype == DType::kBool) op = reduction == kAdd || reduction == kMax ? "Or" : "And";
    update = Apply(op, {f.ReadAt(offset, dtype).Widened(), update.Widened()}).As(dtype);
  }
  f.WriteAt(offset, update);
  const Copier copier(context, dtype, MixesLayouts(context));
  return [=, routine = context.Compile(f)](Schedule& s) -> Status {
    UF_ASSIGN_OR_RETURN(const Selection selection, Select(s, locator, s.Output(0)));
    copier.Add(s, s.Input(0), s.Output(0));
    std::vector<View> operands = {selection.offsets, s.Input(2), selection.data};
    if (!replaces) operands.push_back(selection.data);
    s.Add(routine, operands);
    return Ok();
  };
}

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  const Locator locator(context, context.input(1).dtype);
  return context.node().op.starts_with("Gather") ? Gather(context, locator) : Scatter(context, locator);
}

}  // namespace

const Family kIndexing = LoweredFamily<Lower>("indexing", "Gather GatherElements GatherND ScatterElements ScatterND");

}  // namespace upflow::cpu
