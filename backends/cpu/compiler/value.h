#pragma once

// The values of generated code. Operating on them emits instructions into their Builder.

#include <concepts>
#include <cstdint>
#include <span>

#include "backends/cpu/compiler/scalar.h"

struct LLVMOpaqueValue;

namespace upflow::cpu {

class Builder;

struct Type {
  Scalar scalar;
  int lanes = 1;  // 1 is a scalar, not a vector of one.
  bool operator==(const Type&) const = default;
};

// An immutable scalar or vector. Operands must have the same Scalar, with two conveniences: a scalar is broadcast to
// the other operand's lanes, and a C++ number takes the other operand's type (alone, it is an int64 or a float32).
// At least one operand must come from a Builder.
class Value {
 public:
  Value() = default;  // No value: an absent mask, for example.
  Value(std::integral auto number) : type_{Scalar::kI64}, is_literal_(true), integer_(number), real_(number) {}
  Value(std::floating_point auto number) : type_{Scalar::kF32}, is_literal_(true), real_(number) {}
  Value(Builder& builder, Type type, LLVMOpaqueValue* handle) : builder_(&builder), type_(type), handle_(handle) {}

  bool empty() const { return handle_ == nullptr && !is_literal_; }
  Type type() const { return type_; }
  Scalar scalar() const { return type_.scalar; }
  int lanes() const { return type_.lanes; }
  Builder& builder() const { return *builder_; }
  LLVMOpaqueValue* handle() const { return handle_; }
  bool is_literal() const { return is_literal_; }

 private:
  friend class Builder;

  Builder* builder_ = nullptr;
  Type type_{Scalar::kBool};
  LLVMOpaqueValue* handle_ = nullptr;
  bool is_literal_ = false;
  int64_t integer_ = 0;
  double real_ = 0;
};

// Integers wrap around. Integer / and % round towards zero, and may trap on a zero divisor or on overflow.
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator%(const Value& a, const Value& b);  // Integers only.
Value operator-(const Value& a);

// On integers and bools. Shift by less than the width; >> keeps the sign of signed types.
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator^(const Value& a, const Value& b);
Value operator<<(const Value& a, const Value& b);
Value operator>>(const Value& a, const Value& b);
Value operator~(const Value& a);

// As in C++, only != holds for a NaN.
Value operator==(const Value& a, const Value& b);
Value operator!=(const Value& a, const Value& b);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator>(const Value& a, const Value& b);
Value operator>=(const Value& a, const Value& b);

Value Select(const Value& condition, const Value& if_true, const Value& if_false);
// One instruction each, and `a` if either is NaN: so Max(x, 0) keeps a NaN in x.
Value Min(const Value& a, const Value& b);
Value Max(const Value& a, const Value& b);
Value Abs(const Value& a);

// a * b + c, rounded once on targets with FMA and twice elsewhere. Nothing else is ever contracted.
Value MulAdd(const Value& a, const Value& b, const Value& c);
Value Sqrt(const Value& a);
Value CopySign(const Value& magnitude, const Value& sign);
Value IsNan(const Value& a);
Value Floor(const Value& a);
Value Ceil(const Value& a);
Value RoundToEven(const Value& a);

// Converts as C++ does. A float beyond an integer type's range gives some value of that type.
Value Cast(const Value& a, Scalar to);
// The same bits as another type. If the element size differs, so does the number of lanes.
Value Bitcast(const Value& a, Scalar to);

Value Broadcast(const Value& a, int lanes);
Value Lane(const Value& vector, const Value& index);
Value WithLane(const Value& vector, const Value& index, const Value& element);
// Picks lanes from `a` followed by `b`.
Value Shuffle(const Value& a, const Value& b, std::span<const int> picks);
Value Slice(const Value& vector, int first, int lanes);
// Folds a power of two of lanes into a scalar, half against half.
Value Reduce(const Value& vector, Value (*combine)(const Value&, const Value&));
Value ReduceSum(const Value& vector);
// Transposes N vectors of N lanes in place. N is a power of two.
void Transpose(std::span<Value> rows);

// The address of an element. Offsets count elements, and no access needs any alignment.
class Pointer {
 public:
  Pointer() = default;
  Pointer(Builder& builder, Scalar element, LLVMOpaqueValue* handle)
      : builder_(&builder), element_(element), handle_(handle) {}

  bool empty() const { return handle_ == nullptr; }
  Scalar element() const { return element_; }
  LLVMOpaqueValue* handle() const { return handle_; }

  Pointer operator+(const Value& offset) const;
  Pointer As(Scalar element) const { return {*builder_, element, handle_}; }
  Value IsNull() const;

  // Lanes that a mask turns off touch no memory, and load as zero.
  Value Load(int lanes = 1, const Value& mask = {}) const;
  void Store(const Value& value, const Value& mask = {}) const;
  Value Gather(const Value& offsets, const Value& mask = {}) const;
  // Reads the address that is stored here, in a table whose own elements are kU64.
  Pointer LoadPointer(Scalar element) const;

  // Calls the C function at this address, which takes two numbers and returns one, all of the same type.
  Value Call(const Value& x, const Value& y) const;

  enum class Cache : uint8_t { kL1, kL2 };
  void Prefetch(Cache into = Cache::kL1) const;  // Any address is safe.

 private:
  Builder* builder_ = nullptr;
  Scalar element_ = Scalar::kU8;
  LLVMOpaqueValue* handle_ = nullptr;
};

Pointer Select(const Value& condition, const Pointer& if_true, const Pointer& if_false);

}  // namespace upflow::cpu
