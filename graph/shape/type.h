#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/shape/dim.h"
#include "graph/tensor/tensor.h"

namespace upflow {

using Shape = std::vector<Dim>;

Shape ShapeOf(ExtentsView extents);
std::optional<Extents> StaticExtents(std::span<const Dim> shape);
Dim ProductOf(std::span<const Dim> shape);
std::string ToString(const Shape& shape);  // "[s0, 3]"

// The numbers are those of UF_KIND_*.
enum class Kind : uint8_t { kTensor = 0, kSequence = 1, kOptionalTensor = 2, kOptionalSequence = 3 };

// Shape arithmetic is followed through int32, int64 and bool tensors of rank 0 or 1 with at most this many elements.
inline constexpr int64_t kMaxTrackedElements = 16;

// What is known about a value.
struct Type {
  DType dtype = DType::kUndefined;
  // Nothing if even the rank is unknown. For a sequence, only the rank means something: that of all its tensors.
  std::optional<Shape> shape;
  // The elements, if shape arithmetic determines them. A node whose outputs all have them needs no kernel.
  std::optional<std::vector<Dim>> contents;
  Kind kind = Kind::kTensor;

  size_t rank() const { return shape->size(); }
  const Dim& operator[](size_t axis) const { return (*shape)[axis]; }
  bool operator==(const Type&) const = default;
};

// With `contents` if the tensor is one that is tracked.
Type TypeOf(const Tensor& tensor);
std::string ToString(const Type& type);  // "float32[s0, 3]"

}  // namespace upflow
