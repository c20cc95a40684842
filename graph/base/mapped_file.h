#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "graph/base/status.h"

namespace upflow {

// Bytes that `owner` keeps alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

// Reading a mapping whose file was cut short is a SIGBUS, and one that was overwritten gives other bytes. So mappings
// remember what their file was like, and their users look before they read.
class MappedFile : public std::enable_shared_from_this<MappedFile> {
 public:
  // Keeps a descriptor of its own. Errors call the file `name`.
  static Result<std::shared_ptr<const MappedFile>> Of(int descriptor, std::string name);
  // Null unless `owner` came from Map().
  static std::shared_ptr<const MappedFile> Behind(const std::shared_ptr<const void>& owner);
  MappedFile() = default;
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  // Read-only, and for a range within the file.
  Result<SharedBytes> Map(uint64_t offset, size_t size) const;
  // Deleting the file, or renaming another over it, is no change.
  Status CheckUnchanged() const;

 private:
  std::string name_;
  int descriptor_ = -1;
  std::array<int64_t, 3> stamp_{};
};

}  // namespace upflow
