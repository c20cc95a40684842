// The library's two exports, and the factory through which ONNX Runtime lists and creates the provider.
#include <algorithm>
#include <charconv>

#include "plugin/onnxruntime/provider.h"

namespace upflow::ort {
namespace {

// ONNX Runtime's survey of the hardware does not know Ascend cards, and tensors change hands in host memory. So the
// provider is listed once, with the CPU, and its option `device` says where it computes.
OrtStatus* ListDevices(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, size_t count,
                       OrtEpDevice** out_devices, size_t capacity, size_t* out_count) noexcept {
  *out_count = 0;
  for (size_t index = 0; index < count && capacity != 0; ++index) {
    if (api->HardwareDevice_Type(devices[index]) != OrtHardwareDeviceType_CPU) continue;
    OrtStatus* status = api->GetEpApi()->CreateEpDevice(factory, devices[index], nullptr, nullptr, out_devices);
    if (status == nullptr) *out_count = 1;
    return status;
  }
  return nullptr;
}

template <class T>
OrtStatus* None(T** out) {
  *out = nullptr;
  return nullptr;
}

// It has no state, so all registrations share it.
OrtEpFactory factory = {
    .ort_version_supported = kApiVersion,
    .GetName = [](const OrtEpFactory*) noexcept { return kProviderName; },
    .GetVendor = [](const OrtEpFactory*) noexcept { return "Upflow"; },
    .GetSupportedDevices = ListDevices,
    .CreateEp =
        [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
           const OrtSessionOptions* options, const OrtLogger* logger, OrtEp** out) noexcept {
          return Guard([&] { *out = std::make_unique<Provider>(options, logger).release(); });
        },
    .ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); },
    .GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; },
    .GetVersion = [](const OrtEpFactory*) noexcept { return uf_version(nullptr, nullptr); },
    .CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                          OrtAllocator** out) noexcept { return None(out); },
    .ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {},
    .CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** out) noexcept { return None(out); },
    .IsStreamAware = [](const OrtEpFactory*) noexcept { return false; },
    .CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                    OrtSyncStreamImpl** out) noexcept { return None(out); },
};

// Asking GetApi() instead would print a complaint for each version that is too new.
Release ReleaseOf(std::string_view version) {
  Release numbers{};
  for (uint32_t& number : numbers) {
    std::from_chars(version.data(), version.data() + version.size(), number);
    version.remove_prefix(std::min(version.find('.'), version.size() - 1) + 1);
  }
  return numbers;
}

}  // namespace

// ONNX Runtime 1.22 passes other arguments after `base`, so they are not touched before the version is known.
extern "C" UF_API OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* base,
                                               const OrtLogger* /*default_logger*/, OrtEpFactory** out_factories,
                                               size_t capacity, size_t* out_count) noexcept {
  release = ReleaseOf(base->GetVersionString());
  if (release < kOldest) return base->GetApi(1)->CreateStatus(ORT_FAIL, "Upflow needs ONNX Runtime 1.23 or later");
  api = base->GetApi(release < kShowsRanks ? kApiVersion : kApiVersion + 1);
  if (capacity == 0) return api->CreateStatus(ORT_INVALID_ARGUMENT, "there is no room for Upflow's factory");
  out_factories[0] = &factory;
  *out_count = 1;
  return nullptr;
}

extern "C" UF_API OrtStatus* ReleaseEpFactory(OrtEpFactory*) noexcept { return nullptr; }

}  // namespace upflow::ort
