#pragma once

// Writes a Formula as arithmetic:
//
//   FormulaBuilder f;
//   const Term x = f.Read(DType::kFloat32);
//   f.Write(Apply("Sqrt", {f.Fold(Combine::kSum, x * x, folds_columns)}));
//
// Each Read, Write and Position takes the next operand, so give each a statement of its own.

#include <initializer_list>
#include <string_view>

#include "backends/cpu/compiler/generic/parameters.h"

namespace upflow::cpu {

class FormulaBuilder;
using Combine = Formula::Combine;

// The type that arithmetic on `dtype` is done in: float32 for the narrower floats, else itself.
DType WorkingType(DType dtype);
// For code that only moves elements, so that all types of one size share it.
DType BitsType(DType dtype);

struct Term {
  FormulaBuilder* formula;
  int32_t instruction;
  DType dtype;

  Term As(DType to, bool saturate = true) const;
  Term Widened() const { return As(WorkingType(dtype)); }
  Term Constant(double number) const;  // Of the same type.
};

// `op` is one of compiler/generic/operators.cc. The result has the type of the last input; that of Test() is a bool.
Term Apply(std::string_view op, std::initializer_list<Term> inputs, double alpha = 0, double beta = 0);
Term Test(std::string_view op, std::initializer_list<Term> inputs);

inline Term operator+(const Term& a, const Term& b) { return Apply("Add", {a, b}); }
inline Term operator-(const Term& a, const Term& b) { return Apply("Sub", {a, b}); }
inline Term operator*(const Term& a, const Term& b) { return Apply("Mul", {a, b}); }
inline Term operator/(const Term& a, const Term& b) { return Apply("Div", {a, b}); }
inline Term Where(const Term& condition, const Term& a, const Term& b) { return Apply("Where", {condition, a, b}); }
// `high` wins where the bounds cross.
inline Term Clamp(const Term& x, const Term& low, const Term& high) {
  return Apply("Min", {Apply("Max", {x, low}), high});
}
Term Power(const Term& base, double exponent);

class FormulaBuilder {
 public:
  explicit FormulaBuilder(bool in_order = false) : formula_{.in_order = in_order} {}
  FormulaBuilder(const FormulaBuilder&) = delete;
  FormulaBuilder& operator=(const FormulaBuilder&) = delete;

  Term Read(DType dtype, Access access = Access::kAny) { return Add({.op = "Read", .dtype = dtype, .access = access}); }
  Term ReadAt(const Term& offset, DType dtype, Access access = Access::kAny);
  Term Position() { return Add({.op = "Position", .dtype = DType::kInt64}); }
  Term Number() { return Add({.op = "Position", .dtype = DType::kInt64, .access = Access::kRepeated}); }
  void Write(const Term& value, Access access = Access::kDense);
  void WriteAt(const Term& offset, const Term& value);  // Only in order.
  Term Fold(Combine combine, const Term& value, bool folds_columns);

  Term Add(Instruction instruction);
  const Formula& formula() const { return formula_; }

 private:
  Formula formula_;
};

}  // namespace upflow::cpu
