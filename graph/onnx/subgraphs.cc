#include "graph/onnx/subgraphs.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "graph/onnx/attribute_proto.h"
#include "graph/onnx/body_types.h"

namespace upflow::onnx {
namespace {

using ops::Expr;

std::vector<ValueId> IdsOf(std::span<const Expr> values) {
  std::vector<ValueId> ids;
  for (const Expr value : values) ids.push_back(value.id);
  return ids;
}

}  // namespace

Subgraphs::Subgraphs(Graph& graph, const proto::NodeProto& node, std::vector<ValueId> captured, Inliner inliner)
    : graph_(graph), node_(node), captured_(std::move(captured)), inliner_(std::move(inliner)) {}

const proto::GraphProto* Subgraphs::Find(std::string_view attribute) const {
  const proto::AttributeProto& found = AttributeOf(node_, attribute);
  return found.has_g() ? &found.g() : nullptr;
}

Subgraphs::Exprs Subgraphs::Call(ops::Builder& b, const proto::GraphProto& message, const Exprs& inputs) const {
  Exprs results(message.output_size());
  if (std::ssize(inputs) != message.input_size() || std::ranges::any_of(inputs, std::logical_not())) {
    b.Fail(InvalidModel("graph \"{}\" has {} inputs, which are not those that the operator gives it", message.name(),
                        message.input_size()));
    return results;
  }
  const Result<std::vector<ValueId>> values = inliner_(graph_, message, IdsOf(inputs), captured_);
  b.Fail(values.status().In("graph \"{}\"", message.name()));
  for (size_t index = 0; index < results.size() && values.ok(); ++index) results[index].id = (*values)[index];
  return results;
}

Subgraphs::Exprs Subgraphs::Loop(ops::Builder& b, Expr most_turns, Expr starts, const Exprs& carried,
                                 const Exprs& fixed, const Turn& turn) const {
  Exprs operands = {most_turns, starts};
  operands.insert(operands.end(), carried.begin(), carried.end());
  operands.insert(operands.end(), fixed.begin(), fixed.end());
  for (const ValueId value : captured_) operands.push_back({value});
  if (std::ranges::any_of(operands, std::logical_not())) return Exprs(carried.size());  // `b` has failed.
  const int64_t capture_count = std::ssize(fixed) + std::ssize(captured_);

  Node outline{.name = b.node().name, .op = "Loop", .inputs = IdsOf(operands), .outputs = IdsOf(carried)};
  outline.attributes.Set(kCaptureCount, capture_count);
  std::vector<Type> outer_types;
  for (const Expr operand : operands) outer_types.push_back(b.type(operand));
  const auto build = [&](Graph& body, std::span<const Type> types) {
    Exprs inputs;
    for (const Type& type : types) {
      const std::string name = fmt::format("{}/operand_{}", outline.name, inputs.size());
      inputs.push_back({body.AddValue({.name = name, .type = type})});
      body.inputs.push_back({.name = name, .value = inputs.back().id});
    }
    const auto first_carried = inputs.begin() + ops::Loop::kFirstCarried;
    const auto first_fixed = first_carried + std::ssize(carried);
    const auto first_captured = first_fixed + std::ssize(fixed);
    const Node namesake{.name = outline.name};
    ops::Builder inner(body, namesake);
    const Subgraphs within(body, node_, IdsOf({first_captured, inputs.end()}), inliner_);
    for (const Expr result : turn(inner, within, {first_carried, first_fixed}, {first_fixed, first_captured}))
      body.outputs.push_back({.name = fmt::format("result_{}", body.outputs.size()), .value = result.id});
    return inner.Finish().status();
  };
  const Result<ops::BodySignature> signature = ops::BodySignatureOf(outline, outer_types);
  Result<Graph> body = signature.ok() ? BuildBody(*signature, build) : signature.status();
  b.Fail(body.status());
  if (!body.ok()) return Exprs(carried.size());
  return b.OpWithOutputs(
      "Loop", operands, carried.size(),
      {{"body", std::make_shared<const Graph>(*std::move(body))}, {std::string(kCaptureCount), capture_count}});
}

}  // namespace upflow::onnx
