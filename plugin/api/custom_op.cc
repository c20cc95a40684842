#include "plugin/api/custom_op.h"

#include <algorithm>
#include <functional>
#include <list>
#include <set>

#include "scheduler/model.h"
#include "scheduler/structural/callback_op.h"

using namespace upflow;
using namespace upflow::api;

namespace {

static_assert(int{UF_MAX_RANK} == int{UFB_MAX_RANK});

template <class To, class From>
To CopyOfType(const From& type) {
  To copy{.dtype = type.dtype, .rank = type.rank};
  std::ranges::copy(type.dims, copy.dims);
  return copy;
}

Status Consume(uf_error* error) {
  const std::unique_ptr<uf_error, decltype(&uf_error_free)> owned(error, uf_error_free);
  return error != nullptr ? error->status : Ok();
}

// Handles for one call, which the callee may add to.
struct TensorHandles {
  explicit TensorHandles(std::span<const Buffer> buffers) : TensorHandles(buffers.size()) {
    std::ranges::transform(buffers, items.begin(), [](const Buffer& buffer) { return NewTensor(buffer, nullptr); });
  }
  explicit TensorHandles(size_t count) : items(count) {}
  TensorHandles(const TensorHandles&) = delete;
  TensorHandles& operator=(const TensorHandles&) = delete;
  ~TensorHandles() { std::ranges::for_each(items, uf_tensor_release); }

  std::vector<uf_tensor*> items;
};

// A node as upflow.h shows it. It borrows the attributes.
class EncodedNode {
 public:
  EncodedNode(const Node& node, size_t input_count, size_t output_count) {
    for (const Attributes::Entry& entry : node.attributes.entries()) {
      attributes_.push_back(std::visit([&](const auto& value) { return Encode(value); }, entry.value));
      attributes_.back().name = entry.name.c_str();
    }
    view_ = {sizeof view_, node.opset, attributes_.data(), attributes_.size(), input_count, output_count};
  }

  const uf_custom_node* get() const { return &view_; }

 private:
  static uf_attribute Encode(const int64_t& number) { return {nullptr, UF_ATTRIBUTE_INT, &number, 1}; }
  static uf_attribute Encode(const float& number) { return {nullptr, UF_ATTRIBUTE_FLOAT, &number, 1}; }
  static uf_attribute Encode(const std::vector<int64_t>& list) {
    return {nullptr, UF_ATTRIBUTE_INTS, list.data(), list.size()};
  }
  static uf_attribute Encode(const std::vector<float>& list) {
    return {nullptr, UF_ATTRIBUTE_FLOATS, list.data(), list.size()};
  }
  // The loader refuses a graph here.
  static uf_attribute Encode(const std::shared_ptr<const Graph>& /*body*/) { return {}; }
  uf_attribute Encode(const std::string& text) { return EncodeTexts(UF_ATTRIBUTE_STRING, {&text, 1}); }
  uf_attribute Encode(const std::vector<std::string>& texts) { return EncodeTexts(UF_ATTRIBUTE_STRINGS, texts); }
  uf_attribute Encode(const Tensor& tensor) {
    const Buffer buffer = Buffer::Of(tensor);
    return {nullptr, UF_ATTRIBUTE_TENSOR, tensors_.emplace_back(std::span(&buffer, 1)).items.data(), 1};
  }

  uf_attribute EncodeTexts(int32_t kind, std::span<const std::string> texts) {
    std::vector<uf_string>& views = strings_.emplace_back();
    for (const std::string& text : texts) views.push_back({text.data(), text.size()});
    return {nullptr, kind, views.data(), views.size()};
  }

  std::vector<uf_attribute> attributes_;
  std::list<std::vector<uf_string>> strings_;
  std::list<TensorHandles> tensors_;
  uf_custom_node view_{};
};

// The application's functions, and its data.
struct Callbacks {
  ~Callbacks() {
    if (release != nullptr) release(spec.user_data);
  }

