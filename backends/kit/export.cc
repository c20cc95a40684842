// The C table over the kit's classes.

#include <algorithm>
#include <atomic>
#include <cstring>

#include "backends/kit/backend.h"
#include "backends/kit/decode.h"

struct ufb_device {
  ufb_host host{};
  std::unique_ptr<upflow::kit::Device> device;
  upflow::kit::DeviceInfo facts;
  ufb_device_info info;
};

namespace upflow::kit {
namespace {

// These are the same function for every runtime in the process, so no state is shared through them.
std::atomic<decltype(ufb_host::make_error)> make_error;
std::atomic<decltype(ufb_host::should_stop)> should_stop;
std::atomic<OpenDevice> open_device;

// The other handles are the kit's objects under their C names.
template <class Object, class Handle>
Object* As(Handle* handle) {
  return reinterpret_cast<Object*>(handle);
}

template <class Object, class Handle>
Status HandOver(Result<std::unique_ptr<Object>> object, Handle** out) {
  UF_RETURN_IF_ERROR(object.status());
  *out = reinterpret_cast<Handle*>(object->release());
  return Ok();
}

template <class Object, class Handle>
void Delete(Handle* handle) {
  delete As<Object>(handle);
}

template <class Body>
ufb_error* AtBoundary(const Body& body) {
  const Status status = Guarded(body);
  return status.ok() ? nullptr : make_error.load()(static_cast<int32_t>(status.code()), status.message().c_str());
}

Result<std::byte*> ReserveIn(const ufb_byte_sink& sink, size_t size) {
  void* bytes = sink.reserve(sink.context, size);
  if (bytes == nullptr) return OutOfMemory("the host has no {} bytes", size);
  return static_cast<std::byte*>(bytes);
}

// For a runtime whose table ends before parallel_for_up_to.
void RunOnOneThread(void* /*context*/, uint32_t /*threads*/, int64_t count, ufb_loop_body body, void* data) {
  for (int64_t index = 0; index < count; ++index) body(data, index, 0);
}

ufb_error* Open(const ufb_host* host, const ufb_device_request* request, ufb_device** out) {
  make_error = host->make_error;
  if (host->struct_size > offsetof(ufb_host, should_stop)) should_stop = host->should_stop;
  return AtBoundary([&]() -> Status {
    auto opened = std::make_unique<ufb_device>();
    opened->host.parallel_for_up_to = RunOnOneThread;
    std::memcpy(&opened->host, host, std::min(host->struct_size, sizeof(ufb_host)));
    UF_ASSIGN_OR_RETURN(opened->device, open_device.load()(Host(&opened->host), *request));
    const DeviceInfo& facts = opened->facts = opened->device->Describe();
    opened->info = {.struct_size = sizeof(ufb_device_info),
                    .description = facts.description.c_str(),
                    .build_identity = facts.build_identity.c_str(),
                    .flags = facts.flags,
                    .alignment = facts.alignment,
                    .tail_padding = facts.tail_padding,
                    .target = facts.target.c_str()};
    *out = opened.release();
    return Ok();
  });
}

ufb_error* ClaimNodes(ufb_device* device, const ufb_partition_args* args) {
  return AtBoundary([&] {
    Partition partition(*args);
    return device->device->ClaimNodes(partition);
  });
}

ufb_error* Build(ufb_device* device, const ufb_graph* encoded, const ufb_byte_sink* sink) {
  return AtBoundary([&]() -> Status {
    UF_ASSIGN_OR_RETURN(const KernelSpec spec, DecodeSpec(*encoded));
    UF_ASSIGN_OR_RETURN(const std::string artifact, device->device->Build(spec));
    UF_ASSIGN_OR_RETURN(std::byte * bytes, ReserveIn(*sink, artifact.size()));
    std::copy(artifact.begin(), artifact.end(), reinterpret_cast<char*>(bytes));
    return Ok();
  });
}

ufb_error* Load(ufb_device* device, const ufb_graph* encoded, const void* artifact, size_t size, ufb_kernel** out) {
  return AtBoundary([&]() -> Status {
    UF_ASSIGN_OR_RETURN(KernelSpec spec, DecodeSpec(*encoded));
    return HandOver(device->device->Load(std::move(spec), {static_cast<const char*>(artifact), size}), out);
  });
}

ufb_error* Pack(const ufb_kernel* kernel, int32_t value, const ufb_tensor* constant, const ufb_byte_sink* sink) {
  return AtBoundary([&] {
    return As<const Kernel>(kernel)->Pack(value, HostTensor(*constant),
                                          [&](size_t size) { return ReserveIn(*sink, size); });
  });
}

ufb_error* Resize(const ufb_kernel* kernel, const ufb_tensor* tensors, size_t count, ufb_instance** out,
                  size_t* out_workspace_size) {
  return AtBoundary([&]() -> Status {
    UF_RETURN_IF_ERROR(HandOver(As<const Kernel>(kernel)->Resize({tensors, count}), out));
    *out_workspace_size = As<Instance>(*out)->workspace_size();
    return Ok();
  });
}

ufb_error* Launch(ufb_instance* instance, const ufb_launch_args* args) {
  return AtBoundary([&] { return As<Instance>(instance)->Launch(LaunchArgs(*args)); });
}

ufb_error* Update(ufb_instance* instance, const ufb_tensor* tensors, size_t count) {
  return AtBoundary([&] { return As<Instance>(instance)->Update({tensors, count}); });
}

ufb_error* Allocate(ufb_device* device, size_t size, void** out) {
  return AtBoundary([&]() -> Status {
    UF_ASSIGN_OR_RETURN(*out, device->device->Allocate(size));
    return Ok();
  });
}

ufb_error* CreateStream(ufb_device* device, ufb_stream** out) {
  return AtBoundary([&] { return HandOver(device->device->CreateStream(), out); });
}

ufb_error* Copy(ufb_stream* stream, int32_t direction, void* destination, const void* source, size_t size) {
  return AtBoundary([&] { return As<Stream>(stream)->Copy(direction, destination, source, size); });
}

ufb_error* Synchronize(ufb_stream* stream) {
  return AtBoundary([&] { return As<Stream>(stream)->Synchronize(); });
}

ufb_error* CreateEvent(ufb_device* device, ufb_event** out) {
  return AtBoundary([&] { return HandOver(device->device->CreateEvent(), out); });
}

ufb_error* RecordEvent(ufb_stream* stream, ufb_event* event) {
  return AtBoundary([&] { return As<Stream>(stream)->Record(*As<Event>(event)); });
}

ufb_error* WaitEvent(ufb_stream* stream, ufb_event* event) {
  return AtBoundary([&] { return As<Stream>(stream)->Wait(*As<Event>(event)); });
}

ufb_error* BeginCapture(ufb_stream* stream) {
  return AtBoundary([&] { return As<Stream>(stream)->BeginCapture(); });
}

ufb_error* EndCapture(ufb_stream* stream, ufb_capture** out) {
  return AtBoundary([&] { return HandOver(As<Stream>(stream)->EndCapture(), out); });
}

ufb_error* Replay(ufb_stream* stream, ufb_capture* capture) {
  return AtBoundary([&] { return As<Stream>(stream)->Replay(*As<Capture>(capture)); });
}

}  // namespace

bool ShouldStop() {
  const auto ask = should_stop.load(std::memory_order_relaxed);
  return ask != nullptr && ask() != 0;
}

Stream* LaunchArgs::stream() const { return As<Stream>(args_.stream); }

Result<void*> LaunchArgs::AllocateOutput(ValueId value, ExtentsView dims) const {
  void* data = nullptr;
  if (args_.allocate_output(args_.context, value, dims.data(), &data) == 0) return data;
  return OutOfMemory("there is no memory for an output of shape {}", FormatExtents(dims));
}

const ufb_backend* ExportBackend(uint32_t runtime_abi_major, std::span<const ufb_device_kind* const> kinds,
                                 OpenDevice open) {
  open_device = open;
  static const ufb_backend kTable{
      .struct_size = sizeof(ufb_backend),
      .abi_major = UFB_ABI_MAJOR,
      .abi_minor = UFB_ABI_MINOR,
      .kinds = kinds.data(),
      .kind_count = kinds.size(),
      .open_device = Open,
      .describe_device = [](ufb_device* device) -> const ufb_device_info* { return &device->info; },
      .close_device = Delete<ufb_device>,
      .partition = ClaimNodes,
      .build_kernel = Build,
      .load_kernel = Load,
      .release_kernel = Delete<Kernel>,
      .pack_constant = Pack,
      .resize = Resize,
      .launch = Launch,
      .release_instance = Delete<Instance>,
      .allocate = Allocate,
      .deallocate = [](ufb_device* device, void* data) { device->device->Deallocate(data); },
      .create_stream = CreateStream,
      .destroy_stream = Delete<Stream>,
      .copy = Copy,
      .synchronize = Synchronize,
      .create_event = CreateEvent,
      .destroy_event = Delete<Event>,
      .record_event = RecordEvent,
      .wait_event = WaitEvent,
      .begin_capture = BeginCapture,
      .end_capture = EndCapture,
      .replay = Replay,
      .release_capture = Delete<Capture>,
      .read_activity = [](ufb_device* device, ufb_activity* activity) { device->device->ReadActivity(*activity); },
      .update = Update,
  };
  return runtime_abi_major == UFB_ABI_MAJOR ? &kTable : nullptr;
}

}  // namespace upflow::kit
