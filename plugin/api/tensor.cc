#include <cstring>

#include "plugin/api/handles.h"
#include "scheduler/device/transfer.h"

using namespace upflow;
using namespace upflow::api;

namespace {

static_assert(sizeof(uf_string) == sizeof(StringRef) && UF_INT2 == static_cast<int>(DType::kInt2) &&
              UF_LAYOUT_FRACTAL_Z == static_cast<int>(Layout::kFractalZ));

Result<Extents> ExtentsOf(const char* name, const int64_t* dims, size_t rank) {
  UF_ASSIGN_OR_RETURN(const ExtentsView view, ArrayOf(name, dims, rank));
  return Extents(view.begin(), view.end());
}

// The caller's memory as a tensor.
Result<Tensor> Borrow(int32_t dtype_number, Extents dims, const void* data, size_t size) {
  UF_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(dtype_number));
  UF_ASSIGN_OR_RETURN(const size_t needed, ByteSize(dtype, dims));
  if (size != needed)
    return InvalidArgument("{}{} has {} bytes, but the size given is {}", dtype, FormatExtents(dims), needed, size);
  if (size > 0) UF_REQUIRE(data);
  return Tensor(dtype, std::move(dims), data);
}

// Waits until the tensor's type and storage are known, which is all that a view or an upload needs.
Result<const Buffer*> StorageOf(const uf_tensor* tensor) {
  UF_RETURN_IF_ERROR(CheckUsable(tensor));
  UF_RETURN_IF_ERROR(tensor->future->AwaitBuffer());
  if (tensor->future->buffer().storage == nullptr) return InvalidArgument("this needs a tensor, not a sequence");
  return &tensor->future->buffer();
}

Result<Buffer> AllocateZeros(const uf_device* device, DType dtype, Layout layout, Extents dims) {
  UF_ASSIGN_OR_RETURN(const size_t size, StoredSize(layout, dtype, dims));
  const Extents bytes = {static_cast<int64_t>(size)};
  Buffer buffer;
  if (device != nullptr) {
    UF_RETURN_IF_ERROR(device->device->runtime().fork_guard().Check());
    if (dtype == DType::kString && !device->device->is_host())
      return Unsupported("strings cannot lie on {}", device->device->name());
    UF_ASSIGN_OR_RETURN(buffer, Buffer::Allocate(device->device->memory(), DType::kUint8, bytes));
  }
  const bool is_on_host = buffer.present() && buffer.device() == nullptr;
  UF_ASSIGN_OR_RETURN(const Tensor zeros, is_on_host ? buffer.AsTensor() : Tensor::Allocate(DType::kUint8, bytes));
  std::memset(zeros.mutable_data(), 0, size);
  if (buffer.device() != nullptr) UF_RETURN_IF_ERROR(Upload(zeros, buffer));
  if (!buffer.present()) buffer = Buffer::Of(zeros);
  return Buffer{.dtype = dtype, .dims = std::move(dims), .layout = layout, .storage = std::move(buffer.storage)};
}

Status ReadInTurn(const uf_tensor* tensor, Task::Work read) {
  return Accesses{.reads = {&tensor->future, 1}}.RunHere(std::move(read));
}

// Calls `release` when the last copy goes, unless it is disarmed first.
struct ReleaseCallback {
  uf_release_fn release;
  void* user_data;
  void operator()(void* /*data*/) const {
    if (release != nullptr) release(user_data);
  }
};

}  // namespace

const char* uf_dtype_name(int32_t dtype) {
  return ToString(DTypeFromOnnx(dtype).value_or(DType::kUndefined))
      .data();  // NOLINT(*-stringview-data-usage): literals.
}

size_t uf_dtype_size(int32_t dtype) { return SizeOf(DTypeFromOnnx(dtype).value_or(DType::kUndefined)); }

