#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "graph/base/mapped_file.h"

namespace upflow::onnx {

// A regular file, open for reading.
class File {
 public:
  static Result<std::unique_ptr<File>> Open(const std::string& path);
  File(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  uint64_t size() const { return size_; }
  // Both take a range within size(). A mapping outlives the File.
  Status Read(uint64_t offset, std::span<std::byte> into) const;
  Result<SharedBytes> Map(uint64_t offset, size_t size) const;

 private:
  int descriptor_;
  std::string path_;
  uint64_t size_ = 0;
  mutable std::shared_ptr<const MappedFile> mapped_;
};

}  // namespace upflow::onnx
