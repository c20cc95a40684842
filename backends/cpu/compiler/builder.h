#pragma once

// Writes one EntryPoint (see protocol.h) in portable vector code. A sum of floats, for example:
//
//   const Pointer in = b.PointerArgument(offsetof(Arguments, in), Scalar::kF32);
//   Variable sum = b.Declare(b.Constant({Scalar::kF32, lanes}, 0));
//   b.ForVectors(b.begin(), b.end(), lanes, [&](const Value& i, const Value& mask) {
//     sum.Set(sum.Get() + (in + i).Load(lanes, mask));
//   });
//   b.PointerArgument(offsetof(Arguments, out), Scalar::kF32).Store(ReduceSum(sum.Get()));
//
// Nothing is unrolled or vectorised behind the author's back: a C++ loop unrolls, a Builder loop stays a loop.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "backends/cpu/compiler/target.h"
#include "backends/cpu/compiler/value.h"
#include "graph/base/status.h"

namespace upflow::cpu {

struct LlvmModule;

// Carries a value through loops and out of branches. It lives in a register.
class Variable {
 public:
  Value Get() const;
  void Set(const Value& value) const;

 private:
  friend class Builder;
  Variable(Builder& builder, Type type, LLVMOpaqueValue* address)
      : builder_(&builder), type_(type), address_(address) {}

  Builder* builder_;
  Type type_;
  LLVMOpaqueValue* address_;
};

// Carries an address likewise.
class Cursor {
 public:
  Pointer Get() const;
  void Set(const Pointer& pointer) const;
  void Advance(const Value& elements) const { Set(Get() + elements); }

 private:
  friend class Builder;
  Cursor(Builder& builder, Scalar element, LLVMOpaqueValue* address)
      : builder_(&builder), element_(element), address_(address) {}

  Builder* builder_;
  Scalar element_;
  LLVMOpaqueValue* address_;
};

class Builder {
 public:
  explicit Builder(const Target& target);
  ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  const Target& target() const { return target_; }

  // The entry point's parameters. `offset` is that of a member in the family's struct of arguments.
  Pointer arguments();  // As bytes.
  Value begin();
  Value end();
  Value Argument(size_t offset, Scalar scalar = Scalar::kI64);
  Pointer PointerArgument(size_t offset, Scalar element);

  // Makes `value`, a C++ number or a scalar or vector of the same Scalar, a `type`.
  Value Constant(Type type, const Value& value);
  Value Int(int64_t number) { return Constant({Scalar::kI64}, number); }
  Value Iota(Type type);  // 0, 1, 2, ...
  // A mask of the first `count` lanes. Any int64 will do: below zero is none, above `lanes` is all.
  Value FirstLanes(const Value& count, int lanes);

  Variable Declare(const Value& initial);
  Cursor Declare(const Pointer& initial);
  // Uninitialised, aligned to a cache line. Keep it to a few KB: kernels run on the application's threads.
  Pointer StackArray(Scalar element, int64_t count);

  // A Value made inside a body must not be used after it: pass it out through a Variable.
  void If(const Value& condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});
  void While(const std::function<Value()>& condition, const std::function<void()>& body);
  // for (int64_t i = begin; i < end; i += step)
  void For(const Value& begin, const Value& end, const Value& step, const std::function<void(const Value& i)>& body);
  void For(const Value& begin, const Value& end, const std::function<void(const Value& i)>& body) {
    For(begin, end, 1, body);
  }
  // Emits `body` twice: in a loop over whole vectors with an empty mask, then with a mask for a partial last vector.
  void ForVectors(const Value& begin, const Value& end, int lanes,
                  const std::function<void(const Value& i, const Value& mask)>& body);

  // Notes a mistake of the generator. Finish() reports the first.
  void Fail(const Status& error);
  // Ends the function and compiles it to the code of a CompileReply.
  Result<std::string> Finish();
  // LLVM's text for what has been written so far.
  std::string Listing() const;

  LlvmModule& llvm() { return *llvm_; }

 private:
  Value Typed(const Value& value) { return Constant(value.type(), value); }

  Target target_;
  std::unique_ptr<LlvmModule> llvm_;
  Status first_error_;
};

}  // namespace upflow::cpu
