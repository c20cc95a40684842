#include "graph/base/piecewise_digest.h"

#include <algorithm>

namespace upflow {

void PiecewiseDigest::Add(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::span<const std::byte> taken = bytes.first(std::min(bytes.size(), kDigestPiece - unfinished_.size()));
    bytes = bytes.subspan(taken.size());
    if (taken.size() == kDigestPiece) {
      pieces_.push_back(DigestOf(taken));
      continue;
    }
    unfinished_.insert(unfinished_.end(), taken.begin(), taken.end());
    if (unfinished_.size() < kDigestPiece) return;
    pieces_.push_back(DigestOf(unfinished_));
    unfinished_.clear();
  }
}

Digest PiecewiseDigest::Finish() && {
  if (!unfinished_.empty()) pieces_.push_back(DigestOf(unfinished_));
  return DigestOfPieces(pieces_);
}

}  // namespace upflow
