#include "backends/cpu/quantized/narrowing.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/quantized/chain_kernel.h"

namespace upflow::cpu {
namespace {

constexpr int64_t kWordPairs = 64;
constexpr int kMostSumTerms = 4;

}  // namespace

Narrowing::Narrowing(const Target& target, EntryPoint code, int64_t most_rows, int64_t terms, int64_t columns)
    : code_(code),
      lanes_(target.float_lanes()),
      tile_rows_(MatrixTileRows(target)),
      length_(RoundedUp(terms, NarrowRows::kUnit)),
      fewest_pairs_(columns >= 2 * kFewestColumns ? 1 : 2),
      flags_offset_(RoundedUp(RoundedUp(most_rows, tile_rows_) * length_ + NarrowRowsCode::kStep, kLineBytes)),
      firsts_offset_(flags_offset_ + PiecesOf(tile_rows_ * length_, 2 * kWordPairs) * sizeof(uint64_t)),
      outliers_offset_(firsts_offset_ + (PiecesOf(most_rows, tile_rows_) + 1) * sizeof(int64_t)),
      scratch_bytes_(
          RoundedUp(outliers_offset_ + (MostOutliers(most_rows) + kMostSumTerms) * sizeof(Outlier), kLineBytes)) {}

// An outlier costs several times what a term does. The first rows get some slack, since they may not be typical.
int64_t Narrowing::MostOutliers(int64_t rows) const {
  constexpr int64_t kTermsPerOutlier = 64;
  constexpr int64_t kSlackRows = 12;
  constexpr int64_t kSlack = 16;
  return (rows + kSlackRows) * length_ / kTermsPerOutlier + kSlack;
}

NarrowRows Narrowing::Narrow(const StagedRows& a, int64_t rows, int32_t zero_point, uint8_t* scratch) const {
  // Where the zero point goes in a sum of one pair. That leaves 80 for each term below it, and 95 for both above.
  constexpr int32_t kHighestZero = 80;
  auto* outliers = reinterpret_cast<Outlier*>(scratch + outliers_offset_);
  auto* firsts = reinterpret_cast<int64_t*>(scratch + firsts_offset_);
  for (int32_t pairs = 2; pairs >= fewest_pairs_; --pairs) {
    const NarrowRows narrow{pairs, std::max(zero_point - kHighestZero / pairs, 0), scratch, length_, outliers, firsts};
    const NarrowRowsArguments arguments{a, narrow, reinterpret_cast<uint64_t*>(scratch + flags_offset_)};
    if (TakeOutliers(arguments, rows, outliers, firsts)) return narrow;
  }
  return {};
}

bool Narrowing::TakeOutliers(const NarrowRowsArguments& arguments, int64_t rows, Outlier* outliers,
                             int64_t* firsts) const {
  Outlier* next = outliers;
  *firsts = 0;
  for (int64_t row = 0; row < rows; row += tile_rows_) {
    const int64_t end = std::min(row + tile_rows_, rows);
    const int64_t pairs = (end - row) * length_ / 2;
    uint8_t* tile = arguments.narrow.data + row * length_;
    const Outlier* limit = outliers + MostOutliers(end);
    code_(&arguments, row, end);
    for (int64_t first = 0; first < pairs; first += kWordPairs) {
      const uint64_t inside = UINT64_MAX >> std::max<int64_t>(first + kWordPairs - pairs, 0);
      for (uint64_t flags = arguments.flags[first / kWordPairs] & inside; flags != 0; flags &= flags - 1) {
        next = TakeFromSum(arguments.narrow, tile, first + std::countr_zero(flags), next);
        if (next > limit) return false;
      }
    }
    *++firsts = next - outliers;
  }
  return true;
}

// Takes the largest byte out of the sum that has this pair, until none has wrapped around and the rest fit.
Outlier* Narrowing::TakeFromSum(const NarrowRows& narrow, uint8_t* tile, uint32_t pair, Outlier* next) const {
  const bool has_two = narrow.pairs == 2;
  const uint32_t first = 2 * (has_two ? pair & ~2U : pair);
  const uint8_t* bytes = tile + first;
  while (true) {
    // With its place in the low bits, so that finding the largest takes no branch.
    const auto keyed = [&](int place) { return bytes[place] << 8 | place; };
    const int largest = std::max({keyed(0), keyed(1), has_two ? keyed(4) : 0, has_two ? keyed(5) : 0});
    const int total = bytes[0] + bytes[1] + (has_two ? bytes[4] + bytes[5] : 0);
    const int value = static_cast<uint8_t>((largest >> 8) + narrow.shift) - narrow.shift;
    if (value >= 0 && total <= UINT8_MAX) return next;
    const uint32_t place = first + (largest & UINT8_MAX);
    const auto length = static_cast<uint32_t>(length_);
    const uint32_t term = place % length;
    tile[place] = 0;
    *next++ = {.row = static_cast<int32_t>(place / length),
               .weight = static_cast<int32_t>(term / 4 * 4 * lanes_ + term % 4),
               .value = static_cast<uint16_t>(value)};
  }
}

}  // namespace upflow::cpu
