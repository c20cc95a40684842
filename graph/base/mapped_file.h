#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "graph/base/digest.h"
#include "graph/base/file.h"
#include "graph/base/status.h"

namespace upflow {

class FileLease;

// Bytes that `owner` keeps alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

// Mappings that keep their bytes whatever happens to the file. Reading a plain mapping gives other bytes once the file
// is overwritten, and SIGBUS once it is cut short. So these hold a lease, and before a writer is let in, each is
// replaced by a copy at the same address.
class MappedFile : public std::enable_shared_from_this<MappedFile> {
 public:
  // Null if the file cannot be leased, or is no longer as `stamp` says. Errors call it `name`.
  static std::shared_ptr<MappedFile> Of(const File& file, const FileStamp& stamp, std::string name);
  // Null unless `owner` came from Map().
  static std::shared_ptr<const MappedFile> Behind(const std::shared_ptr<const void>& owner);
  ~MappedFile();

  // Read-only, and for a range within the file. Nothing once a writer has come.
  std::optional<SharedBytes> Map(uint64_t offset, size_t size);
  bool has_had_writer() const { return is_detached_; }
  // Lets a forked child tell a file that was only touched from one that was written.
  void set_digest(const Digest& digest) { digest_ = digest; }

  // Call before reading: a forked child takes its own lease here. An error if the bytes could not be kept.
  Status CheckUnchanged() const;

 private:
  struct Range {
    uint64_t offset;
    size_t size;
  };
  struct Unmap;

  MappedFile(File file, const FileStamp& stamp, std::string name);
  bool TakeLease() const;
  bool Detach() const;
  void RenewAfterFork() const;
  bool HasSameContents() const;

  const File file_;
  const FileStamp stamp_;
  const std::string name_;
  std::optional<Digest> digest_;
  mutable std::mutex mutex_;
  std::map<void*, Range> mappings_;
  mutable std::atomic<bool> is_detached_;
  mutable std::atomic<bool> is_lost_;
  mutable std::mutex renewal_mutex_;
  mutable std::atomic<pid_t> leaseholder_;
  mutable std::unique_ptr<FileLease> lease_;  // Last, as its thread uses the rest.
};

}  // namespace upflow
