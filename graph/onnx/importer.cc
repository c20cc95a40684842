#include "graph/onnx/importer.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "graph/onnx/attribute_proto.h"
#include "graph/onnx/body_types.h"
#include "graph/onnx/body_writer.h"
#include "graph/onnx/functions.h"
#include "graph/onnx/interface.h"
#include "graph/onnx/map_inputs.h"
#include "graph/onnx/microsoft_nchwc.h"
#include "graph/onnx/node_order.h"
#include "graph/onnx/old_opsets.h"
#include "graph/onnx/operator_check.h"
#include "graph/onnx/overrides.h"
#include "graph/onnx/schemas.h"
#include "graph/onnx/subgraphs.h"
#include "graph/onnx/tensor_proto.h"
#include "graph/onnx/translations.h"
#include "graph/ops/control/control_flow.h"
#include "graph/ops/op.h"
#include "graph/ops/shape/dims.h"

namespace upflow::onnx {
namespace {

// Bodies and function calls within one another.
constexpr int kDeepestNesting = 32;

// What all the graphs of one model share.
struct Model {
  RawDataSource& source;
  const FunctionLibrary& functions;
  // Before IR version 4 every initializer had to be listed as an input, so the listing did not mean "overridable".
  bool inputs_list_constants = false;
  ImportOptions options;
};

// The names of one graph, body or function call. The keys point into messages that outlive it.
struct Scope {
  const Opsets& opsets;
  const Scope* outer = nullptr;
  int depth = 0;
  std::string prefix;  // Tells apart the nodes and values of different calls.
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<std::string_view, ValueId> names{&memory};

  Result<ValueId> Find(std::string_view name) const {
    if (name.empty()) return kNoValue;
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      const auto found = scope->names.find(name);
      if (found == scope->names.end()) continue;
      if (found->second != kNotComputed) return found->second;
      return Unsupported("\"{}\" is read, but that output of its operator is not supported", name);
    }
    return InvalidModel("no input, initializer or node defines \"{}\"", name);
  }

  Result<ValueId> FindPresent(std::string_view name) const {
    UF_ASSIGN_OR_RETURN(const ValueId value, Find(name));
    if (value == kNoValue) return InvalidModel("\"{}\" names no value", name);
    return value;
  }

  Status Define(std::string_view name, ValueId value) {
    if (name.empty() || names.emplace(name, value).second) return Ok();
    return InvalidModel("\"{}\" is defined twice, but each name needs one source", name);
  }
};

// Placeholders that exporters give to extents which have nothing to do with each other.
bool IsAnonymous(std::string_view name) { return name.empty() || name == "?" || name == "None" || name == "-1"; }

// Adds messages to one Graph.
class Importer {
 public:
  Importer(Model& model, Graph& graph) : model_(model), graph_(graph) {}

  Status ImportMain(const proto::GraphProto& message, Scope& scope) {
    const size_t values = static_cast<size_t>(message.initializer_size()) + message.input_size() + message.node_size();
    scope.names.reserve(values);
    graph_.values.reserve(values);
    graph_.nodes.reserve(message.node_size());
    UF_RETURN_IF_ERROR(AddInitializers(message, scope));
    std::unordered_map<std::string, Dim> symbols;
    for (const proto::ValueInfoProto* input : TrueInputs(message)) {
      UF_RETURN_IF_ERROR(AddDeclaredInput(*input, symbols, scope).In("input \"{}\"", input->name()));
    }
    if (message.output().empty()) return InvalidModel("the graph has no outputs");
    UF_RETURN_IF_ERROR(AddNodes(message.node(), scope));
    return AddOutputs(message, scope);
  }

  Status AddInput(std::string_view name, Type type, Scope& scope) {
    const ValueId value = graph_.AddValue({.name = std::string(name), .type = std::move(type)});
    graph_.inputs.push_back({.name = std::string(name), .value = value});
    // An input hides the initializer of its name.
    if (const auto found = scope.names.find(name); found != scope.names.end() && graph_.constant(found->second)) {
      graph_.inputs.back().default_value = std::exchange(graph_.values[found->second].constant, std::nullopt);
      scope.names.erase(found);
    }
    return scope.Define(name, value);
  }

