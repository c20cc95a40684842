#include "scheduler/device/backend_error.h"

struct ufb_error {
  upflow::Status status;
};

namespace upflow {
namespace {

// Returning NULL when there is no memory for an error would mean success.
const ufb_error kNoMemoryForError{OutOfMemory("a backend failed, and the host has no memory left to say how")};

}  // namespace

ufb_error* MakeBackendError(int32_t code, const char* message) {
  const bool known = code >= UFB_INVALID_ARGUMENT && code <= UFB_INTERNAL;
  try {
    return new ufb_error{{known ? static_cast<ErrorCode>(code) : ErrorCode::kInternal,
                          message != nullptr ? message : "the backend gave no reason"}};
  } catch (...) {
    return const_cast<ufb_error*>(&kNoMemoryForError);
  }
}

Status ConsumeBackendError(ufb_error* error) {
  Status status = error->status;
  if (error != &kNoMemoryForError) delete error;
  return status;
}

}  // namespace upflow
