#include "graph/base/file_lease.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <system_error>
#include <tuple>

namespace upflow {
namespace {

// Linux tells of a writer by a signal. This one goes to the watcher, which waits for it without a handler. Should it
// come before that has started, the process ignores it by default.
constexpr int kNotice = SIGURG;

bool Lease(const File& file) {
  return fcntl(file.descriptor(), F_SETSIG, kNotice) == 0 && fcntl(file.descriptor(), F_SETLEASE, F_RDLCK) == 0;
}

// False if the lease was gone already.
bool Unlease(const File& file) { return fcntl(file.descriptor(), F_SETLEASE, F_UNLCK) == 0; }

// A lease belongs to an open file description, which duplicates, mappings and forked children would share.
File Reopen(const File& file) {
  const File again(open(("/proc/self/fd/" + std::to_string(file.descriptor())).c_str(), O_RDONLY | O_CLOEXEC));
  // A daemon that has closed its standard streams may fill their numbers later.
  return File(fcntl(again.descriptor(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

// Threads that start meanwhile inherit the mask.
class AllSignalsBlocked {
 public:
  AllSignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~AllSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::unique_ptr<FileLease> FileLease::Take(const File& file, std::function<bool()> before_write,
                                           std::function<void()> after_failure) {
  std::unique_ptr<FileLease> lease(new FileLease(Reopen(file)));
  if (!Lease(lease->file_)) return nullptr;
  const AllSignalsBlocked blocked;
  try {
    lease->watcher_ = std::thread([&self = *lease, before = std::move(before_write), after = std::move(after_failure)] {
      if (self.AwaitWriter() && !(before() && Unlease(self.file_))) after();
      Unlease(self.file_);
    });
  } catch (const std::system_error&) {
    return nullptr;
  }
  return lease;
}

FileLease::~FileLease() {
  if (!watcher_.joinable()) return;
  is_ending_ = true;
  pthread_kill(watcher_.native_handle(), kNotice);
  watcher_.join();
}

void FileLease::Abandon(std::unique_ptr<FileLease> lease) {
  if (lease != nullptr) lease->file_ = File();
  std::ignore = lease.release();
}

bool FileLease::IsOpenForWriting(const File& file) {
  if (!Lease(file)) return errno == EAGAIN;
  Unlease(file);
  return false;
}

bool FileLease::AwaitWriter() const {
  const f_owner_ex this_thread{.type = F_OWNER_TID, .pid = static_cast<pid_t>(syscall(SYS_gettid))};
  fcntl(file_.descriptor(), F_SETOWN_EX, &this_thread);
  sigset_t notice;
  sigemptyset(&notice);
  sigaddset(&notice, kNotice);
  while (!is_ending_ && fcntl(file_.descriptor(), F_GETLEASE) == F_RDLCK) sigwaitinfo(&notice, nullptr);
  return !is_ending_;
}

}  // namespace upflow