  Status AddOutput(const std::string& name, const Scope& scope) {
    UF_ASSIGN_OR_RETURN(const ValueId value, scope.FindPresent(name).In("output"));
    graph_.outputs.push_back({.name = name, .value = value});
    return Ok();
  }

  Status Call(const proto::NodeProto& call, int opset, Scope& caller) {
    if (const Translation* foreign = TranslationOf(call, opset)) return Translate(call, *foreign, opset, caller);
    UF_ASSIGN_OR_RETURN(const std::vector<ValueId> arguments, FindInputs(call, caller));
    UF_ASSIGN_OR_RETURN(const proto::FunctionProto body,
                        model_.functions.Instantiate(call, opset, TypesOf(arguments), budget()));
    if (std::ssize(arguments) > body.input_size() || call.output_size() > body.output_size()) {
      return InvalidModel("it has {} inputs and {} outputs, but its function has {} and {}", arguments.size(),
                          call.output_size(), body.input_size(), body.output_size());
    }
    UF_RETURN_IF_ERROR(budget().SpendBytes(caller.opsets.size() * sizeof(Opsets::value_type)));
    const Opsets opsets = ReadOpsets(body.opset_import(), caller.opsets);
    // The caller's names stay visible, for the sake of graphs that it passes as attributes.
    Scope scope{opsets, &caller, caller.depth + 1, caller.prefix + NameOf(call) + "/"};
    for (int i = 0; i < body.input_size(); ++i) {
      UF_RETURN_IF_ERROR(scope.Define(body.input(i), i < std::ssize(arguments) ? arguments[i] : kNoValue));
    }
    const ValueId first_inner = std::ssize(graph_.values);
    UF_RETURN_IF_ERROR(AddNodes(body.node(), scope));
    for (int i = 0; i < call.output_size(); ++i) {
      if (call.output(i).empty()) continue;
      UF_ASSIGN_OR_RETURN(const ValueId result, scope.FindPresent(body.output(i)));
      UF_RETURN_IF_ERROR(Return(result, first_inner, call.output(i), caller));
    }
    return Ok();
  }

 private:
  Budget& budget() const { return model_.source.budget(); }

  // The graph's own name for a node or a value.
  Result<std::string> Qualified(const std::string& name, const Scope& scope) const {
    UF_RETURN_IF_ERROR(budget().SpendBytes(scope.prefix.size()));
    return scope.prefix + name;
  }

  // A result that was made inside a function or a branch takes the name by which users know it.
  Status Return(ValueId result, ValueId first_inner, const std::string& name, Scope& outer) {
    if (result >= first_inner && !name.empty()) graph_.values[result].name = outer.prefix + name;
    return outer.Define(name, result);
  }

  const Translation* TranslationOf(const proto::NodeProto& message, int opset) const {
    if (model_.functions.FindLocal(message) != nullptr) return nullptr;
    return FindTranslation(DomainName(message.domain()), message.op_type(), opset);
  }

