// Owning C++17 wrappers for upflow.h, which documents the behaviour. They live in the host, not in the library, and
// throw uf::Error. Option structs are taken by value and get their `struct_size` here. get() lends the C handle.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "upflow/upflow.h"

namespace uf {

class Error : public std::runtime_error {
 public:
  Error(int32_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  int32_t code() const { return code_; }

 private:
  int32_t code_;
};

// Owns one C handle, or none.
template <typename T, void (*Release)(T*)>
class Handle {
 public:
  Handle() = default;
  explicit Handle(T* owned) : handle_(owned) {}
  Handle(Handle&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Handle& operator=(Handle&& other) noexcept {
    Release(std::exchange(handle_, std::exchange(other.handle_, nullptr)));
    return *this;
  }
  ~Handle() { Release(handle_); }

  T* get() const { return handle_; }
  explicit operator bool() const { return handle_ != nullptr; }
  void reset() { Release(std::exchange(handle_, nullptr)); }
  // For a C function's `out_` argument.
  T** put() {
    reset();
    return &handle_;
  }

 private:
  T* handle_ = nullptr;
};

// Frees a C function's error and throws it.
inline void Check(uf_error* error) {
  if (error == nullptr) return;
  const Handle<uf_error, uf_error_free> owned(error);
  throw Error(uf_error_code(error), uf_error_message(error));
}

class Bytes : public Handle<uf_bytes, uf_bytes_free> {
 public:
  std::string_view view() const { return {uf_bytes_data(get()), uf_bytes_size(get())}; }
};

// The UF_ element type of a C++ type.
template <typename T>
inline constexpr int32_t kDType = 0;
template <>
inline constexpr int32_t kDType<float> = UF_FLOAT32;
template <>
inline constexpr int32_t kDType<double> = UF_FLOAT64;
template <>
inline constexpr int32_t kDType<int8_t> = UF_INT8;
template <>
inline constexpr int32_t kDType<uint8_t> = UF_UINT8;
template <>
inline constexpr int32_t kDType<int32_t> = UF_INT32;
template <>
inline constexpr int32_t kDType<int64_t> = UF_INT64;
template <>
inline constexpr int32_t kDType<uint64_t> = UF_UINT64;

using Dims = std::vector<int64_t>;

namespace detail {

template <typename Struct, typename Function, typename... Arguments>
Struct Query(Function function, Arguments... arguments) {
  Struct answer{};
  answer.struct_size = sizeof answer;
  Check(function(arguments..., &answer));
  return answer;
}

template <typename Wrapper, typename Function, typename... Arguments>
Wrapper Create(Function function, Arguments... arguments) {
  Wrapper created;
  Check(function(arguments..., created.put()));
  return created;
}

template <typename Struct>
const Struct* Sized(Struct& options) {
  options.struct_size = sizeof options;
  return &options;
}

}  // namespace detail

class Runtime : public Handle<uf_runtime, uf_runtime_release> {
 public:
  static Runtime Create(uf_runtime_options options = {}) {
    return detail::Create<Runtime>(uf_runtime_create, detail::Sized(options));
  }
  std::string ListDevices() const { return std::string(detail::Create<Bytes>(uf_runtime_list_devices, get()).view()); }
  std::string DescribeCache() const {
    return std::string(detail::Create<Bytes>(uf_runtime_describe_cache, get()).view());
  }
  void ClearCache() const { Check(uf_runtime_clear_cache(get())); }
};

class Device : public Handle<uf_device, uf_device_release> {
 public:
  static Device Open(const Runtime& runtime, const std::string& name, const std::vector<uf_option>& options = {}) {
    return detail::Create<Device>(uf_device_open, runtime.get(), name.c_str(), options.data(), options.size());
  }
  std::string name() const { return uf_device_name(get()); }
  uf_memory_stats Memory() const { return detail::Query<uf_memory_stats>(uf_device_memory, get()); }
  void Trim() const { Check(uf_device_trim(get())); }
  uf_activity Activity() const { return detail::Query<uf_activity>(uf_device_activity, get()); }
};

// Copies share the tensor. An empty one stands for an absent input or an optional without content.
class Tensor : public Handle<uf_tensor, uf_tensor_release> {
 public:
  using Handle::Handle;
  Tensor() = default;
  Tensor(const Tensor& other) : Handle(other.get()) {
    if (other) uf_tensor_retain(other.get());
  }
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(Tensor other) noexcept {
    Handle::operator=(std::move(other));
    return *this;
  }

