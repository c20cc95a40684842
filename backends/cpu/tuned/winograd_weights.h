#pragma once

// The 3x3 weights of a convolution in Winograd's domain: one packed matrix for each position of a tile.

#include <array>
#include <cstdint>

#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {

class WinogradWeights {
 public:
  static constexpr int kTaps = 3;  // Along each axis.

  WinogradWeights(const Product& product, int tile, int64_t input_channels, int64_t output_channels);

  int64_t positions() const { return (tile_ + 2) * (tile_ + 2); }
  int64_t matrix_floats() const { return matrix_floats_; }
  int64_t panel_floats() const { return depth_ * width_; }

  void Pack(const float* weights, float* packed) const;
  // Undoes that for the panel that starts at `column`, which saves keeping the weights twice. It gives one panel for
  // each tap, as the direct method packs them, exact to a rounding of each filter's largest tap.
  void Recover(const float* packed, int64_t column, float* taps) const;

 private:
  static constexpr int kLongestLine = 6;

  int tile_;
  int64_t depth_;
  int64_t columns_;
  int64_t width_;  // Of a panel.
  int64_t matrix_floats_;
  std::array<std::array<float, kTaps>, kLongestLine> transform_{};
};

}  // namespace upflow::cpu
