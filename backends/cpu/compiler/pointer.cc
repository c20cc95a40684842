#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/llvm_module.h"
#include "backends/cpu/compiler/value.h"

namespace upflow::cpu {
namespace {

Scalar InMemory(Scalar scalar) { return scalar == Scalar::kBool ? Scalar::kU8 : scalar; }

// LLVM's masked accesses take only vectors, so a masked scalar becomes a branch.
Value LoadScalarIf(Builder& b, const Pointer& address, const Value& condition) {
  const Variable loaded = b.Declare(b.Constant({address.element()}, 0));
  b.If(condition, [&] { loaded.Set(address.Load()); });
  return loaded.Get();
}

}  // namespace

Pointer Pointer::operator+(const Value& offset) const {
  const LlvmModule& llvm = builder_->llvm();
  LLVMValueRef index = Cast(builder_->Constant(offset.type(), offset), Scalar::kI64).handle();
  return {*builder_, element_, LLVMBuildGEP2(llvm.code, llvm.TypeOf({InMemory(element_)}), handle_, &index, 1, "")};
}

Value Pointer::IsNull() const {
  return {*builder_, {Scalar::kBool}, LLVMBuildIsNull(builder_->llvm().code, handle_, "")};
}

Value Pointer::Load(int lanes, const Value& mask) const {
  if (lanes == 1 && !mask.empty()) return LoadScalarIf(*builder_, *this, mask);
  const LlvmModule& llvm = builder_->llvm();
  const Type stored{InMemory(element_), lanes};
  LLVMTypeRef type = llvm.TypeOf(stored);
  LLVMValueRef loaded = nullptr;
  if (mask.empty()) {
    loaded = LLVMBuildLoad2(llvm.code, type, handle_, "");
    LLVMSetAlignment(loaded, 1);
  } else {
    loaded = llvm.Intrinsic("llvm.masked.load", {type, llvm.pointer_type()},
                            {handle_, llvm.Int32(1), Broadcast(mask, lanes).handle(), LLVMConstNull(type)});
  }
  return Cast({*builder_, stored, loaded}, element_);
}

void Pointer::Store(const Value& value, const Value& mask) const {
  if (value.lanes() == 1 && !mask.empty()) return builder_->If(mask, [&] { Store(value); });
  const LlvmModule& llvm = builder_->llvm();
  const Value stored = Cast(builder_->Constant({element_, value.lanes()}, value), InMemory(element_));
  if (mask.empty()) return LLVMSetAlignment(LLVMBuildStore(llvm.code, stored.handle(), handle_), 1);
  llvm.Intrinsic("llvm.masked.store", {llvm.TypeOf(stored.type()), llvm.pointer_type()},
                 {stored.handle(), handle_, llvm.Int32(1), Broadcast(mask, value.lanes()).handle()});
}

Value Pointer::Gather(const Value& offsets, const Value& mask) const {
  const int lanes = offsets.lanes();
  if (lanes == 1) return (*this + offsets).Load(1, mask);
  const LlvmModule& llvm = builder_->llvm();
  const Type stored{InMemory(element_), lanes};
  LLVMTypeRef type = llvm.TypeOf(stored);
  LLVMValueRef addresses = (*this + offsets).handle();
  const Value wanted = builder_->Constant({Scalar::kBool, lanes}, mask.empty() ? Value(1) : mask);
  LLVMValueRef loaded = llvm.Intrinsic("llvm.masked.gather", {type, LLVMTypeOf(addresses)},
                                       {addresses, llvm.Int32(1), wanted.handle(), LLVMConstNull(type)});
  return Cast({*builder_, stored, loaded}, element_);
}

Pointer Pointer::LoadPointer(Scalar element) const {
  const LlvmModule& llvm = builder_->llvm();
  return {*builder_, element, LLVMBuildLoad2(llvm.code, llvm.pointer_type(), handle_, "")};
}

Value Pointer::Call(const Value& x, const Value& y) const {
  const LlvmModule& llvm = builder_->llvm();
  LLVMTypeRef types[] = {llvm.TypeOf(x.type()), llvm.TypeOf(y.type())};
  LLVMValueRef arguments[] = {x.handle(), y.handle()};
  LLVMTypeRef signature = LLVMFunctionType(types[0], types, 2, /*IsVarArg=*/0);
  return {*builder_, x.type(), LLVMBuildCall2(llvm.code, signature, handle_, arguments, 2, "")};
}

void Pointer::Prefetch(Cache into) const {
  const LlvmModule& llvm = builder_->llvm();
  constexpr int kForReading = 0;
  constexpr int kData = 1;
  const int locality = into == Cache::kL1 ? 3 : 2;
  llvm.Intrinsic("llvm.prefetch", {llvm.pointer_type()},
                 {handle_, llvm.Int32(kForReading), llvm.Int32(locality), llvm.Int32(kData)});
}

Pointer Select(const Value& condition, const Pointer& if_true, const Pointer& if_false) {
  Builder& b = condition.builder();
  return {b, if_true.element(),
          LLVMBuildSelect(b.llvm().code, condition.handle(), if_true.handle(), if_false.handle(), "")};
}

}  // namespace upflow::cpu
