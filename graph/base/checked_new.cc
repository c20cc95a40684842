// The linker sends each `new` of our shared objects here, so that no table whose size an input decides can outgrow the
// machine. The reference backend has a stricter version of its own.

#include <new>

#include "graph/base/machine_memory.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker chooses the names.
extern "C" void* __real__Znwm(size_t size);

extern "C" void* __wrap__Znwm(size_t size) {
  // Smaller ones also happen in destructors, which must not throw.
  constexpr size_t kLeastChecked = size_t{4} << 20;
  if (size >= kLeastChecked && !upflow::CheckRoomOnMachine(size).ok()) throw std::bad_alloc();
  return __real__Znwm(size);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
