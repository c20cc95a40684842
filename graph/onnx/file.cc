#include "graph/onnx/file.h"

#include <fcntl.h>
#include <sys/mman.h>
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
  auto file = std::make_unique<File>(descriptor);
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
  if (size == 0) return SharedBytes{};
  const size_t lead = offset % sysconf(_SC_PAGESIZE);
  void* base = mmap(nullptr, lead + size, PROT_READ, MAP_PRIVATE, descriptor_, offset - lead);
  if (base == MAP_FAILED) return OutOfMemory("cannot map {} bytes of the file: {}", size, LastError());
  return SharedBytes{.bytes = {static_cast<const std::byte*>(base) + lead, size},
                     .owner = {base, [length = lead + size](void* start) { munmap(start, length); }}};
}

}  // namespace upflow::onnx
