// Softmax and the layer normalisations, which take one row at a time while it is in the nearest cache.

#include <algorithm>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/movers.h"
#include "graph/ops/axes.h"
#include "graph/ops/normalization/norm.h"
#include "graph/ops/normalization/residual_norm.h"
#include "graph/ops/reduction/reduce.h"

namespace upflow::cpu {
namespace {

using Kind = RowNorm::Kind;

Routine RowRoutine(LoweringContext& context, const RowNorm& norm) {
  return {.code = context.Code(norm), .loops = Routine::Loops::kWholeRows, .cost = 12};
}

Result<ScheduleBuilder> Softmax(LoweringContext& context) {
  const Node& node = context.node();
  const DType dtype = context.input(0).dtype;
  const size_t axis = ops::As<ops::Softmax>(node).axis.In(context.input(0).rank());
  const Layout layout = context.layout(node.outputs[0]);
  context.Require(node.inputs[0], layout);
  const Routine routine =
      RowRoutine(context, {.kind = node.Is("Softmax") ? Kind::kSoftmax : Kind::kLogSoftmax, .dtype = dtype});
  std::optional<Copier> transposer;
  if (layout == Layout::kRowMajor && context.InnermostAxis(node.inputs[0]).value_or(0) > axis) {
    transposer.emplace(context, dtype, /*may_transpose=*/true);
  }
  return [=](Schedule& s) {
    const auto [outer, extent, inner] = ops::SplitAt(s.Input(0).dims, axis);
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

ScheduleBuilder Standardize(LoweringContext& context, const std::vector<ValueId>& operands, size_t row_axes,
                            const RowNorm& norm) {
  for (const ValueId operand : operands) context.Require(operand, Layout::kRowMajor);
  return [=, routine = RowRoutine(context, norm)](Schedule& s) {
    std::vector<View> views;
    views.reserve(operands.size());
    for (const ValueId operand : operands) views.push_back(AsRows(s.Of(operand), row_axes));
    s.Add(routine, views);
    return Ok();
  };
}

Result<ScheduleBuilder> LayerNorm(LoweringContext& context) {
  const Node& node = context.node();
  const Type& data = context.input(0);
  const auto norm = ops::As<ops::LayerNorm>(node);
  const size_t row_axes = data.rank() - norm.axis.In(data.rank());
  std::vector<ValueId> operands = {node.inputs[0]};
  for (const ValueId parameter : {node.input(1), node.input(2)}) {
    if (parameter == kNoValue) continue;
    const Type& type = context.graph().type(parameter);
    if (type.dtype != data.dtype || !SpansRow(type, data, row_axes)) {
      return Unsupported("scale and bias must match a row of {}, but one is {}", data, type);
    }
    operands.push_back(parameter);
  }
  for (const ValueId statistic : {node.output(1), node.output(2)}) {
    if (statistic == kNoValue) continue;
    if (context.graph().type(statistic).dtype != DType::kFloat32) return Unsupported("statistics must be float32");
    operands.push_back(statistic);
  }
  if (!context.has_output(0)) return Unsupported("the normalised output is absent");
  operands.insert(operands.begin(), node.outputs[0]);
  return Standardize(context, operands, row_axes,
                     {.kind = node.Is("LayerNormalization") ? Kind::kLayer : Kind::kRootMeanSquare,
                      .dtype = data.dtype,
                      .epsilon = norm.epsilon,
                      .has_scale = context.has_input(1),
                      .has_bias = context.has_input(2),
                      .writes_mean = context.has_output(1),
                      .writes_inverse_deviation = context.has_output(2)});
}

Result<ScheduleBuilder> ResidualNorm(LoweringContext& context) {
  using enum ops::ResidualNorm::Input;
  using enum ops::ResidualNorm::Output;
  const Node& node = context.node();
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::ResidualNorm>(node));
  if (!context.has_output(kResult)) return Unsupported("the normalised output is absent");
  std::vector<ValueId> operands = {node.output(kResult), node.input(kData), node.input(kResidual), node.input(kSumBias),
                                   node.input(kScale),   node.input(kBias), node.output(kSum)};
  std::erase(operands, kNoValue);
  return Standardize(context, operands, /*row_axes=*/1,
                     {.kind = op.centers ? Kind::kLayer : Kind::kRootMeanSquare,
                      .dtype = context.input(kData).dtype,
                      .epsilon = op.epsilon,
                      .addends = context.has_input(kSumBias) ? 2 : 1,
                      .has_scale = true,
                      .has_bias = context.has_input(kBias),
                      .writes_sum = context.has_output(kSum)});
}

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  const DType dtype = context.input(0).dtype;
  if (WorkingType(dtype) != DType::kFloat32) {
    return Unsupported("rows are normalised in float32, which is too narrow for {}", dtype);
  }
  if (context.node().op == ops::ResidualNorm::kName) return ResidualNorm(context);
  return context.node().op.ends_with("Softmax") ? Softmax(context) : LayerNorm(context);
}

// Whether `value` is a matrix product, with or without a bias, that nothing else reads.
bool EndsProduct(const Planner& planner, ValueId value, bool may_have_bias = true) {
  const NodeId id = planner.use_def().producer(value);
  if (id == kNoNode || planner.use_def().SoleConsumer(value) == kNoNode) return false;
  const Node& node = planner.node(id);
  if (node.Is("MatMul") || node.Is("Gemm")) return true;
  const auto is_product = [&](ValueId term) { return EndsProduct(planner, term, /*may_have_bias=*/false); };
  return may_have_bias && node.Is("Add") && std::ranges::any_of(node.inputs, is_product);
}

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  using Residual = ops::ResidualNorm;
  const Node& node = planner.node(id);
  // Here one of the terms and the sum would both go through memory.
  if (node.op == Residual::kName && node.output(Residual::kSum) != kNoValue &&
      ops::Parse<Residual>(node)->may_round_sum &&
      (EndsProduct(planner, node.inputs[Residual::kData]) || EndsProduct(planner, node.inputs[Residual::kResidual]))) {
    return Unsupported("the product before it adds the residual at less cost");
  }
  return LoweringContext::Claim(planner, {id}, Lower);
}

// In channels-last, the channels of each position are a row.
Layout LayoutOf(const Planner& planner, const Node& node) {
  if (!node.op.ends_with("Softmax")) return Layout::kRowMajor;
  const size_t axis = ops::As<ops::Softmax>(node).axis.In(planner.type(node.inputs[0]).rank());
  return axis == 1 ? FollowInputs(planner, node) : Layout::kRowMajor;
}

}  // namespace

const Family kRowNorm = {.name = "row_norm",
                         .ops = "LayerNormalization LogSoftmax RMSNormalization Softmax upflow.ResidualNorm",
                         .layout = LayoutOf,
                         .claim = Claim,
                         .make = MakeLowered<Lower>};

}  // namespace upflow::cpu
