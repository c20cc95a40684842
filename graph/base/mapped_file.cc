#include "graph/base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace upflow {
namespace {

struct Unmap {
  std::shared_ptr<const MappedFile> file;
  size_t length;
  void operator()(void* start) const { munmap(start, length); }
};

// The size and the modification time. The change time also moves when the file is deleted.
std::array<int64_t, 3> StampOf(int descriptor) {
  struct stat facts{};
  fstat(descriptor, &facts);
  return {facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec};
}

Status CannotMap(const std::string& name) {
  return OutOfMemory("cannot map {}: {}", name, std::generic_category().message(errno));
}

}  // namespace

Result<std::shared_ptr<const MappedFile>> MappedFile::Of(int descriptor, std::string name) {
  auto file = std::make_shared<MappedFile>();
  file->name_ = std::move(name);
  // A daemon that has closed its standard streams may fill their numbers later.
  file->descriptor_ = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (file->descriptor_ < 0) return CannotMap(file->name_);
  file->stamp_ = StampOf(descriptor);
  return file;
}

std::shared_ptr<const MappedFile> MappedFile::Behind(const std::shared_ptr<const void>& owner) {
  const Unmap* deleter = std::get_deleter<Unmap>(owner);
  return deleter != nullptr ? deleter->file : nullptr;
}

MappedFile::~MappedFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

Result<SharedBytes> MappedFile::Map(uint64_t offset, size_t size) const {
  if (size == 0) return SharedBytes{};
  const size_t lead = offset % sysconf(_SC_PAGESIZE);
  void* start = mmap(nullptr, lead + size, PROT_READ, MAP_SHARED, descriptor_, static_cast<off_t>(offset - lead));
  if (start == MAP_FAILED) return CannotMap(name_);
  return SharedBytes{.bytes = {static_cast<const std::byte*>(start) + lead, size},
                     .owner = {start, Unmap{shared_from_this(), lead + size}}};
}

Status MappedFile::CheckUnchanged() const {
  if (StampOf(descriptor_) == stamp_) return Ok();
  return InvalidModel(
      "its weights are mapped from {}, which was changed after the load; load the model again, and replace such files "
      "only by renaming",
      name_);
}

}  // namespace upflow
