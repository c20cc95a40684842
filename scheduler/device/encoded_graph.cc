#include "scheduler/device/encoded_graph.h"

#include <memory>
#include <span>

#include "graph/base/archive.h"

namespace upflow {
namespace {

ufb_string EncodeString(const std::string& text) { return {text.data(), text.size()}; }

template <class T>
std::span<const T> ItemsAt(const void* items, size_t count) {
  return {static_cast<const T*>(items), count};
}

void AddStrings(const void* items, size_t count, ArchiveWriter& key) {
  key(count);
  for (const ufb_string& text : ItemsAt<ufb_string>(items, count)) key(std::string_view(text.data, text.size));
}

void AddTensor(const ufb_tensor& tensor, ArchiveWriter& key) {
  const ExtentsView dims(tensor.dims, tensor.rank);
  key(tensor.dtype, dims, tensor.host_data != nullptr);
  if (tensor.host_data == nullptr) return;
  if (tensor.dtype == UFB_STRING) return AddStrings(tensor.host_data, CountOf(dims), key);
  key(DigestOf(ItemsAt<std::byte>(tensor.host_data, CountOf(dims) * SizeOf(static_cast<DType>(tensor.dtype)))));
}

void AddAttributeToKey(const ufb_attribute& attribute, ArchiveWriter& key) {
  key(std::string_view(attribute.name), attribute.kind);
  switch (attribute.kind) {
    case UFB_ATTRIBUTE_FLOAT:
    case UFB_ATTRIBUTE_FLOATS:
      return key(ItemsAt<float>(attribute.items, attribute.count));
    case UFB_ATTRIBUTE_INT:
    case UFB_ATTRIBUTE_INTS:
      return key(ItemsAt<int64_t>(attribute.items, attribute.count));
    case UFB_ATTRIBUTE_TENSOR:
      return AddTensor(*static_cast<const ufb_tensor*>(attribute.items), key);
    default:
      return AddStrings(attribute.items, attribute.count, key);
  }
}

}  // namespace

ufb_tensor EncodeHostTensor(const Tensor& tensor) {
  static constexpr std::max_align_t kNoElements{};  // A null pointer would mean that the contents are unknown.
  return {.host_data = tensor.data() != nullptr ? static_cast<const void*>(tensor.data()) : &kNoElements,
          .dims = tensor.dims().data(),
          .rank = static_cast<int32_t>(tensor.rank()),
          .dtype = static_cast<int32_t>(tensor.dtype())};
}

template <class T>
const T* EncodedGraph::Keep(const T& item) {
  return std::pmr::polymorphic_allocator<>(&memory_).new_object<T>(item);
}

template <class T>
const T* EncodedGraph::KeepAll(const std::vector<T>& items) {
  if (items.empty()) return nullptr;
  T* kept = std::pmr::polymorphic_allocator<T>(&memory_).allocate(items.size());
  std::uninitialized_copy(items.begin(), items.end(), kept);
  return kept;
}

int64_t EncodedGraph::NumberOf(const Dim& extent) {
  if (extent.is_static()) return extent.value();
  std::vector<int64_t> words;
  extent.Encode(words);
  const int64_t next = -1 - std::ssize(extent_numbers_);
  return extent_numbers_.try_emplace({words.begin(), words.end()}, next).first->second;
}

const ufb_value& EncodedGraph::AddValue(const Type& type, const Tensor* constant, uint32_t flags, uint32_t uses,
                                        Layout layout) {
  ufb_tensor tensor{.rank = -1, .dtype = type.kind == Kind::kTensor ? static_cast<int32_t>(type.dtype) : 0};
  if (type.kind == Kind::kTensor && type.shape) {
    Extents dims;
    for (const Dim& dim : *type.shape) dims.push_back(NumberOf(dim));
    tensor.rank = static_cast<int32_t>(dims.size());
    tensor.dims = KeepAll(dims);
  }
  if (constant != nullptr) tensor.host_data = EncodeHostTensor(*constant).host_data;
  values_.push_back(Keep(ufb_value{.struct_size = sizeof(ufb_value),
                                   .tensor = tensor,
                                   .flags = flags,
                                   .uses = uses,
                                   .layout = static_cast<int32_t>(layout)}));
  return *values_.back();
}

void EncodedGraph::AddAttribute(const Attributes::Entry& entry, std::vector<const ufb_attribute*>& list) {
  const auto add = [&](int32_t kind, const void* items, size_t count) {
    list.push_back(Keep(ufb_attribute{sizeof(ufb_attribute), entry.name.c_str(), kind, items, count}));
  };
  const Attribute* value = &entry.value;
  if (const auto* number = std::get_if<int64_t>(value)) add(UFB_ATTRIBUTE_INT, number, 1);
  if (const auto* number = std::get_if<float>(value)) add(UFB_ATTRIBUTE_FLOAT, number, 1);
  if (const auto* ints = std::get_if<std::vector<int64_t>>(value)) add(UFB_ATTRIBUTE_INTS, ints->data(), ints->size());
  if (const auto* reals = std::get_if<std::vector<float>>(value))
    add(UFB_ATTRIBUTE_FLOATS, reals->data(), reals->size());
  if (const auto* tensor = std::get_if<Tensor>(value)) {
    add(UFB_ATTRIBUTE_TENSOR, Keep(EncodeHostTensor(*tensor)), 1);
  }
  if (const auto* text = std::get_if<std::string>(value)) {
    add(UFB_ATTRIBUTE_STRING, Keep(EncodeString(*text)), 1);
  }
  if (const auto* texts = std::get_if<std::vector<std::string>>(value)) {
    std::vector<ufb_string> encoded;
    for (const std::string& text : *texts) encoded.push_back(EncodeString(text));
    add(UFB_ATTRIBUTE_STRINGS, KeepAll(encoded), texts->size());
  }
}

void EncodedGraph::AddNode(const Node& node, const std::vector<ValueId>& inputs, const std::vector<ValueId>& outputs,
                           uint32_t flags) {
  std::vector<const ufb_attribute*> attributes;
  for (const Attributes::Entry& entry : node.attributes.entries()) AddAttribute(entry, attributes);
  ufb_node encoded{.struct_size = sizeof(ufb_node),
                   .domain = node.domain.c_str(),
                   .op = node.op.c_str(),
                   .opset = node.opset,
                   .flags = flags,
                   .input_count = inputs.size(),
                   .output_count = outputs.size(),
                   .attribute_count = attributes.size()};
  encoded.inputs = KeepAll(inputs);
  encoded.outputs = KeepAll(outputs);
  encoded.attributes = KeepAll(attributes);
  nodes_.push_back(Keep(encoded));
}

ufb_graph EncodedGraph::View() const {
  return {.struct_size = sizeof(ufb_graph),
          .values = values_.data(),
          .value_count = values_.size(),
          .nodes = nodes_.data(),
          .node_count = nodes_.size(),
          .recipe = recipe_.c_str()};
}

Digest BuildKey(const ufb_graph& spec, std::string_view device_kind, std::string_view build_identity) {
  ArchiveWriter key;
  key(device_kind, build_identity, std::string_view(spec.recipe), spec.value_count);
  for (const ufb_value* value : std::span(spec.values, spec.value_count)) {
    AddTensor(value->tensor, key);
    key(value->flags, value->uses, value->layout);
  }
  for (const ufb_node* node : std::span(spec.nodes, spec.node_count)) {
    key(std::string_view(node->domain), std::string_view(node->op), node->opset,
        std::span(node->inputs, node->input_count), std::span(node->outputs, node->output_count),
        node->attribute_count);
    for (const ufb_attribute* attribute : std::span(node->attributes, node->attribute_count))
      AddAttributeToKey(*attribute, key);
  }
  return DigestOf(key.bytes());
}

}  // namespace upflow
