#include "backends/cpu/tuned/balanced_weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>
#include <span>
#include <vector>

namespace upflow::cpu {
namespace {

constexpr int kWidth = kBalancedWidth;
using Row = std::array<float, kWidth>;  // Of a panel.

// Sizes are mean magnitudes, which a few outliers hardly move. Beyond these, a scale could overflow something.
bool IsOrdinary(float size) { return size == 0 || (size > 0x1p-100F && size < 0x1p20F); }

float NearestPowerOfTwo(float size) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(size * std::numbers::sqrt2_v<float>) & kFloatExponentBits);
}

float InverseOf(float scale) { return scale == 0 ? 0 : 1 / scale; }

Row ColumnSizes(std::span<const Row> panel, std::span<const float> term_factors) {
  Row sizes{};
  for (size_t k = 0; k < panel.size(); ++k) {
    for (int j = 0; j < kWidth; ++j) sizes[j] += std::abs(panel[k][j] * term_factors[k]);
  }
  for (float& size : sizes) size /= panel.size();
  return sizes;
}

// The size of each row of B once its columns are even, or nothing if B cannot be scaled.
std::vector<float> TermSizes(std::span<const Row> rows, int64_t depth) {
  const std::vector<float> ones(depth, 1);
  std::vector<float> sizes(depth);
  for (size_t first = 0; first < rows.size(); first += depth) {
    Row factors = ColumnSizes(rows.subspan(first, depth), ones);
    if (!std::ranges::all_of(factors, IsOrdinary)) return {};
    std::ranges::transform(factors, factors.begin(), InverseOf);
    for (int64_t k = 0; k < depth; ++k) {
      std::array<float, 4> sums{};
      for (int j = 0; j < kWidth; ++j) sums[j % 4] += std::abs(rows[first + k][j] * factors[j]);
      sizes[k] += std::reduce(sums.begin(), sums.end());
    }
  }
  for (float& size : sizes) size /= rows.size() / depth * kWidth;
  return std::ranges::all_of(sizes, IsOrdinary) ? sizes : std::vector<float>{};
}

// A crossed sum's error follows the whole row of A, also where a column has no weight. So a panel with a sparse column,
// as in a filter bank or a selection, is summed plainly.
PanelBalance BalancePanel(std::span<Row> panel, std::span<const float> term_factors) {
  constexpr float kNegligible = 1.0F / 64;
  constexpr int kTermsForEachNegligible = 8;
  PanelBalance balance{};
  Row factors = ColumnSizes(panel, term_factors);
  for (int j = 0; j < kWidth; ++j) {
    balance.scales[j] = NearestPowerOfTwo(factors[j]);
    factors[j] = InverseOf(balance.scales[j]);
  }
  std::array<int32_t, kWidth> negligible{};
  Row crossed{};
  for (size_t k = 0; k < panel.size(); ++k) {
    const float term_factor = term_factors[k];
    const float least = term_factor == 0 ? 0 : kNegligible;
    Row row = panel[k];
    for (int j = 0; j < kWidth; ++j) row[j] = row[j] * factors[j] * term_factor;
    for (int j = 0; j < kWidth; ++j) negligible[j] += std::abs(row[j]) < least ? 1 : 0;
    panel[k] = row;
    if (k % 2 == 0) continue;
    const int first = k / 2 % kBalancedVectors * kBalancedLanes;
    for (int j = first; j < first + kBalancedLanes; ++j) crossed[j] += panel[k - 1][j] * panel[k][j];
  }
  for (int j = 0; j < kWidth; ++j) {
    if (factors[j] != 0 && negligible[j] * kTermsForEachNegligible > std::ssize(panel)) crossed[0] = NAN;
  }
  std::ranges::copy(crossed, balance.cross_terms);
  return balance;
}

}  // namespace

void BalanceWeights(const BalancedLayout& layout, float* packed) {
  const std::span rows(reinterpret_cast<Row*>(packed), layout.panels * layout.depth);
  const std::span balances(reinterpret_cast<PanelBalance*>(packed + layout.balances_at()), layout.panels);
  const std::span term_scales(packed + layout.term_scales_at(), packed + layout.floats());
  std::ranges::fill(term_scales, 1);
  std::vector<float> term_factors = TermSizes(rows, layout.depth);
  if (term_factors.empty()) {
    PanelBalance plain{.cross_terms = {NAN}};
    std::ranges::fill(plain.scales, 1);
    std::ranges::fill(balances, plain);
    return;
  }
  std::minstd_rand signs;  // NOLINT(bugprone-random-generator-seed): the same weights must pack the same.
  for (int64_t k = 0; k < layout.depth; ++k) {
    term_scales[k] = NearestPowerOfTwo(term_factors[k]) * (signs() % 2 == 0 ? 1.0F : -1.0F);
    term_factors[k] = InverseOf(term_scales[k]);
  }
  for (int64_t panel = 0; panel < layout.panels; ++panel)
    balances[panel] = BalancePanel(rows.subspan(panel * layout.depth, layout.depth), term_factors);
}

}  // namespace upflow::cpu
