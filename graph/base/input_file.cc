#include "graph/base/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <system_error>

#include "graph/base/file_lease.h"
#include "graph/base/lent_threads.h"
#include "graph/base/machine_memory.h"
#include "graph/base/piecewise_digest.h"

namespace upflow {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
// Fewer bytes would waste most of their pages, and a process may only have so many mappings.
constexpr size_t kLeastInPages = size_t{64} << 10;
constexpr size_t kPiecesPerTask = 4;

std::string LastError() { return std::generic_category().message(errno); }

Status Changed() { return InvalidModel("the file changed while it was being read; try again once it is complete"); }

File OpenForReading(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  return File(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

// A file that changed more lately than its clock can tell could change again without moving its stamp.
bool IsSettled(const FileStamp& stamp) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const bool counts_seconds = stamp.changed % kSecond == 0;  // Some even count in twos.
  return now.tv_sec * kSecond + now.tv_nsec - stamp.changed > (counts_seconds ? 2 * kSecond : kSecond / 20);
}

// Pages of its own suit a large weight: malloc would keep them after a free.
// They are not huge pages, which a virtual machine that returns its free memory provides several times more slowly.
Result<std::shared_ptr<void>> Allocate(size_t size, bool in_pages) {
  UF_RETURN_IF_ERROR(CheckRoomOnMachine(size).In("allocating {} bytes", size));
  if (!in_pages) {
    if (void* data = std::malloc(size + 1)) return std::shared_ptr<void>(data, std::free);
  } else if (void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
             data != MAP_FAILED) {
    return std::shared_ptr<void>(data, [size](void* start) { munmap(start, size); });
  }
  return OutOfMemory("the host has no {} bytes for it", size);
}

// One call is quicker than a fault for each page, and leaves them in this core's cache for the read that follows.
void Populate(std::span<std::byte> bytes) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE. Before 5.14, Linux refuses it and the pages fault in.
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % getpagesize();
  madvise(bytes.data() - lead, lead + bytes.size(), kPopulateWrite);
}

// Calls `read` with consecutive ranges of [0, count), on several threads if there are some.
Status ForEachRangeOfPieces(size_t count, const std::function<Status(size_t begin, size_t end)>& read) {
  return LentThreads::ForEach((count + kPiecesPerTask - 1) / kPiecesPerTask, [&](int64_t task) {
    return read(task * kPiecesPerTask, std::min((task + 1) * kPiecesPerTask, count));
  });
}

Result<SharedBytes> CopyOf(InputFile& file, uint64_t offset, size_t size, bool in_pages) {
  UF_ASSIGN_OR_RETURN(const std::shared_ptr<void> memory, Allocate(size, in_pages));
  const std::span bytes(static_cast<std::byte*>(memory.get()), size);
  UF_RETURN_IF_ERROR(file.Read(offset, bytes));
  return SharedBytes{bytes, memory};
}

}  // namespace

Result<InputFile> InputFile::Open(const std::string& path) { return Of(OpenForReading(path), path); }

Result<InputFile> InputFile::Of(File file, std::string path) {
  if (!file.is_open()) return NotFound("cannot open the file: {}", LastError());
  struct stat facts{};
  if (fstat(file.descriptor(), &facts) != 0) return NotFound("cannot examine the file: {}", LastError());
  if (S_ISDIR(facts.st_mode)) return InvalidArgument("this is a folder; name a file inside it");
  if (!S_ISREG(facts.st_mode)) return InvalidArgument("this is a pipe or a device, not a regular file");
  UF_RETURN_IF_ERROR(CheckRoomOnMachine(facts.st_size / kDigestPiece * sizeof(Digest)));
  return InputFile(std::move(file), std::move(path), FileStamp::Of(facts));
}

InputFile::InputFile(File file, std::string path, const FileStamp& stamp)
    : file_(std::move(file)),
      path_(std::move(path)),
      stamp_(stamp),
      was_at_rest_(IsSettled(stamp) && !FileLease::IsOpenForWriting(file_)),
      pieces_((stamp.size + kDigestPiece - 1) / kDigestPiece) {}

