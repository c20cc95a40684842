#pragma once

// Depthwise or narrowly grouped convolution of one channels-last image, for the output rows from `begin` to `end`.

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/tuned/epilogue.h"

namespace upflow::cpu {

class Builder;

// The window along a row is compiled in, so that neighbouring outputs share what they load.
struct DepthwiseCode {
  static constexpr std::string_view kFamily = "depthwise";
  int kernel_x;
  int stride_x;
  int dilation_x;
  bool ragged;  // The channels may end within a vector.
  Activation activation;
  int group = 1;  // Each output sums this many channels: a power of two.
  int strip = 7;  // Outputs that are summed together. With a row of up to 7 weights and an input, that is 15 registers.
  void Fields(auto& visit) { visit(kernel_x, stride_x, dilation_x, ragged, activation, group, strip); }
};

// Output (y, x) is the epilogue's row y * output_width + x. Its first tap is input (y * stride_y - pad_top,
// x * stride_x - pad_left), and taps outside the input count as zero.
struct DepthwiseArguments {
  const float* input;
  int64_t pixel_stride;
  int64_t height;
  int64_t width;
  int64_t channels;
  const float* weights;  // [channels / lanes][kernel_y][group][kernel_x][lanes]
  int64_t kernel_y;
  int64_t stride_y;
  int64_t dilation_y;
  int64_t pad_top;
  int64_t pad_left;
  int64_t output_width;
  EpilogueArguments epilogue;
  float* strip_sums;  // Optional: [y][strip][channel], with `pixel_stride` between strips.
};

// The sum of each line from `begin` to `end`, divided by `count`.
struct AverageLinesCode {
  static constexpr std::string_view kFamily = "average-lines";
  void Fields(auto& /*visit*/) {}
};

struct AverageLinesArguments {
  const float* lines;
  int64_t length;
  int64_t channels;
  int64_t pixel_stride;
  int64_t count;
  float* means;
  int64_t mean_stride;
};

void Generate(Builder& b, const AverageLinesCode& code);
void Generate(Builder& b, const DepthwiseCode& code);

}  // namespace upflow::cpu
