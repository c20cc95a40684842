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

// Sizes are mean magnitudes, which a few outliers hardly move. Beyond these, a scale could overflow something. A column
// or a term below the least, such as training leaves of a dead channel, is scaled as if it had that size.
constexpr float kLeastSize = 0x1p-125F;
constexpr float kMostSize = 0x1p20F;

float ScaleFor(float size) {
  if (size == 0) return 0;
  const float bounded = std::max(size, kLeastSize) * std::numbers::sqrt2_v<float>;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(bounded) & kFloatExponentBits);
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

// The size of each row of B once its columns are even, or nothing if B is best summed plainly.
std::vector<float> TermSizes(std::span<const Row> rows, int64_t depth) {
  const auto is_whole = [](const Row& row) {
    return std::ranges::all_of(row, [](float b) { return b == std::trunc(b); });
  };
  if (std::ranges::all_of(rows, is_whole)) return {};
  const std::vector<float> ones(depth, 1);
  std::vector<float> sizes(depth);
  for (size_t first = 0; first < rows.size(); first += depth) {
    const Row column_sizes = ColumnSizes(rows.subspan(first, depth), ones);
    if (!std::ranges::all_of(column_sizes, [](float size) { return size < kMostSize; })) return {};
    Row factors;
    std::ranges::transform(column_sizes, factors.begin(), [](float size) { return InverseOf(ScaleFor(size)); });
    for (int64_t k = 0; k < depth; ++k) {
      std::array<float, 4> sums{};
      for (int j = 0; j < kWidth; ++j) sums[j % 4] += std::abs(rows[first + k][j] * factors[j]);
      sizes[k] += std::reduce(sums.begin(), sums.end());
    }
  }
  const int64_t columns = std::ssize(rows) / depth * kWidth;
  for (float& size : sizes) size /= columns;
  return sizes;
}

// In float64, since their error would be the same in every row of the result.
void SumCrossTerms(std::span<const Row> panel, PanelBalance& balance) {
  std::array<double, kWidth> sums{};
  Row largest{};
  for (size_t k = 0; k < panel.size(); k += 2 * kBalancedVectors) {
    for (int j = 0; j < kWidth; ++j) {
      const size_t pair = k + j / kBalancedLanes * 2;
      const float term = panel[pair][j] * panel[pair + 1][j];
      sums[j] += term;
      largest[j] = std::max(largest[j], std::abs(term));
    }
  }
  std::ranges::copy(sums, balance.cross_terms);
  // Mean magnitudes of 1 leave heavier tails than A's root mean square does.
  if (std::ranges::max(largest) > 2 * kMostCrossTermsPerRoot * std::sqrt(panel.size())) balance.is_plain = 1;
}

// A crossed sum's error follows the whole row of A, also where a column has no weight. So a panel with a sparse column,
// as in a filter bank or a selection, is summed plainly.
PanelBalance BalancePanel(std::span<Row> panel, std::span<const float> term_factors) {
  constexpr float kNegligible = 1.0F / 256;
  constexpr int kTermsForEachNegligible = 32;
  PanelBalance balance{};
  const Row sizes = ColumnSizes(panel, term_factors);
  std::ranges::transform(sizes, balance.scales, ScaleFor);
  Row factors;
  std::ranges::transform(balance.scales, factors.begin(), InverseOf);
  std::array<int32_t, kWidth> negligible{};
  int64_t live_terms = 0;
  for (size_t k = 0; k < panel.size(); ++k) {
    const float term_factor = term_factors[k];
    const bool is_live = term_factor != 0 && std::abs(term_factor) < 1 / kLeastSize;
    const float least = is_live ? kNegligible : 0;
    live_terms += is_live ? 1 : 0;
    Row row = panel[k];
    for (int j = 0; j < kWidth; ++j) row[j] = row[j] * factors[j] * term_factor;
    for (int j = 0; j < kWidth; ++j) negligible[j] += std::abs(row[j]) < least ? 1 : 0;
    panel[k] = row;
  }
  for (int j = 0; j < kWidth; ++j) {
    if (sizes[j] > kLeastSize && negligible[j] * kTermsForEachNegligible > live_terms) balance.is_plain = 1;
  }
  SumCrossTerms(panel, balance);
  return balance;
}

}  // namespace

void BalanceWeights(const BalancedLayout& layout, float* packed) {
  const std::span rows(reinterpret_cast<Row*>(packed), layout.panels * layout.depth);
  const std::span balances(reinterpret_cast<PanelBalance*>(packed + layout.balances_at()), layout.panels);
  const std::span term_scales(packed + layout.term_scales_at(), packed + layout.floats());
  std::ranges::fill(term_scales, 1);
  const std::vector<float> term_sizes = TermSizes(rows, layout.depth);
  if (term_sizes.empty()) {
    PanelBalance plain{.is_plain = 1};
    std::ranges::fill(plain.scales, 1);
    std::ranges::fill(balances, plain);
    return;
  }
  std::minstd_rand signs;  // NOLINT(bugprone-random-generator-seed): the same weights must pack the same.
  std::vector<float> term_factors(layout.depth);
  for (int64_t k = 0; k < layout.depth; ++k) {
    term_scales[k] = ScaleFor(term_sizes[k]) * (signs() % 2 == 0 ? 1.0F : -1.0F);
    term_factors[k] = InverseOf(term_scales[k]);
  }
  for (int64_t panel = 0; panel < layout.panels; ++panel)
    balances[panel] = BalancePanel(rows.subspan(panel * layout.depth, layout.depth), term_factors);
}

}  // namespace upflow::cpu
