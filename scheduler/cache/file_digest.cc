#include "scheduler/cache/file_digest.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstring>
#include <ctime>
#include <vector>

namespace upflow {
namespace {

constexpr size_t kPiece = size_t{256} << 10;

bool IsSettled(const struct stat& facts) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const double age = static_cast<double>(now.tv_sec - facts.st_ctim.tv_sec) +
                     1e-9 * static_cast<double>(now.tv_nsec - facts.st_ctim.tv_nsec);
  return age > (facts.st_ctim.tv_nsec != 0 ? 0.05 : 2.0);  // Some file systems count only in seconds, or in two.
}

// Piece by piece, which keeps a large file out of this process's memory.
std::optional<Digest> Hash(const File& file, size_t size) {
  std::vector<std::byte> piece(std::min(size, kPiece));
  std::vector<Digest> digests;
  for (size_t done = 0; done < size; done += piece.size()) {
    piece.resize(std::min(size - done, kPiece));
    if (!file.Read(piece.data(), piece.size())) return std::nullopt;
    digests.push_back(DigestOf(piece));
  }
  return DigestOf(std::as_bytes(std::span(digests)));
}

}  // namespace

std::optional<Digest> DigestOfFile(const File& file, const DiskCache& cache) {
  struct stat facts{};
  if (fstat(file.descriptor(), &facts) != 0 || !S_ISREG(facts.st_mode)) return std::nullopt;
  const Digest identity =
      DigestOf(fmt::format("file {} {} {} {}.{} {}.{}", facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtim.tv_sec,
                           facts.st_mtim.tv_nsec, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec));
  if (const std::optional<std::string> known = cache.Read(identity); known && known->size() == sizeof(Digest)) {
    Digest digest;
    std::memcpy(&digest, known->data(), sizeof digest);
    return digest;
  }
  const bool is_settled = IsSettled(facts);
  const std::optional<Digest> digest = Hash(file, facts.st_size);
  if (digest && is_settled) cache.Write(identity, {reinterpret_cast<const char*>(&*digest), sizeof(Digest)});
  return digest;
}

std::optional<Digest> DigestOfFile(const std::string& path, const DiskCache& cache) {
  return DigestOfFile(File(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)), cache);
}

}  // namespace upflow
