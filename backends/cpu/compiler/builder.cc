#include "backends/cpu/compiler/builder.h"

#include <vector>

#include "backends/cpu/compiler/linker.h"
#include "backends/cpu/compiler/llvm_module.h"

namespace upflow::cpu {

Value Variable::Get() const {
  const LlvmModule& llvm = builder_->llvm();
  return {*builder_, type_, LLVMBuildLoad2(llvm.code, llvm.TypeOf(type_), address_, "")};
}

void Variable::Set(const Value& value) const {
  LLVMBuildStore(builder_->llvm().code, builder_->Constant(type_, value).handle(), address_);
}

Pointer Cursor::Get() const {
  const LlvmModule& llvm = builder_->llvm();
  return {*builder_, element_, LLVMBuildLoad2(llvm.code, llvm.pointer_type(), address_, "")};
}

void Cursor::Set(const Pointer& pointer) const { LLVMBuildStore(builder_->llvm().code, pointer.handle(), address_); }

Builder::Builder(const Target& target) : target_(target), llvm_(std::make_unique<LlvmModule>()) {}
Builder::~Builder() = default;

Pointer Builder::arguments() { return {*this, Scalar::kU8, LLVMGetParam(llvm_->function, 0)}; }
Value Builder::begin() { return {*this, {Scalar::kI64}, LLVMGetParam(llvm_->function, 1)}; }
Value Builder::end() { return {*this, {Scalar::kI64}, LLVMGetParam(llvm_->function, 2)}; }
Value Builder::Argument(size_t offset, Scalar scalar) { return (arguments() + offset).As(scalar).Load(); }
Pointer Builder::PointerArgument(size_t offset, Scalar element) { return (arguments() + offset).LoadPointer(element); }

Value Builder::Constant(Type type, const Value& value) {
  if (value.is_literal()) {
    if (type.scalar == Scalar::kF16 || type.scalar == Scalar::kBF16) {
      return Cast(Constant({Scalar::kF32, type.lanes}, value), type.scalar);
    }
    LLVMTypeRef element = llvm_->TypeOf({type.scalar});
    const int64_t integer = IsFloat(value.scalar()) && !IsFloat(type.scalar) ? int64_t(value.real_) : value.integer_;
    LLVMValueRef number =
        IsFloat(type.scalar) ? LLVMConstReal(element, value.real_) : LLVMConstInt(element, integer, 1);
    return Broadcast({*this, {type.scalar}, number}, type.lanes);
  }
  if (value.empty() || value.scalar() != type.scalar || (value.lanes() != 1 && value.lanes() != type.lanes)) {
    Fail(BuildFailure("an operand has {} lanes of Scalar {}, but must have {} of Scalar {}", value.lanes(),
                      static_cast<int>(value.scalar()), type.lanes, static_cast<int>(type.scalar)));
    return Constant(type, 0);
  }
  return Broadcast(value, type.lanes);
}

Value Builder::Iota(Type type) {
  if (type.lanes == 1) return Constant(type, 0);
  std::vector<LLVMValueRef> lanes(type.lanes);
  for (int i = 0; i < type.lanes; ++i) lanes[i] = Constant({type.scalar}, i).handle();
  return {*this, type, LLVMConstVector(lanes.data(), lanes.size())};
}

Value Builder::FirstLanes(const Value& count, int lanes) {
  return Iota({Scalar::kI32, lanes}) < Cast(Max(Min(Typed(count), lanes), 0), Scalar::kI32);
}

Variable Builder::Declare(const Value& initial) {
  const Variable variable(*this, initial.type(), llvm_->Allocate(llvm_->TypeOf(initial.type())));
  variable.Set(initial);
  return variable;
}

Cursor Builder::Declare(const Pointer& initial) {
  const Cursor cursor(*this, initial.element(), llvm_->Allocate(llvm_->pointer_type()));
  cursor.Set(initial);
  return cursor;
}

Pointer Builder::StackArray(Scalar element, int64_t count) {
  LLVMValueRef array = llvm_->Allocate(LLVMArrayType2(llvm_->TypeOf({Scalar::kU8}), count * SizeOf(element)));
  LLVMSetAlignment(array, 64);
  return {*this, element, array};
}

void Builder::If(const Value& condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
  LLVMBasicBlockRef then_block = llvm_->NewBlock();
  LLVMBasicBlockRef otherwise_block = llvm_->NewBlock();
  LLVMBasicBlockRef after = llvm_->NewBlock();
  LLVMBuildCondBr(llvm_->code, Constant({Scalar::kBool}, condition).handle(), then_block, otherwise_block);
  LLVMPositionBuilderAtEnd(llvm_->code, then_block);
  then();
  LLVMBuildBr(llvm_->code, after);
  LLVMPositionBuilderAtEnd(llvm_->code, otherwise_block);
  if (otherwise) otherwise();
  LLVMBuildBr(llvm_->code, after);
  LLVMPositionBuilderAtEnd(llvm_->code, after);
}

// The test is emitted before the loop and at its bottom, which is the form that LLVM's loop passes want.
void Builder::While(const std::function<Value()>& condition, const std::function<void()>& body) {
  LLVMBasicBlockRef loop = llvm_->NewBlock();
  LLVMBasicBlockRef after = llvm_->NewBlock();
  LLVMBuildCondBr(llvm_->code, condition().handle(), loop, after);
  LLVMPositionBuilderAtEnd(llvm_->code, loop);
  body();
  LLVMBuildCondBr(llvm_->code, condition().handle(), loop, after);
  LLVMPositionBuilderAtEnd(llvm_->code, after);
}

void Builder::For(const Value& begin, const Value& end, const Value& step,
                  const std::function<void(const Value&)>& body) {
  const Variable counter = Declare(Constant({Scalar::kI64}, begin));
  While([&] { return counter.Get() < end; },
        [&] {
          const Value i = counter.Get();
          body(i);
          LLVMValueRef next = LLVMBuildNSWAdd(llvm_->code, i.handle(), Constant(i.type(), step).handle(), "");
          counter.Set({*this, i.type(), next});
        });
}

void Builder::ForVectors(const Value& begin, const Value& end, int lanes,
                         const std::function<void(const Value&, const Value&)>& body) {
  const Value left_over = Max(Typed(end) - begin, 0) % lanes;
  const Value whole_end = end - left_over;
  For(begin, whole_end, lanes, [&](const Value& i) { body(i, {}); });
  if (lanes > 1) If(left_over > 0, [&] { body(whole_end, FirstLanes(left_over, lanes)); });
}

void Builder::Fail(const Status& error) {
  if (first_error_.ok()) first_error_ = error;
}

Result<std::string> Builder::Finish() {
  UF_RETURN_IF_ERROR(first_error_);
  LLVMBuildRetVoid(llvm_->code);
  UF_ASSIGN_OR_RETURN(const std::string object, llvm_->Compile(target_));
  return Link(object);
}

std::string Builder::Listing() const {
  const std::unique_ptr<char, void (*)(char*)> text(LLVMPrintModuleToString(llvm_->module), LLVMDisposeMessage);
  return text.get();
}

}  // namespace upflow::cpu