  // The caller keeps `data` alive for as long as anything uses the tensor.
  static Tensor Wrap(int32_t dtype, const Dims& dims, void* data, size_t size) {
    return detail::Create<Tensor>(uf_tensor_wrap, dtype, dims.data(), dims.size(), data, size, nullptr, nullptr);
  }
  // An empty `device` means host memory.
  static Tensor Zeros(int32_t dtype, const Dims& dims, const Device& device = {}, int32_t layout = UF_LAYOUT_NCHW) {
    return detail::Create<Tensor>(uf_tensor_create, device.get(), dtype, layout, dims.data(), dims.size());
  }
  template <typename T>
  static Tensor From(const Dims& dims, const std::vector<T>& elements, const Device& device = {}) {
    Tensor tensor = Zeros(kDType<T>, dims, device);
    tensor.Upload(elements);
    return tensor;
  }
  static Tensor ParseOnnx(int32_t kind, std::string_view bytes, std::string* name = nullptr) {
    Bytes parsed_name;
    auto tensor = detail::Create<Tensor>(uf_tensor_parse_onnx, kind, bytes.data(), bytes.size(), parsed_name.put());
    if (name != nullptr && parsed_name) *name = parsed_name.view();
    return tensor;
  }
  Bytes SerializeOnnx(int32_t kind, const char* name) const {
    return detail::Create<Bytes>(uf_tensor_serialize_onnx, kind, name, get());
  }

  Tensor View(const Dims& dims, const Dims& strides, int64_t offset = 0) const {
    if (dims.size() != strides.size()) throw Error(UF_INVALID_ARGUMENT, "a view needs one stride for each dimension");
    return detail::Create<Tensor>(uf_tensor_view, get(), dims.data(), strides.data(), dims.size(), offset);
  }
  Tensor SequenceAt(size_t index) const { return detail::Create<Tensor>(uf_sequence_at, get(), index); }

  uf_tensor_info Describe() const { return detail::Query<uf_tensor_info>(uf_tensor_describe, get()); }
  Dims dims() const {
    const uf_tensor_info info = Describe();
    return {info.dims, info.dims + info.rank};
  }

  template <typename T>
  void Upload(const std::vector<T>& elements) const {
    Check(uf_tensor_upload(get(), kDType<T>, elements.data(), elements.size() * sizeof(T)));
  }
  template <typename T>
  std::vector<T> Download() const {
    const uf_tensor_info info = Describe();
    size_t count = 1;
    for (size_t axis = 0; axis < info.rank; ++axis) count *= static_cast<size_t>(info.dims[axis]);
    std::vector<T> elements(count);
    Check(uf_tensor_download(get(), kDType<T>, elements.data(), count * sizeof(T)));
    return elements;
  }
};

using Tensors = std::vector<Tensor>;

namespace detail {

inline std::vector<uf_tensor*> Borrow(const Tensors& tensors) {
  std::vector<uf_tensor*> handles;
  handles.reserve(tensors.size());
  for (const Tensor& tensor : tensors) handles.push_back(tensor.get());
  return handles;
}

// Owns the `count` tensors that `fill` creates.
template <typename Fill>
Tensors Collect(size_t count, Fill fill) {
  Tensors tensors(count);
  std::vector<uf_tensor*> handles(count);
  Check(fill(handles.data()));
  for (size_t i = 0; i < count; ++i) *tensors[i].put() = handles[i];
  return tensors;
}

}  // namespace detail

inline Tensor MakeSequence(int32_t dtype, const Tensors& items) {
  return detail::Create<Tensor>(uf_sequence_create, dtype, detail::Borrow(items).data(), items.size());
}

class Run : public Handle<uf_run, uf_run_release> {
 public:
  void Wait() const { Check(uf_run_wait(get())); }
  bool IsDone() const { return uf_run_is_done(get()) != 0; }
  void Cancel() const { uf_run_cancel(get()); }
  Tensor Output(size_t index) const { return detail::Create<Tensor>(uf_run_output, get(), index); }
  std::string Profile() const { return std::string(detail::Create<Bytes>(uf_run_profile, get()).view()); }
};

class Model : public Handle<uf_model, uf_model_release> {
 public:
  static Model Load(const Device& device, const std::string& path, uf_model_options options = {}) {
    return detail::Create<Model>(uf_model_load, device.get(), path.c_str(), detail::Sized(options));
  }
  static Model FromMemory(const Device& device, std::string_view bytes, uf_model_options options = {}) {
    return detail::Create<Model>(uf_model_load_memory, device.get(), bytes.data(), bytes.size(),
                                 detail::Sized(options));
  }