uf_error* uf_tensor_wrap(int32_t dtype, const int64_t* dims, size_t rank, void* data, size_t size,
                         uf_release_fn release, void* user_data, uf_tensor** out_tensor) {
  return Create(out_tensor, [&]() -> Result<uf_tensor*> {
    UF_ASSIGN_OR_RETURN(Extents extents, ExtentsOf("dims", dims, rank));
    UF_ASSIGN_OR_RETURN(const Tensor borrowed, Borrow(dtype, std::move(extents), data, size));
    const auto owner = release != nullptr ? std::shared_ptr<void>(data, ReleaseCallback{}) : nullptr;
    uf_tensor* tensor = NewTensor(Buffer::Of({borrowed.dtype(), borrowed.dims(), data, owner}), nullptr);
    if (release != nullptr) *std::get_deleter<ReleaseCallback>(owner) = {release, user_data};
    return tensor;
  });
}

uf_error* uf_tensor_create(uf_device* device, int32_t dtype, int32_t layout, const int64_t* dims, size_t rank,
                           uf_tensor** out_tensor) {
  return Create(out_tensor, [&]() -> Result<uf_tensor*> {
    UF_ASSIGN_OR_RETURN(const DType element, DTypeOf(dtype));
    UF_ASSIGN_OR_RETURN(const Layout order, LayoutFromNumber(layout));
    UF_ASSIGN_OR_RETURN(Extents extents, ExtentsOf("dims", dims, rank));
    UF_ASSIGN_OR_RETURN(Buffer buffer, AllocateZeros(device, element, order, std::move(extents)));
    return NewTensor(std::move(buffer), device != nullptr ? device->device->runtime().shared_from_this() : nullptr);
  });
}

uf_error* uf_tensor_view(uf_tensor* tensor, const int64_t* dims, const int64_t* strides, size_t rank, int64_t offset,
                         uf_tensor** out_view) {
  return Create(out_view, [&]() -> Result<uf_tensor*> {
    UF_ASSIGN_OR_RETURN(const Buffer* base, StorageOf(tensor));
    UF_ASSIGN_OR_RETURN(Extents extents, ExtentsOf("dims", dims, rank));
    UF_ASSIGN_OR_RETURN(Extents steps, ExtentsOf("strides", strides, rank));
    UF_ASSIGN_OR_RETURN(Buffer view, base->View(std::move(extents), std::move(steps), offset));
    return new uf_tensor{.future = std::make_shared<Future>(std::move(view), tensor->future),
                         .runtime = tensor->runtime};
  });
}

void uf_tensor_retain(uf_tensor* tensor) {
  if (tensor != nullptr) ++tensor->references;
}

void uf_tensor_release(uf_tensor* tensor) {
  if (tensor != nullptr && --tensor->references == 0) Release(tensor, tensor->runtime.get());
}

uf_error* uf_tensor_describe(uf_tensor* tensor, uf_tensor_info* info) {
  return Call([&]() -> Status {
    UF_REQUIRE(info);
    UF_ASSIGN_OR_RETURN(const Buffer* buffer, Await(tensor));
    uf_tensor_info facts{.kind = buffer->is_sequence() ? UF_KIND_SEQUENCE : UF_KIND_TENSOR,
                         .dtype = static_cast<int32_t>(buffer->dtype),
                         .layout = static_cast<int32_t>(buffer->layout),
                         .rank = buffer->dims.size(),
                         .dims = buffer->dims.data(),
                         .strides = buffer->strides ? buffer->strides->data() : nullptr,
                         .device = buffer->device() != nullptr ? buffer->device()->name().c_str() : "host"};
    if (buffer->storage != nullptr) {
      facts.size = CountOf(buffer->dims) * SizeOf(buffer->dtype);
      facts.storage_size = buffer->storage->size();
      facts.host_data = buffer->device() == nullptr ? buffer->data() : nullptr;
    }
    return Narrow(facts, info);
  });
}

