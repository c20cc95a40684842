#include "plugin/triton/server.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <new>

namespace upflow::triton {
namespace {

constexpr auto kElementTypes = std::to_array<ElementType>({
    {UF_BOOL, DataType::kBool, "TYPE_BOOL"},
    {UF_UINT8, DataType::kUint8, "TYPE_UINT8"},
    {UF_UINT16, DataType::kUint16, "TYPE_UINT16"},
    {UF_UINT32, DataType::kUint32, "TYPE_UINT32"},
    {UF_UINT64, DataType::kUint64, "TYPE_UINT64"},
    {UF_INT8, DataType::kInt8, "TYPE_INT8"},
    {UF_INT16, DataType::kInt16, "TYPE_INT16"},
    {UF_INT32, DataType::kInt32, "TYPE_INT32"},
    {UF_INT64, DataType::kInt64, "TYPE_INT64"},
    {UF_FLOAT16, DataType::kFloat16, "TYPE_FP16"},
    {UF_FLOAT32, DataType::kFloat32, "TYPE_FP32"},
    {UF_FLOAT64, DataType::kFloat64, "TYPE_FP64"},
    {UF_STRING, DataType::kBytes, "TYPE_STRING"},
    {UF_BFLOAT16, DataType::kBfloat16, "TYPE_BF16"},
});

// A client sees these as the status of HTTP or gRPC.
ErrorCode ServedCode(int32_t code) {
  switch (code) {
    case UF_INVALID_ARGUMENT:
    case UF_INVALID_MODEL:
    case UF_OUT_OF_RANGE:
      return ErrorCode::kInvalidArgument;
    case UF_UNSUPPORTED:
      return ErrorCode::kUnsupported;
    case UF_NOT_FOUND:
      return ErrorCode::kNotFound;
    case UF_OUT_OF_MEMORY:
    case UF_TIMED_OUT:
      return ErrorCode::kUnavailable;
    case UF_CANCELLED:
      return ErrorCode::kCancelled;
    default:
      return ErrorCode::kInternal;
  }
}

}  // namespace

void Check(handle::Error* error) {
  if (error == nullptr) return;
  const Failure owned(error);
  const bool is_callers_fault = TRITONSERVER_ErrorCode(error) == ErrorCode::kInvalidArgument;
  throw uf::Error(is_callers_fault ? UF_INVALID_ARGUMENT : UF_INTERNAL, TRITONSERVER_ErrorMessage(error));
}

void LogFailure(handle::Error* error) noexcept {
  if (const Failure owned{error}) Log(LogLevel::kError, TRITONSERVER_ErrorMessage(error));
}

void Log(LogLevel level, const char* message) noexcept {
  const Failure ignored(TRITONSERVER_LogMessage(level, "upflow", 0, message));
}

Failure CurrentFailure() noexcept {
  try {
    throw;
  } catch (const uf::Error& error) {
    return Failure(TRITONSERVER_ErrorNew(ServedCode(error.code()), error.what()));
  } catch (const std::bad_alloc&) {
    return Failure(TRITONSERVER_ErrorNew(ErrorCode::kUnavailable, "the machine has too little memory"));
  } catch (const std::exception& error) {
    return Failure(TRITONSERVER_ErrorNew(ErrorCode::kInternal, error.what()));
  } catch (...) {
    return Failure(TRITONSERVER_ErrorNew(ErrorCode::kInternal, "the server threw an exception into Upflow"));
  }
}

const ElementType* FindElementType(int32_t dtype) {
  const auto found = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  return found != kElementTypes.end() ? &*found : nullptr;
}

int64_t ElementCount(const uf::Dims& dims) {
  int64_t count = 1;
  for (const int64_t extent : dims) {
    if (extent < 0 || __builtin_mul_overflow(count, extent, &count)) Refuse("no tensor is {}", FormatDims(dims));
  }
  return count;
}

std::string FormatDims(const uf::Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

}  // namespace upflow::triton
