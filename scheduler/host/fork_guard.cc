#include "scheduler/host/fork_guard.h"

#include <sys/mman.h>
#include <unistd.h>

namespace upflow {

ForkGuard::ForkGuard() : process_(getpid()) {
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return;
  if (madvise(page, 1, MADV_WIPEONFORK) == 0) {
    page_ = static_cast<char*>(page);
    *page_ = 1;
  } else {
    munmap(page, 1);
  }
}

ForkGuard::~ForkGuard() {
  if (page_ != nullptr) munmap(page_, 1);
}

bool ForkGuard::ProcessChanged() const { return getpid() != process_; }

Status ForkGuard::Refusal() {
  return Unsupported(
      "this runtime was created before fork(), and its threads do not exist in the child; create the runtime after "
      "forking, or start workers with spawn");
}

}  // namespace upflow
