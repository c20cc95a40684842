#include "graph/ops/builder.h"

#include <string>
#include <utility>

#include "graph/ops/op.h"

namespace upflow::ops {

Builder::Builder(Graph& graph, const Node& node)
    : graph_(graph),
      node_(node),
      first_node_(graph.nodes.size()),
      first_value_(graph.values.size()),
      outputs_(node.outputs.size(), kNoValue) {}

void Builder::Output(size_t index, Expr value) {
  if (wants_output(index)) outputs_[index] = value.id;
}

void Builder::Fail(Status error) {
  if (status_.ok()) status_ = std::move(error);
}

int64_t Builder::RankOf(Expr x) {
  if (!x) {
    Fail(InvalidModel("an input is missing, but is required"));
    return 0;
  }
  const Value& value = graph_.values[x.id];
  if (value.type.shape) return std::ssize(*value.type.shape);
  Fail(Unsupported("the rank of \"{}\" must be known when the model is loaded", value.name));
  return 0;
}

int64_t Builder::FixedExtent(Expr x, int64_t axis) {
  const int64_t rank = RankOf(x);
  if (!status_.ok()) return 1;
  const Value& value = graph_.values[x.id];
  if (axis >= -rank && axis < rank) {
    const Dim& extent = value.type[axis < 0 ? axis + rank : axis];
    if (extent.is_static() && extent.value() > 0 && extent.value() <= INT32_MAX) return extent.value();
  }
  Fail(Unsupported("\"{}\" is {}, but its axis {} must have a fixed, positive extent", value.name, value.type, axis));
  return 1;
}

Expr Builder::Op(std::string_view op, const std::vector<Expr>& inputs, Settings attributes) {
  return OpWithOutputs(op, inputs, 1, std::move(attributes)).front();
}

std::vector<Expr> Builder::OpWithOutputs(std::string_view op, const std::vector<Expr>& inputs, size_t count,
                                         Settings attributes) {
  std::vector<Expr> results(count);
  if (!status_.ok()) return results;
  const size_t dot = op.rfind('.');
  const bool is_standard = dot == std::string_view::npos;
  // The pieces keep the node's name, by which users place it and find it in errors and profiles.
  Node piece{.name = node_.name,
             .domain = std::string(is_standard ? "" : op.substr(0, dot)),
             .op = std::string(op.substr(dot + 1)),
             .opset = is_standard ? kOpset : 1};
  for (Attributes::Entry& entry : attributes) piece.attributes.Set(entry.name, std::move(entry.value));
  for (const Expr input : inputs) piece.inputs.push_back(input.id);
  while (!piece.inputs.empty() && piece.inputs.back() == kNoValue) piece.inputs.pop_back();
  for (Expr& result : results) {
    result.id = graph_.AddValue({.name = fmt::format("{}/{}_{}", node_.name, piece.op, graph_.values.size())});
    piece.outputs.push_back(result.id);
  }
  Fail(InferNode(graph_, graph_.nodes.emplace_back(std::move(piece))));
  return status_.ok() ? results : std::vector<Expr>(count);
}

Expr Builder::Constant(Tensor value) { return {graph_.AddConstant(node_.name + "/constant", std::move(value))}; }

Expr Builder::Int(int64_t value) { return Constant(Tensor::FromInts(DType::kInt64, {}, {&value, 1})); }

Expr Builder::Ints(const std::vector<int64_t>& values) {
  return Constant(Tensor::FromInts(DType::kInt64, {std::ssize(values)}, values));
}

Expr Builder::Real(double value, DType dtype) {
  if (IsFloat(dtype)) return Constant(Tensor::FromDoubles(dtype, {}, {&value, 1}));
  Fail(InvalidModel("it is given {}, but takes floats", dtype));
  return {};
}

Expr Builder::Cast(Expr x, DType to) {
  return !x || dtype(x) == to ? x : Op("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
}

Expr Builder::AddIfPresent(Expr x, Expr y) {
  if (x && y) return Op("Add", {x, y});
  return x ? x : y;
}

Expr Builder::Reshape(Expr x, const std::vector<int64_t>& shape) { return Op("Reshape", {x, Ints(shape)}); }

Expr Builder::Transpose(Expr x, std::vector<int64_t> perm) { return Op("Transpose", {x}, {{"perm", std::move(perm)}}); }

Expr Builder::Slice(Expr x, int64_t axis, Expr start, Expr end) { return Op("Slice", {x, start, end, Ints({axis})}); }

Expr Builder::Pick(Expr x, int64_t axis, int64_t index) { return Op("Gather", {x, Int(index)}, {{"axis", axis}}); }

Expr Builder::Extent(Expr x, int64_t axis) { return Op("Gather", {Op("Shape", {x}), Ints({axis})}); }

Expr Builder::List(const std::vector<Expr>& parts) { return Op("Concat", parts, {{"axis", int64_t{0}}}); }

Expr Builder::Positions(Expr x, int64_t axis) { return Op("Range", {Int(0), Pick(Op("Shape", {x}), 0, axis), Int(1)}); }

Result<std::vector<ValueId>> Builder::Finish() {
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (wants_output(index) && outputs_[index] == kNoValue) Fail(Unsupported("output {} is not supported", index));
  }
  if (status_.ok()) return outputs_;
  graph_.nodes.resize(first_node_);
  graph_.values.resize(first_value_);
  return status_;
}

}  // namespace upflow::ops
