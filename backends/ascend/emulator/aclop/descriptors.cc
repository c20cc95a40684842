#include "backends/ascend/emulator/aclop/descriptors.h"

#include "backends/ascend/cann/aclop_descriptors.h"
#include "backends/ascend/cann/aclop_executor.h"
#include "backends/ascend/cann/runtime.h"
#include "backends/ascend/emulator/handles.h"

namespace upflow::emulator {
namespace {

aclError Set(aclopAttr* handle, const char* name, Attribute value) {
  std::shared_ptr<AttributeSet> set;
  UF_CANN_TRY(Require(handle, set, cann::kInvalidParameter));
  UF_CANN_TRY(RequirePointer(name, "attrName"));
  set->values[name] = std::move(value);
  return cann::kSuccess;
}

aclError CheckArray(int count, const void* values) {
  if (count == 0 || (count > 0 && values != nullptr)) return cann::kSuccess;
  return Violation(cann::kInvalidParameter, "an array of {} values is NULL or of negative length", count);
}

}  // namespace

extern "C" {

aclTensorDesc* aclCreateTensorDesc(aclDataType type, int rank, const int64_t* dims, aclFormat format) {
  if (CheckArray(rank, dims) != cann::kSuccess) return nullptr;
  return NewHandle<aclTensorDesc*>(std::make_shared<TensorDesc>(TensorDesc{type, Dims(dims, dims + rank), format}));
}

void aclDestroyTensorDesc(const aclTensorDesc* desc) {
  if (desc != nullptr) Destroy<TensorDesc>(desc);
}

// The emulator matches inputs by position.
void aclSetTensorDescName(aclTensorDesc* handle, const char* /*name*/) {
  std::shared_ptr<TensorDesc> desc;
  Require(handle, desc);
}

aclError aclSetTensorConst(aclTensorDesc* handle, void* data, size_t size) {
  std::shared_ptr<TensorDesc> desc;
  UF_CANN_TRY(Require(handle, desc, cann::kInvalidParameter));
  UF_CANN_TRY(RequirePointer(data, "dataBuffer"));
  const int64_t count = CountOf(desc->dims);
  if (count < 0 || size != count * SizeOf(desc->type)) {
    return Violation(cann::kInvalidParameter, "{} bytes are not {}{}", size, NameOf(desc->type), Show(desc->dims));
  }
  Load(desc->type, static_cast<const std::byte*>(data), 1, count, desc->constant.emplace(count).data());
  return cann::kSuccess;
}

aclError aclSetTensorFormat(aclTensorDesc* handle, aclFormat format) {
  std::shared_ptr<TensorDesc> desc;
  UF_CANN_TRY(Require(handle, desc, cann::kInvalidParameter));
  desc->storage_format = format;
  return cann::kSuccess;
}

aclError aclSetTensorShape(aclTensorDesc* handle, int rank, const int64_t* dims) {
  std::shared_ptr<TensorDesc> desc;
  UF_CANN_TRY(Require(handle, desc, cann::kInvalidParameter));
  UF_CANN_TRY(CheckArray(rank, dims));
  desc->storage_dims.assign(dims, dims + rank);
  return cann::kSuccess;
}

aclError aclSetTensorPlaceMent(aclTensorDesc* handle, aclMemType placement) {
  std::shared_ptr<TensorDesc> desc;
  UF_CANN_TRY(Require(handle, desc, cann::kInvalidParameter));
  desc->placement = placement;
  return cann::kSuccess;
}

aclDataBuffer* aclCreateDataBuffer(void* data, size_t size) {
  return NewHandle<aclDataBuffer*>(std::make_shared<DataBuffer>(DataBuffer{data, size}));
}

aclError aclDestroyDataBuffer(const aclDataBuffer* buffer) {
  return Destroy<DataBuffer>(buffer, cann::kInvalidParameter);
}

aclError aclUpdateDataBuffer(aclDataBuffer* handle, void* data, size_t size) {
  std::shared_ptr<DataBuffer> buffer;
  UF_CANN_TRY(Require(handle, buffer, cann::kInvalidParameter));
  *buffer = {data, size};
  return cann::kSuccess;
}

aclopAttr* aclopCreateAttr() { return NewHandle<aclopAttr*>(std::make_shared<AttributeSet>()); }

void aclopDestroyAttr(const aclopAttr* set) {
  if (set != nullptr) Destroy<AttributeSet>(set);
}

aclError aclopSetAttrBool(aclopAttr* set, const char* name, uint8_t value) { return Set(set, name, {"Bool", {value}}); }
aclError aclopSetAttrInt(aclopAttr* set, const char* name, int64_t value) { return Set(set, name, {"Int", {value}}); }
aclError aclopSetAttrFloat(aclopAttr* set, const char* name, float value) {
  return Set(set, name, {"Float", {}, {value}});
}
aclError aclopSetAttrDataType(aclopAttr* set, const char* name, aclDataType value) {
  return Set(set, name, {"Type", {value}});
}

aclError aclopSetAttrString(aclopAttr* set, const char* name, const char* value) {
  UF_CANN_TRY(RequirePointer(value, "attrValue"));
  return Set(set, name, {.kind = "String", .text = value});
}

aclError aclopSetAttrListInt(aclopAttr* set, const char* name, int count, const int64_t* values) {
  UF_CANN_TRY(CheckArray(count, values));
  return Set(set, name, {"ListInt", Dims(values, values + count)});
}

aclError aclopSetAttrListFloat(aclopAttr* set, const char* name, int count, const float* values) {
  UF_CANN_TRY(CheckArray(count, values));
  return Set(set, name, {"ListFloat", {}, std::vector(values, values + count)});
}

}  // extern "C"

const bool kExported = AddExports({
    UF_EMU_EXPORT(aclCreateTensorDesc),
    UF_EMU_EXPORT_AS(aclDestroyTensorDesc, kNeverFails),
    UF_EMU_EXPORT_AS(aclSetTensorDescName, kNeverFails),
    UF_EMU_EXPORT(aclSetTensorConst),
    UF_EMU_EXPORT(aclSetTensorFormat),
    UF_EMU_EXPORT(aclSetTensorShape),
    UF_EMU_EXPORT(aclSetTensorPlaceMent),
    UF_EMU_EXPORT(aclCreateDataBuffer),
    UF_EMU_EXPORT_AS(aclDestroyDataBuffer, kDoesItsWork),
    UF_EMU_EXPORT(aclUpdateDataBuffer),
    UF_EMU_EXPORT(aclopCreateAttr),
    UF_EMU_EXPORT_AS(aclopDestroyAttr, kNeverFails),
    UF_EMU_EXPORT(aclopSetAttrBool),
    UF_EMU_EXPORT(aclopSetAttrInt),
    UF_EMU_EXPORT(aclopSetAttrFloat),
    UF_EMU_EXPORT(aclopSetAttrDataType),
    UF_EMU_EXPORT(aclopSetAttrString),
    UF_EMU_EXPORT(aclopSetAttrListInt),
    UF_EMU_EXPORT(aclopSetAttrListFloat),
});

}  // namespace upflow::emulator
