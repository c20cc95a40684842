#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "graph/base/digest.h"
#include "graph/base/input_file.h"
#include "graph/base/status.h"
#include "scheduler/os/log.h"
#include "scheduler/os/write_behind.h"

namespace upflow {

// Files by content key, which any number of processes may share. An entry is whole or absent: it appears by a rename,
// and is checked against its digest when read. No failure here is an error; it only costs time.
class DiskCache {
 public:
  struct Usage {
    uint64_t files = 0;
    uint64_t bytes = 0;
  };

  // An empty `folder` turns it off.
  DiskCache(const std::string& folder, uint64_t limit, const Log& log);

  bool enabled() const { return !entries_.empty(); }
  // For a vendor's compiler to manage.
  std::string VendorFolder(std::string_view device_kind) const;

  std::optional<std::string> Read(const Digest& key) const;
  void Write(const Digest& key, std::string_view payload) const;
  // These two log nothing. Pass an error on to Warn().
  Status TryWrite(const Digest& key, std::string_view payload) const;
  Status TryWriteFile(const Digest& key, std::span<const std::string_view> parts, const Pause& pause) const;
  void Warn(const Status& failure) const;

  // For an entry of TryWriteFile(), which is mapped rather than read. It is just its bytes, which the caller verifies.
  Result<InputFile> OpenFile(const Digest& key) const;

  // Deletes the least recently used entries beyond the limit, and what killed writers left. As that reads the
  // whole folder, it happens after the first write, and then only when a 64th of the limit has been written.
  void Evict() const;

  const std::string& folder() const { return folder_; }
  // These first finish the writes that are behind.
  Usage UsageOfEntries() const;
  Usage UsageOfVendors() const;
  Status Clear() const;

 private:
  std::string PathOf(const Digest& key) const;

  std::string folder_;
  std::string entries_;
  std::string vendors_;
  const uint64_t limit_;
  const Log& log_;
  mutable std::atomic<uint64_t> written_;
  mutable std::atomic<uint64_t> evict_beyond_;
  mutable std::atomic<bool> has_warned_;
};

// $UPFLOW_CACHE_DIR, else upflow in the user's cache folder, else empty.
std::string DefaultCacheFolder();

}  // namespace upflow
