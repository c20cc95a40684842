#pragma once

#include <cstdint>
#include <vector>

#include "backends/kit/backend.h"
#include "graph/base/checked_allocator.h"
#include "graph/ops/image/window.h"

namespace upflow::cpu {

// A convolution's input as the micro-kernel wants it: channels-last, with its padding really there.
class PaddedInput {
 public:
  // Of `axes`, only the inputs' extents and the pads count.
  PaddedInput(ExtentsView dims, Layout layout, std::vector<ops::WindowAxis> axes);

  // In floats.
  int64_t stride(size_t axis) const { return strides_[axis + 1]; }
  int64_t image_stride() const { return strides_[0]; }
  int64_t extent(size_t axis) const { return axes_[axis].pad_begin + axes_[axis].input + axes_[axis].pad_end; }
  int64_t workspace_floats() const { return copies_ ? images_ * image_stride() : 0; }

  // Gives `input` itself if that will do, else a copy in `workspace`.
  const float* Prepare(const kit::Host& host, int64_t threads, const float* input, float* workspace) const;

 private:
  void CopyLine(const float* input, int64_t line, float* padded) const;

  Layout layout_;
  std::vector<ops::WindowAxis> axes_;
  int64_t images_;
  int64_t channels_;
  std::vector<int64_t> strides_;
  bool copies_;
};

// Replaces each offset by `count` that lie `step` apart.
void Spread(CheckedVector<int64_t>& offsets, int64_t count, int64_t step);

}  // namespace upflow::cpu
