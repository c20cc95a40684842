#include "graph/shape/type.h"

namespace upflow {

Shape ShapeOf(ExtentsView extents) { return {extents.begin(), extents.end()}; }

std::optional<Extents> StaticExtents(std::span<const Dim> shape) {
  Extents extents;
  extents.reserve(shape.size());
  for (const Dim& dim : shape) {
    if (!dim.is_static()) return std::nullopt;
    extents.push_back(dim.value());
  }
  return extents;
}

Dim ProductOf(std::span<const Dim> shape) {
  Dim product = 1;
  for (const Dim& dim : shape) product = product * dim;
  return product;
}

std::string ToString(const Shape& shape) { return fmt::format("[{}]", Joined(shape)); }

Type TypeOf(const Tensor& tensor) {
  Type type{.dtype = tensor.dtype(), .shape = ShapeOf(tensor.dims())};
  const bool countable = type.dtype == DType::kInt64 || type.dtype == DType::kInt32 || type.dtype == DType::kBool;
  if (countable && tensor.rank() <= 1 && tensor.count() <= kMaxTrackedElements) {
    type.contents = ShapeOf(tensor.ToInts());
  }
  return type;
}

std::string ToString(const Type& type) {
  std::string text(ToString(type.dtype));
  if (type.kind == Kind::kSequence || type.kind == Kind::kOptionalSequence) {
    text = "sequence of " + text;
  } else if (type.shape) {
    text += ToString(*type.shape);
  }
  return type.kind == Kind::kOptionalTensor || type.kind == Kind::kOptionalSequence ? "optional " + text : text;
}

}  // namespace upflow
