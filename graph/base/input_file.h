#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/base/mapped_file.h"

namespace upflow {

// A regular file that is being read, or bytes in memory that stand for one. For one thread at a time.
//
// The file may change at any moment. Each piece is hashed as it is first read, and must be the same if it is read
// again, so Hash() describes exactly the bytes that the readers got.
class InputFile {
 public:
  static Result<InputFile> Open(const std::string& path);
  static Result<InputFile> Of(File file, std::string path);
  // Borrows them.
  explicit InputFile(std::span<const std::byte> bytes) : memory_(bytes), stamp_{.size = bytes.size()} {}

  uint64_t size() const { return stamp_.size; }
  const std::string& path() const { return path_; }  // Empty for bytes in memory.
  const FileStamp& stamp() const { return stamp_; }  // When it was opened.

  // These take a range within size(). Their results outlive this object, and nothing done to the file reaches them.
  Status Read(uint64_t offset, std::span<std::byte> into);
  Result<SharedBytes> Copy(uint64_t offset, size_t size);
  // Shares the page cache where that is safe, and copies elsewhere. Either way it is as aligned as `offset` is.
  Result<SharedBytes> Map(uint64_t offset, size_t size);

  // Reads the pieces that have not been read yet.
  Result<Digest> Hash();
  bool is_read_whole() const { return pieces_read_ == pieces_.size(); }
  // For one who knows what Hash() would give.
  void Vouch(const Digest& digest);

  // Whether stamp() stands for the contents: nobody was writing, or has since, and the next write will move it.
  bool is_at_rest() const { return was_at_rest_ && file_.stamp() == stamp_; }
  // An error unless what has been read is of one version of the file.
  Status CheckUnchanged();

  // Gives up the descriptor until Reopen().
  Status Close();
  Status Reopen();
  bool is_open() const { return file_.is_open(); }

 private:
  InputFile(File file, std::string path, const FileStamp& stamp);
  size_t SizeOfPiece(size_t index) const;
  Status ReadPiece(size_t index, std::byte* into);
  Status FillWindow(size_t index);

  std::span<const std::byte> memory_;
  File file_;
  std::string path_;
  FileStamp stamp_;
  bool was_at_rest_ = false;
  std::vector<Digest> pieces_;  // Zero until read.
  size_t pieces_read_ = 0;
  std::vector<std::byte> window_;  // One piece, for reads of parts of it.
  std::optional<size_t> window_index_;
  std::optional<std::shared_ptr<MappedFile>> mapped_;  // Null if the file cannot be mapped.
};

}  // namespace upflow
