#include "backends/kit/decode.h"

namespace upflow::kit {
namespace {

template <class T>
std::span<const T> Items(const ufb_attribute& attribute) {
  return {static_cast<const T*>(attribute.items), attribute.count};
}

template <class T>
std::vector<T> Copied(const ufb_attribute& attribute) {
  return {Items<T>(attribute).begin(), Items<T>(attribute).end()};
}

Attribute DecodeAttribute(const ufb_attribute& attribute) {
  switch (attribute.kind) {
    case UFB_ATTRIBUTE_FLOAT:
      return Items<float>(attribute)[0];
    case UFB_ATTRIBUTE_INT:
      return Items<int64_t>(attribute)[0];
    case UFB_ATTRIBUTE_TENSOR:
      return HostTensor(Items<ufb_tensor>(attribute)[0]);
    case UFB_ATTRIBUTE_FLOATS:
      return Copied<float>(attribute);
    case UFB_ATTRIBUTE_INTS:
      return Copied<int64_t>(attribute);
    default: {
      std::vector<std::string> texts;
      texts.reserve(attribute.count);
      for (const ufb_string& text : Items<ufb_string>(attribute)) texts.emplace_back(text.data, text.size);
      return attribute.kind == UFB_ATTRIBUTE_STRING ? Attribute(texts[0]) : Attribute(std::move(texts));
    }
  }
}

Node DecodeNode(const ufb_node& encoded) {
  Node node{.domain = encoded.domain,
            .op = encoded.op,
            .opset = encoded.opset,
            .inputs = {encoded.inputs, encoded.inputs + encoded.input_count},
            .outputs = {encoded.outputs, encoded.outputs + encoded.output_count}};
  for (const ufb_attribute* attribute : std::span(encoded.attributes, encoded.attribute_count)) {
    node.attributes.Set(attribute->name, DecodeAttribute(*attribute));
  }
  return node;
}

Type DecodeType(const ufb_tensor& tensor, Graph& graph) {
  Type type{.dtype = DTypeOf(tensor)};
  if (tensor.rank < 0) return type;
  type.shape.emplace();
  for (const int64_t extent : DimsOf(tensor)) {
    while (std::ssize(graph.symbol_names) < -extent) graph.NewSymbol();
    type.shape->push_back(extent >= 0 ? Dim(extent) : Dim::Symbol(static_cast<SymbolId>(-extent - 1)));
  }
  return type;
}

}  // namespace

Tensor HostTensor(const ufb_tensor& tensor) {
  return {DTypeOf(tensor), Extents(tensor.dims, tensor.dims + tensor.rank), tensor.host_data};
}

Graph DecodeGraph(const ufb_graph& encoded) {
  Graph graph;
  for (const ufb_value* value : std::span(encoded.values, encoded.value_count)) {
    const ValueId id = value->tensor.host_data != nullptr ? graph.AddConstant("", HostTensor(value->tensor))
                                                          : graph.AddValue({.type = DecodeType(value->tensor, graph)});
    if ((value->flags & UFB_VALUE_IS_INPUT) != 0) graph.inputs.push_back({.value = id});
    if ((value->flags & UFB_VALUE_IS_OUTPUT) != 0) graph.outputs.push_back({.value = id});
  }
  for (const ufb_node* node : std::span(encoded.nodes, encoded.node_count)) graph.nodes.push_back(DecodeNode(*node));
  return graph;
}

Result<KernelSpec> DecodeSpec(const ufb_graph& encoded) {
  KernelSpec spec{.graph = DecodeGraph(encoded), .recipe = encoded.recipe};
  for (const ufb_value* value : std::span(encoded.values, encoded.value_count)) {
    spec.layouts.push_back(static_cast<Layout>(value->layout));
    spec.uses.push_back(value->uses);
    spec.constant.push_back((value->flags & UFB_VALUE_IS_CONSTANT) != 0);
  }
  for (Value& value : spec.graph.values) {
    if (!value.constant) continue;
    UF_ASSIGN_OR_RETURN(value.constant, value.constant->Clone());
  }
  for (Node& node : spec.graph.nodes) {
    std::vector<Attributes::Entry> clones;
    for (const auto& [name, value] : node.attributes.entries()) {
      if (!std::holds_alternative<Tensor>(value)) continue;
      UF_ASSIGN_OR_RETURN(Tensor owned, std::get<Tensor>(value).Clone());
      clones.push_back({name, std::move(owned)});
    }
    for (auto& [name, value] : clones) node.attributes.Set(name, std::move(value));
  }
  return spec;
}

}  // namespace upflow::kit
