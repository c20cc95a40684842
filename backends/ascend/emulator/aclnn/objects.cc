#include "backends/ascend/emulator/aclnn/objects.h"

#include <algorithm>

#include "backends/ascend/cann/aclnn_base.h"
#include "backends/ascend/emulator/handles.h"

namespace upflow::emulator {
namespace {

template <class T>
aclnnStatus DestroyIfGiven(const void* handle) {
  return handle == nullptr ? cann::kSuccess : Destroy<T>(handle, cann::kNnInvalidArgument);
}

}  // namespace

extern "C" {

// Like CANN, this checks almost nothing; phase 1 does.
aclTensor* aclCreateTensor(const int64_t* dims, uint64_t rank, aclDataType type, const int64_t* strides, int64_t offset,
                           aclFormat format, const int64_t* storage_dims, uint64_t storage_rank, void* data) {
  if ((dims == nullptr && rank != 0) || (storage_dims == nullptr && storage_rank != 0)) {
    Violation(cann::kNnNullArgument, "an array of dimensions is NULL");
    return nullptr;
  }
  Tensor tensor{Layout::Contiguous(type, Dims(dims, dims + rank)), format,
                Dims(storage_dims, storage_dims + storage_rank), data};
  if (strides != nullptr) tensor.layout.strides.assign(strides, strides + rank);
  tensor.layout.offset = offset;
  tensor.layout.storage_count = CountOf(tensor.storage_dims);
  return NewHandle<aclTensor*>(std::make_shared<Tensor>(std::move(tensor)));
}

aclScalar* aclCreateScalar(void* value, aclDataType type) {
  if (value == nullptr || !kAllTypes.Has(type)) {
    Violation(cann::kNnInvalidArgument, "the value is NULL, or {} is no type", static_cast<int>(type));
    return nullptr;
  }
  Cell cell;
  Load(type, static_cast<const std::byte*>(value), 0, 1, &cell);
  return NewHandle<aclScalar*>(std::make_shared<ScalarObject>(ScalarObject{Value::Constant(type, {}, {cell})}));
}

aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t size) {
  if (size != 0 && RequirePointer(values, "value") != cann::kSuccess) return nullptr;
  return NewHandle<aclIntArray*>(std::make_shared<IntArray>(IntArray{Dims(values, values + size)}));
}

aclFloatArray* aclCreateFloatArray(const float* values, uint64_t size) {
  if (size != 0 && RequirePointer(values, "value") != cann::kSuccess) return nullptr;
  return NewHandle<aclFloatArray*>(std::make_shared<FloatArray>(FloatArray{{values, values + size}}));
}

aclTensorList* aclCreateTensorList(const aclTensor* const* members, uint64_t size) {
  if (size != 0 && RequirePointer(members, "value") != cann::kSuccess) return nullptr;
  return NewHandle<aclTensorList*>(std::make_shared<TensorList>(TensorList{{members, members + size}}));
}

aclnnStatus aclDestroyTensor(const aclTensor* tensor) { return DestroyIfGiven<Tensor>(tensor); }
aclnnStatus aclDestroyScalar(const aclScalar* scalar) { return DestroyIfGiven<ScalarObject>(scalar); }
aclnnStatus aclDestroyIntArray(const aclIntArray* array) { return DestroyIfGiven<IntArray>(array); }
aclnnStatus aclDestroyFloatArray(const aclFloatArray* array) { return DestroyIfGiven<FloatArray>(array); }

aclnnStatus aclDestroyTensorList(const aclTensorList* handle) {
  const auto list = Find<TensorList>(handle);
  aclnnStatus status = DestroyIfGiven<TensorList>(handle);
  if (!list) return status;
  for (const aclTensor* member : list->members) status = std::max(status, aclDestroyTensor(member));
  return status;
}

aclnnStatus aclGetViewShape(const aclTensor* handle, int64_t** dims, uint64_t* rank) {
  std::shared_ptr<Tensor> tensor;
  UF_CANN_TRY(Require(handle, tensor, cann::kNnNullArgument));
  UF_CANN_TRY(RequirePointer(dims, "viewDims", cann::kNnNullArgument));
  UF_CANN_TRY(RequirePointer(rank, "viewDimsNum", cann::kNnNullArgument));
  *rank = tensor->layout.dims.size();
  *dims = new int64_t[*rank];
  std::ranges::copy(tensor->layout.dims, *dims);
  return cann::kSuccess;
}

aclnnStatus aclGetFormat(const aclTensor* handle, aclFormat* format) {
  std::shared_ptr<Tensor> tensor;
  UF_CANN_TRY(Require(handle, tensor, cann::kNnNullArgument));
  UF_CANN_TRY(RequirePointer(format, "format", cann::kNnNullArgument));
  *format = tensor->format;
  return cann::kSuccess;
}

aclnnStatus aclSetRawTensorAddr(aclTensor* handle, void* address) {
  std::shared_ptr<Tensor> tensor;
  UF_CANN_TRY(Require(handle, tensor, cann::kNnNullArgument));
  tensor->data = address;
  return cann::kSuccess;
}

}  // extern "C"

const bool kExported = AddExports({
    UF_EMU_EXPORT(aclCreateTensor),
    UF_EMU_EXPORT(aclCreateScalar),
    UF_EMU_EXPORT(aclCreateIntArray),
    UF_EMU_EXPORT(aclCreateFloatArray),
    UF_EMU_EXPORT(aclCreateTensorList),
    UF_EMU_EXPORT_AS(aclDestroyTensor, kDoesItsWork),
    UF_EMU_EXPORT_AS(aclDestroyScalar, kDoesItsWork),
    UF_EMU_EXPORT_AS(aclDestroyIntArray, kDoesItsWork),
    UF_EMU_EXPORT_AS(aclDestroyFloatArray, kDoesItsWork),
    UF_EMU_EXPORT_AS(aclDestroyTensorList, kDoesItsWork),
    UF_EMU_EXPORT(aclGetViewShape),
    UF_EMU_EXPORT(aclGetFormat),
    UF_EMU_EXPORT(aclSetRawTensorAddr),
});

}  // namespace upflow::emulator