  static void Compile(const Device& device, const std::string& path, const std::string& out_path,
                      uf_model_options options = {}) {
    Check(uf_model_compile(device.get(), path.c_str(), detail::Sized(options), out_path.c_str()));
  }

  // `runtime` may be empty.
  static std::string Outline(const Runtime& runtime, const std::string& path) {
    return std::string(detail::Create<Bytes>(uf_model_outline, runtime.get(), path.c_str()).view());
  }

  Device device() const { return detail::Create<Device>(uf_model_device, get()); }
  size_t input_count() const { return uf_model_input_count(get()); }
  size_t output_count() const { return uf_model_output_count(get()); }
  uf_port_info Input(size_t index) const { return detail::Query<uf_port_info>(uf_model_input, get(), index); }
  uf_port_info Output(size_t index) const { return detail::Query<uf_port_info>(uf_model_output, get(), index); }
  std::string Metadata() const { return std::string(detail::Create<Bytes>(uf_model_metadata, get()).view()); }
  uf_build_stats BuildStats() const { return detail::Query<uf_build_stats>(uf_model_build_stats, get()); }
  std::string Describe() const { return std::string(detail::Create<Bytes>(uf_model_describe, get()).view()); }
  std::string ExtentRelations() const {
    return std::string(detail::Create<Bytes>(uf_model_extent_relations, get()).view());
  }

  // `buffers` has an entry for each output: an empty Tensor, or where to write it, which may be one of the inputs.
  Tensors RunInto(const Tensors& inputs, const Tensors& buffers, uf_run_options options = {}) const {
    if (buffers.size() != output_count())
      Check(uf_error_create(UF_INVALID_ARGUMENT, "give one buffer for each output"));
    const std::vector<uf_tensor*> handles = detail::Borrow(buffers);
    options.output_buffers = handles.data();
    return Run(inputs, options);
  }
  Tensors Run(const Tensors& inputs, uf_run_options options = {}) const {
    return detail::Collect(output_count(), [&](uf_tensor** outputs) {
      return uf_model_run(get(), detail::Borrow(inputs).data(), inputs.size(), detail::Sized(options), outputs,
                          output_count());
    });
  }
  uf::Run Start(const Tensors& inputs, uf_run_options options = {}) const {
    return detail::Create<uf::Run>(uf_model_start, get(), detail::Borrow(inputs).data(), inputs.size(),
                                   detail::Sized(options));
  }
};

class Op : public Handle<uf_op, uf_op_release> {
 public:
  static Op Create(const Device& device, uf_op_spec spec) {
    return detail::Create<Op>(uf_op_create, device.get(), detail::Sized(spec));
  }
  uf_build_stats BuildStats() const { return detail::Query<uf_build_stats>(uf_op_build_stats, get()); }
};

class CustomOp : public Handle<uf_custom_op, uf_custom_op_release> {
 public:
  static CustomOp Create(uf_custom_op_spec spec) {
    return detail::Create<CustomOp>(uf_custom_op_create, detail::Sized(spec));
  }
};

class Task : public Handle<uf_task, uf_task_release> {
 public:
  void Wait() const { Check(uf_task_wait(get())); }
  bool IsDone() const { return uf_task_is_done(get()) != 0; }
};

class Queue : public Handle<uf_queue, uf_queue_release> {
 public:
  static Queue Create(const Device& device, size_t capacity = 0) {
    return detail::Create<Queue>(uf_queue_create, device.get(), capacity);
  }

  Tensors RunOp(const Op& op, const Tensors& inputs, size_t output_count = 1, Task* task = nullptr) const {
    return detail::Collect(output_count, [&](uf_tensor** outputs) {
      return uf_queue_run_op(get(), op.get(), detail::Borrow(inputs).data(), inputs.size(), outputs, output_count,
                             task != nullptr ? task->put() : nullptr);
    });
  }
  Task Launch(const Op& op, const Tensors& inputs, const Tensors& outputs) const {
    return detail::Create<Task>(uf_queue_launch, get(), op.get(), detail::Borrow(inputs).data(), inputs.size(),
                                detail::Borrow(outputs).data(), outputs.size());
  }
  Task Call(uf_error* (*callback)(void* user_data), void* user_data) const {
    return detail::Create<Task>(uf_queue_call, get(), callback, user_data);
  }
  void Wait() const { Check(uf_queue_wait(get())); }
  void Cancel() const { uf_queue_cancel(get()); }
};

}  // namespace uf