  Status Translate(const proto::NodeProto& message, const Translation& op, int opset, Scope& scope) {
    Node node{.domain = std::string(op.domain), .op = message.op_type(), .opset = opset};
    UF_ASSIGN_OR_RETURN(node.name, Qualified(NameOf(message), scope));
    UF_ASSIGN_OR_RETURN(node.inputs, FindInputs(message, scope));
    UF_ASSIGN_OR_RETURN(node.attributes, ReadAttributes(message, /*skip_graphs=*/op.has_subgraphs, model_.source));
    for (const std::string& name : message.output()) node.outputs.push_back(name.empty() ? kNoValue : kNotComputed);
    const ValueId first_inner = std::ssize(graph_.values);
    UF_ASSIGN_OR_RETURN(const Captures captures, FindCaptures(message, scope));
    const Subgraphs subgraphs(graph_, message, captures.values,
                              [&](Graph& graph, const auto& inner, auto inputs, auto captured) {
                                return Importer(model_, graph).Inline(inner, inputs, captures, captured, scope);
                              });
    BodyWriter writer(graph_, node, [&](const Node& call) { return Expand(call, scope.depth + 1); }, subgraphs);
    op.translate(writer);
    UF_ASSIGN_OR_RETURN(const std::vector<ValueId> results, writer.Results());
    UF_RETURN_IF_ERROR(budget().SpendBytes((graph_.values.size() - first_inner) * node.name.size()));
    for (int i = 0; i < message.output_size(); ++i) {
      UF_RETURN_IF_ERROR(Return(results[i], first_inner, message.output(i), scope));
    }
    return Ok();
  }

  // Imports a node that a translation has written. ONNX gives its function bodies only for a message.
  Result<std::vector<ValueId>> Expand(const Node& node, int depth) {
    Repeated<proto::NodeProto> messages;
    proto::NodeProto& call = *messages.Add();
    UF_RETURN_IF_ERROR(WriteCall(node, TypesOf(node.inputs), call));
    const Opsets opsets = {{"", NewestOpset("")}, {std::string(kMicrosoftDomain), 1}};
    Scope scope{opsets, nullptr, depth};
    for (int i = 0; i < call.input_size(); ++i) UF_RETURN_IF_ERROR(scope.Define(call.input(i), node.inputs[i]));
    const ValueId first_inner = std::ssize(graph_.values);
    UF_RETURN_IF_ERROR(AddNodes(messages, scope));
    std::vector<ValueId> results;
    for (const std::string& name : call.output()) {
      UF_ASSIGN_OR_RETURN(results.emplace_back(), scope.Find(name));
      if (results.back() >= first_inner) graph_.values[results.back()].name = fmt::format("{}/{}", node.name, name);
    }
    return results;
  }

  std::vector<const proto::ValueInfoProto*> TrueInputs(const proto::GraphProto& message) const {
    std::unordered_set<std::string_view> constants;
    if (model_.inputs_list_constants) {
      for (const proto::TensorProto& tensor : message.initializer()) constants.insert(tensor.name());
    }
    std::vector<const proto::ValueInfoProto*> inputs;
    for (const proto::ValueInfoProto& input : message.input()) {
      if (!constants.contains(input.name())) inputs.push_back(&input);
    }
    return inputs;
  }

  Status AddDeclaredInput(const proto::ValueInfoProto& input, std::unordered_map<std::string, Dim>& symbols,
                          Scope& scope) {
    if (input.type().has_map_type())
      return Unsupported("it is a map, so only DictVectorizer and a SPARSE CastMap may read it");
    UF_ASSIGN_OR_RETURN(const DeclaredType declared, ReadType(input.type()));
    Type type{.dtype = declared.dtype, .kind = declared.kind};
    if (declared.shape != nullptr) {
      type.shape.emplace();
      Extents least;
      for (const proto::TensorShapeProto::Dimension& dim : declared.shape->dim()) {
        if (dim.has_dim_value() && dim.dim_value() >= 0) {
          type.shape->emplace_back(least.emplace_back(dim.dim_value()));
        } else if (IsAnonymous(dim.dim_param()) || type.kind != Kind::kTensor) {
          type.shape->push_back(graph_.NewSymbol());
        } else {
          const auto [symbol, is_new] = symbols.try_emplace(dim.dim_param());
          if (is_new) symbol->second = graph_.NewSymbol(dim.dim_param());
          type.shape->push_back(symbol->second);
        }
      }
      least.resize(type.rank(), 1);
      UF_RETURN_IF_ERROR(DeclaredSize(type.dtype, least).status());
    }
    UF_RETURN_IF_ERROR(AddInput(input.name(), type, scope));
    const std::optional<Tensor>& fallback = graph_.inputs.back().default_value;
    if (fallback && fallback->dtype() != type.dtype) {
      return InvalidModel("it is {}, but its initializer is {}", type, TypeOf(*fallback));
    }
    return Ok();
  }

