#pragma once

// Operators that cut a tensor or extend it. A `const Tensor*` is the value of the input of that name, or null.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {

// Element i of the result is element start + i * step of the data.
struct SliceRange {
  int64_t start;
  int64_t step;  // 1 if `count` is below 2.
  int64_t count;
};

// What a Slice takes of each axis of the data, with ONNX's clamping done.
Result<std::vector<SliceRange>> SliceRanges(ExtentsView dims, const Tensor* starts, const Tensor* ends,
                                            const Tensor* axes, const Tensor* steps);

// Kernels find the sizes of the parts in their outputs' shapes.
struct Split {
  Axis axis;
  std::optional<int64_t> uneven_parts;  // If given, the last part may be shorter than the others.

  static Result<Split> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct Pad {
  enum class Mode : uint8_t { kConstant, kReflect, kEdge, kWrap };
  // One amount for each axis of the data. A negative one crops, before anything is added.
  struct Margins {
    Extents before;
    Extents after;
  };

  Mode mode;

  static Result<Pad> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  static Result<Margins> MarginsOf(size_t rank, const Tensor& pads, const Tensor* axes);
  // The one element that kConstant pads with.
  static Result<Tensor> FillValue(DType dtype, const Tensor* constant_value);
};

}  // namespace upflow::ops
