#include "backends/cpu/quantized/strips.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/compiler/quantized/byte_kernels.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

constexpr int kLine = 64;  // The columns that are read together. A fixed count lets the compiler use vectors.

// Gives each column its kGroup bytes, and adds those to its sum.
template <int kGroup>
void Interleave(const int8_t (*__restrict rows)[kLine], int8_t* __restrict groups, int32_t* __restrict sums) {
  for (int i = 0; i < kLine; ++i) {
    int16_t sum = 0;
#pragma GCC unroll 4
    for (int k = 0; k < kGroup; ++k) sum += groups[i * kGroup + k] = rows[k][i];
    sums[i] += sum;
  }
}

}  // namespace

Strips::Strips(const Target& target, int64_t runs, int64_t run, int64_t columns, int64_t padded_columns)
    : lanes_(target.float_lanes()),
      group_(GroupSize(target)),
      runs_(runs),
      run_(run),
      padded_run_(PaddedRun(target, run)),
      columns_(columns),
      padded_columns_(RoundedUp(padded_columns, lanes_)),
      block_columns_(columns) {}

Strips Strips::OfMatrix(const Target& target, int64_t depth, int64_t columns, int64_t padded_columns) {
  Strips strips(target, 1, depth, columns, padded_columns);
  strips.channels_ = depth;
  strips.channel_stride_ = columns;
  strips.source_bytes_ = depth * columns;
  return strips;
}

Strips Strips::OfFilters(const Target& target, ExtentsView weights, int64_t groups, int64_t merged, int64_t run_taps) {
  const int64_t taps = CountOf(weights.subspan(2));
  const int64_t columns = weights[0] / groups * merged;
  Strips strips(target, taps / run_taps, run_taps * merged * weights[1], columns, columns);
  strips.channels_ = weights[1];
  strips.channel_stride_ = taps;
  strips.run_taps_ = run_taps;
  strips.block_columns_ = columns / merged;
  strips.column_stride_ = weights[1] * taps;
  strips.source_bytes_ = columns * strips.column_stride_;
  return strips;
}

Strips Strips::OfWinogradFilters(const Target& target, ExtentsView weights, int axes) {
  Strips strips = OfFilters(target, weights, /*groups=*/1, /*merged=*/1, /*run_taps=*/1);
  strips.runs_ = (axes == 2 ? kWinogradPhases : strips.runs_ / weights.back()) * kWinogradPhases;
  strips.group_ = 2;
  strips.winograd_axes_ = axes;
  return strips;
}

CheckedVector<Strips::Term> Strips::FindTerms() const {
  CheckedVector<Term> terms(runs_ * padded_run_);
  const int64_t tap_terms = run_ / run_taps_;
  const int64_t lines = winograd_axes_ == 2 ? 1 : runs_ / kWinogradPhases;  // The runs of a phase.
  for (int64_t run = 0; run < runs_; ++run) {
    for (int64_t k = 0; k < run_; ++k) {
      const int64_t tap = winograd_axes_ > 0 ? run % lines * 3 : run * run_taps_ + k / tap_terms;
      terms[run * padded_run_ + k] = {.offset = k % channels_ * channel_stride_ + tap,
                                      .block = winograd_axes_ > 0 ? run / lines : k % tap_terms / channels_};
    }
  }
  return terms;
}

void Strips::Pack(Terms terms, const uint8_t* source, uint8_t flip, int8_t* packed) const {
  if (winograd_axes_ > 0) return PackTransformed(terms, source, flip, packed);
  const bool has_dense_rows = column_stride_ == 1 && block_columns_ == columns_;
  has_dense_rows ? PackByRows(terms, source, flip, packed) : PackByColumns(terms, source, flip, packed);
}

