#include "graph/passes/rewriter.h"

#include <algorithm>

#include "graph/ops/op.h"
#include "graph/ops/rule.h"
#include "graph/ops/shape/dims.h"

namespace upflow::passes {
namespace {

// The first that has all the operators that rules emit.
constexpr int kEmittedOpset = 23;
// Rules apply to what rules emit. A long chain must not turn that into a deep recursion.
constexpr int kDeepestRule = 8;

}  // namespace

Rewriter::Rewriter(Graph& graph, Folder& folder, std::span<const Rule> rules, Options options)
    : graph_(graph),
      folder_(folder),
      rules_(rules),
      options_(options),
      states_(graph.values.size()),
      nodes_by_key_(graph.nodes.size()) {
  for (const Node& node : graph.nodes) CountReads(node, +1);
  for (const Port& output : graph.outputs) ++states_[output.value].uses;
  for (const Port& input : graph.inputs) NoteSymbols(input.value);
  for (ValueId value = 0; value < std::ssize(graph.values); ++value) {
    const Tensor* constant = graph.constant(value);
    if (constant != nullptr) Replace(value, constants_by_key_.FindOrAdd(KeyOf(*constant), value));
  }
}

Result<Rewriter::Outcome> Rewriter::Sweep(Graph& graph, Folder& folder, std::span<const Rule> rules, Options options) {
  Rewriter rewriter(graph, folder, rules, options);
  for (Node& node : graph.nodes) UF_RETURN_IF_ERROR(rewriter.Process(std::move(node)));
  graph.nodes.assign(std::make_move_iterator(rewriter.kept_.begin()), std::make_move_iterator(rewriter.kept_.end()));
  for (Port& output : graph.outputs) output.value = rewriter.Resolve(output.value);
  return std::move(rewriter.outcome_);
}

Status Rewriter::Process(Node node) {
  current_name_ = node.name;
  for (ValueId& input : node.inputs) input = Resolve(input);
  const auto note = [&](const Dim& left, const Dim& right) { outcome_.equations.push_back({left, right}); };
  UF_RETURN_IF_ERROR(InferNode(graph_, node, note));

  const std::vector<ValueId> results = Lower(node);
  for (size_t i = 0; i < results.size(); ++i) Replace(node.outputs[i], results[i]);
  CountReads(node, -1);
  // A weight goes as soon as it is folded, so that a model is never held twice.
  for (const ValueId input : node.inputs) {
    const Tensor* constant = graph_.constant(input);
    if (constant != nullptr && uses(input) == 0 && constant->count() > kLargestSmallTensor) {
      graph_.values[input].constant.reset();
    }
  }
  return Ok();
}

std::vector<ValueId> Rewriter::Lower(const Node& node) {
  if (node.Is("Identity")) return {node.inputs[0]};
  if (node.outputs.size() == 1 && graph_.type(node.outputs[0]).contents) {
    const Type type = graph_.type(node.outputs[0]);
    if (std::optional<Tensor> value = ops::StaticValue(type)) return {AddConstant(*std::move(value))};
    const ValueId dims = node.Is("Dims", kUpflowDomain) ? kNoValue : EmitContents(type);
    if (dims != kNoValue) return {dims};
  }
  const std::string key = KeyOf(node);
  if (const std::optional<const Node*> same = nodes_by_key_.Find(key)) return (*same)->outputs;
  if (std::optional<std::vector<ValueId>> constants = Fold(node)) return *std::move(constants);
  if (const ValueId rewritten = ApplyRules(node); rewritten != kNoValue) return {rewritten};
  return Keep(node, key);
}

std::optional<std::vector<ValueId>> Rewriter::Fold(const Node& node) {
  if (options_.defer_weight_transposes && node.Is("Transpose")) {
    const Tensor* weight = graph_.constant(node.inputs[0]);
    if (weight != nullptr && weight->count() > kLargestSmallTensor && uses(node.inputs[0]) > 1) return std::nullopt;
  }
  std::optional<std::vector<Tensor>> tensors = folder_.Fold(graph_, node);
  if (!tensors) return std::nullopt;
  std::vector<ValueId> constants = node.outputs;
  for (size_t i = 0; i < constants.size(); ++i) {
    if (constants[i] != kNoValue) constants[i] = AddConstant(std::move((*tensors)[i]));
  }
  return constants;
}

ValueId Rewriter::ApplyRules(const Node& node) {
  const auto is_unused = [&](ValueId output) { return output == kNoValue || uses(output) == 0; };
  const ValueId result = node.outputs[0];
  if (!node.domain.empty() || rule_depth_ > kDeepestRule || rank(result) < 0 ||
      !std::all_of(node.outputs.begin() + 1, node.outputs.end(), is_unused)) {
    return kNoValue;
  }
  for (const Rule& rule : rules_) {
    const ValueId other = rule.op == node.op ? rule.apply(*this, node) : kNoValue;
    if (other != kNoValue && dtype(other) == dtype(result) && graph_.type(other).shape == graph_.type(result).shape) {
      return other;
    }
  }
  return kNoValue;
}

std::vector<ValueId> Rewriter::Keep(const Node& node, std::string_view key) {
  const Node& kept = kept_.emplace_back(node);
  nodes_by_key_.FindOrAdd(key, &kept);
  CountReads(kept, +1);
  for (const ValueId output : kept.outputs) {
    if (output == kNoValue) continue;
    states_[output].writer = &kept;
    NoteSymbols(output);
  }
  return kept.outputs;
}

ValueId Rewriter::EmitContents(const Type& type) {
  if (std::optional<Tensor> value = ops::StaticValue(type)) return AddConstant(*std::move(value));
  Node node{.domain = std::string(kUpflowDomain), .op = "Dims", .opset = 1};
  ops::Dims dims{.dtype = type.dtype, .scalar = type.rank() == 0};
  std::unordered_map<SymbolId, SymbolId> numbering;
  for (const Dim& element : *type.contents) {
    for (const SymbolId symbol : element.Symbols()) {
      const auto source = symbol_sources_.find(symbol);
      if (source == symbol_sources_.end()) return kNoValue;
      if (!numbering.try_emplace(symbol, static_cast<SymbolId>(dims.sources.size())).second) continue;
      const size_t input = std::ranges::find(node.inputs, source->second.value) - node.inputs.begin();
      if (input == node.inputs.size()) node.inputs.push_back(source->second.value);
      dims.sources.push_back({.input = input, .axis = source->second.axis});
    }
    dims.elements.push_back(element.Substitute([&](SymbolId symbol) { return Dim::Symbol(numbering[symbol]); }));
  }
  node.attributes = dims.ToAttributes();
  return Emit(std::move(node));
}

ValueId Rewriter::Emit(Node node, int absent_inputs) {
  if (std::ranges::count(node.inputs, kNoValue) > absent_inputs) return kNoValue;
  if (node.name.empty()) node.name = current_name_;
  if (node.opset == 0) node.opset = kEmittedOpset;
  if (std::ranges::count(options_.declined, FindOp(node)) > 0) return kNoValue;
  node.outputs = {AddValue({.name = node.name})};
  if (!InferNode(graph_, node).ok()) return kNoValue;
  CountReads(node, +1);
  ++rule_depth_;
  const ValueId result = Lower(node)[0];
  --rule_depth_;
  CountReads(node, -1);
  return result;
}

ValueId Rewriter::Emit(std::string_view op, std::initializer_list<ValueId> inputs, Attributes attributes) {
  return Emit({.op = std::string(op), .attributes = std::move(attributes), .inputs = inputs});
}

ValueId Rewriter::EmitShape(const Shape& shape) {
  return EmitContents({.dtype = DType::kInt64, .shape = Shape{std::ssize(shape)}, .contents = shape});
}

ValueId Rewriter::EmitExpand(ValueId data, const Shape& shape) { return Emit("Expand", {data, EmitShape(shape)}); }

ValueId Rewriter::EmitReshape(ValueId data, const Shape& shape) {
  return Emit("Reshape", {data, EmitShape(shape)}, Attributes().Set("allowzero", int64_t{1}));
}

ValueId Rewriter::EmitTranspose(ValueId data, std::vector<int64_t> perm) {
  return Emit("Transpose", {data}, Attributes().Set("perm", std::move(perm)));
}

ValueId Rewriter::AddConstant(Tensor tensor) {
  const std::string key = KeyOf(tensor);
  if (const std::optional<ValueId> same = constants_by_key_.Find(key)) return *same;
  const ValueId value = AddValue({.name = current_name_, .type = TypeOf(tensor), .constant = std::move(tensor)});
  return constants_by_key_.FindOrAdd(key, value);
}

ValueId Rewriter::AddValue(Value value) {
  states_.emplace_back();
  return graph_.AddValue(std::move(value));
}

int Rewriter::rank(ValueId value) const {
  const Type& type = graph_.type(value);
  return type.shape ? static_cast<int>(type.rank()) : -1;
}

std::optional<Tensor> Rewriter::Constant(ValueId value) const {
  return value == kNoValue ? std::nullopt : graph_.values[value].constant;
}

std::optional<double> Rewriter::Scalar(ValueId value) const {
  const Tensor* constant = graph_.constant(value);
  if (constant == nullptr || constant->count() != 1 || !ops::Contains(ops::kReals, constant->dtype())) {
    return std::nullopt;
  }
  return constant->DoubleAt(0);
}

const Node* Rewriter::Producer(ValueId value) const {
  const Node* node = Writer(value);
  return node != nullptr && node->outputs[0] == value ? node : nullptr;
}

const Node* Rewriter::Producer(ValueId value, std::string_view op) const {
  const Node* node = Producer(value);
  return node != nullptr && node->Is(op) ? node : nullptr;
}

ValueId Rewriter::Resolve(ValueId value) const {
  return value == kNoValue || states_[value].replacement == kNoValue ? value : states_[value].replacement;
}

void Rewriter::Replace(ValueId value, ValueId replacement) {
  if (value == replacement) return;
  states_[value].replacement = replacement;
  states_[replacement].uses += states_[value].uses;
  outcome_.changed = true;
}

void Rewriter::CountReads(const Node& node, int change) {
  for (const ValueId input : node.inputs) {
    if (input != kNoValue) states_[input].uses += change;
  }
}

// The first value that has a symbol as an extent is where shape arithmetic reads it from.
void Rewriter::NoteSymbols(ValueId value) {
  const Type& type = graph_.type(value);
  if (type.kind != Kind::kTensor || !type.shape) return;
  for (size_t axis = 0; axis < type.rank(); ++axis) {
    if (const std::optional<SymbolId> symbol = type[axis].AsSymbol()) {
      symbol_sources_.try_emplace(*symbol, SymbolSource{value, axis});
    }
  }
}

}  // namespace upflow::passes
