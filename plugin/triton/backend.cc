// The functions that Triton calls, and the lives of the runtime and the models behind them.
#include <malloc.h>

#include <filesystem>
#include <mutex>
#include <nlohmann/json.hpp>

#include "plugin/triton/batch.h"
#include "plugin/triton/configuration.h"
#include "plugin/triton/server.h"
#include "plugin/triton/settings.h"

namespace upflow::triton {
namespace {

using Json = nlohmann::json;

struct DeleteOwned {
  void operator()(handle::Message* message) const { LogFailure(TRITONSERVER_MessageDelete(message)); }
  void operator()(handle::BufferAttributes* attributes) const {
    LogFailure(TRITONSERVER_BufferAttributesDelete(attributes));
  }
};

template <class T>
using Owned = std::unique_ptr<T, DeleteOwned>;

Json Parse(handle::Message* message) {
  const char* text = nullptr;
  size_t size = 0;
  Check(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  return size == 0 ? Json::object() : Json::parse(text, text + size);
}

Json ConfigOf(handle::Model* model) {
  return Parse(Owned<handle::Message>(Ask<handle::Message*>(TRITONBACKEND_ModelConfig, model, kConfigFormat)).get());
}

void SetConfig(handle::Model* model, const Json& config) {
  const std::string text = config.dump();
  handle::Message* message = nullptr;
  Check(TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size()));
  Check(TRITONBACKEND_ModelSetConfig(model, kConfigFormat, Owned<handle::Message>(message).get()));
}

std::filesystem::path FileOf(handle::Model* model, const Json& config) {
  ArtifactType type{};
  const std::filesystem::path folder = Ask<const char*>(TRITONBACKEND_ModelRepository, model, &type);
  const std::string name = config.value("default_model_filename", "");
  const std::filesystem::path path =
      folder / std::to_string(Ask<uint64_t>(TRITONBACKEND_ModelVersion, model)) / (name.empty() ? "model.onnx" : name);
  // A folder keeps a model together with its external data.
  return std::filesystem::is_directory(path) ? path / "model.onnx" : path;
}

// Triton's statistics have no name for the memory of an NPU.
void ReportWeightsOnHost(handle::Model* model, const uf::Model& loaded) {
  size_t bytes = 0;
  const Json description = Json::parse(loaded.Describe());
  for (const Json& weights : description.at("weights")) {
    if (weights.at("memory") == "host") bytes += weights.at("bytes").get<size_t>();
  }
  auto* usage = Ask<handle::BufferAttributes*>(TRITONSERVER_BufferAttributesNew);
  const Owned<handle::BufferAttributes> owned(usage);
  Check(TRITONSERVER_BufferAttributesSetByteSize(usage, bytes));
  Check(TRITONBACKEND_ModelReportMemoryUsage(model, &usage, 1));
}

void Forward(void*, int32_t level, const char* message) {
  Log(level == UF_LOG_ERROR     ? LogLevel::kError
      : level == UF_LOG_WARNING ? LogLevel::kWarning
                                : LogLevel::kVerbose,
      message);
}

std::shared_ptr<uf::Runtime> CreateRuntime(const RuntimeSettings& settings) {
  std::vector<const char*> backends;
  backends.reserve(settings.backends.size());
  for (const std::string& path : settings.backends) backends.push_back(path.c_str());
  return std::make_shared<uf::Runtime>(
      uf::Runtime::Create({.threads = settings.threads,
                           .cache_dir = settings.cache_dir ? settings.cache_dir->c_str() : nullptr,
                           .memory_limit = settings.memory_limit,
                           .backend_paths = backends.data(),
                           .backend_path_count = backends.size(),
                           .log_level = TRITONSERVER_LogIsEnabled(LogLevel::kVerbose) ? UF_LOG_INFO : UF_LOG_WARNING,
                           .log = Forward}));
}

class Backend {
 public:
  explicit Backend(Settings settings) : settings_(std::move(settings)) {}

  const Settings& settings() const { return settings_; }

  // The models that keep the server's settings share its threads and arenas.
  std::shared_ptr<uf::Runtime> RuntimeFor(const RuntimeSettings& wanted) {
    if (wanted != settings_.runtime) return CreateRuntime(wanted);
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<uf::Runtime> runtime = shared_runtime_.lock();
    if (runtime == nullptr) shared_runtime_ = runtime = CreateRuntime(wanted);
    return runtime;
  }

 private:
  const Settings settings_;
  std::mutex mutex_;
  std::weak_ptr<uf::Runtime> shared_runtime_;
};

// One model's use of a device. Its end gives back what the allocators would keep for later runs.
class DeviceLease {
 public:
  DeviceLease(Backend& backend, const Settings& settings) : runtime_(backend.RuntimeFor(settings.runtime)) {
    std::vector<uf_option> options;
    options.reserve(settings.device_options.size());
    for (const auto& [key, value] : settings.device_options) options.push_back({key.c_str(), value.c_str()});
    device_ = uf::Device::Open(*runtime_, settings.device, options);
    host_ = uf::Device::Open(*runtime_, "reference");
  }
  DeviceLease(const DeviceLease&) = delete;
  DeviceLease& operator=(const DeviceLease&) = delete;

