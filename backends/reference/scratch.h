#pragma once

#include <upflow/backend.h>

#include <cstddef>
#include <vector>

#include "graph/base/checked_allocator.h"
#include "graph/base/status.h"

namespace upflow::reference {

// The kernels keep doubles and offsets in vectors, which can be many times as large as their tensors. While one of
// these exists, the thread's scratch is charged to the budget, and a refusal is a std::bad_alloc.
class ScratchMeter {
 public:
  explicit ScratchMeter(const ufb_budget& budget);
  ~ScratchMeter();
  ScratchMeter(const ScratchMeter&) = delete;
  ScratchMeter& operator=(const ScratchMeter&) = delete;

  // Why an allocation was refused, if one was.
  const Status& status() const { return status_; }

  // On this thread's meter, if it has one.
  static void Take(size_t size);
  static void Give(size_t size);

 private:
  void Charge(size_t size);

  const ufb_budget& budget_;
  size_t used_ = 0;
  size_t charged_ = 0;
  Status status_;
};

template <class T>
struct ScratchAllocator {
  using value_type = T;

  ScratchAllocator() = default;
  template <class Other>
  ScratchAllocator(const ScratchAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) {
    ScratchMeter::Take(count * sizeof(T));
    return CheckedAllocator<T>().allocate(count);
  }
  void deallocate(T* data, size_t count) {
    ScratchMeter::Give(count * sizeof(T));
    CheckedAllocator<T>().deallocate(data, count);
  }
  bool operator==(const ScratchAllocator&) const = default;
};

// For whatever grows with a kernel's tensors.
template <class T>
using Scratch = std::vector<T, ScratchAllocator<T>>;

}  // namespace upflow::reference