  Status AddOutputs(const proto::GraphProto& message, const Scope& scope) {
    for (const proto::ValueInfoProto& output : message.output()) UF_RETURN_IF_ERROR(AddOutput(output.name(), scope));
    return Ok();
  }

  Status AddConstant(const std::string& name, Result<Tensor> tensor, Scope& scope) {
    if (!tensor.ok()) return tensor.status();
    UF_ASSIGN_OR_RETURN(std::string qualified, Qualified(name, scope));
    return scope.Define(name, graph_.AddConstant(std::move(qualified), *std::move(tensor)));
  }

  Status AddInitializers(const proto::GraphProto& message, Scope& scope) {
    for (const proto::TensorProto& dense : message.initializer()) {
      const std::string& name = dense.name();
      const auto given = model_.options.initializers.find(name);
      Result<Tensor> tensor =
          given != model_.options.initializers.end() ? given->second.Clone() : ReadTensor(dense, model_.source);
      // Tools that merge models repeat shared weights.
      const auto earlier = scope.names.find(name);
      if (tensor.ok() && earlier != scope.names.end() && Identical(*tensor, *graph_.constant(earlier->second)))
        continue;
      UF_RETURN_IF_ERROR(AddConstant(name, std::move(tensor), scope).In("initializer \"{}\"", name));
    }
    for (const proto::SparseTensorProto& sparse : message.sparse_initializer()) {
      const std::string& name = sparse.values().name();
      UF_RETURN_IF_ERROR(
          AddConstant(name, ReadSparseTensor(sparse, model_.source), scope).In("sparse initializer \"{}\"", name));
    }
    return Ok();
  }

  Status AddNodes(const Repeated<proto::NodeProto>& nodes, Scope& scope) {
    if (scope.depth > kDeepestNesting) {
      return Unsupported("bodies and functions nest more than {} deep, or a function calls itself", kDeepestNesting);
    }
    if (scope.depth > 0) UF_RETURN_IF_ERROR(budget().SpendNodes(nodes.size()));
    UF_ASSIGN_OR_RETURN(const std::vector<const proto::NodeProto*> sorted, SortNodes(nodes));
    for (const proto::NodeProto* node : sorted) {
      const Result<bool> needs_types = AddNode(*node, scope);
      if (!needs_types.ok()) return needs_types.status().In("{}", Describe(*node));
      if (*needs_types) UF_RETURN_IF_ERROR(InferNode(graph_, graph_.nodes.back()));
    }
    return Ok();
  }

  // Says whether the message became a node, the last, whose types are still to be inferred.
  Result<bool> AddNode(const proto::NodeProto& message, Scope& scope) {
    Node node{.domain = DomainName(message.domain()), .op = message.op_type()};
    UF_ASSIGN_OR_RETURN(node.name, Qualified(NameOf(message), scope));
    const auto import = scope.opsets.find(node.domain);
    const int model_opset = import != scope.opsets.end() ? import->second : 0;
    node.opset = WorkingOpset(node.domain, model_opset);
    node.custom_op = FindCustomOp(model_.options.operators, message);
    const bool is_call = node.custom_op == nullptr && (model_.functions.FindLocal(message) != nullptr ||
                                                       TranslationOf(message, node.opset) != nullptr);
    const OpDef* op = node.custom_op.get();
    if (op == nullptr && !is_call) op = FindUpgradedOp(node.domain, node.op, model_opset);

    if (node.Is("Constant")) {
      UF_ASSIGN_OR_RETURN(Tensor value, ReadConstant(message, model_.source));
      UF_RETURN_IF_ERROR(AddConstant(message.output(0), std::move(value), scope));
      return false;
    }
    if (op == nullptr) {
      UF_RETURN_IF_ERROR(Call(message, node.opset, scope));
      return false;
    }
    UF_ASSIGN_OR_RETURN(node.inputs, FindInputs(message, scope));
    if (const proto::GraphProto* branch = DecidedBranch(message, node)) {
      UF_RETURN_IF_ERROR(InlineBranch(message, *branch, scope));
      return false;
    }
    const bool has_bodies = node.Is("If") || node.Is("Loop") || node.Is("Scan");
    UF_ASSIGN_OR_RETURN(node.attributes, ReadAttributes(message, /*skip_graphs=*/has_bodies, model_.source));
    UF_RETURN_IF_ERROR(AddResults(message, *op, node, scope));
    node.opset = model_opset;
    UF_RETURN_IF_ERROR(Upgrade(graph_, node));
    if (has_bodies) UF_RETURN_IF_ERROR(AddBodies(message, node, scope));
    graph_.nodes.push_back(std::move(node));
    return true;
  }

