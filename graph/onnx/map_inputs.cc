#include "graph/onnx/map_inputs.h"

#include <map>
#include <string>
#include <string_view>
#include <type_traits>

#include "graph/onnx/attribute_proto.h"
#include "graph/onnx/body_writer.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

using Port = ModelInterface::Port;
using Readers = std::vector<proto::NodeProto*>;

constexpr std::string_view kDomain = "ai.onnx.ml";
constexpr std::string_view kVectorizer = "DictVectorizer";
constexpr std::string_view kCastMap = "CastMap";
constexpr std::string_view kColumns = "upflow.columns";

// The keys that a node looks up, in the order of its result. Empty unless they are known.
template <class Key>
std::vector<Key> KeysOf(const proto::NodeProto& node) {
  if (node.domain() != kDomain) return {};
  if constexpr (std::is_same_v<Key, std::string>) {
    const auto& keys = AttributeOf(node, "string_vocabulary").strings();
    return node.op_type() == kVectorizer ? std::vector<Key>(keys.begin(), keys.end()) : std::vector<Key>();
  } else {
    const auto& keys = AttributeOf(node, "int64_vocabulary").ints();
    if (node.op_type() == kVectorizer) return {keys.begin(), keys.end()};
    constexpr int64_t kMostKeys = 1 << 20;
    const int64_t count = AttributeOf(node, "max_map").has_i() ? AttributeOf(node, "max_map").i() : 1;
    const bool is_sparse = node.op_type() == kCastMap && AttributeOf(node, "map_form").s() == "SPARSE";
    return is_sparse && count <= kMostKeys ? ops::AxesBetween(0, count) : Extents();
  }
}

// Gives all the keys that the readers look up, those of the first in front, and tells each reader its columns.
template <class Key>
std::vector<Key> ShareKeys(const Readers& readers) {
  std::vector<std::vector<Key>> lists;
  for (const proto::NodeProto* node : readers) {
    if (lists.emplace_back(KeysOf<Key>(*node)).empty()) return {};
  }
  if (lists.empty()) return {};
  std::vector<Key> all = lists.front();
  std::map<Key, int64_t> columns;
  for (const Key& key : all) columns.try_emplace(key, &key - all.data());
  for (size_t index = 0; index < readers.size(); ++index) {
    proto::AttributeProto& own = *readers[index]->add_attribute();
    own.set_name(std::string(kColumns));
    own.set_type(proto::AttributeProto::INTS);
    for (const Key& key : lists[index]) {
      const auto [found, is_new] = columns.try_emplace(key, std::ssize(all));
      if (is_new) all.push_back(key);
      own.add_ints(found->second);
    }
  }
  return all;
}

// A reader without columns reads something other than a flattened input.
Expr OwnColumns(BodyWriter& b) {
  const Extents columns = b.read().Ints(kColumns);
  if (columns.empty())
    b.Fail(Unsupported("it must be in the main graph, and read a map that is an input of the model"));
  const Expr row = b.Input(0);
  if (columns == ops::AxesBetween(0, std::ssize(columns)) && b.FixedExtent(row, 1) == std::ssize(columns))
    return b.Op("Identity", {row});
  return b.Op("Gather", {row, b.Ints(columns)}, {{"axis", 1}});
}

void TranslateDictVectorizer(BodyWriter& b) {
  b.read().Ignore({"int64_vocabulary", "string_vocabulary"});
  b.Output(0, OwnColumns(b));
}

// An absent key is a zero, which as a string ONNX Runtime spells "0.f".
void TranslateCastMap(BodyWriter& b) {
  b.read().Ignore({"map_form", "max_map"});
  constexpr DType kTypes[] = {DType::kFloat32, DType::kString, DType::kInt64};
  const DType to = kTypes[b.read().Choice<size_t>("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})];
  Expr row = OwnColumns(b);
  if (b.dtype(row) == DType::kString) {
    const auto text = [&](const char* value) { return b.Constant(Tensor::FromStrings({}, {value})); };
    row = b.Op("Where", {b.Op("Equal", {row, text("")}), text(to == DType::kString ? "0.f" : "0"), row});
  }
  b.Output(0, b.Cast(row, to));
}

constexpr Translation kOps[] = {{kCastMap, TranslateCastMap, kDomain}, {kVectorizer, TranslateDictVectorizer, kDomain}};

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
    if (!map.value_type().has_tensor_type()) continue;
    Port keys = map.key_type() == proto::TensorProto::STRING
                    ? Port{.string_keys = ShareKeys<std::string>(found->second)}
                    : Port{.integer_keys = ShareKeys<int64_t>(found->second)};
    if (keys.string_keys.empty() && keys.integer_keys.empty()) continue;
    proto::TypeProto::Tensor& row = *input.mutable_type()->mutable_tensor_type();
    row.set_elem_type(map.value_type().tensor_type().elem_type());
    row.mutable_shape()->add_dim()->set_dim_value(1);
    row.mutable_shape()->add_dim()->set_dim_value(std::ssize(keys.string_keys) + std::ssize(keys.integer_keys));
    keys.name = input.name();
    flattened.push_back(std::move(keys));
  }
  return flattened;
}

std::span<const Translation> MapTranslations() { return kOps; }

}  // namespace upflow::onnx