  ~DeviceLease() {
    Trim();
    device_.reset();
    host_.reset();
    runtime_.reset();
    malloc_trim(0);
  }

  const uf::Device& device() const { return device_; }
  // A precompiled file may have chosen other options.
  void Follow(const uf::Model& model) { device_ = model.device(); }

  void Trim() const noexcept {
    for (const uf::Device* each : {&device_, &host_}) LogFailure(Attempt([&] { each->Trim(); }).release());
  }

 private:
  std::shared_ptr<uf::Runtime> runtime_;
  uf::Device device_;
  uf::Device host_;  // A model on an NPU has outputs and fallbacks in the host's allocator too.
};

// One version of a model. Instances have no state of their own: each is a thread of the server that runs this.
class Model {
 public:
  Model(Backend& backend, handle::Model* model, Json config)
      : settings_(ModelSettings(backend.settings(), config)), lease_(backend, settings_) {
    const uint32_t flags =
        (settings_.may_fall_back ? 0 : UF_MODEL_NO_FALLBACK) | (settings_.optimizes ? 0 : UF_MODEL_NO_OPTIMIZE);
    served_.model = uf::Model::Load(lease_.device(), FileOf(model, config), {.flags = flags});
    lease_.Follow(served_.model);
    served_.timeout_seconds = settings_.timeout_seconds;
    if (Ask<bool>(TRITONBACKEND_ModelAutoCompleteConfig, model)) {
      CompleteConfiguration(served_.model, settings_.default_max_batch_size, config);
      SetConfig(model, config);
    }
    served_.signature = MatchConfiguration(served_.model, config);
    ReportWeightsOnHost(model, served_.model);
    const std::string news = fmt::format("model {} runs on {}", config.value("name", ""), lease_.device().name());
    Log(LogLevel::kInfo, news.c_str());
  }

  void Serve(handle::Instance* instance, std::span<handle::Request* const> requests) const {
    Execute(served_, instance, requests);
    if (settings_.trims_after_batches) lease_.Trim();
  }

 private:
  const Settings settings_;
  DeviceLease lease_;
  ServedModel served_;
};

Backend* StateOf(handle::Backend* backend) {
  return static_cast<Backend*>(Ask<void*>(TRITONBACKEND_BackendState, backend));
}

Model* StateOf(handle::Model* model) { return static_cast<Model*>(Ask<void*>(TRITONBACKEND_ModelState, model)); }

handle::Error* Guard(auto work) { return Attempt(work).release(); }

}  // namespace

extern "C" {

UF_API handle::Error* TRITONBACKEND_Initialize(handle::Backend* backend) {
  return Guard([&] {
    uint32_t major = 0, minor = 0;
    Check(TRITONBACKEND_ApiVersion(&major, &minor));
    if (major != kApiMajor) Refuse("this server has backend API {}.{}, but Upflow needs {}.x", major, minor, kApiMajor);
    auto state =
        std::make_unique<Backend>(ServerSettings(Parse(Ask<handle::Message*>(TRITONBACKEND_BackendConfig, backend))));
    Check(TRITONBACKEND_BackendSetState(backend, state.release()));
  });
}

UF_API handle::Error* TRITONBACKEND_Finalize(handle::Backend* backend) {
  return Guard([&] { delete StateOf(backend); });
}

// For a configuration without an instance_group, which would get one for each of the machine's GPUs. Two is also the
// default of the ONNX Runtime backend, and decides how many sequences can be open.
UF_API handle::Error* TRITONBACKEND_GetBackendAttribute(handle::Backend*, handle::BackendAttributes* attributes) {
  return TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(attributes, InstanceKind::kCpu, 2, nullptr, 0);
}

UF_API handle::Error* TRITONBACKEND_ModelInitialize(handle::Model* model) {
  return Guard([&] {
    Backend& backend = *StateOf(Ask<handle::Backend*>(TRITONBACKEND_ModelBackend, model));
    Check(TRITONBACKEND_ModelSetState(model, new Model(backend, model, ConfigOf(model))));
  });
}

// Also called after a failed load, with no state.
UF_API handle::Error* TRITONBACKEND_ModelFinalize(handle::Model* model) {
  return Guard([&] { delete StateOf(model); });
}

// An instance is only a thread, whatever its kind. On a machine with a GPU, a group without a kind gets KIND_GPU.
UF_API handle::Error* TRITONBACKEND_ModelInstanceInitialize(handle::Instance* instance) {
  return Guard([&] {
    if (Ask<InstanceKind>(TRITONBACKEND_ModelInstanceKind, instance) != InstanceKind::kGpu) return;
    const std::string warning = fmt::format(
        "the instance \"{}\" is KIND_GPU, but Upflow has no CUDA; the parameter device says where it computes",
        Ask<const char*>(TRITONBACKEND_ModelInstanceName, instance));
    Log(LogLevel::kWarning, warning.c_str());
  });
}

UF_API handle::Error* TRITONBACKEND_ModelInstanceExecute(handle::Instance* instance, handle::Request** requests,
                                                         uint32_t count) {
  return Guard([&] {
    StateOf(Ask<handle::Model*>(TRITONBACKEND_ModelInstanceModel, instance))->Serve(instance, {requests, count});
  });
}

}  // extern "C"

}  // namespace upflow::triton