Status InputFile::Read(uint64_t offset, std::span<std::byte> into) {
  if (path_.empty()) {
    if (into.size() >= kLeastInPages) Populate(into);
    std::ranges::copy(memory_.subspan(offset, into.size()), into.begin());
    return Ok();
  }
  while (!into.empty()) {
    const size_t index = offset / kDigestPiece;
    const size_t skipped = offset % kDigestPiece;
    size_t count = std::min(SizeOfPiece(index) - skipped, into.size());
    if (count == kDigestPiece) {
      count = into.size() / kDigestPiece * kDigestPiece;
      UF_RETURN_IF_ERROR(ForEachRangeOfPieces(count / kDigestPiece, [&](size_t begin, size_t end) -> Status {
        Populate(into.subspan(begin * kDigestPiece, (end - begin) * kDigestPiece));
        for (size_t at = begin; at < end; ++at) UF_RETURN_IF_ERROR(ReadPiece(index + at, &into[at * kDigestPiece]));
        return Ok();
      }));
    } else {
      if (count >= kDigestPiece / 4) Populate(into.first(count));
      UF_RETURN_IF_ERROR(FillWindow(index));
      std::copy_n(window_.data() + skipped, count, into.data());
    }
    offset += count;
    into = into.subspan(count);
  }
  return Ok();
}

Result<SharedBytes> InputFile::Copy(uint64_t offset, size_t size) {
  return CopyOf(*this, offset, size, size >= kLeastInPages);
}

Result<SharedBytes> InputFile::Map(uint64_t offset, size_t size) {
  if (size == 0) return SharedBytes{};
  if (!mapped_) mapped_ = path_.empty() ? nullptr : MappedFile::Of(file_, stamp_, path_);
  if (*mapped_ != nullptr) {
    if (std::optional<SharedBytes> mapping = (*mapped_)->Map(offset, size)) return *std::move(mapping);
  }
  return CopyOf(*this, offset, size, /*in_pages=*/true);
}

Result<Digest> InputFile::Hash() {
  if (path_.empty()) {
    PiecewiseDigest digest;
    digest.Add(memory_);
    return std::move(digest).Finish();
  }
  const auto read_the_rest = [&](size_t begin, size_t end) -> Status {
    const auto buffer = std::make_unique_for_overwrite<std::byte[]>(SizeOfPiece(begin));
    for (size_t index = begin; index < end; ++index) {
      if (pieces_[index] == Digest()) UF_RETURN_IF_ERROR(ReadPiece(index, buffer.get()));
    }
    return Ok();
  };
  if (!is_read_whole()) UF_RETURN_IF_ERROR(ForEachRangeOfPieces(pieces_.size(), read_the_rest));
  // The mappings have kept bytes that the file may no longer have.
  if (mapped_ && *mapped_ != nullptr && (*mapped_)->has_had_writer()) return Changed();
  const Digest digest = DigestOfPieces(pieces_);
  Vouch(digest);
  return digest;
}

void InputFile::Vouch(const Digest& digest) {
  if (mapped_ && *mapped_ != nullptr) (*mapped_)->set_digest(digest);
}

Status InputFile::CheckUnchanged() {
  if (mapped_ && *mapped_ != nullptr) UF_RETURN_IF_ERROR((*mapped_)->CheckUnchanged());
  if (!is_open() || is_at_rest()) return Ok();
  // It may only have been touched, renamed or deleted.
  window_index_.reset();
  for (size_t index = 0; index < pieces_.size(); ++index) {
    if (pieces_[index] != Digest()) UF_RETURN_IF_ERROR(FillWindow(index));
  }
  return Ok();
}

Status InputFile::Close() {
  UF_RETURN_IF_ERROR(CheckUnchanged());
  UF_RETURN_IF_ERROR(Hash().status());
  file_ = File();
  window_ = std::vector<std::byte>();
  window_index_.reset();
  return Ok();
}

// Every piece has been read, so another file in its place cannot pass for it.
Status InputFile::Reopen() {
  file_ = OpenForReading(path_);
  return is_open() ? Ok() : Changed();
}

size_t InputFile::SizeOfPiece(size_t index) const {
  return std::min<uint64_t>(kDigestPiece, size() - index * kDigestPiece);
}

Status InputFile::ReadPiece(size_t index, std::byte* into) {
  if (!file_.ReadAt(index * kDigestPiece, into, SizeOfPiece(index))) {
    return errno == 0 ? Changed() : InvalidModel("cannot read the file: {}", LastError());
  }
  const Digest digest = DigestOf(std::span(into, SizeOfPiece(index)));
  if (pieces_[index] != Digest()) return pieces_[index] == digest ? Ok() : Changed();
  pieces_[index] = digest;
  ++std::atomic_ref(pieces_read_);
  return Ok();
}

Status InputFile::FillWindow(size_t index) {
  if (window_index_ == index) return Ok();
  window_index_.reset();
  window_.resize(SizeOfPiece(0));
  UF_RETURN_IF_ERROR(ReadPiece(index, window_.data()));
  window_index_ = index;
  return Ok();
}

}  // namespace upflow
