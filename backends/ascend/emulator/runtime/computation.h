#pragma once

// A checked operator, ready to be queued with addresses. Both aclnn and aclop end here.

#include "backends/ascend/emulator/control.h"
#include "backends/ascend/emulator/math/value.h"

namespace upflow::emulator {

// Where a tensor's elements are, relative to its data pointer.
struct Layout {
  aclDataType type = ACL_DT_UNDEFINED;
  Dims dims;
  Dims strides;
  int64_t offset = 0;
  int64_t storage_count = 0;

  static Layout Contiguous(aclDataType type, const Dims& dims);
  bool IsContiguous() const;
  // From the first element to just past the last.
  int64_t Span() const;
};

struct Computation {
  struct Output {
    size_t tensor_index;
    Value value;
    // For a result whose shape depends on the data: it is stored contiguously, and its shape is passed here.
    std::function<void(const Dims&)> report_shape;
  };

  std::string name;
  std::vector<Layout> tensors;
  std::vector<Output> outputs;
  uint64_t workspace_size = 0;
  upflow_emu_conversions conversions{};

  // Counts what CANN does to a tensor on its way to or from the matrix unit.
  void NoteCubeOperand(aclDataType type, int8_t math_type, bool changes_format, bool is_weight);
};

// `addresses` holds one data pointer per tensor.
aclError Launch(const std::shared_ptr<const Computation>& computation, const std::vector<void*>& addresses,
                void* workspace, aclrtStream stream);

}  // namespace upflow::emulator