  Status Infer(const Node& node, std::span<const ufb_type> inputs, std::span<ufb_type> outputs) const {
    std::vector<uf_type> given(inputs.size()), results(outputs.size());
    std::ranges::transform(inputs, given.begin(), CopyOfType<uf_type, ufb_type>);
    const EncodedNode encoded(node, inputs.size(), outputs.size());
    UF_RETURN_IF_ERROR(Consume(spec.infer(spec.user_data, encoded.get(), given.data(), results.data())));
    std::ranges::transform(results, outputs.begin(), CopyOfType<ufb_type, uf_type>);
    return Ok();
  }

  Status Compute(const Node& node, std::span<const Buffer> inputs, std::span<Buffer> outputs) const {
    const TensorHandles given(inputs);
    TensorHandles results(outputs);
    const EncodedNode encoded(node, inputs.size(), outputs.size());
    UF_RETURN_IF_ERROR(Consume(spec.compute(spec.user_data, encoded.get(), given.items.data(), results.items.data())));
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (results.items[index] == nullptr) continue;
      UF_ASSIGN_OR_RETURN(const Buffer* result, Await(results.items[index]));
      outputs[index] = *result;
    }
    return Ok();
  }

  uf_custom_op_spec spec{};
  uf_release_fn release = nullptr;  // Set once the creation cannot fail.
};

Status CheckSpec(const uf_custom_op_spec& spec, const OperatorName& name) {
  if (name.second.empty()) return InvalidArgument("a custom operator needs a name");
  if (IsBuiltIn(name.first, name.second)) {
    return InvalidArgument("Upflow has {} itself; give your operator a domain of your own", name.second);
  }
  if ((spec.infer == nullptr) != (spec.compute == nullptr) || (spec.compute == nullptr && spec.function_size == 0)) {
    return InvalidArgument("{} needs a shape rule with a kernel, or a function", name.second);
  }
  return Ok();
}

}  // namespace

Status upflow::api::AddCustomOps(const Device& device, std::span<uf_custom_op* const> of_host, ImportOptions& options) {
  AddOperatorsOf(*device.runtime().backends().Find(device.kind().name), device.runtime(), options);
  std::set<OperatorName> names;
  for (const uf_custom_op* custom_op : of_host) {
    UF_REQUIRE(custom_op);
    const OperatorName& name = custom_op->name;
    if (!names.insert(name).second) return InvalidArgument("{}.{} is given twice", name.first, name.second);
    if (options.operators.contains(name)) continue;
    if (custom_op->function.empty() || (custom_op->with_kernel != nullptr && device.is_host())) {
      options.operators[name] = custom_op->with_kernel;
    } else {
      options.functions[name] = custom_op->function;
    }
  }
  return Ok();
}

uf_error* uf_custom_op_create(const uf_custom_op_spec* spec, uf_custom_op** out_op) {
  return Create(out_op, [&]() -> Result<uf_custom_op*> {
    UF_REQUIRE(spec);
    const auto callbacks = std::make_shared<Callbacks>();
    const uf_custom_op_spec& given = callbacks->spec = Widened(spec);
    UF_ASSIGN_OR_RETURN(const auto bytes,
                        ArrayOf("function", static_cast<const char*>(given.function), given.function_size));
    auto op = std::make_unique<uf_custom_op>();
    op->name = {TextOf(given.domain) == "ai.onnx" ? "" : TextOf(given.domain), TextOf(given.name)};
    op->function.assign(bytes.begin(), bytes.end());
    UF_RETURN_IF_ERROR(CheckSpec(given, op->name));
    if (given.compute != nullptr) {
      op->with_kernel =
          std::make_shared<CallbackOp>(op->name.first, op->name.second, std::bind_front(&Callbacks::Infer, callbacks),
                                       std::bind_front(&Callbacks::Compute, callbacks));
    }
    callbacks->release = given.release;
    return op.release();
  });
}

void uf_custom_op_release(uf_custom_op* op) { delete op; }
