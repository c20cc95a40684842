#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <vector>

#include "graph/base/machine_memory.h"

namespace upflow {

// Throws std::bad_alloc for what Linux would grant but could not provide; see CheckRoomOnMachine().
template <class T>
struct CheckedAllocator {
  using value_type = T;

  CheckedAllocator() = default;
  template <class Other>
  CheckedAllocator(const CheckedAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) {
    constexpr size_t kLeastChecked = size_t{1} << 20;
    if (count * sizeof(T) >= kLeastChecked && !CheckRoomOnMachine(count * sizeof(T)).ok()) throw std::bad_alloc();
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* data, size_t count) { std::allocator<T>().deallocate(data, count); }
  bool operator==(const CheckedAllocator&) const = default;
};

// For a table whose size a model or an input decides, and which can be much larger than they are.
template <class T>
using CheckedVector = std::vector<T, CheckedAllocator<T>>;

}  // namespace upflow
