#pragma once

#include <cstdint>
#include <vector>

#include "backends/cpu/compiler/tuned/matrix.h"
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
  void Interleave(const float* planes, int64_t plane_floats, float* pixels) const;

  Layout layout_;
  std::vector<ops::WindowAxis> axes_;
  int64_t images_;
  int64_t channels_;
  std::vector<int64_t> strides_;
  bool copies_;
};

// The windows of a convolution as the rows of a matrix, one for each pixel of the result. The micro-kernel finds an
// element by adding an offset for the pixel to one for the tap.
class Windows {
 public:
  Windows(const ops::Conv& conv, ExtentsView input, Layout layout);

  ExtentsView result_dims() const { return result_dims_; }  // With one channel.
  int64_t count() const { return CountOf(result_dims_); }
  int64_t workspace_floats() const { return input_.workspace_floats(); }

  const float* Prepare(const kit::Host& host, int64_t threads, const float* input, float* workspace) const {
    return input_.Prepare(host, threads, input, workspace);
  }
  // Sets what concerns A, for the rows from `first` on.
  MatrixArguments From(const float* prepared, int64_t first) const;

 private:
  PaddedInput input_;
  Extents result_dims_;
  int64_t depth_;
  int64_t row_stride_;
  CheckedVector<int64_t> row_offsets_;  // Empty if each output pixel lies on the input pixel of the same number.
  CheckedVector<int64_t> tap_offsets_ = {0};
};

// Replaces each offset by `count` that lie `step` apart.
void Spread(CheckedVector<int64_t>& offsets, int64_t count, int64_t step);

}  // namespace upflow::cpu
