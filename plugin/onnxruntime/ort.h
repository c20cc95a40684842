// Calls into ONNX Runtime's C API. As with upflow.hpp, a failure is thrown as a uf::Error; Guard() turns it back.
#pragma once

#include <onnxruntime_c_api.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "upflow/upflow.hpp"

namespace upflow::ort {

// The version of the structs that this provider fills in.
inline constexpr uint32_t kApiVersion = 23;

// ONNX Runtime's major, minor and patch numbers, and the first release in which each thing that we use works.
using Release = std::array<uint32_t, 3>;
inline constexpr Release kOldest = {1, 23, 0};
inline constexpr Release kSharesGraphs = {1, 23, 1};     // Before, it looks for a copy kernel between the providers.
inline constexpr Release kShowsRanks = {1, 24, 0};       // Before, an unknown rank looks like a scalar.
inline constexpr Release kFusesManyGraphs = {1, 24, 4};  // Before, the fused nodes of two graphs get the same name.
inline constexpr Release kPassesCaptures = {1, 27, 0};   // Before, a fused node lacks what its bodies read.

// Set when the library is registered. A function that is newer than kOldest needs a look at `release` first.
inline const OrtApi* api = nullptr;
inline Release release{};

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

inline void Check(OrtStatus* status) {
  if (status == nullptr) return;
  const Owned<OrtStatus> owned(status, api->ReleaseStatus);
  throw uf::Error(UF_INTERNAL, api->GetErrorMessage(status));
}

// The result of a function that returns it through its last argument.
template <class T, class Function, class... Arguments>
T Ask(Function function, Arguments... arguments) {
  T answer{};
  Check(function(arguments..., &answer));
  return answer;
}

// The items of `owner`, from a function that counts them and one that copies them.
template <class T, class Count, class Copy, class Owner>
std::vector<T> List(Count count, Copy copy, Owner owner) {
  std::vector<T> items(Ask<size_t>(count, owner));
  if (!items.empty()) Check(copy(owner, items.data(), items.size()));
  return items;
}

struct TensorType {
  int32_t dtype;  // Both sides use ONNX's numbers.
  uf::Dims dims;
};

// The two runtimes store the other types differently.
inline bool HasWholeBytes(int32_t dtype) {
  return (dtype >= UF_FLOAT32 && dtype <= UF_FLOAT8_E5M2FNUZ) || dtype == UF_FLOAT8_E8M0;
}

inline TensorType TypeOf(const OrtTensorTypeAndShapeInfo* info) {
  return {Ask<ONNXTensorElementDataType>(api->GetTensorElementType, info),
          List<int64_t>(api->GetDimensionsCount, api->GetDimensions, info)};
}

inline TensorType TypeOf(const OrtValue* tensor) {
  const Owned<OrtTensorTypeAndShapeInfo> info(Ask<OrtTensorTypeAndShapeInfo*>(api->GetTensorTypeAndShape, tensor),
                                              api->ReleaseTensorTypeAndShapeInfo);
  return TypeOf(info.get());
}

inline std::string_view BytesOf(const OrtValue* tensor) {
  return {static_cast<const char*>(Ask<const void*>(api->GetTensorData, tensor)),
          Ask<size_t>(api->GetTensorSizeInBytes, tensor)};
}

inline std::vector<std::string> StringsOf(const OrtValue* tensor) {
  size_t count = 1;
  for (const int64_t extent : TypeOf(tensor).dims) count *= extent;
  std::vector<std::string> strings(count);
  for (size_t index = 0; index < count; ++index) {
    std::string& text = strings[index];
    text.resize(Ask<size_t>(api->GetStringTensorElementLength, tensor, index));
    Check(api->GetStringTensorElement(tensor, text.size(), index, text.data()));
  }
  return strings;
}

inline void Log(const OrtLogger* logger, OrtLoggingLevel level, const char* message) noexcept {
  if (OrtStatus* ignored = api->Logger_LogMessage(logger, level, message, "upflow", 0, "Upflow")) {
    api->ReleaseStatus(ignored);
  }
}

// Wraps each entry point: no exception may reach ONNX Runtime. Its Python package answers ORT_EP_FAIL by silently
// running the model again on its own provider, so that code is kept for faults that this could mend.
template <class Body>
OrtStatus* Guard(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const uf::Error& error) {
    switch (error.code()) {
      case UF_INVALID_ARGUMENT:
      case UF_OUT_OF_RANGE:
      case UF_NOT_FOUND:
        return api->CreateStatus(ORT_INVALID_ARGUMENT, error.what());
      case UF_UNSUPPORTED:
        return api->CreateStatus(ORT_NOT_IMPLEMENTED, error.what());
      case UF_DEVICE_FAILURE:
        return api->CreateStatus(ORT_EP_FAIL, error.what());
      default:
        return api->CreateStatus(ORT_FAIL, error.what());
    }
  } catch (const std::exception& error) {
    return api->CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace upflow::ort
