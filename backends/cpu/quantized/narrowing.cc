#include "backends/cpu/quantized/narrowing.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "backends/cpu/quantized/chain_kernel.h"

namespace upflow::cpu {
namespace {

constexpr int64_t kWordPairs = 64;
constexpr int kMostSumTerms = 4;
constexpr int kRows = NarrowRows::kRows;
static_assert(kRows == 3, "TakeFromSum() finds a row by two comparisons");

// Of a sum's term, in bytes from its first.
int PlaceOf(int term) { return term + (term & 2); }

}  // namespace

// A round of outliers costs what narrowing saves on 20 terms of its rows, and finding it as much as multiplying it by
// 192 columns.
Narrowing::Narrowing(const Target& target, EntryPoint code, int64_t most_rows, int64_t terms, int64_t columns)
    : code_(code),
      lanes_(target.float_lanes()),
      length_(RoundedUp(terms, NarrowRows::kUnit)),
      fewest_pairs_(columns >= 2 * kFewestColumns ? 1 : 2),
      terms_per_round_(20 * (columns + 192) / columns),
      flags_offset_(RoundedUp(RoundedUp(most_rows, kRows) * length_ + NarrowRowsCode::kStep, kLineBytes)),
      firsts_offset_(flags_offset_ + PiecesOf(kRows * length_, 2 * kWordPairs) * sizeof(uint64_t)),
      sums_offset_(firsts_offset_ + (PiecesOf(most_rows, kRows) + 1) * sizeof(int64_t)),
      rounds_offset_(sums_offset_ + RoundedUp(most_rows, kRows) * sizeof(int32_t)),
      scratch_bytes_(RoundedUp(rounds_offset_ + (MostRounds(most_rows) + kMostSumTerms) * sizeof(Round), kLineBytes)) {}

// The first rows get some slack, since they may not be typical.
int64_t Narrowing::MostRounds(int64_t rows) const {
  constexpr int64_t kSlackRows = 6;
  constexpr int64_t kSlack = 6;
  return (rows + kSlackRows) * length_ / (kRows * terms_per_round_) + kSlack;
}

NarrowRows Narrowing::Narrow(const StagedRows& a, int64_t rows, int32_t zero_point, uint8_t* scratch) const {
  // An unsigned sum of four terms has 255 less four zero points to spare, and a signed one 127.
  constexpr int32_t kLeastShift = 32;
  NarrowRowsArguments arguments{.a = a,
                                .narrow = {.shift = zero_point < kLeastShift ? 0 : zero_point,
                                           .data = scratch,
                                           .length = length_,
                                           .sums = reinterpret_cast<int32_t*>(scratch + sums_offset_),
                                           .rounds = reinterpret_cast<Round*>(scratch + rounds_offset_),
                                           .first_rounds = reinterpret_cast<int64_t*>(scratch + firsts_offset_)},
                                .flags = reinterpret_cast<uint64_t*>(scratch + flags_offset_)};
  NarrowRows& narrow = arguments.narrow;
  for (narrow.pairs = 2; narrow.pairs >= fewest_pairs_; --narrow.pairs) {
    if (TakeOutliers(arguments, rows)) return narrow;
  }
  return {};
}

bool Narrowing::TakeOutliers(const NarrowRowsArguments& arguments, int64_t rows) const {
  const NarrowRows& narrow = arguments.narrow;
  int64_t* first_round = narrow.first_rounds;
  *first_round = 0;
  for (int64_t first_row = 0; first_row < rows; first_row += kRows, ++first_round) {
    const int64_t end = std::min(first_row + kRows, rows);
    const int64_t pairs = (end - first_row) * length_ / 2;
    const int64_t limit = MostRounds(end) - *first_round;
    Part part{.bytes = narrow.data + first_row * length_, .rounds = narrow.rounds + *first_round};
    code_(&arguments, first_row, end);
    for (int64_t first = 0; first < pairs; first += kWordPairs) {
      const uint64_t inside = UINT64_MAX >> std::max<int64_t>(first + kWordPairs - pairs, 0);
      for (uint64_t flags = arguments.flags[first / kWordPairs] & inside; flags != 0; flags &= flags - 1) {
        TakeFromSum(narrow, first + std::countr_zero(flags), part);
        if (part.round_count > limit) return false;
      }
    }
    first_round[1] = *first_round + part.round_count;
  }
  return true;
}

// Takes the farthest term out of the sum that has this pair, until those on either side of zero fit.
inline void Narrowing::TakeFromSum(const NarrowRows& narrow, uint32_t pair, Part& part) const {
  const bool has_two = narrow.pairs == 2;
  const int shift = narrow.shift;
  const int64_t first = 2 * (has_two ? pair & ~2U : pair);
  const int row = static_cast<int>(first >= length_) + static_cast<int>(first >= 2 * length_);
  uint8_t* bytes = part.bytes + first;
  const auto term_at = [&](int place) { return static_cast<uint8_t>(bytes[place] + shift) - shift; };
  // With the place in the low bits, so that finding the farthest takes no branch.
  std::array<int, kMostSumTerms> keys{};
  int total = 0;
  int magnitudes = 0;
#pragma GCC unroll 4
  for (int i = 0; i < kMostSumTerms; ++i) {
    const int term = has_two || i < 2 ? term_at(PlaceOf(i)) : 0;
    total += term;
    magnitudes += std::abs(term);
    keys[i] = std::abs(term) * kMostSumTerms + i;
  }
  while (magnitudes + std::abs(total) > 2 * (shift == 0 ? UINT8_MAX : INT8_MAX)) {
    const int farthest = std::max(std::max(keys[0], keys[1]), std::max(keys[2], keys[3])) % kMostSumTerms;
    const int value = term_at(PlaceOf(farthest));
    const auto term = static_cast<uint32_t>(first + PlaceOf(farthest) - row * length_);
    bytes[PlaceOf(farthest)] = keys[farthest] = 0;
    total -= value;
    magnitudes -= std::abs(value);
    part.rounds[part.round_count] = {};
    part.rounds[part.taken[row]++][row] = {.weight = static_cast<int32_t>(term / 4 * 4 * lanes_ + term % 4),
                                           .value = static_cast<uint16_t>(value)};
    part.round_count = std::max(part.round_count, part.taken[row]);
  }
}

}  // namespace upflow::cpu
