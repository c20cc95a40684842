#include "plugin/onnxruntime/added_initializers.h"

namespace upflow::ort {

AddedInitializers::AddedInitializers(const OrtSessionOptions* options)
    : dummy_(nullptr, api->ReleaseValue),
      copy_(Ask<OrtSessionOptions*>(api->CloneSessionOptions, options), api->ReleaseSessionOptions) {
  const Owned<OrtMemoryInfo> host(Ask<OrtMemoryInfo*>(api->CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault),
                                  api->ReleaseMemoryInfo);
  dummy_.reset(Ask<OrtValue*>(api->CreateTensorWithDataAsOrtValue, host.get(), &element_, sizeof element_, nullptr, 0,
                              ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT));
}

// No function lists them, but a copy of the options refuses a name that it has already.
bool AddedInitializers::Has(std::string_view name) const {
  const auto [answer, is_new] = answers_.try_emplace(std::string(name));
  if (is_new) {
    const Owned<OrtStatus> refusal(api->AddInitializer(copy_.get(), answer->first.c_str(), dummy_.get()),
                                   api->ReleaseStatus);
    answer->second = refusal != nullptr;
  }
  return answer->second;
}

}  // namespace upflow::ort
