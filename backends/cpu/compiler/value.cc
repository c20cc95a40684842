#include "backends/cpu/compiler/value.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/llvm_module.h"

namespace upflow::cpu {
namespace {

// Gives both operands one type.
std::pair<Value, Value> Unify(const Value& a, const Value& b) {
  const Value& typed = a.is_literal() ? b : a;
  const Type type{typed.scalar(), std::max(a.lanes(), b.lanes())};
  return {typed.builder().Constant(type, a), typed.builder().Constant(type, b)};
}

// Picks what applies to the operands' type.
template <class T>
T ForType(const Value& operand, T for_float, T for_signed, T for_unsigned) {
  if (IsFloat(operand.scalar())) return for_float;
  return IsSigned(operand.scalar()) ? for_signed : for_unsigned;
}

Value Binary(const Value& left, const Value& right, LLVMOpcode for_float, LLVMOpcode for_signed,
             LLVMOpcode for_unsigned) {
  const auto [a, b] = Unify(left, right);
  const LLVMOpcode opcode = ForType(a, for_float, for_signed, for_unsigned);
  return {a.builder(), a.type(), LLVMBuildBinOp(a.builder().llvm().code, opcode, a.handle(), b.handle(), "")};
}

Value Compare(const Value& left, const Value& right, LLVMRealPredicate for_float, LLVMIntPredicate for_signed,
              LLVMIntPredicate for_unsigned) {
  const auto [a, b] = Unify(left, right);
  LLVMBuilderRef code = a.builder().llvm().code;
  const LLVMIntPredicate for_integer = IsSigned(a.scalar()) ? for_signed : for_unsigned;
  return {a.builder(),
          {Scalar::kBool, a.lanes()},
          IsFloat(a.scalar()) ? LLVMBuildFCmp(code, for_float, a.handle(), b.handle(), "")
                              : LLVMBuildICmp(code, for_integer, a.handle(), b.handle(), "")};
}

// Calls an intrinsic whose operands and result all have the type of `first`.
Value Call(std::string_view name, const Value& first, const auto&... rest) {
  Builder& b = first.builder();
  return {b, first.type(),
          b.llvm().Intrinsic(name, {b.llvm().TypeOf(first.type())},
                             {first.handle(), b.Constant(first.type(), rest).handle()...})};
}

}  // namespace

Value operator+(const Value& a, const Value& b) { return Binary(a, b, LLVMFAdd, LLVMAdd, LLVMAdd); }
Value operator-(const Value& a, const Value& b) { return Binary(a, b, LLVMFSub, LLVMSub, LLVMSub); }
Value operator*(const Value& a, const Value& b) { return Binary(a, b, LLVMFMul, LLVMMul, LLVMMul); }
Value operator/(const Value& a, const Value& b) { return Binary(a, b, LLVMFDiv, LLVMSDiv, LLVMUDiv); }
Value operator%(const Value& a, const Value& b) { return Binary(a, b, LLVMFRem, LLVMSRem, LLVMURem); }
Value operator&(const Value& a, const Value& b) { return Binary(a, b, LLVMAnd, LLVMAnd, LLVMAnd); }
Value operator|(const Value& a, const Value& b) { return Binary(a, b, LLVMOr, LLVMOr, LLVMOr); }
Value operator^(const Value& a, const Value& b) { return Binary(a, b, LLVMXor, LLVMXor, LLVMXor); }
Value operator<<(const Value& a, const Value& b) { return Binary(a, b, LLVMShl, LLVMShl, LLVMShl); }
Value operator>>(const Value& a, const Value& b) { return Binary(a, b, LLVMAShr, LLVMAShr, LLVMLShr); }
Value operator~(const Value& a) { return a ^ -1; }

Value operator-(const Value& a) {
  if (!IsFloat(a.scalar())) return 0 - a;
  return {a.builder(), a.type(), LLVMBuildFNeg(a.builder().llvm().code, a.handle(), "")};
}

Value operator==(const Value& a, const Value& b) { return Compare(a, b, LLVMRealOEQ, LLVMIntEQ, LLVMIntEQ); }
Value operator!=(const Value& a, const Value& b) { return Compare(a, b, LLVMRealUNE, LLVMIntNE, LLVMIntNE); }
Value operator<(const Value& a, const Value& b) { return Compare(a, b, LLVMRealOLT, LLVMIntSLT, LLVMIntULT); }
Value operator<=(const Value& a, const Value& b) { return Compare(a, b, LLVMRealOLE, LLVMIntSLE, LLVMIntULE); }
Value operator>(const Value& a, const Value& b) { return b < a; }
Value operator>=(const Value& a, const Value& b) { return b <= a; }

Value Select(const Value& condition, const Value& if_true, const Value& if_false) {
  Builder& b = condition.builder();
  const Type type{(if_true.is_literal() ? if_false : if_true).scalar(),
                  std::max({condition.lanes(), if_true.lanes(), if_false.lanes()})};
  return {b, type,
          LLVMBuildSelect(b.llvm().code, condition.handle(), b.Constant(type, if_true).handle(),
                          b.Constant(type, if_false).handle(), "")};
}

Value Min(const Value& a, const Value& b) { return Select(b < a, b, a); }
Value Max(const Value& a, const Value& b) { return Select(b > a, b, a); }
Value Abs(const Value& a) { return IsFloat(a.scalar()) ? Call("llvm.fabs", a) : Select(a < 0, -a, a); }

Value MulAdd(const Value& a, const Value& b, const Value& c) {
  const auto [x, y] = Unify(a, b);
  if (!IsFloat(x.scalar()) || !x.builder().target().has_fma()) return x * y + c;
  return Call("llvm.fma", Unify(x, c).first, y, c);
}

Value Sqrt(const Value& a) { return Call("llvm.sqrt", a); }
Value CopySign(const Value& magnitude, const Value& sign) {
  return Call("llvm.copysign", Unify(magnitude, sign).first, sign);
}
Value IsNan(const Value& a) { return a != a; }  // NOLINT(misc-redundant-expression)

Value RoundToEven(const Value& a) {
  if (a.builder().target().has_rounding()) return Call("llvm.roundeven", a);
  // From here up a float has no fraction, so adding this much rounds the fraction away.
  const double whole = a.scalar() == Scalar::kF32 ? 0x1p23 : 0x1p52;
  return Select(Abs(a) < whole, CopySign(Abs(a) + whole - whole, a), a);
}

Value Floor(const Value& a) {
  if (a.builder().target().has_rounding()) return Call("llvm.floor", a);
  const Value nearest = RoundToEven(a);
  return Select(nearest > a, nearest - 1, nearest);
}

Value Ceil(const Value& a) { return a.builder().target().has_rounding() ? Call("llvm.ceil", a) : -Floor(-a); }

Value Broadcast(const Value& a, int lanes) {
  if (a.lanes() == lanes) return a;
  Builder& b = a.builder();
  const Type type{a.scalar(), lanes};
  const Value first = WithLane({b, type, LLVMGetPoison(b.llvm().TypeOf(type))}, 0, a);
  return Shuffle(first, first, std::vector<int>(lanes, 0));
}

Value Lane(const Value& vector, const Value& index) {
  if (vector.lanes() == 1) return vector;
  Builder& b = vector.builder();
  return {b,
          {vector.scalar()},
          LLVMBuildExtractElement(b.llvm().code, vector.handle(), b.Constant(index.type(), index).handle(), "")};
}

Value WithLane(const Value& vector, const Value& index, const Value& element) {
  Builder& b = vector.builder();
  const Value typed = b.Constant({vector.scalar()}, element);
  if (vector.lanes() == 1) return typed;
  return {b, vector.type(),
          LLVMBuildInsertElement(b.llvm().code, vector.handle(), typed.handle(),
                                 b.Constant(index.type(), index).handle(), "")};
}

Value Shuffle(const Value& a, const Value& b, std::span<const int> picks) {
  if (picks.size() == 1) return picks[0] < a.lanes() ? Lane(a, picks[0]) : Lane(b, picks[0] - a.lanes());
  const LlvmModule& llvm = a.builder().llvm();
  std::vector<LLVMValueRef> mask;
  mask.reserve(picks.size());
  for (const int pick : picks) mask.push_back(llvm.Int32(pick));
  return {a.builder(),
          {a.scalar(), static_cast<int>(picks.size())},
          LLVMBuildShuffleVector(llvm.code, a.handle(), b.handle(), LLVMConstVector(mask.data(), mask.size()), "")};
}

Value Slice(const Value& vector, int first, int lanes) {
  std::vector<int> picks(lanes);
  std::iota(picks.begin(), picks.end(), first);
  return Shuffle(vector, vector, picks);
}

Value Reduce(const Value& vector, Value (*combine)(const Value&, const Value&)) {
  if (vector.lanes() == 1) return vector;
  const int half = vector.lanes() / 2;
  return Reduce(combine(Slice(vector, 0, half), Slice(vector, half, half)), combine);
}

Value ReduceSum(const Value& vector) { return Reduce(vector, operator+); }

// Each round swaps the off-diagonal blocks of one size.
void Transpose(std::span<Value> rows) {
  const int size = rows.size();
  std::vector<int> upper(size);
  std::vector<int> lower(size);
  for (int block = 1; block < size; block *= 2) {
    for (int lane = 0; lane < size; ++lane) {
      upper[lane] = (lane & block) != 0 ? size + lane - block : lane;
      lower[lane] = (lane & block) != 0 ? size + lane : lane + block;
    }
    for (int row = 0; row < size; ++row) {
      if ((row & block) != 0) continue;
      const Value a = rows[row];
      const Value b = rows[row + block];
      rows[row] = Shuffle(a, b, upper);
      rows[row + block] = Shuffle(a, b, lower);
    }
  }
}

}  // namespace upflow::cpu
