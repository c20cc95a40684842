#include "scheduler/store/file_digest.h"

#include "graph/base/archive.h"
#include "graph/base/piecewise_digest.h"

namespace upflow {
namespace {

// Reading the memo would take as long as reading the file.
bool IsWorthRemembering(const InputFile& file) { return file.size() > kDigestPiece && file.is_at_rest(); }

Digest KeyOf(const FileStamp& stamp) {
  return DigestOf(
      fmt::format("stamp {} {} {} {} {}", stamp.device, stamp.inode, stamp.size, stamp.modified, stamp.changed));
}

std::optional<Digest> Remembered(const InputFile& file, const DiskCache& cache) {
  const std::optional<std::string> memo = IsWorthRemembering(file) ? cache.Read(KeyOf(file.stamp())) : std::nullopt;
  return memo ? Deserialize<Digest>(*memo) : std::nullopt;
}

}  // namespace

Result<Digest> RecallDigest(InputFile& file, const DiskCache& cache) {
  const std::optional<Digest> known = file.is_read_whole() ? std::nullopt : Remembered(file, cache);
  if (!known) return HashAndRemember(file, cache);
  file.Vouch(*known);
  return *known;
}

Result<Digest> HashAndRemember(InputFile& file, const DiskCache& cache) {
  UF_ASSIGN_OR_RETURN(const Digest digest, file.Hash());
  if (IsWorthRemembering(file) && Remembered(file, cache) != digest) {
    cache.Write(KeyOf(file.stamp()), Serialize(digest));
  }
  return digest;
}

}  // namespace upflow
