#pragma once

// Makes NarrowRows of a staged band, in a worker's scratch memory.

#include <array>
#include <cstdint>

#include "backends/cpu/compiler/quantized/byte_kernels.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {

class Narrowing {
 public:
  // With less, it costs more than it saves.
  static constexpr int64_t kFewestTerms = 64;
  static constexpr int64_t kFewestColumns = 64;

  // `code` is a NarrowRowsCode. A row has `terms` with its padding, and one thread multiplies it by `columns`.
  Narrowing(const Target& target, EntryPoint code, int64_t most_rows, int64_t terms, int64_t columns);

  int64_t scratch_bytes() const { return scratch_bytes_; }

  // Takes two pairs to a sum, or else one, or gives up: whichever first leaves so few outliers that it saves time.
  NarrowRows Narrow(const StagedRows& a, int64_t rows, int32_t zero_point, uint8_t* scratch) const;

 private:
  using Round = NarrowRows::Round;
  // Rows that are summed together, and their outliers so far.
  struct Part {
    uint8_t* bytes;
    Round* rounds;
    int64_t round_count = 0;
    std::array<int64_t, NarrowRows::kRows> taken{};
  };

  bool TakeOutliers(const NarrowRowsArguments& arguments, int64_t rows) const;
  void TakeFromSum(const NarrowRows& narrow, uint32_t pair, Part& part) const;
  int64_t MostRounds(int64_t rows) const;

  EntryPoint code_;
  int64_t lanes_;
  int64_t length_;
  int32_t fewest_pairs_;  // One pair to a sum saves half as much as two.
  int64_t terms_per_round_;
  int64_t flags_offset_;
  int64_t firsts_offset_;
  int64_t sums_offset_;
  int64_t rounds_offset_;
  int64_t scratch_bytes_;
};

}  // namespace upflow::cpu
