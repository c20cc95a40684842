#include "graph/base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "graph/base/delay_fork.h"
#include "graph/base/file_lease.h"
#include "graph/base/machine_memory.h"
#include "graph/base/piecewise_digest.h"

namespace upflow {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

// Threads that are reading `start` meanwhile notice nothing.
bool ReplaceByCopy(void* start, const File& file, uint64_t offset, size_t size) {
  if (!Guarded([&] { return CheckRoomOnMachine(size); }).ok()) return false;
  void* copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, kAnonymous, -1, 0);
  if (copy == MAP_FAILED) return false;
  if (file.ReadAt(offset, copy, size) && mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start) {
    return true;
  }
  munmap(copy, size);
  return false;
}

}  // namespace

struct MappedFile::Unmap {
  void operator()(void* start) const {
    const std::scoped_lock lock(file->mutex_);
    file->mappings_.erase(start);
    munmap(start, size);
  }

  std::shared_ptr<MappedFile> file;
  size_t size;
};

MappedFile::MappedFile(File file, const FileStamp& stamp, std::string name)
    : file_(std::move(file)), stamp_(stamp), name_(std::move(name)), leaseholder_(getpid()) {}

MappedFile::~MappedFile() {
  if (leaseholder_ != getpid()) FileLease::Abandon(std::move(lease_));
}

std::shared_ptr<MappedFile> MappedFile::Of(const File& file, const FileStamp& stamp, std::string name) {
  // A daemon that has closed its standard streams may fill their numbers later.
  File own(fcntl(file.descriptor(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  const std::shared_ptr<MappedFile> mapped(new MappedFile(std::move(own), stamp, std::move(name)));
  return mapped->TakeLease() && file.stamp() == stamp ? mapped : nullptr;
}

std::shared_ptr<const MappedFile> MappedFile::Behind(const std::shared_ptr<const void>& owner) {
  const Unmap* deleter = std::get_deleter<Unmap>(owner);
  return deleter != nullptr ? deleter->file : nullptr;
}

std::optional<SharedBytes> MappedFile::Map(uint64_t offset, size_t size) {
  const size_t lead = offset % sysconf(_SC_PAGESIZE);
  std::unique_lock lock(mutex_);
  if (is_detached_) return std::nullopt;
  void* start =
      mmap(nullptr, lead + size, PROT_READ, MAP_SHARED, file_.descriptor(), static_cast<off_t>(offset - lead));
  if (start == MAP_FAILED) return std::nullopt;
  mappings_[start] = {offset - lead, lead + size};
  lock.unlock();
  return SharedBytes{.bytes = {static_cast<const std::byte*>(start) + lead, size},
                     .owner = {start, Unmap{shared_from_this(), lead + size}}};
}

Status MappedFile::CheckUnchanged() const {
  if (leaseholder_ != getpid()) RenewAfterFork();
  if (!is_lost_) return Ok();
  return InvalidModel(
      "its weights are mapped from {}, which was changed after the load, and no copy could be made first; load the "
      "model again",
      name_);
}

bool MappedFile::TakeLease() const {
  lease_ = FileLease::Take(file_, [this] { return Detach(); }, [this] { is_lost_ = true; });
  return lease_ != nullptr;
}

bool MappedFile::Detach() const {
  const DelayFork delay;
  const std::scoped_lock lock(mutex_);
  is_detached_ = true;
  for (const auto& [start, range] : mappings_) {
    if (!is_lost_ && ReplaceByCopy(start, file_, range.offset, range.size)) continue;
    // Zeros take no memory, and spare a run that is under way the signal. It then fails.
    is_lost_ = true;
    std::ignore = mmap(start, range.size, PROT_READ, kAnonymous | MAP_FIXED, -1, 0);
  }
  return !is_lost_;
}

// Nothing has protected this process's mappings since the fork.
void MappedFile::RenewAfterFork() const {
  const std::scoped_lock lock(renewal_mutex_);
  if (leaseholder_ == getpid()) return;
  FileLease::Abandon(std::move(lease_));
  if (!is_detached_ && !((TakeLease() || Detach()) && HasSameContents())) is_lost_ = true;
  leaseholder_ = getpid();
}

bool MappedFile::HasSameContents() const {
  const FileStamp now = file_.stamp();
  if (now == stamp_ || !digest_) return now.size == stamp_.size && now.modified == stamp_.modified;
  PiecewiseDigest digest;
  std::vector<std::byte> piece(kDigestPiece);
  for (uint64_t offset = 0; offset < stamp_.size; offset += kDigestPiece) {
    piece.resize(std::min<uint64_t>(kDigestPiece, stamp_.size - offset));
    if (!file_.ReadAt(offset, piece.data(), piece.size())) return false;
    digest.Add(piece);
  }
  return std::move(digest).Finish() == digest_;
}

}  // namespace upflow
