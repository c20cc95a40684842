#include "backends/cpu/generic/term.h"

namespace upflow::cpu {
namespace {

Term AddStep(Step step, std::initializer_list<Term> inputs) {
  for (const Term& input : inputs) step.inputs.push_back(input.step);
  return inputs.begin()->formula->Add(std::move(step));
}

}  // namespace

DType WorkingType(DType dtype) { return IsFloat(dtype) && SizeOf(dtype) < 4 ? DType::kFloat32 : dtype; }

DType BitsType(DType dtype) {
  const size_t size = SizeOf(dtype);
  return size == 1 ? DType::kUint8 : size == 2 ? DType::kUint16 : size == 4 ? DType::kUint32 : DType::kUint64;
}

Term Term::As(DType to, bool saturate) const {
  return to == dtype ? *this : AddStep({.op = "Cast", .dtype = to, .alpha = saturate ? 1.0 : 0.0}, {*this});
}

Term Term::Constant(double number) const { return formula->Add({.op = "Constant", .dtype = dtype, .alpha = number}); }

Term Apply(std::string_view op, std::initializer_list<Term> inputs, double alpha, double beta) {
  return AddStep({.op = std::string(op), .dtype = inputs.end()[-1].dtype, .alpha = alpha, .beta = beta}, inputs);
}

Term Test(std::string_view op, std::initializer_list<Term> inputs) {
  return AddStep({.op = std::string(op), .dtype = DType::kBool}, inputs);
}

Term Power(const Term& base, double exponent) {
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  const Term wide = base.As(DType::kFloat64);
  return Apply("Pow", {wide, wide.Constant(exponent)}).As(base.dtype);
}

Term FormulaBuilder::ReadAt(const Term& offset, DType dtype, Access access) {
  return AddStep({.op = "Read", .dtype = dtype, .access = access}, {offset});
}

void FormulaBuilder::Write(const Term& value, Access access) {
  AddStep({.op = "Write", .dtype = value.dtype, .access = access}, {value});
}

void FormulaBuilder::WriteAt(const Term& offset, const Term& value) {
  AddStep({.op = "Write", .dtype = value.dtype}, {value, offset});
}

Term FormulaBuilder::Fold(Combine combine, const Term& value, bool folds_columns) {
  formula_.combine = combine;
  formula_.folds_columns = folds_columns;
  return AddStep({.op = "Fold", .dtype = value.dtype}, {value});
}

Term FormulaBuilder::Add(Step step) {
  const Term term{this, static_cast<int32_t>(formula_.steps.size()), step.dtype};
  formula_.steps.push_back(std::move(step));
  return term;
}

}  // namespace upflow::cpu
