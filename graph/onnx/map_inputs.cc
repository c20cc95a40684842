#include "graph/onnx/map_inputs.h"

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "graph/onnx/body_writer.h"

namespace upflow::onnx {
namespace {

using Port = ModelInterface::Port;
using Readers = std::vector<proto::NodeProto*>;

constexpr std::string_view kDomain = "ai.onnx.ml";
constexpr std::string_view kVectorizer = "DictVectorizer";
constexpr std::string_view kStringKeys = "string_vocabulary";
constexpr std::string_view kIntegerKeys = "int64_vocabulary";

std::optional<Port> SharedVocabulary(const Readers& readers, bool of_strings) {
  std::optional<Port> shared;
  for (const proto::NodeProto* node : readers) {
    if (node->domain() != kDomain || node->op_type() != kVectorizer || node->attribute_size() != 1) return std::nullopt;
    const proto::AttributeProto& list = node->attribute(0);
    if (list.name() != (of_strings ? kStringKeys : kIntegerKeys)) return std::nullopt;
    Port keys;
    if (of_strings) {
      keys.string_keys.assign(list.strings().begin(), list.strings().end());
    } else {
      keys.integer_keys.assign(list.ints().begin(), list.ints().end());
    }
    if (keys.string_keys.empty() && keys.integer_keys.empty()) return std::nullopt;
    if (shared && (shared->string_keys != keys.string_keys || shared->integer_keys != keys.integer_keys))
      return std::nullopt;
    shared = std::move(keys);
  }
  return shared;
}

// One that still has its vocabulary reads something other than a flattened input.
void TranslateDictVectorizer(BodyWriter& b) {
  if (b.read().Find(kStringKeys) != nullptr || b.read().Find(kIntegerKeys) != nullptr) {
    b.Fail(Unsupported("it must be in the main graph, and read a map that is an input of the model"));
    return;
  }
  b.Output(0, b.Op("Identity", {b.Input(0)}));
}

constexpr Translation kOps[] = {{kVectorizer, TranslateDictVectorizer, kDomain}};

}  // namespace

std::vector<Port> FlattenMapInputs(proto::GraphProto& graph) {
  std::map<std::string, Readers> readers;
  for (const proto::ValueInfoProto& input : graph.input()) {
    if (input.type().has_map_type()) readers.try_emplace(input.name());
  }
  for (const proto::ValueInfoProto& output : graph.output()) readers.erase(output.name());
  if (readers.empty()) return {};
  for (proto::NodeProto& node : *graph.mutable_node()) {
    for (const std::string& name : node.input()) {
      if (const auto found = readers.find(name); found != readers.end()) found->second.push_back(&node);
    }
  }

  std::vector<Port> flattened;
  for (proto::ValueInfoProto& input : *graph.mutable_input()) {
    const auto found = readers.find(input.name());
    if (found == readers.end()) continue;
    const proto::TypeProto::Map map = input.type().map_type();
    std::optional<Port> keys = SharedVocabulary(found->second, map.key_type() == proto::TensorProto::STRING);
    if (!keys || !map.value_type().has_tensor_type()) continue;
    for (proto::NodeProto* node : found->second) node->clear_attribute();
    proto::TypeProto::Tensor& row = *input.mutable_type()->mutable_tensor_type();
    row.set_elem_type(map.value_type().tensor_type().elem_type());
    row.mutable_shape()->add_dim()->set_dim_value(1);
    row.mutable_shape()->add_dim()->set_dim_value(std::ssize(keys->string_keys) + std::ssize(keys->integer_keys));
    keys->name = input.name();
    flattened.push_back(*std::move(keys));
  }
  return flattened;
}

std::span<const Translation> MapTranslations() { return kOps; }

}  // namespace upflow::onnx