  static Result<std::vector<ValueId>> FindInputs(const proto::NodeProto& message, const Scope& scope) {
    std::vector<ValueId> inputs;
    for (const std::string& name : message.input()) {
      UF_ASSIGN_OR_RETURN(inputs.emplace_back(), scope.Find(name));
    }
    while (!inputs.empty() && inputs.back() == kNoValue) inputs.pop_back();
    return inputs;
  }

  Status AddResults(const proto::NodeProto& message, const OpDef& op, Node& node, Scope& scope) {
    for (const std::string& name : message.output()) {
      // The first output is always computed, and so is each one of a list.
      const bool absent = name.empty() && !node.outputs.empty() && op.max_outputs != kVariadic;
      UF_ASSIGN_OR_RETURN(std::string qualified, Qualified(name, scope));
      node.outputs.push_back(absent ? kNoValue : graph_.AddValue({.name = std::move(qualified)}));
      UF_RETURN_IF_ERROR(scope.Define(name, node.outputs.back()));
    }
    while (!node.outputs.empty() && node.outputs.back() == kNoValue) node.outputs.pop_back();
    return Ok();
  }

  std::vector<Type> TypesOf(std::span<const ValueId> values) const {
    std::vector<Type> types;
    for (const ValueId value : values) types.push_back(value == kNoValue ? Type{} : graph_.type(value));
    return types;
  }

  std::optional<Tensor> KnownValue(ValueId value) const {
    if (const Tensor* constant = graph_.constant(value)) return *constant;
    return value == kNoValue ? std::nullopt : ops::StaticValue(graph_.type(value));
  }

  // The branch that an If always takes. The other one need not even fit the shapes.
  const proto::GraphProto* DecidedBranch(const proto::NodeProto& message, const Node& node) const {
    const std::optional<Tensor> condition = node.Is("If") ? KnownValue(node.input(0)) : std::nullopt;
    if (!condition || condition->dtype() != DType::kBool || condition->count() != 1) return nullptr;
    for (const proto::AttributeProto& attribute : message.attribute()) {
      const bool taken = attribute.name() == (condition->IntAt(0) != 0 ? "then_branch" : "else_branch");
      if (taken && attribute.g().output_size() == message.output_size()) return &attribute.g();
    }
    return nullptr;
  }

  Status InlineBranch(const proto::NodeProto& message, const proto::GraphProto& branch, Scope& outer) {
    Scope scope{outer.opsets, &outer, outer.depth + 1, outer.prefix};
    const ValueId first_inner = std::ssize(graph_.values);
    UF_RETURN_IF_ERROR(AddInitializers(branch, scope));
    UF_RETURN_IF_ERROR(AddNodes(branch.node(), scope));
    for (int i = 0; i < message.output_size(); ++i) {
      UF_ASSIGN_OR_RETURN(const ValueId result, scope.FindPresent(branch.output(i).name()));
      UF_RETURN_IF_ERROR(Return(result, first_inner, message.output(i), outer));
    }
    return Ok();
  }

