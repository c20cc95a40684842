#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

// A `const Tensor*` here is the value of the input with that name. It is null if the node lacks that input, as it does
// in the opsets that had an attribute instead.

namespace upflow::ops {

// Element i of the result is element start + i * step of the data.
struct SliceRange {
  int64_t start;
  int64_t step;  // 1 if `count` is below 2.
  int64_t count;
};

struct Slice {
  std::vector<SliceRange> ranges;  // One for each axis of the data, with ONNX's clamping done.

  static Result<Slice> Parse(const Node& node, ExtentsView dims, const Tensor* starts, const Tensor* ends,
                             const Tensor* axes, const Tensor* steps);
};

struct Split {
  size_t axis;
  Extents sizes;  // One for each output.

  static Result<Split> Parse(const Node& node, ExtentsView dims, const Tensor* split);
};

struct Pad {
  enum class Mode : uint8_t { kConstant, kReflect, kEdge, kWrap };
  Mode mode;
  Extents before;  // One for each axis of the data. A negative amount crops, before anything is added.
  Extents after;

  static Result<Pad> Parse(const Node& node, size_t rank, const Tensor* pads, const Tensor* axes);
  // The one element that kConstant pads with.
  static Result<Tensor> FillValue(const Node& node, DType dtype, const Tensor* constant_value);
};

}  // namespace upflow::ops
