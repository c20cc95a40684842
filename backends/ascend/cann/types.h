#pragma once

// The types and numbers of CANN's C ABI, declared here so that nothing needs CANN to build. They are the same in
// releases 8.1 and 9.x. Constants that CANN spells as macros have names of our own, with CANN's beside them.

#include <cstddef>
#include <cstdint>

using aclError = int;
using aclnnStatus = int32_t;

using aclrtContext = void*;
using aclrtStream = void*;
using aclrtEvent = void*;
using aclmdlRI = void*;
using aclrtTaskGrp = void*;

struct aclTensor;
struct aclScalar;
struct aclIntArray;
struct aclFloatArray;
struct aclTensorList;
struct aclOpExecutor;
struct aclTensorDesc;
struct aclDataBuffer;
struct aclopAttr;

enum aclDataType : int {
  ACL_DT_UNDEFINED = -1,
  ACL_FLOAT = 0,
  ACL_FLOAT16 = 1,
  ACL_INT8 = 2,
  ACL_INT32 = 3,
  ACL_UINT8 = 4,
  ACL_INT16 = 6,
  ACL_UINT16 = 7,
  ACL_UINT32 = 8,
  ACL_INT64 = 9,
  ACL_UINT64 = 10,
  ACL_DOUBLE = 11,
  ACL_BOOL = 12,
  ACL_BF16 = 27,
};

enum aclFormat : int {
  ACL_FORMAT_UNDEFINED = -1,
  ACL_FORMAT_NCHW = 0,
  ACL_FORMAT_NHWC = 1,
  ACL_FORMAT_ND = 2,
  ACL_FORMAT_NC1HWC0 = 3,
  ACL_FORMAT_FRACTAL_Z = 4,
  ACL_FORMAT_FRACTAL_NZ = 29,
  ACL_FORMAT_NCDHW = 30,
  ACL_FORMAT_NC = 35,
  ACL_FORMAT_NCL = 47,
};

enum aclrtMemcpyKind : int {
  ACL_MEMCPY_HOST_TO_HOST = 0,
  ACL_MEMCPY_HOST_TO_DEVICE = 1,
  ACL_MEMCPY_DEVICE_TO_HOST = 2,
  ACL_MEMCPY_DEVICE_TO_DEVICE = 3,
};

enum aclrtMemMallocPolicy : int {
  ACL_MEM_MALLOC_HUGE_FIRST = 0,
  ACL_MEM_MALLOC_HUGE_ONLY = 1,
  ACL_MEM_MALLOC_NORMAL_ONLY = 2,
};

enum aclrtMemAttr : int { ACL_DDR_MEM = 0, ACL_HBM_MEM = 1 };
enum aclrtRunMode : int { ACL_DEVICE = 0, ACL_HOST = 1 };
enum aclrtStreamStatus : int { ACL_STREAM_STATUS_COMPLETE = 0, ACL_STREAM_STATUS_NOT_READY = 1 };
enum aclrtEventRecordedStatus : int { ACL_EVENT_RECORDED_STATUS_NOT_READY = 0, ACL_EVENT_RECORDED_STATUS_COMPLETE = 1 };

enum aclmdlRICaptureMode : int {
  ACL_MODEL_RI_CAPTURE_MODE_GLOBAL = 0,
  ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL = 1,
  ACL_MODEL_RI_CAPTURE_MODE_RELAXED = 2,
};

enum aclmdlRICaptureStatus : int {
  ACL_MODEL_RI_CAPTURE_STATUS_NONE = 0,
  ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE = 1,
  ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED = 2,
};

enum aclMemType : int { ACL_MEMTYPE_DEVICE = 0, ACL_MEMTYPE_HOST = 1, ACL_MEMTYPE_HOST_COMPILE_INDEPENDENT = 2 };
enum aclopEngineType : int { ACL_ENGINE_SYS = 0, ACL_ENGINE_AICORE = 1, ACL_ENGINE_VECTOR = 2 };
enum aclopCompileType : int { ACL_COMPILE_SYS = 0, ACL_COMPILE_UNREGISTERED = 1 };

enum aclCompileOpt : int {
  ACL_PRECISION_MODE = 0,
  ACL_OP_SELECT_IMPL_MODE = 3,
  ACL_OP_COMPILER_CACHE_MODE = 7,
  ACL_OP_COMPILER_CACHE_DIR = 8,
  ACL_OP_JIT_COMPILE = 10,
  ACL_OP_DETERMINISTIC = 11,
  ACL_ALLOW_HF32 = 14,
  ACL_PRECISION_MODE_V2 = 15,
};

