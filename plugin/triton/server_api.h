// The part of the Triton Inference Server's C API that this backend calls, as of backend API 1.19. No package has its
// headers. The server's process defines these functions; each returns null, or an error that the caller deletes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace upflow::triton {

inline constexpr uint32_t kApiMajor = 1;
inline constexpr uint32_t kConfigFormat = 1;
inline constexpr uint32_t kFinalResponse = 1;
inline constexpr uint32_t kReleaseAll = 1;

// The enumerators are in the server's order, from 0.
enum class ErrorCode {
  kUnknown,
  kInternal,
  kNotFound,
  kInvalidArgument,
  kUnavailable,
  kUnsupported,
  kAlreadyExists,
  kCancelled
};
enum class DataType {
  kInvalid,
  kBool,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kFloat32,
  kFloat64,
  kBytes,
  kBfloat16
};
enum class MemoryType { kCpu, kCpuPinned, kGpu };
enum class InstanceKind { kAuto, kCpu, kGpu, kModel };
enum class LogLevel { kInfo, kWarning, kError, kVerbose };
enum class ArtifactType { kFilesystem };

namespace handle {
struct Backend;
struct BackendAttributes;
struct BufferAttributes;
struct Error;
struct Input;
struct Instance;
struct Message;
struct Model;
struct Output;
struct Request;
struct Response;
struct State;
}  // namespace handle

extern "C" {

handle::Error* TRITONSERVER_ErrorNew(ErrorCode code, const char* message);
void TRITONSERVER_ErrorDelete(handle::Error* error);
ErrorCode TRITONSERVER_ErrorCode(handle::Error* error);
const char* TRITONSERVER_ErrorMessage(handle::Error* error);

bool TRITONSERVER_LogIsEnabled(LogLevel level);
handle::Error* TRITONSERVER_LogMessage(LogLevel level, const char* file, int line, const char* message);

handle::Error* TRITONSERVER_MessageNewFromSerializedJson(handle::Message** message, const char* json, size_t size);
handle::Error* TRITONSERVER_MessageSerializeToJson(handle::Message* message, const char** json, size_t* size);
handle::Error* TRITONSERVER_MessageDelete(handle::Message* message);

// New attributes describe CPU memory.
handle::Error* TRITONSERVER_BufferAttributesNew(handle::BufferAttributes** attributes);
handle::Error* TRITONSERVER_BufferAttributesSetByteSize(handle::BufferAttributes* attributes, size_t size);
handle::Error* TRITONSERVER_BufferAttributesDelete(handle::BufferAttributes* attributes);

handle::Error* TRITONBACKEND_ApiVersion(uint32_t* major, uint32_t* minor);
handle::Error* TRITONBACKEND_BackendConfig(handle::Backend* backend, handle::Message** borrowed);
handle::Error* TRITONBACKEND_BackendState(handle::Backend* backend, void** state);
handle::Error* TRITONBACKEND_BackendSetState(handle::Backend* backend, void* state);
handle::Error* TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(handle::BackendAttributes* attributes,
                                                                       InstanceKind kind, uint64_t count,
                                                                       const uint64_t* gpus, uint64_t gpu_count);

handle::Error* TRITONBACKEND_ModelBackend(handle::Model* model, handle::Backend** backend);
handle::Error* TRITONBACKEND_ModelName(handle::Model* model, const char** name);
handle::Error* TRITONBACKEND_ModelVersion(handle::Model* model, uint64_t* version);
handle::Error* TRITONBACKEND_ModelRepository(handle::Model* model, ArtifactType* type, const char** folder);
handle::Error* TRITONBACKEND_ModelAutoCompleteConfig(handle::Model* model, bool* is_wanted);
handle::Error* TRITONBACKEND_ModelConfig(handle::Model* model, uint32_t format, handle::Message** owned);
// Takes over only the inputs, the outputs, max_batch_size, and a scheduler if there was none.
handle::Error* TRITONBACKEND_ModelSetConfig(handle::Model* model, uint32_t format, handle::Message* borrowed);
handle::Error* TRITONBACKEND_ModelReportMemoryUsage(handle::Model* model, handle::BufferAttributes** usage,
                                                    uint32_t count);
handle::Error* TRITONBACKEND_ModelState(handle::Model* model, void** state);
handle::Error* TRITONBACKEND_ModelSetState(handle::Model* model, void* state);

handle::Error* TRITONBACKEND_ModelInstanceModel(handle::Instance* instance, handle::Model** model);
handle::Error* TRITONBACKEND_ModelInstanceName(handle::Instance* instance, const char** name);
handle::Error* TRITONBACKEND_ModelInstanceKind(handle::Instance* instance, InstanceKind* kind);
// Times are nanoseconds of the steady clock.
handle::Error* TRITONBACKEND_ModelInstanceReportStatistics(handle::Instance* instance, handle::Request* request,
                                                           bool has_succeeded, uint64_t start, uint64_t run_start,
                                                           uint64_t run_end, uint64_t end);
handle::Error* TRITONBACKEND_ModelInstanceReportBatchStatistics(handle::Instance* instance, uint64_t rows,
                                                                uint64_t start, uint64_t run_start, uint64_t run_end,
                                                                uint64_t end);

// What a request lends lasts until its release. Its inputs include sequence controls and states, and are reshaped.
handle::Error* TRITONBACKEND_RequestInputCount(handle::Request* request, uint32_t* count);
handle::Error* TRITONBACKEND_RequestInputByIndex(handle::Request* request, uint32_t index, handle::Input** input);
handle::Error* TRITONBACKEND_RequestOutputCount(handle::Request* request, uint32_t* count);
handle::Error* TRITONBACKEND_RequestOutputName(handle::Request* request, uint32_t index, const char** name);
handle::Error* TRITONBACKEND_RequestIsCancelled(handle::Request* request, bool* is_cancelled);
handle::Error* TRITONBACKEND_RequestRelease(handle::Request* request, uint32_t flags);
handle::Error* TRITONBACKEND_InputProperties(handle::Input* input, const char** name, DataType* type,
                                             const int64_t** dims, uint32_t* rank, uint64_t* size,
                                             uint32_t* buffer_count);
// Here and below, `memory` and `memory_id` go in as a wish and come out as a fact.
handle::Error* TRITONBACKEND_InputBuffer(handle::Input* input, uint32_t index, const void** data, uint64_t* size,
                                         MemoryType* memory, int64_t* memory_id);

handle::Error* TRITONBACKEND_ResponseNew(handle::Response** response, handle::Request* request);
// Undoes the configuration's `reshape`, without a check of `dims`.
handle::Error* TRITONBACKEND_ResponseOutput(handle::Response* response, handle::Output** output, const char* name,
                                            DataType type, const int64_t* dims, uint32_t rank);
handle::Error* TRITONBACKEND_OutputBuffer(handle::Output* output, void** data, uint64_t size, MemoryType* memory,
                                          int64_t* memory_id);
// Takes over `response`, and borrows `error`.
handle::Error* TRITONBACKEND_ResponseSend(handle::Response* response, uint32_t flags, handle::Error* error);

handle::Error* TRITONBACKEND_StateNew(handle::State** state, handle::Request* request, const char* name, DataType type,
                                      const int64_t* dims, uint32_t rank);
handle::Error* TRITONBACKEND_StateBuffer(handle::State* state, void** data, uint64_t size, MemoryType* memory,
                                         int64_t* memory_id);
// Makes the state an input of the sequence's next request.
handle::Error* TRITONBACKEND_StateUpdate(handle::State* state);

}  // extern "C"

}  // namespace upflow::triton
