#pragma once

// Many text and ai.onnx.ml operators take one list under one of several names, a name for each element type.

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/attributes.h"

namespace upflow::ops {

using AttributeNames = std::initializer_list<std::string_view>;

// The first of the attributes that holds anything, as a tensor of rank 1. Empty, with no type, if none does.
Tensor AttributeTensor(const Attributes& attributes, AttributeNames names);
// The same for real numbers.
Result<std::vector<double>> AttributeNumbers(const Attributes& attributes, AttributeNames names);

// What AttributeTensor() would give, in constant time. Shape rules run for each new shape, so they read only this much
// of a table.
struct ListSummary {
  DType dtype = DType::kUndefined;
  int64_t count = 0;
};
ListSummary SummariseAttribute(const Attributes& attributes, AttributeNames names);

}  // namespace upflow::ops
