#pragma once

// The .pb files of ONNX's test layout.

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "graph/base/status.h"
#include "graph/shape/type.h"

namespace upflow {

struct ValueFile {
  std::string name;
  Kind kind = Kind::kTensor;
  bool present = true;          // False for an empty optional.
  std::vector<Tensor> tensors;  // One, or the items of a sequence.
};

// The messages cannot be told apart by their bytes, hence `kind`.
Result<ValueFile> ParseValueFile(Kind kind, std::span<const std::byte> bytes);
Result<std::string> SerializeValueFile(const ValueFile& file);

}  // namespace upflow
