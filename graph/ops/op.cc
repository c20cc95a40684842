#include "graph/ops/op.h"

#include <algorithm>
#include <numeric>

#include "graph/ops/rule.h"

namespace upflow {
namespace {

Status CheckOperands(const OpDef& op, const InferContext& context) {
  // Absent operands at the end say nothing, however many there are.
  size_t inputs = context.input_count();
  while (inputs > 0 && !context.has_input(inputs - 1)) --inputs;
  if (inputs > static_cast<size_t>(op.max_inputs)) {
    return InvalidModel("it has {} inputs, but takes at most {}", inputs, op.max_inputs);
  }
  if (context.output_count() == 0 || context.output_count() > static_cast<size_t>(op.max_outputs)) {
    return InvalidModel("it has {} outputs, but gives 1 to {}", context.output_count(), op.max_outputs);
  }
  const bool takes_any_kind = op.Has(kStructural) || context.node.Is("Identity");
  const bool needs_all = op.max_inputs == kVariadic && !op.Has(kStructural);
  const size_t required = std::max<size_t>(op.min_inputs, needs_all ? context.input_count() : 0);
  for (size_t index = 0; index < required; ++index) {
    if (!context.has_input(index)) return InvalidModel("input {} is missing, but is required", index);
  }
  for (size_t index = 0; index < inputs && !takes_any_kind; ++index) {
    if (context.has_input(index) && context.input(index).kind != Kind::kTensor) {
      return InvalidModel("input {} is {}, but must be a tensor", index, context.input(index));
    }
  }
  return Ok();
}

bool IsTracked(const Type& type) {
  return ops::Contains(ops::kIndices | ops::kBools, type.dtype) && type.shape && type.rank() <= 1 &&
         static_cast<int64_t>(type.contents->size()) <= kMaxTrackedElements &&
         ProductOf(*type.shape) == static_cast<int64_t>(type.contents->size());
}

// A chain of nodes can double an expression at each step, so long ones are given up.
bool IsUnwieldy(const Dim& dim) {
  constexpr size_t kMostWords = 256;
  if (dim.is_static()) return false;
  std::vector<int64_t> words;
  dim.Encode(words);
  return words.size() > kMostWords;
}

// Does for every rule what each would otherwise repeat.
Status Finish(Type& type, const InferContext& context) {
  if (type.contents && (!IsTracked(type) || std::ranges::any_of(*type.contents, IsUnwieldy))) type.contents.reset();
  if (type.contents && type.dtype == DType::kInt32) {
    for (Dim& element : *type.contents) {
      if (element.is_static()) element = static_cast<int32_t>(element.value());
    }
  }
  if (!type.shape || type.kind != Kind::kTensor) return Ok();
  for (Dim& extent : *type.shape) {
    if (IsUnwieldy(extent)) extent = context.new_symbol();
  }
  if (std::ranges::any_of(*type.shape, [](const Dim& extent) { return extent.is_static() && extent.value() < 0; })) {
    return InvalidModel("its result would be {}, but extents cannot be negative", type);
  }
  Extents least;
  for (const Dim& extent : *type.shape) least.push_back(extent.is_static() ? extent.value() : 1);
  return ByteSize(type.dtype, least).status();
}

}  // namespace

std::optional<std::vector<Dim>> InferContext::Contents(size_t index) const {
  if (!has_input(index)) return std::nullopt;
  if (input(index).contents) return input(index).contents;
  if (ops::StaticCount(*this, index) == 0) return std::vector<Dim>();
  const Tensor* tensor = value(index);
  if (tensor == nullptr || !IsInteger(tensor->dtype())) return std::nullopt;
  return ShapeOf(tensor->ToInts());
}

std::optional<std::vector<int64_t>> InferContext::StaticContents(size_t index) const {
  const std::optional<std::vector<Dim>> contents = Contents(index);
  return contents ? StaticExtents(*contents) : std::nullopt;
}

Result<Dim> InferContext::Unify(const Dim& a, const Dim& b, std::string_view what) const {
  if (a == b) return a;
  if (a.is_static() && b.is_static()) return InvalidModel("{}: {} and {} differ", what, a, b);
  if (on_equal) on_equal(a, b);
  return b.is_static() ? b : a;
}

Result<std::vector<Type>> Infer(const OpDef& op, const InferContext& context) {
  UF_RETURN_IF_ERROR(CheckOperands(op, context));
  UF_ASSIGN_OR_RETURN(std::vector<Type> types, op.infer(context));
  if (types.size() < context.output_count()) {
    return InvalidModel("it has {} outputs, but gives only {}", context.output_count(), types.size());
  }
  types.resize(context.output_count());
  for (Type& type : types) UF_RETURN_IF_ERROR(Finish(type, context));
  return types;
}

double Work::Count(ExtentsView dims) { return std::accumulate(dims.begin(), dims.end(), 1.0, std::multiplies()); }

double EstimateFlops(const Node& node, std::span<const ExtentsView> inputs, ExtentsView output) {
  const Work work{node, inputs, output};
  const auto flops = FindOp(node)->flops;
  return flops == nullptr || work.results() == 0 ? work.results() : flops(work);
}

Status InferNode(Graph& graph, const Node& node, const std::function<void(const Dim&, const Dim&)>& on_equal) {
  const OpDef* op = FindOp(node);
  if (op == nullptr) return Unsupported("{}: the operator is unknown in opset {}", node, node.opset);
  std::vector<Operand> operands;
  operands.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) {
    operands.push_back({.type = id == kNoValue ? nullptr : &graph.type(id), .value = graph.constant(id)});
  }
  const InferContext context{node, operands, [&] { return graph.NewSymbol(); }, on_equal};
  UF_ASSIGN_OR_RETURN(std::vector<Type> types, Infer(*op, context).In("{}", node));
  for (size_t index = 0; index < types.size(); ++index) {
    if (node.outputs[index] != kNoValue) graph.values[node.outputs[index]].type = std::move(types[index]);
  }
  return Ok();
}

}  // namespace upflow
