#pragma once

// Winograd's minimal filtering for 3x3 windows (Lavin and Gray, 2015). A tile of m x m outputs takes (m + 2)^2
// products for each pair of channels rather than 9 m^2: transform the input, multiply matrices at each of the
// (m + 2)^2 positions, and transform back. The items of both transforms are tiles, counted through the whole batch.

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/tuned/epilogue.h"

namespace upflow::cpu {

class Builder;

// The polynomials are evaluated at 0, at plus and minus each of these, and at infinity. A tile of 2 uses the first
// alone. They are exact in binary, and their powers stay closer to 1 than those of the usual 1 and 2, which lessens
// the rounding error.
inline constexpr double kWinogradPoints[] = {0.75, 1.5};

// An output's rounding error grows with the whole tile's energy, its sum of squares. Up to this many times that of the
// output's own window, it stays within about 1e-4 of a typical result.
inline constexpr float kWinogradEnergyRatio = 1 << 14;

struct WinogradInputCode {
  static constexpr std::string_view kFamily = "winograd-input";
  int tile;     // 2 or 4.
  bool ragged;  // The channels may end within a vector.
  void Fields(auto& visit) { visit(tile, ragged); }
};

struct WinogradOutputCode {
  static constexpr std::string_view kFamily = "winograd-output";
  int tile;
  bool ragged;
  Activation activation;
  void Fields(auto& visit) { visit(tile, ragged, activation); }
};

// One side of the convolution: channels-last images, and their transformed tiles.
struct WinogradSide {
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t tiles_y;
  int64_t tiles_x;
  // Element (position, tile, channel) is at position * position_stride + (tile - begin) * tile_stride + channel.
  // The tile stride is a whole number of vectors.
  float* transformed;
  int64_t position_stride;
  int64_t tile_stride;
};

struct WinogradInputArguments {
  WinogradSide side;
  const float* input;
  int64_t pad_top;
  int64_t pad_left;
  // Receives a flag for each tile from `first_tile` on: 0 if its energy is finite and surely within the ratio.
  uint8_t* suspects;
  int64_t first_tile;
};

struct WinogradOutputArguments {
  WinogradSide side;
  EpilogueArguments epilogue;  // Its rows are the pixels of the whole batch.
};

void Generate(Builder& b, const WinogradInputCode& code);
void Generate(Builder& b, const WinogradOutputCode& code);

}  // namespace upflow::cpu
