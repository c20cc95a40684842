#include "graph/onnx/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace upflow::onnx {
namespace {

std::string LastError() { return std::generic_category().message(errno); }

}  // namespace

Result<std::unique_ptr<File>> File::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return NotFound("cannot open the file: {}", LastError());
  auto file = std::make_unique<File>(descriptor, path);
  struct stat facts{};
  if (fstat(descriptor, &facts) != 0) return NotFound("cannot examine the file: {}", LastError());
  if (S_ISDIR(facts.st_mode)) return InvalidArgument("this is a folder; name a file inside it");
  if (!S_ISREG(facts.st_mode)) return InvalidArgument("this is a pipe or a device, not a regular file");
  file->size_ = facts.st_size;
  return file;
}

File::~File() { close(descriptor_); }

Status File::Read(uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = pread(descriptor_, into.data(), into.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return InvalidModel("cannot read the file: {}", LastError());
    if (count == 0) return InvalidModel("the file shrank to {} bytes while it was being read", offset);
    offset += count;
    into = into.subspan(count);
  }
  return Ok();
}

Result<SharedBytes> File::Map(uint64_t offset, size_t size) const {
  if (mapped_ == nullptr) {
    UF_ASSIGN_OR_RETURN(mapped_, MappedFile::Of(descriptor_, path_));
  }
  return mapped_->Map(offset, size);
}

}  // namespace upflow::onnx
