#include "graph/onnx/interface.h"

#include <algorithm>
#include <map>

namespace upflow::onnx {
namespace {

using Port = ModelInterface::Port;

Port ReadPort(const proto::ValueInfoProto& message) {
  Port port{.name = message.name()};
  const proto::TypeProto& outer = message.type();
  const proto::TypeProto& type = outer.has_optional_type() ? outer.optional_type().elem_type() : outer;
  port.is_sparse = type.has_sparse_tensor_type();
  if (!type.tensor_type().has_shape() && !type.sparse_tensor_type().has_shape()) return port;
  const proto::TensorShapeProto& shape =
      port.is_sparse ? type.sparse_tensor_type().shape() : type.tensor_type().shape();
  port.shape.emplace();
  for (const proto::TensorShapeProto::Dimension& dim : shape.dim()) {
    port.shape->push_back({dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1, dim.dim_param()});
  }
  return port;
}

template <class Item>
std::vector<Item> ListOf(const Node& node, std::string_view attribute) {
  const auto* list = std::get_if<std::vector<Item>>(node.attributes.Find(attribute));
  return list != nullptr ? *list : std::vector<Item>();
}

// The values that are sequences of maps, with their keys. Only ZipMap makes one.
using Maps = std::map<ValueId, Port>;
Maps FindMaps(const Graph& graph);

void FindMapsOfBranches(const Node& node, Maps& maps) {
  const Graph& yes = **node.attributes.Body("then_branch");
  const Graph& no = **node.attributes.Body("else_branch");
  const Maps of_yes = FindMaps(yes), of_no = FindMaps(no);
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    const auto one = of_yes.find(yes.outputs[index].value), other = of_no.find(no.outputs[index].value);
    if (one != of_yes.end() && other != of_no.end() && one->second.integer_keys == other->second.integer_keys &&
        one->second.string_keys == other->second.string_keys) {
      maps[node.outputs[index]] = one->second;
    }
  }
}

Maps FindMaps(const Graph& graph) {
  Maps maps;
  for (const Node& node : graph.nodes) {
    if (node.Is("ZipMap", "ai.onnx.ml")) {
      maps[node.outputs[0]] = {.integer_keys = ListOf<int64_t>(node, "classlabels_int64s"),
                               .string_keys = ListOf<std::string>(node, "classlabels_strings")};
    } else if (node.Is("Identity") && maps.contains(node.inputs[0])) {
      maps[node.outputs[0]] = maps[node.inputs[0]];
    } else if (node.Is("If")) {
      FindMapsOfBranches(node, maps);
    }
  }
  return maps;
}

}  // namespace

Result<ModelInterface> ReadInterface(const proto::ModelProto& message, const Graph& graph) {
  ModelInterface interface{.producer_name = message.producer_name(),
                           .domain = message.domain(),
                           .description = message.doc_string(),
                           .graph_name = message.graph().name(),
                           .graph_description = message.graph().doc_string(),
                           .version = message.model_version()};
  for (const auto& entry : message.metadata_props()) interface.properties.push_back({entry.key(), entry.value()});
  for (const proto::ValueInfoProto& input : message.graph().input()) interface.inputs.push_back(ReadPort(input));

  const Maps maps = FindMaps(graph);
  const auto add_maps = [&](Port keys, const std::string& name) {
    interface.outputs.emplace_back(std::move(keys)).name = name;
  };
  for (int index = 0; index < message.graph().output_size(); ++index) {
    const proto::ValueInfoProto& output = message.graph().output(index);
    if (const auto found = maps.find(graph.outputs[index].value); found != maps.end()) {
      add_maps(found->second, output.name());
    } else if (output.type().sequence_type().elem_type().has_map_type()) {
      return Unsupported("output \"{}\" is a sequence of maps, whose keys must all come from one ZipMap",
                         output.name());
    } else {
      interface.outputs.push_back(ReadPort(output));
    }
  }
  for (const auto& [value, keys] : maps) add_maps(keys, graph.values[value].name);
  return interface;
}

}  // namespace upflow::onnx