void Strips::PackByRows(Terms terms, const uint8_t* source, uint8_t flip, int8_t* packed) const {
  const int64_t step = strip_bytes();
  const int64_t vector = lanes_ * group_;
  for (int64_t first = 0; first < padded_columns_; first += kLine) {
    const int64_t count = std::clamp<int64_t>(columns_ - first, 0, kLine);
    const int64_t strips = std::min<int64_t>(padded_columns_ - first, kLine) / lanes_;
    int8_t* to = packed + first / lanes_ * step;
    int32_t sums[kLine] = {};
    for (int64_t k = 0; k < std::ssize(terms); k += group_) {
      int8_t rows[4][kLine] = {};
      for (int64_t i = 0; i < group_; ++i) {
        if (terms[k + i].block < 0 || count == 0) continue;
        const uint8_t* from = source + terms[k + i].offset + first;
        count == kLine ? std::memcpy(rows[i], from, kLine) : std::memcpy(rows[i], from, count);
        for (int8_t& byte : rows[i]) byte ^= flip;
      }
      int8_t groups[4 * kLine];
      group_ == 4 ? Interleave<4>(rows, groups, sums) : Interleave<2>(rows, groups, sums);
      for (int64_t i = 0; i < strips; ++i) {
        std::memcpy(to + i * step + lanes_ * (sizeof(int32_t) + k), groups + i * vector, vector);
      }
    }
    for (int64_t i = 0; i < strips; ++i) std::memcpy(to + i * step, sums + i * lanes_, lanes_ * sizeof(int32_t));
  }
}

void Strips::PackByColumns(Terms terms, const uint8_t* source, uint8_t flip, int8_t* packed) const {
  std::fill_n(packed, packed_bytes(), 0);
  const int64_t last_in_group = group_ - 1;
  const int64_t lanes = lanes_;
  for (int64_t column = 0; column < columns_; ++column) {
    int8_t* strip = packed + column / lanes * strip_bytes();
    int8_t* to = strip + lanes * sizeof(int32_t) + column % lanes * group_;
    const uint8_t* from = source + column * column_stride_;
    const int64_t block = column / block_columns_;
    uint32_t sum = 0;
    for (int64_t k = 0; k < std::ssize(terms); ++k) {
      if (terms[k].block != block) continue;
      sum += to[(k & ~last_in_group) * lanes + (k & last_in_group)] = static_cast<int8_t>(from[terms[k].offset] ^ flip);
    }
    std::memcpy(strip + column % lanes * sizeof sum, &sum, sizeof sum);
  }
}

void Strips::PackTransformed(Terms terms, const uint8_t* source, uint8_t flip, int8_t* packed) const {
  // Lavin and Gray's G for F(4, 3), times 24. The last phase gets a factor of 4 only once summed, so as to fit.
  constexpr int kFactors[kWinogradPhases][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}};
  std::fill_n(packed, packed_bytes(), 0);
  for (int64_t column = 0; column < columns_; ++column) {
    auto* sums = reinterpret_cast<int32_t*>(packed + column / lanes_ * strip_bytes());
    int16_t* to = reinterpret_cast<int16_t*>(sums + lanes_) + column % lanes_ * 2;
    int32_t sum = 0;
    for (int64_t k = 0; k < std::ssize(terms); ++k) {
      const int64_t phase = terms[k].block;
      const uint8_t* taps = source + column * column_stride_ + terms[k].offset;
      if (phase < 0) continue;
      const int* along = kFactors[winograd_axes_ == 2 ? phase / kWinogradPhases : phase];
      int weight = 0;
      for (int line = 0; line < (winograd_axes_ == 2 ? 3 : 1); ++line) {
        const auto tap = [&](int i) { return static_cast<int8_t>(taps[3 * line + i] ^ flip); };
        const int across = winograd_axes_ == 2 ? kFactors[phase % kWinogradPhases][line] : 1;
        weight += across * (along[0] * tap(0) + along[1] * tap(1) + along[2] * tap(2));
        if (phase == 0) sum += tap(0) + tap(1) + tap(2);
      }
      to[(k & ~1) * lanes_ + (k & 1)] = static_cast<int16_t>(weight);
    }
    sums[column % lanes_] = sum;
  }
}

}  // namespace upflow::cpu