  // What a node's bodies read from outside.
  struct Captures {
    std::vector<std::pair<std::string_view, Tensor>> constants;  // The bodies share their elements.
    std::vector<std::string_view> absent;                        // Optional inputs of a function.
    std::vector<std::string_view> names;
    std::vector<ValueId> values;
  };

  Result<Captures> FindCaptures(const proto::NodeProto& message, const Scope& scope) const {
    Captures captures;
    for (const std::string_view name : CapturedNames(message)) {
      UF_ASSIGN_OR_RETURN(const ValueId value, scope.Find(name));
      if (value == kNoValue) {
        captures.absent.push_back(name);
      } else if (std::optional<Tensor> known = KnownValue(value)) {
        captures.constants.emplace_back(name, *std::move(known));
      } else {
        captures.names.push_back(name);
        captures.values.push_back(value);
      }
    }
    return captures;
  }

  Status AddBodies(const proto::NodeProto& message, Node& node, const Scope& scope) {
    UF_ASSIGN_OR_RETURN(const Captures captures, FindCaptures(message, scope));
    if (node.Is("Loop") && node.inputs.size() < 2) node.inputs.resize(2, kNoValue);
    node.inputs.insert(node.inputs.end(), captures.values.begin(), captures.values.end());
    node.attributes.Set(kCaptureCount, static_cast<int64_t>(captures.values.size()));
    UF_ASSIGN_OR_RETURN(ops::BodySignature signature, ops::BodySignatureOf(node, TypesOf(node.inputs)));

    for (const proto::AttributeProto& attribute : message.attribute()) {
      if (!attribute.has_g()) continue;
      const std::vector<const proto::ValueInfoProto*> own_inputs = TrueInputs(attribute.g());
      if (own_inputs.size() + captures.names.size() != signature.input_types.size()) {
        return InvalidModel("{} has {} inputs, but is given {}", attribute.name(), own_inputs.size(),
                            signature.input_types.size() - captures.names.size());
      }
      // Some exporters declare a Loop's counter and condition as vectors of one element.
      for (size_t i = 0; i < 2 && node.Is("Loop"); ++i) {
        if (own_inputs[i]->type().tensor_type().shape().dim_size() == 1) signature.input_types[i].shape = Shape{1};
      }
      const auto build = [&](Graph& body, std::span<const Type> types) {
        return Importer(model_, body).ImportBody(attribute.g(), types, captures, scope);
      };
      UF_ASSIGN_OR_RETURN(Graph body, BuildBody(signature, build).In("{}", attribute.name()));
      node.attributes.Set(attribute.name(), std::make_shared<const Graph>(std::move(body)));
    }
    return Ok();
  }

  Status ImportBody(const proto::GraphProto& message, std::span<const Type> input_types, const Captures& captures,
                    const Scope& around) {
    UF_RETURN_IF_ERROR(budget().SpendBytes(message.ByteSizeLong()));
    Scope outside{around.opsets};
    Scope scope{around.opsets, &outside, around.depth + 1, around.prefix};
    UF_RETURN_IF_ERROR(AddInitializers(message, scope));
    auto type = input_types.begin();
    for (const proto::ValueInfoProto* input : TrueInputs(message)) {
      UF_RETURN_IF_ERROR(AddInput(input->name(), *type++, scope));
    }
    for (const std::string_view name : captures.names) UF_RETURN_IF_ERROR(AddInput(name, *type++, outside));
    AddKnownCaptures(captures, outside);
    UF_RETURN_IF_ERROR(AddNodes(message.node(), scope));
    return AddOutputs(message, scope);
  }

  void AddKnownCaptures(const Captures& captures, Scope& outside) {
    for (const std::string_view name : captures.absent) outside.names[name] = kNoValue;
    for (const auto& [name, tensor] : captures.constants) {
      outside.names[name] = graph_.AddConstant(std::string(name), tensor);
    }
  }

