#pragma once

#include <cstddef>

#include "graph/base/status.h"
#include "graph/onnx/budget.h"
#include "graph/onnx/model_files.h"
#include "graph/onnx/proto.h"

namespace upflow::onnx {

// Finds the raw data of a model's tensors: in their messages, elsewhere in the model's bytes, or in external files.
// Each result has memory of its own, so a weight is freed as soon as a backend has packed it.
//
// A huge file of external data is mapped. What lies inside the model is always read: protobuf does not align it.
class RawDataSource {
 public:
  // For lone tensors, which must hold their data.
  RawDataSource() = default;
  explicit RawDataSource(ModelFiles& files);

  static bool HasRawData(const proto::TensorProto& tensor);
  // Exactly `size` bytes, aligned for elements of `element_size`.
  Result<SharedBytes> Get(const proto::TensorProto& tensor, size_t size, size_t element_size);

  // It grows with each file that data comes from, and Get() spends it.
  Budget& budget() { return budget_; }

 private:
  Result<SharedBytes> GetEmbedded(const proto::TensorProto& tensor, size_t size);
  Result<SharedBytes> GetExternal(const proto::TensorProto& tensor, const std::string& location, size_t size,
                                  size_t element_size);

  ModelFiles* files_ = nullptr;
  Budget budget_;
};

}  // namespace upflow::onnx