uf_error* uf_tensor_upload(uf_tensor* tensor, int32_t dtype, const void* data, size_t size) {
  return Call([&]() -> Status {
    UF_ASSIGN_OR_RETURN(const Buffer* buffer, StorageOf(tensor));
    UF_ASSIGN_OR_RETURN(const Tensor source, Borrow(dtype, buffer->dims, data, size));
    // Before the write is ordered, so that a refused value does not leave the tensor failed.
    UF_ASSIGN_OR_RETURN(const Tensor converted, Converted(source, buffer->dtype));
    return Accesses{.writes = {&tensor->future, 1}}.RunHere([&] { return Upload(converted, *buffer); });
  });
}

uf_error* uf_tensor_download(uf_tensor* tensor, int32_t dtype, void* data, size_t size) {
  return Call([&]() -> Status {
    UF_ASSIGN_OR_RETURN(const Buffer* buffer, StorageOf(tensor));
    UF_ASSIGN_OR_RETURN(const Tensor destination, Borrow(dtype, buffer->dims, data, size));
    return ReadInTurn(tensor, [&] { return Download(*buffer, destination); });
  });
}

uf_error* uf_tensor_download_storage(uf_tensor* tensor, void* data, size_t size) {
  return Call([&]() -> Status {
    UF_ASSIGN_OR_RETURN(const Buffer* buffer, StorageOf(tensor));
    UF_RETURN_IF_ERROR(Borrow(UF_UINT8, {static_cast<int64_t>(buffer->storage->size())}, data, size).status());
    return ReadInTurn(tensor, [&] { return DownloadStorage(*buffer->storage, data); });
  });
}

uf_error* uf_tensor_set_user_data(uf_tensor* tensor, const void* key, void* value, uf_release_fn release) {
  return Call([&]() -> Status {
    UF_ASSIGN_OR_RETURN(const Buffer* buffer, StorageOf(tensor));
    const std::shared_ptr<void> attached(value, ReleaseCallback{});
    buffer->storage->Attach(key, attached);
    *std::get_deleter<ReleaseCallback>(attached) = {release, value};
    return Ok();
  });
}

void* uf_tensor_user_data(uf_tensor* tensor, const void* key) {
  const CallScope scope;
  const Result<const Buffer*> buffer = Guarded([&] { return StorageOf(tensor); });
  return buffer.ok() ? (*buffer)->storage->Attached(key) : nullptr;
}

uf_error* uf_sequence_create(int32_t dtype, uf_tensor* const* items, size_t count, uf_tensor** out_sequence) {
  return Create(out_sequence, [&]() -> Result<uf_tensor*> {
    UF_ASSIGN_OR_RETURN(const DType element, DTypeOf(dtype));
    UF_ASSIGN_OR_RETURN(const auto handles, ArrayOf("items", items, count));
    std::vector<Buffer> buffers;
    std::shared_ptr<Runtime> runtime;
    for (const uf_tensor* item : handles) {
      UF_ASSIGN_OR_RETURN(const Buffer* buffer, Await(item));
      if (buffer->is_sequence() || buffer->dtype != element) {
        return InvalidArgument("item {} is no tensor of {}", buffers.size(), element);
      }
      buffers.push_back(*buffer);
      if (item->runtime != nullptr) runtime = item->runtime;
    }
    return NewTensor(Buffer::Sequence(element, buffers), std::move(runtime));
  });
}

uf_error* uf_sequence_at(uf_tensor* sequence, size_t index, uf_tensor** out_item) {
  return Create(out_item, [&]() -> Result<uf_tensor*> {
    UF_ASSIGN_OR_RETURN(const Buffer* buffer, Await(sequence));
    if (!buffer->is_sequence()) return InvalidArgument("this needs a sequence, not a tensor");
    if (index >= buffer->items->size())
      return OutOfRange("the index is {}, but the sequence has {} items", index, buffer->items->size());
    return NewTensor((*buffer->items)[index], sequence->runtime);
  });
}
