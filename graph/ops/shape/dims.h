#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {

// upflow.Dims(tensors...): a scalar or a short vector that is computed from the extents of its inputs. The passes put
// it in place of a model's shape arithmetic. Its rule gives the result as Type::contents, so it needs no kernel.
struct Dims {
  struct Source {
    size_t input;
    size_t axis;
  };

  DType dtype;
  bool scalar;
  std::vector<Source> sources;  // Symbol i of `elements` is the extent that sources[i] names.
  std::vector<Dim> elements;

  static Result<Dims> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  Attributes ToAttributes() const;
};

// The tensor that a type describes in full, if its contents are all static.
std::optional<Tensor> StaticValue(const Type& type);

}  // namespace upflow::ops
