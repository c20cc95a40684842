#pragma once

// A handle is a number that is never given out twice, so a stale one is always recognised.

#include <memory>

#include "backends/ascend/emulator/entry.h"

namespace upflow::emulator {

// `kind` is the address of a type's kKind, which holds the word for it in messages.
void* AddHandle(const char* kind, std::shared_ptr<void> object);
std::shared_ptr<void> FindHandle(const char* kind, const void* handle);
bool RemoveHandle(const void* handle);
aclError BadHandle(aclError code, const char* kind, const void* handle);

template <class Handle, class T>
Handle NewHandle(std::shared_ptr<T> object) {
  return static_cast<Handle>(AddHandle(T::kKind, std::move(object)));
}

// Null unless `handle` is a live T.
template <class T>
std::shared_ptr<T> Find(const void* handle) {
  return std::static_pointer_cast<T>(FindHandle(T::kKind, handle));
}

template <class T>
aclError Require(const void* handle, std::shared_ptr<T>& object, aclError code = cann::kInvalidHandle) {
  object = Find<T>(handle);
  return object ? cann::kSuccess : BadHandle(code, T::kKind, handle);
}

template <class T>
aclError Destroy(const void* handle, aclError code = cann::kInvalidHandle) {
  return FindHandle(T::kKind, handle) && RemoveHandle(handle) ? cann::kSuccess : BadHandle(code, T::kKind, handle);
}

inline aclError RequirePointer(const void* pointer, const char* name, aclError code = cann::kInvalidParameter) {
  return pointer != nullptr ? cann::kSuccess : Violation(code, "{} is NULL", name);
}

}  // namespace upflow::emulator
