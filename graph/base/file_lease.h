#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "graph/base/file.h"

namespace upflow {

// A read lease (see fcntl(2)): while it lasts, Linux holds up whoever opens the file for writing or truncates it.
// Changing the file's times, mode or names is not held up, and does not end the lease.
class FileLease {
 public:
  // Null if the file is open for writing or is another user's, or if its file system has no leases.
  //
  // When a writer comes, `before_write` runs on a thread of the lease's own, and then the writer is let in.
  // `after_failure` follows if the first returned false, or took so long that Linux had stopped waiting.
  static std::unique_ptr<FileLease> Take(const File& file, std::function<bool()> before_write,
                                         std::function<void()> after_failure);
  ~FileLease();

  // In place of the destructor in a forked child, which does not have the thread. The lease stays the parent's.
  static void Abandon(std::unique_ptr<FileLease> lease);

  // False also if that cannot be known.
  static bool IsOpenForWriting(const File& file);

 private:
  explicit FileLease(File file) : file_(std::move(file)) {}
  bool AwaitWriter() const;

  File file_;
  std::atomic<bool> is_ending_;
  std::thread watcher_;
};

}  // namespace upflow
