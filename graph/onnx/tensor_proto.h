#pragma once

#include "graph/base/status.h"
#include "graph/onnx/proto.h"
#include "graph/onnx/raw_data.h"
#include "graph/tensor/tensor.h"

namespace upflow::onnx {

Result<DType> ReadDType(int64_t number);
// ByteSize() for a shape that a model states.
Result<size_t> DeclaredSize(DType dtype, ExtentsView dims);

// The tensor does not refer to the message.
Result<Tensor> ReadTensor(const proto::TensorProto& message, RawDataSource& source);
Result<Tensor> ReadSparseTensor(const proto::SparseTensorProto& message, RawDataSource& source);

void WriteTensor(const Tensor& tensor, proto::TensorProto& message);

}  // namespace upflow::onnx
