#pragma once

// What aclnn's handles stand for.

#include "backends/ascend/emulator/runtime/computation.h"

namespace upflow::emulator {

struct Tensor {
  static constexpr char kKind[] = "tensor";
  Layout layout;
  aclFormat format;
  Dims storage_dims;
  void* data;
};

struct TensorList {
  static constexpr char kKind[] = "tensor list";
  std::vector<const aclTensor*> members;
};

struct ScalarObject {
  static constexpr char kKind[] = "scalar";
  Value value;
};

struct IntArray {
  static constexpr char kKind[] = "integer array";
  Dims values;
};

struct FloatArray {
  static constexpr char kKind[] = "float array";
  std::vector<float> values;
};

}  // namespace upflow::emulator
