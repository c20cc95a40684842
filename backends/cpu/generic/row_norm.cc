// Softmax and the layer normalisations, which take one row at a time while it is in the nearest cache.

#include <algorithm>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/movers.h"
#include "graph/ops/axes.h"
#include "graph/ops/norm.h"
#include "graph/ops/reduce.h"

namespace upflow::cpu {
namespace {

using Kind = RowNorm::Kind;

Routine RowRoutine(Site& site, const RowNorm& norm) {
  return {.code = site.Code(norm), .loops = Routine::Loops::kWholeRows, .cost = 12};
}

Result<Script> Softmax(Site& site) {
  const Node& node = site.node();
  const DType dtype = site.input(0).dtype;
  UF_ASSIGN_OR_RETURN(const auto axes, ops::Softmax::Parse(node, site.input(0).rank()));
  const Layout layout = site.layout(node.outputs[0]);
  site.Require(node.inputs[0], layout);
  const Routine routine =
      RowRoutine(site, {.kind = node.Is("Softmax") ? Kind::kSoftmax : Kind::kLogSoftmax, .dtype = dtype});
  std::optional<Copier> transposer;
  if (layout == Layout::kRowMajor && site.InnermostAxis(node.inputs[0]).value_or(0) >= axes.end) {
    transposer.emplace(site, dtype, /*may_transpose=*/true);
  }
  return [=](Schedule& s) {
    const auto [outer, extent, inner] = ops::SplitAt(s.Input(0).dims, axes.begin, axes.end);
    const Extents rows = {outer, inner, extent};
    if (!transposer) {
      s.Add(routine, {s.Output(0).Reshaped(rows), s.Input(0).Reshaped(rows)});
      return Ok();
    }
    const View data = s.Scratch(dtype, rows);
    const View result = s.Scratch(dtype, rows);
    const Extents swapped = {0, 2, 1};
    transposer->Add(s, s.Input(0).Reshaped({outer, extent, inner}).Permuted(swapped), data);
    s.Add(routine, {result, data});
    transposer->Add(s, result.Permuted(swapped), s.Output(0).Reshaped({outer, extent, inner}));
    return Ok();
  };
}

// A row-major view with its last `count` axes as one.
View AsRows(View view, size_t count) {
  const auto first = view.dims.end() - std::min(count, view.rank());
  const int64_t extent = CountOf({first, view.dims.end()});
  view.dims.erase(first, view.dims.end());
  view.dims.push_back(extent);
  return view.Reshaped(view.dims);
}

// Whether `parameter` has an element for each of a row's, rather than being broadcast along it.
bool SpansRow(const Type& parameter, const Type& data, size_t row_axes) {
  for (size_t back = 1; back <= row_axes; ++back) {
    const Dim extent = back <= parameter.rank() ? parameter[parameter.rank() - back] : 1;
    const bool cannot_broadcast = extent.is_static() && extent != 1;
    if (!cannot_broadcast && extent != data[data.rank() - back]) return false;
  }
  return true;
}

Result<Script> LayerNorm(Site& site) {
  const Node& node = site.node();
  const Type& data = site.input(0);
  UF_ASSIGN_OR_RETURN(const auto norm, ops::LayerNorm::Parse(node.attributes, data.rank()));
  const size_t row_axes = data.rank() - norm.axis;
  const bool has_addend = site.nodes().size() > 1;
  std::vector<ValueId> operands = has_addend ? site.graph().nodes[site.nodes()[0]].inputs : std::vector{node.inputs[0]};
  for (const ValueId parameter : {node.input(1), node.input(2)}) {
    if (parameter == kNoValue) continue;
    const Type& type = site.graph().type(parameter);
    if (type.dtype != data.dtype || !SpansRow(type, data, row_axes)) {
      return Unsupported("scale and bias must match a row of {}, but one is {}", data, type);
    }
    operands.push_back(parameter);
  }
  for (const ValueId statistic : {node.output(1), node.output(2)}) {
    if (statistic == kNoValue) continue;
    if (site.graph().type(statistic).dtype != DType::kFloat32) return Unsupported("statistics must be float32");
    operands.push_back(statistic);
  }
  if (!site.has_output(0)) return Unsupported("the normalised output is absent");
  operands.insert(operands.begin(), node.outputs[0]);
  for (const ValueId operand : operands) site.Require(operand, Layout::kRowMajor);

  const Routine routine =
      RowRoutine(site, {.kind = node.Is("LayerNormalization") ? Kind::kLayer : Kind::kRootMeanSquare,
                        .dtype = data.dtype,
                        .epsilon = norm.epsilon,
                        .has_addend = has_addend,
                        .has_scale = site.has_input(1),
                        .has_bias = site.has_input(2),
                        .writes_mean = site.has_output(1),
                        .writes_inverse_deviation = site.has_output(2)});
  return [=](Schedule& s) {
    std::vector<View> views;
    views.reserve(operands.size());
    for (const ValueId operand : operands) views.push_back(AsRows(s.Of(operand), row_axes));
    s.Add(routine, views);
    return Ok();
  };
}

Result<Script> Lower(Site& site) {
  const DType dtype = site.input(0).dtype;
  if (WorkingType(dtype) != DType::kFloat32) {
    return Unsupported("rows are normalised in float32, which is too narrow for {}", dtype);
  }
  return site.node().op.ends_with("Softmax") ? Softmax(site) : LayerNorm(site);
}

// A layer normalisation takes in the residual Add before it.
Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  const ValueId sum = node.inputs[0];
  const NodeId add = planner.use_def().producer(sum);
  if (node.op.ends_with("Normalization") && planner.can_fuse(add) && planner.node(add).Is("Add") &&
      planner.use_def().consumers(sum).size() == 1 && planner.FusableConsumer(sum) == id &&
      planner.type(sum).dtype == DType::kFloat32) {
    const std::vector<ValueId>& terms = planner.node(add).inputs;
    const auto is_whole = [&](ValueId term) { return planner.type(term).shape == planner.type(sum).shape; };
    if (std::all_of(terms.begin(), terms.end(), is_whole)) return Site::Claim(planner, {add, id}, Lower);
  }
  return Site::Claim(planner, {id}, Lower);
}

// In channels-last, the channels of each position are a row.
Layout LayoutOf(const Planner& planner, const Node& node) {
  if (!node.op.ends_with("Softmax")) return Layout::kRowMajor;
  const Result<ops::Softmax> axes = ops::Softmax::Parse(node, planner.type(node.inputs[0]).rank());
  return axes.ok() && axes->begin == 1 && axes->end == 2 ? FollowInputs(planner, node) : Layout::kRowMajor;
}

}  // namespace

const Family kRowNorm = {.name = "row_norm",
                         .ops = "LayerNormalization LogSoftmax RMSNormalization Softmax",
                         .layout = LayoutOf,
                         .claim = Claim,
                         .make = MakeLowered<Lower>};

}  // namespace upflow::cpu
