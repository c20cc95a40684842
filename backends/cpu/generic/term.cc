#include "backends/cpu/generic/term.h"

#include <cmath>

namespace upflow::cpu {
namespace {

Term Emit(Instruction instruction, std::initializer_list<Term> inputs) {
  for (const Term& input : inputs) instruction.inputs.push_back(input.instruction);
  return inputs.begin()->formula->Add(std::move(instruction));
}

}  // namespace

DType WorkingType(DType dtype) { return IsFloat(dtype) && SizeOf(dtype) < 4 ? DType::kFloat32 : dtype; }

DType BitsType(DType dtype) {
  const size_t size = SizeOf(dtype);
  return size == 1 ? DType::kUint8 : size == 2 ? DType::kUint16 : size == 4 ? DType::kUint32 : DType::kUint64;
}

Term Term::As(DType to, bool saturate) const {
  return to == dtype ? *this : Emit({.op = "Cast", .dtype = to, .alpha = saturate ? 1.0 : 0.0}, {*this});
}

Term Term::Constant(double number) const { return formula->Add({.op = "Constant", .dtype = dtype, .alpha = number}); }

Term Apply(std::string_view op, std::initializer_list<Term> inputs, double alpha, double beta) {
  return Emit({.op = std::string(op), .dtype = inputs.end()[-1].dtype, .alpha = alpha, .beta = beta}, inputs);
}

Term Test(std::string_view op, std::initializer_list<Term> inputs) {
  return Emit({.op = std::string(op), .dtype = DType::kBool}, inputs);
}

Term Power(const Term& base, double exponent) {
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  // A root differs from the power only at -0, which the sum turns into 0, and at -infinity.
  if (exponent == 0.5) {
    const Term is_lowest = Test("Equal", {base, base.Constant(-HUGE_VAL)});
    return Where(is_lowest, base.Constant(HUGE_VAL), Apply("Sqrt", {base + base.Constant(0)}));
  }
  const bool is_narrow = base.dtype == DType::kFloat32 && static_cast<float>(exponent) == exponent;
  const Term wide = base.As(is_narrow ? DType::kFloat32 : DType::kFloat64);
  return Apply("Pow", {wide, wide.Constant(exponent)}).As(base.dtype);
}

Term FormulaBuilder::ReadAt(const Term& offset, DType dtype, Access access) {
  return Emit({.op = "Read", .dtype = dtype, .access = access}, {offset});
}

void FormulaBuilder::Write(const Term& value, Access access) {
  Emit({.op = "Write", .dtype = value.dtype, .access = access}, {value});
}

void FormulaBuilder::WriteAt(const Term& offset, const Term& value) {
  Emit({.op = "Write", .dtype = value.dtype}, {value, offset});
}

Term FormulaBuilder::Fold(Combine combine, const Term& value, bool folds_columns) {
  formula_.combine = combine;
  formula_.folds_columns = folds_columns;
  return Emit({.op = "Fold", .dtype = value.dtype}, {value});
}

Term FormulaBuilder::Add(Instruction instruction) {
  const Term term{this, static_cast<int32_t>(formula_.instructions.size()), instruction.dtype};
  formula_.instructions.push_back(std::move(instruction));
  return term;
}

}  // namespace upflow::cpu
