#include "backends/cpu/tuned/padded_input.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {

PaddedInput::PaddedInput(ExtentsView dims, Layout layout, std::vector<ops::WindowAxis> axes)
    : layout_(layout),
      axes_(std::move(axes)),
      images_(dims[0]),
      channels_(dims[1]),
      strides_(axes_.size() + 1, channels_),
      copies_(layout != Layout::kNhwc) {
  for (size_t axis = axes_.size(); axis-- > 0;) {
    strides_[axis] = strides_[axis + 1] * extent(axis);
    copies_ |= extent(axis) != axes_[axis].input;
  }
}

const float* PaddedInput::Prepare(const kit::Host& host, int64_t threads, const float* input, float* workspace) const {
  if (workspace_floats() == 0) return input;
  const int64_t line_floats = strides_[axes_.size() - 1];
  ForEachTask(host, threads, threads, [&](int64_t task, uint32_t) {
    const Interval lines = ShareOf(workspace_floats() / line_floats, task, threads);
    for (int64_t line = lines.begin; line < lines.end; ++line) CopyLine(input, line, workspace + line * line_floats);
  });
  return workspace;
}

// A line runs along the last axis.
void PaddedInput::CopyLine(const float* input, int64_t line, float* padded) const {
  const ops::WindowAxis& last = axes_.back();
  int64_t first_pixel = 0;
  int64_t image_pixels = last.input;
  for (size_t axis = axes_.size() - 1; axis-- > 0; line /= extent(axis)) {
    const int64_t position = line % extent(axis) - axes_[axis].pad_begin;
    if (position < 0 || position >= axes_[axis].input) {
      std::fill_n(padded, strides_[axes_.size() - 1], 0.0F);
      return;
    }
    first_pixel += position * image_pixels;
    image_pixels *= axes_[axis].input;
  }
  const float* image = input + line * image_pixels * channels_;
  float* to = std::fill_n(padded, last.pad_begin * channels_, 0.0F);
  std::fill_n(to + last.input * channels_, last.pad_end * channels_, 0.0F);
  if (layout_ == Layout::kNhwc) {
    std::copy_n(image + first_pixel * channels_, last.input * channels_, to);
    return;
  }
  Interleave(image + first_pixel, image_pixels, to);
}

// Four pixels at a time. With fewer than four channels, each store reaches into the pixels that follow.
void PaddedInput::Interleave(const float* planes, int64_t plane_floats, float* pixels) const {
  using Four = float __attribute__((vector_size(4 * sizeof(float))));
  const int64_t channels = channels_;
  const int64_t count = axes_.back().input;
  int64_t x = 0;
  for (; channels >= 2 && channels <= 4 && x + 4 < count; x += 4) {
    const auto plane = [&](int64_t channel) {
      Four four;
      std::memcpy(&four, planes + std::min(channel, channels - 1) * plane_floats + x, sizeof four);
      return four;
    };
    const auto store = [&](int64_t pixel, Four four) { std::memcpy(pixels + pixel * channels, &four, sizeof four); };
    const auto store_two = [&](int64_t first, Four front, Four back) {
      store(first, __builtin_shufflevector(front, back, 0, 1, 4, 5));
      store(first + 1, __builtin_shufflevector(front, back, 2, 3, 6, 7));
    };
    const Four a = plane(0), b = plane(1), c = plane(2), d = plane(3);
    store_two(x, __builtin_shufflevector(a, b, 0, 4, 1, 5), __builtin_shufflevector(c, d, 0, 4, 1, 5));
    store_two(x + 2, __builtin_shufflevector(a, b, 2, 6, 3, 7), __builtin_shufflevector(c, d, 2, 6, 3, 7));
  }
  for (; x < count; ++x) {
    for (int64_t channel = 0; channel < channels; ++channel)
      pixels[x * channels + channel] = planes[channel * plane_floats + x];
  }
}

Windows::Windows(const ops::Conv& conv, ExtentsView input, Layout layout)
    : input_(input, layout, conv.window.Resolve(input)),
      result_dims_{input[0], 1},
      depth_(input[1] / conv.group),
      row_stride_(input[1]) {
  const std::vector<ops::WindowAxis> axes = conv.window.Resolve(input);
  bool dense = true;
  for (size_t i = 0; i < axes.size(); ++i) {
    result_dims_.push_back(axes[i].output);
    dense &= axes[i].output == input_.extent(i);
  }
  if (!dense) Spread(row_offsets_ = {0}, input[0], input_.image_stride());
  for (size_t i = 0; i < axes.size(); ++i) {
    Spread(row_offsets_, axes[i].output, axes[i].stride * input_.stride(i));
    // The taps along a line are one run of memory, unless groups or a dilation lie between them.
    if (i + 1 == axes.size() && axes[i].dilation == 1 && conv.group == 1) {
      depth_ *= axes[i].kernel;
    } else {
      Spread(tap_offsets_, axes[i].kernel, axes[i].dilation * input_.stride(i));
    }
  }
}

MatrixArguments Windows::From(const float* prepared, int64_t first) const {
  const bool dense = row_offsets_.empty();
  return {.a = dense ? prepared + first * row_stride_ : prepared,
          .a_stride = row_stride_,
          .row_offsets = dense ? nullptr : row_offsets_.data() + first,
          .tap_offsets = tap_offsets_.data(),
          .taps = std::ssize(tap_offsets_),
          .depth = depth_};
}

void Spread(CheckedVector<int64_t>& offsets, int64_t count, int64_t step) {
  CheckedVector<int64_t> spread;
  spread.reserve(offsets.size() * count);
  for (const int64_t offset : offsets) {
    for (int64_t i = 0; i < count; ++i) spread.push_back(offset + i * step);
  }
  offsets = std::move(spread);
}

}  // namespace upflow::cpu