namespace upflow::cann {

// Flags of events and streams, and the failure modes of a stream.
inline constexpr uint32_t kEventSync = 0x1;         // ACL_EVENT_SYNC
inline constexpr uint32_t kEventTimeline = 0x8;     // ACL_EVENT_TIME_LINE
inline constexpr uint32_t kStreamFastLaunch = 0x1;  // ACL_STREAM_FAST_LAUNCH
inline constexpr uint32_t kStreamFastSync = 0x2;    // ACL_STREAM_FAST_SYNC
inline constexpr uint64_t kContinueOnFailure = 0;   // ACL_CONTINUE_ON_FAILURE
inline constexpr uint64_t kStopOnFailure = 1;       // ACL_STOP_ON_FAILURE

// cubeMathType: what the matrix unit does with float32 operands.
inline constexpr int8_t kCubeKeepType = 0;
inline constexpr int8_t kCubeAllowLowerPrecision = 1;
inline constexpr int8_t kCubeUseFloat16 = 2;
inline constexpr int8_t kCubeUseHf32 = 3;

inline constexpr aclError kSuccess = 0;  // ACL_SUCCESS

// From the ACL layer.
inline constexpr aclError kInvalidParameter = 100000;    // ACL_ERROR_INVALID_PARAM
inline constexpr aclError kNotInitialized = 100001;      // ACL_ERROR_UNINITIALIZE
inline constexpr aclError kRepeatedInitialize = 100002;  // ACL_ERROR_REPEAT_INITIALIZE
inline constexpr aclError kOperatorNotFound = 100024;    // ACL_ERROR_OP_NOT_FOUND
inline constexpr aclError kRepeatedFinalize = 100037;    // ACL_ERROR_REPEAT_FINALIZE
inline constexpr aclError kApiUnsupported = 200001;      // ACL_ERROR_API_NOT_SUPPORT
inline constexpr aclError kInternalError = 500000;       // ACL_ERROR_INTERNAL_ERROR
inline constexpr aclError kGraphEngineFailure = 500002;  // ACL_ERROR_GE_FAILURE

// From the runtime.
inline constexpr aclError kRuntimeInvalidParameter = 107000;  // ACL_ERROR_RT_PARAM_INVALID
inline constexpr aclError kInvalidDevice = 107001;            // ACL_ERROR_RT_INVALID_DEVICEID
inline constexpr aclError kNoContext = 107002;                // ACL_ERROR_RT_CONTEXT_NULL
inline constexpr aclError kStreamOfOtherContext = 107003;     // ACL_ERROR_RT_STREAM_CONTEXT
inline constexpr aclError kUnalignedAddress = 107008;         // ACL_ERROR_RT_ADDR_UNALIGNED
inline constexpr aclError kInvalidHandle = 107017;            // ACL_ERROR_RT_INVALID_HANDLE
inline constexpr aclError kBadCaptureDependency = 107024;     // ACL_ERROR_RT_CAPTURE_DEPENDENCY
inline constexpr aclError kStreamNotJoined = 107025;          // ACL_ERROR_RT_STREAM_UNJOINED
inline constexpr aclError kStreamIsCaptured = 107027;         // ACL_ERROR_RT_STREAM_CAPTURED
inline constexpr aclError kEventIsCaptured = 107028;          // ACL_ERROR_RT_EVENT_CAPTURED
inline constexpr aclError kStreamNotCapturing = 107029;       // ACL_ERROR_RT_STREAM_NOT_CAPTURED
inline constexpr aclError kForbiddenByCaptureMode = 107030;   // ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT
inline constexpr aclError kFeatureUnsupported = 207000;       // ACL_ERROR_RT_FEATURE_NOT_SUPPORT
inline constexpr aclError kAllocationFailed = 207001;         // ACL_ERROR_RT_MEMORY_ALLOCATION
inline constexpr aclError kNoDevice = 207004;                 // ACL_ERROR_RT_NO_DEVICE
inline constexpr aclError kOutOfEvents = 207007;              // ACL_ERROR_RT_NO_EVENT_RESOURCE
inline constexpr aclError kOutOfStreams = 207008;             // ACL_ERROR_RT_NO_STREAM_RESOURCE
inline constexpr aclError kDeviceOutOfMemory = 207018;        // ACL_ERROR_RT_DEVICE_OOM
inline constexpr aclError kReplayFailed = 507011;             // ACL_ERROR_RT_MODEL_EXECUTE
inline constexpr aclError kAiCoreException = 507015;          // ACL_ERROR_RT_AICORE_EXCEPTION
inline constexpr aclError kVectorCoreException = 507035;      // ACL_ERROR_RT_VECTOR_CORE_EXCEPTION
inline constexpr aclError kStreamSyncTimeout = 507046;        // ACL_ERROR_RT_STREAM_SYNC_TIMEOUT
inline constexpr aclError kEventSyncTimeout = 507047;         // ACL_ERROR_RT_EVENT_SYNC_TIMEOUT
inline constexpr aclError kDriverError = 507899;              // ACL_ERROR_RT_DRV_INTERNAL_ERROR
inline constexpr aclError kCaptureInvalidated = 507903;       // ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED

// From aclnn.
inline constexpr aclnnStatus kNnNullArgument = 161001;
inline constexpr aclnnStatus kNnInvalidArgument = 161002;
inline constexpr aclnnStatus kNnRuntimeError = 361001;
inline constexpr aclnnStatus kNnInternalError = 561000;
inline constexpr aclnnStatus kNnInternalNull = 561103;
inline constexpr aclnnStatus kNnOperatorPathMissing = 561107;
inline constexpr aclnnStatus kNnKernelPackageMissing = 561112;

}  // namespace upflow::cann