  // See Subgraphs::Inliner.
  Result<std::vector<ValueId>> Inline(const proto::GraphProto& message, std::span<const ValueId> inputs,
                                      const Captures& captures, std::span<const ValueId> captured,
                                      const Scope& around) {
    UF_RETURN_IF_ERROR(budget().SpendBytes(message.ByteSizeLong()));
    Scope outside{around.opsets};
    Scope scope{around.opsets, &outside, around.depth + 1, around.prefix};
    for (size_t i = 0; i < captured.size(); ++i) outside.names[captures.names[i]] = captured[i];
    AddKnownCaptures(captures, outside);
    UF_RETURN_IF_ERROR(AddInitializers(message, scope));
    for (int i = 0; i < message.input_size(); ++i) scope.names[message.input(i).name()] = inputs[i];
    UF_RETURN_IF_ERROR(AddNodes(message.node(), scope));
    std::vector<ValueId> results;
    for (const proto::ValueInfoProto& output : message.output()) {
      UF_ASSIGN_OR_RETURN(results.emplace_back(), scope.FindPresent(output.name()));
    }
    return results;
  }

  Model& model_;
  Graph& graph_;
};

}  // namespace

Result<Graph> ImportModel(proto::ModelProto& message, RawDataSource& source, const ImportOptions& options) {
  UF_RETURN_IF_ERROR(ApplyOverrides(options, message));
  UF_ASSIGN_OR_RETURN(const Opsets opsets, OpsetsOf(message));
  const FunctionLibrary functions(message.functions());
  UF_RETURN_IF_ERROR(CheckOperators(message.graph(), opsets, functions, options.operators));
  UF_RETURN_IF_ERROR(ResolveChannelBlocks(*message.mutable_graph(), options));
  const std::vector<ModelInterface::Port> maps = FlattenMapInputs(*message.mutable_graph());
  Model model{source, functions, /*inputs_list_constants=*/message.ir_version() < 4, options};
  Graph graph;
  Scope scope{opsets};
  UF_RETURN_IF_ERROR(Importer(model, graph).ImportMain(message.graph(), scope));
  UF_ASSIGN_OR_RETURN(ModelInterface interface, ReadInterface(message, graph));
  for (const ModelInterface::Port& map : maps) {
    ModelInterface::Port& input = *std::ranges::find(interface.inputs, map.name, &ModelInterface::Port::name);
    input.integer_keys = map.integer_keys;
    input.string_keys = map.string_keys;
  }
  graph.interface = std::make_shared<const ModelInterface>(std::move(interface));
  return graph;
}

Result<Graph> ImportFunctionCall(const proto::NodeProto& call, int opset, std::span<const Type> input_types,
                                 const ImportOptions& custom) {
  // Some bodies in other domains rely on the model to import ONNX's own.
  Opsets opsets = {{"", NewestOpset("")}};
  opsets[call.domain()] = opset;
  proto::ModelProto holder;
  UF_RETURN_IF_ERROR(ApplyOverrides(custom, holder));
  const FunctionLibrary functions(holder.functions());
  RawDataSource source;
  Model model{source, functions, /*inputs_list_constants=*/false, custom};
  Graph graph;
  Importer importer(model, graph);
  Scope scope{opsets};
  for (int i = 0; i < call.input_size(); ++i) {
    if (call.input(i).empty()) continue;
    for (const Dim& dim : input_types[i].shape.value_or(Shape())) {
      for (const SymbolId symbol : dim.Symbols()) {
        graph.symbol_names.resize(std::max<size_t>(graph.symbol_names.size(), symbol + 1));
      }
    }
    UF_RETURN_IF_ERROR(importer.AddInput(call.input(i), input_types[i], scope));
  }
  UF_RETURN_IF_ERROR(importer.Call(call, opset, scope));
  for (const std::string& name : call.output()) {
    if (!name.empty()) UF_RETURN_IF_ERROR(importer.AddOutput(name, scope));
  }
  return graph;
}

}  // namespace upflow::onnx
