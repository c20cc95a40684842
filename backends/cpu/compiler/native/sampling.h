#pragma once

// Code that reads an image at positions which are data.

#include <cstdint>
#include <string_view>

namespace upflow::cpu {

class Builder;

// GridSample for the points from `begin` to `end`, at most kBlock of them, of one image. It finds their taps once, and
// then takes one channel after another.
struct GridSampleCode {
  static constexpr std::string_view kFamily = "grid-sample";
  static constexpr int kBlock = 512;
  static constexpr int kMostAxes = 3;
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  int32_t axes;
  int32_t taps_per_axis;  // 1 is nearest, 2 linear, and 4 cubic.
  Padding padding;
  bool align_corners;
  bool in_pairs;  // For linear sampling of rows of two or more pixels: one load fetches two neighbours.

  int taps() const {
    int count = 1;
    for (int axis = 0; axis < axes; ++axis) count *= taps_per_axis;
    return count;
  }
  void Fields(auto& visit) { visit(axes, taps_per_axis, padding, align_corners, in_pairs); }
};

struct GridSampleArguments {
  const float* image;  // [channels][pixels], with from 1 to 2^31 - 1 pixels.
  const float* grid;   // [points][axes]
  float* result;       // [channels][points]
  int64_t channels;
  int64_t pixels;
  int64_t points;
  int64_t extents[GridSampleCode::kMostAxes];  // The last axis first, as in the grid.
  float* scratch;                              // Room for 2 * taps() * kBlock.
};

// One bin of RoiAlign, for the channels from `begin` to `end` of a channels-last image: the sum or the maximum of the
// pixels at each pair of a row's and a column's tap, times both weights.
struct PoolBinCode {
  static constexpr std::string_view kFamily = "pool-bin";
  bool takes_maximum;
  void Fields(auto& visit) { visit(takes_maximum); }
};

struct BinTap {
  int64_t offset;
  float weight;
};

struct PoolBinArguments {
  const float* image;
  const BinTap* rows;
  int64_t row_count;
  const BinTap* columns;
  int64_t column_count;
  float* result;
};

void Generate(Builder& b, const GridSampleCode& code);
void Generate(Builder& b, const PoolBinCode& code);

}  // namespace upflow::cpu
