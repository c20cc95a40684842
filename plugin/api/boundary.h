#pragma once

// What every function of the C ABI does at its edge: check pointers, and turn failures and exceptions into uf_errors.

#include <upflow/upflow.h>

#include <initializer_list>
#include <span>
#include <string>
#include <utility>

#include "graph/base/status.h"
#include "scheduler/device/versioned.h"
#include "scheduler/os/float_mode.h"
#include "scheduler/os/fork_guard.h"

struct uf_error {
  upflow::Status status;
};

struct uf_bytes {
  std::string text;
};

namespace upflow::api {

uf_error* NewError(Status status) noexcept;

template <class Body>
uf_error* Call(const Body& body) noexcept {
  const CallScope scope;
  const DefaultFloatMode mode;
  Status status = Guarded(body);
  return status.ok() ? nullptr : NewError(std::move(status));
}

// For a function that makes one handle: `*out` is NULL unless `make` succeeds.
template <class Handle, class Make>
uf_error* Create(Handle** out, const Make& make) noexcept {
  return Call([&]() -> Status {
    if (out == nullptr) return InvalidArgument("the pointer for the result is NULL");
    *out = nullptr;
    UF_ASSIGN_OR_RETURN(*out, Result<Handle*>(make()));
    return Ok();
  });
}

template <class T>
Result<std::span<T>> ArrayOf(const char* name, T* items, size_t count) {
  if (items == nullptr && count > 0) return InvalidArgument("{} is NULL, but its count is {}", name, count);
  return std::span<T>(items, count);
}

inline std::string TextOf(const char* text) { return text != nullptr ? text : ""; }

}  // namespace upflow::api

#define UF_REQUIRE(pointer) \
  if ((pointer) == nullptr) return ::upflow::InvalidArgument(#pointer " is NULL")
