#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "graph/base/status.h"

namespace upflow::onnx {

// Bytes that `owner` keeps alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

// A regular file, open for reading.
class File {
 public:
  static Result<std::unique_ptr<File>> Open(const std::string& path);
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  uint64_t size() const { return size_; }
  // Both take a range within size(). A mapping outlives the File.
  Status Read(uint64_t offset, std::span<std::byte> into) const;
  Result<SharedBytes> Map(uint64_t offset, size_t size) const;

 private:
  int descriptor_;
  uint64_t size_ = 0;
};

}  // namespace upflow::onnx
