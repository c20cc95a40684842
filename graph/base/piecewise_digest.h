#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "graph/base/digest.h"

namespace upflow {

// The digest of a file is that of its pieces' digests, so the pieces can be hashed in whichever order they are read.
inline constexpr size_t kDigestPiece = size_t{64} << 10;

inline Digest DigestOfPieces(std::span<const Digest> pieces) { return DigestOf(std::as_bytes(pieces)); }

// For contents that arrive in order, in parts of any size.
class PiecewiseDigest {
 public:
  void Add(std::span<const std::byte> bytes);
  Digest Finish() &&;

 private:
  std::vector<Digest> pieces_;
  std::vector<std::byte> unfinished_;
};

}  // namespace upflow
