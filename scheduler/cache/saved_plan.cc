#include "scheduler/cache/saved_plan.h"

#include <algorithm>
#include <type_traits>

namespace upflow {
namespace {

// Writes or reads with one description of each type, so that the two cannot drift apart.
class Archive {
 public:
  Archive() = default;
  explicit Archive(std::string_view bytes) : is_reading_(true), unread_(bytes) {}

  std::optional<std::string> Written() && { return is_complete_ ? std::optional(std::move(written_)) : std::nullopt; }

  bool is_read_whole() const { return is_complete_ && unread_.empty(); }

  template <class... Fields>
  void operator()(Fields&... fields) {
    (Field(fields), ...);
  }

 private:
  void Bytes(void* data, size_t size) {
    if (size == 0) return;
    if (!is_reading_) {
      written_.append(static_cast<const char*>(data), size);
      return;
    }
    if (Holds(size)) unread_.remove_prefix(unread_.copy(static_cast<char*>(data), size));
  }

  // Whether that many bytes are left to read. If not, nothing more is read.
  bool Holds(size_t size) {
    if (is_reading_ && size > unread_.size()) Fail();
    return !is_reading_ || is_complete_;
  }

  void Fail() { is_complete_ = false; }

  void Field(bool& value) {
    uint8_t byte = value ? 1 : 0;
    Field(byte);
    value = byte != 0;
  }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void Field(T& value) {
    Bytes(&value, sizeof value);
  }

  template <class List>
    requires requires(List list) { list.resize(0); }
  void Field(List& list) {
    size_t size = list.size();
    Field(size);
    if (!Holds(size)) return;
    list.resize(size);
    if constexpr (std::is_trivially_copyable_v<typename List::value_type>) {
      Bytes(list.data(), size * sizeof list[0]);
    } else {
      for (auto& item : list) Field(item);
    }
  }

  template <class T>
  void Field(std::optional<T>& value) {
    bool has_value = value.has_value();
    Field(has_value);
    if (has_value) Field(is_reading_ ? value.emplace() : *value);
  }

  void Field(Dim& dim) {
    words_.clear();
    if (!is_reading_) dim.Encode(words_);
    Field(words_);
    if (!is_reading_) return;
    std::span<const int64_t> unread(words_);
    const std::optional<Dim> decoded = Dim::Decode(unread);
    if (!decoded) return Fail();
    dim = *decoded;
  }

  void Field(Tensor& tensor) {
    DType dtype = tensor.dtype();
    Extents dims = tensor.dims();
    bool has_data = tensor.data() != nullptr;
    (*this)(dtype, dims, has_data);
    if (dtype == DType::kString) return Fail();
    if (is_reading_) {
      const Result<size_t> size = ByteSize(dtype, dims);
      if (!size.ok() || !Holds(has_data ? *size : 0)) return Fail();
      const std::shared_ptr<void> data(has_data ? operator new(*size) : nullptr,
                                       [](void* bytes) { operator delete(bytes); });
      tensor = Tensor(dtype, std::move(dims), data.get(), data);
    }
    if (has_data) Bytes(tensor.mutable_data(), tensor.byte_size());
  }

  template <size_t kIndex = 0>
  void Alternative(Attribute& attribute, size_t index) {
    if constexpr (kIndex < std::variant_size_v<Attribute>) {
      if (index != kIndex) return Alternative<kIndex + 1>(attribute, index);
      Field(is_reading_ ? attribute.emplace<kIndex>() : std::get<kIndex>(attribute));
    } else {
      Fail();
    }
  }

  void Field(Attributes::Entry& entry) {
    size_t index = entry.value.index();
    (*this)(entry.name, index);
    Alternative(entry.value, index);
  }

  void Field(Attributes& attributes) {
    std::vector<Attributes::Entry> entries = attributes.entries();
    Field(entries);
    for (Attributes::Entry& entry : entries) attributes.Set(entry.name, std::move(entry.value));
  }

  void Field(std::shared_ptr<const Graph>& /*body*/) { Fail(); }
  void Field(Type& type) { (*this)(type.dtype, type.shape, type.contents, type.kind); }
  void Field(Value& value) { (*this)(value.name, value.type, value.constant); }
  void Field(Node& node) {
    (*this)(node.name, node.domain, node.op, node.opset, node.attributes, node.inputs, node.outputs);
  }
  void Field(Port& port) { (*this)(port.name, port.value, port.default_value); }
  void Field(Graph& graph) { (*this)(graph.values, graph.nodes, graph.inputs, graph.outputs, graph.symbol_names); }
  void Field(Group& group) { (*this)(group.nodes, group.bindings, group.recipe, group.prebuilt); }
  void Field(Fallback& fallback) { (*this)(fallback.node, fallback.op, fallback.device, fallback.reason); }
  void Field(SavedPlan::ExternalFile& file) { (*this)(file.location, file.digest); }
  void Field(SavedPlan& plan) {
    (*this)(plan.graph, plan.roles, plan.groups, plan.group_devices, plan.fallbacks, plan.kernels, plan.external_files,
            plan.weights_file, plan.weights);
  }

  bool is_reading_ = false;
  bool is_complete_ = true;
  std::string_view unread_;
  std::string written_;
  std::vector<int64_t> words_;  // Of one Dim at a time.
};

}  // namespace

bool IsSerializable(const Graph& graph) {
  const auto holds_strings = [](const Tensor* tensor) {
    return tensor != nullptr && tensor->dtype() == DType::kString;
  };
  for (const Node& node : graph.nodes) {
    for (const Attributes::Entry& entry : node.attributes.entries()) {
      if (std::holds_alternative<std::shared_ptr<const Graph>>(entry.value)) return false;
      if (holds_strings(std::get_if<Tensor>(&entry.value))) return false;
    }
  }
  const auto is_text = [&](const std::optional<Tensor>& tensor) { return tensor && holds_strings(&*tensor); };
  return std::ranges::none_of(graph.values, is_text, &Value::constant) &&
         std::ranges::none_of(graph.inputs, is_text, &Port::default_value);
}

std::optional<std::string> Serialize(SavedPlan& plan) {
  Archive archive;
  archive(plan);
  return std::move(archive).Written();
}

Result<SavedPlan> Deserialize(std::string_view bytes) {
  SavedPlan plan;
  Archive archive(bytes);
  archive(plan);
  if (!archive.is_read_whole()) return InvalidModel("it is damaged");
  return plan;
}

}  // namespace upflow
