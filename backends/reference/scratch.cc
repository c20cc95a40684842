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
  if (current != nullptr) current->Charge(size);
}

void ScratchMeter::Give(size_t size) {
  if (current != nullptr) current->used_ -= std::min(size, current->used_);
}

void ScratchMeter::Charge(size_t size) {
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

}  // namespace upflow::reference
