#include "backends/reference/scratch.h"

#include <algorithm>
#include <new>

namespace upflow::reference {
namespace {

// This much is free, and no charge is smaller, so that small kernels never call the runtime.
constexpr size_t kStep = size_t{64} << 10;

thread_local ScratchMeter* current = nullptr;

}  // namespace

ScratchMeter::ScratchMeter(const ufb_budget& budget) : budget_(budget) { current = this; }

ScratchMeter::~ScratchMeter() {
  current = nullptr;
  if (charged_ > 0) budget_.refund(budget_.context, charged_);
}

void ScratchMeter::Take(size_t size) {
  if (const size_t room = charged_ + kStep - used_; size > room) {
    const size_t more = std::max(size - room, kStep);
    if (const char* reason = budget_.charge(budget_.context, more)) {
      current = nullptr;
      status_ = OutOfMemory("its scratch memory: {}", reason);
      throw std::bad_alloc();
    }
    charged_ += more;
  }
  used_ += size;
}

// operator new(size_t) and operator delete(void*, size_t), by the names that the linker gives them.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

void* __real__Znwm(size_t size);
void __real__ZdlPvm(void* data, size_t size);

void* __wrap__Znwm(size_t size) {
  if (current != nullptr) current->Take(size);
  return __real__Znwm(size);
}

void __wrap__ZdlPvm(void* data, size_t size) {
  if (current != nullptr) current->Give(size);
  __real__ZdlPvm(data, size);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace upflow::reference
