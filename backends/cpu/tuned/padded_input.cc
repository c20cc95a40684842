#include "backends/cpu/tuned/padded_input.h"

#include <algorithm>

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
  for (int64_t channel = 0; channel < channels_; ++channel) {
    const float* from = image + channel * image_pixels + first_pixel;
    for (int64_t x = 0; x < last.input; ++x) to[x * channels_ + channel] = from[x];
  }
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
