#pragma once

// B's side of Winograd's inner product; compiler/tuned/balance.h explains it.

#include <cstdint>

#include "backends/cpu/compiler/tuned/balance.h"

namespace upflow::cpu {

// Packed panels are followed by a PanelBalance for each, and then by the term scales.
struct BalancedLayout {
  int64_t depth;
  int64_t panels;

  int64_t balances_at() const { return panels * depth * kBalancedWidth; }
  int64_t term_scales_at() const { return balances_at() + panels * int64_t{sizeof(PanelBalance) / sizeof(float)}; }
  int64_t floats() const { return term_scales_at() + (depth + kBalancedWidth - 1) / kBalancedWidth * kBalancedWidth; }
};

// Scales the packed panels in place, and writes what follows them.
void BalanceWeights(const BalancedLayout& layout, float* packed);

}  // namespace upflow::cpu
