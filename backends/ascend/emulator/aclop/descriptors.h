#pragma once

// What aclop's handles stand for.

#include "backends/ascend/emulator/aclop/operation.h"

namespace upflow::emulator {

struct TensorDesc {
  static constexpr char kKind[] = "tensor descriptor";
  aclDataType type;
  Dims dims;
  aclFormat format;
  aclMemType placement = ACL_MEMTYPE_DEVICE;
  std::optional<Cells> constant;
  // If these are set, `dims` and `format` are those of the tensor that is stored so.
  aclFormat storage_format = ACL_FORMAT_UNDEFINED;
  Dims storage_dims;
};

struct DataBuffer {
  static constexpr char kKind[] = "data buffer";
  void* data;
  size_t size;
};

struct AttributeSet {
  static constexpr char kKind[] = "attribute set";
  Attributes values;
};

}  // namespace upflow::emulator
