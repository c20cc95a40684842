#include "plugin/api/boundary.h"

namespace upflow::api {
namespace {

const uf_error kNoMemoryForError{OutOfMemory("the host has no memory left, not even to describe an error")};

static_assert(UF_INVALID_ARGUMENT == static_cast<int>(ErrorCode::kInvalidArgument) &&
              UF_INTERNAL == static_cast<int>(ErrorCode::kInternal));

}  // namespace

uf_error* NewError(Status status) noexcept {
  auto* error = new (std::nothrow) uf_error{std::move(status)};
  return error != nullptr ? error : const_cast<uf_error*>(&kNoMemoryForError);
}

}  // namespace upflow::api

using namespace upflow;
using namespace upflow::api;

const char* uf_version(uint32_t* abi_major, uint32_t* abi_minor) {
  if (abi_major != nullptr) *abi_major = UF_ABI_MAJOR;
  if (abi_minor != nullptr) *abi_minor = UF_ABI_MINOR;
  return UPFLOW_VERSION;
}

int32_t uf_error_code(const uf_error* error) {
  return static_cast<int32_t>(error != nullptr ? error->status.code() : ErrorCode::kOk);
}

const char* uf_error_message(const uf_error* error) { return error != nullptr ? error->status.message().c_str() : ""; }

void uf_error_free(uf_error* error) {
  if (error != &kNoMemoryForError) delete error;
}

uf_error* uf_error_create(int32_t code, const char* message) {
  const bool known = code > UF_OK && code <= UF_INTERNAL;
  return Call([&] { return Status(known ? static_cast<ErrorCode>(code) : ErrorCode::kInternal, TextOf(message)); });
}

const char* uf_bytes_data(const uf_bytes* bytes) { return bytes != nullptr ? bytes->text.c_str() : ""; }
size_t uf_bytes_size(const uf_bytes* bytes) { return bytes != nullptr ? bytes->text.size() : 0; }
void uf_bytes_free(uf_bytes* bytes) { delete bytes; }
