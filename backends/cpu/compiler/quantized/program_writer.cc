#include "backends/cpu/compiler/quantized/program_writer.h"

#include "backends/cpu/compiler/byte_vectors.h"
#include "backends/cpu/compiler/quantized/byte_kernels.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = ProgramArguments;
using Op = Step::Op;

// Between bounds this small, adding a number whose last bit is worth 1 rounds, and is cheaper than RoundToEven().
Value RoundBetween(const Value& x, const Value& low, const Value& high) {
  constexpr double kRounder = 0x1.8p23;
  return Min(Select(x > low, x, low), high) + kRounder - kRounder;
}

}  // namespace

ProgramWriter::ProgramWriter(Builder& b, const Program& program, PanelShape panel, size_t offset)
    : b_(b), program_(program), panel_(panel), offset_(offset), lanes_(b.target().float_lanes()) {
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const Pointer step = b.PointerArgument(offset + offsetof(Arguments, steps), kU8) + i * sizeof(StepArguments);
    const auto number = [&](size_t member) { return (step + member).As(kF32).Load(); };
    coefficients_.push_back(
        {.a = number(offsetof(StepArguments, a)),
         .b = number(offsetof(StepArguments, b)),
         .c = number(offsetof(StepArguments, c)),
         .operand = (step + offsetof(StepArguments, operand)).LoadPointer(program.steps[i].element)});
  }
  if (!program.finds_range) return;
  lowest_ = b.Declare(b.Constant({kF32, lanes_}, 0));
  highest_ = b.Declare(b.Constant({kF32, lanes_}, 0));
}

void ProgramWriter::ForPanels(const std::function<void(const Value&)>& body) {
  const Value first = b_.Argument(offset_ + offsetof(Arguments, first_column));
  const Value end = b_.Argument(offset_ + offsetof(Arguments, end_column));
  b_.For(first, end, panel_.vectors * lanes_, [&](const Value& column) {
    column_ = column;
    const auto mask = [&](int skipped, int lanes) {
      return panel_.is_ragged ? b_.FirstLanes(end - column - skipped, lanes) : Value();
    };
    masks_ = Each([&](int i) { return mask(i * lanes_, lanes_); });
    whole_mask_ = mask(0, panel_.vectors * lanes_);
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      const Step& step = program_.steps[i];
      Coefficients& k = coefficients_[i];
      if (step.op == Op::kLoad && step.reach != Reach::kElements) k.loaded = LoadReals(step, k.operand);
      for (int first_entry = 0; step.op == Op::kLookUp && first_entry <= UINT8_MAX; first_entry += 64) {
        k.loaded.push_back((k.operand + first_entry).Load(64));
      }
    }
    body(column - first);
  });
  if (!program_.finds_range) return;
  const Pointer range = b_.PointerArgument(offset_ + offsetof(Arguments, range), kF32);
  range.Store(Min(range.Load(), Reduce(lowest_->Get(), Min)));
  (range + 1).Store(Max((range + 1).Load(), Reduce(highest_->Get(), Max)));
}

ProgramWriter::Vectors ProgramWriter::PrepareScaling(const Vectors& column_sums) {
  const SumScaling& scaling = program_.scaling;
  const size_t at = offset_ + offsetof(Arguments, sums);
  const auto list = [&](size_t member, Scalar element, Reach reach, int if_absent) {
    if (reach != Reach::kAbsent) return Load(b_.PointerArgument(at + member, element), reach);
    return Vectors(panel_.vectors, b_.Constant({element, lanes_}, if_absent));
  };
  const Vectors zeros = list(offsetof(SumArguments, b_zeros), kI8, scaling.b_zeros, 0);
  const Vectors scales = list(offsetof(SumArguments, b_scales), kF32, scaling.b_scales, 1);
  const Vectors bias = list(offsetof(SumArguments, bias), scaling.is_exact ? kI32 : kF32, scaling.bias, 0);
  const Value a_zero = b_.Argument(at + offsetof(SumArguments, a_zero), kI32);
  const Value a_scale = b_.Argument(at + offsetof(SumArguments, a_scale), kF32);
  const Value divisor = b_.Argument(at + offsetof(SumArguments, divisor), kF32);
  const Value flip = Cast(b_.Argument(at + offsetof(SumArguments, b_flip), kI32), kI8);
  b_zeros_ = Each([&](int i) { return Cast(zeros[i] ^ flip, kI32); });
  factors_ =
      Each([&](int i) { return scaling.is_exact ? scales[i] * a_scale / divisor : scales[i] * (a_scale / divisor); });
  if (!scaling.is_exact) biases_ = Each([&](int i) { return bias[i] * (1 / divisor); });
  return Each([&](int i) { return (scaling.is_exact ? bias[i] : Value(0)) - column_sums[i] * a_zero; });
}

void ProgramWriter::WriteRow(const Value& row, const Vectors& sums) {
  const Pointer result = ResultRow(row);
  const auto store = [&](const Vectors& vectors) {
    for (int i = 0; i < panel_.vectors; ++i) (result + i * lanes_).Store(vectors[i], masks_[i]);
  };
  if (program_.result == kI32) return store(Centred(row, sums));

  const bool gives_bytes = program_.result == kU8 || program_.result == kI8;
  std::vector<Vectors> values;
  if (!sums.empty()) {
    const Vectors centred = Centred(row, sums);
    values.push_back(Each([&](int i) {
      const Value sum = Cast(centred[i], kF32);
      return biases_.empty() ? sum * factors_[i] : MulAdd(sum, factors_[i], biases_[i]);
    }));
  }
  for (size_t i = values.size(); i < program_.steps.size() - (gives_bytes ? 1 : 0); ++i) {
    values.push_back(Compute(program_.steps[i], coefficients_[i], values, row));
  }
  if (program_.finds_range) WidenRange(values.back());
  if (program_.result == kF32) store(values.back());
  if (!gives_bytes) return;
  const Step& last = program_.steps.back();
  const Coefficients& k = coefficients_.back();
  result.Store(last.op == Op::kLookUp ? LookUp(k, values[last.x])
                                      : RoundToBytes(values[last.x], Cast(k.c, kI32), program_.result),
               whole_mask_);
}

void ProgramWriter::PrefetchRow(const Value& row) const {
  const auto prefetch = [&](const Pointer& first) {
    for (int i = 0; i < panel_.vectors * lanes_; i += 64 / SizeOf(first.element())) (first + i).Prefetch();
  };
  prefetch(ResultRow(row));
  for (size_t i = 0; i < program_.steps.size(); ++i) {
    if (program_.steps[i].reach != Reach::kElements) continue;
    prefetch(RowOf(coefficients_[i].operand, offsetof(Arguments, operand_stride), row));
  }
}

// In the panel at hand. `stride` is the member of the arguments that holds it.
Pointer ProgramWriter::RowOf(const Pointer& matrix, size_t stride, const Value& row) const {
  const Value step = b_.Argument(offset_ + stride);
  return matrix + (b_.Argument(offset_ + offsetof(Arguments, first_row)) * step + column_) + row * step;
}

Pointer ProgramWriter::ResultRow(const Value& row) const {
  return RowOf(b_.PointerArgument(offset_ + offsetof(Arguments, result), program_.result),
               offsetof(Arguments, result_stride), row);
}

ProgramWriter::Vectors ProgramWriter::Each(const std::function<Value(int)>& make) const {
  Vectors vectors(panel_.vectors);
  for (int i = 0; i < panel_.vectors; ++i) vectors[i] = make(i);
  return vectors;
}

ProgramWriter::Vectors ProgramWriter::Load(const Pointer& operand, Reach reach, const Value& row) const {
  if (reach == Reach::kOne) return Vectors(panel_.vectors, Broadcast(operand.Load(), lanes_));
  Pointer first = operand + column_;
  if (reach == Reach::kImageColumns) first = first + b_.Argument(offset_ + offsetof(Arguments, image_offset));
  if (reach == Reach::kElements) first = RowOf(operand, offsetof(Arguments, operand_stride), row);
  return Each([&](int i) { return (first + i * lanes_).Load(lanes_, masks_[i]); });
}

ProgramWriter::Vectors ProgramWriter::LoadReals(const Step& step, const Pointer& operand, const Value& row) const {
  const Vectors stored = Load(operand, step.reach, row);
  return Each([&](int i) { return step.element == kF32 ? stored[i] : Cast(Cast(stored[i], kI32), kF32); });
}

ProgramWriter::Vectors ProgramWriter::Centred(const Value& row, const Vectors& sums) const {
  if (program_.scaling.b_zeros == Reach::kAbsent) return sums;
  const Value row_sum = (b_.PointerArgument(offset_ + offsetof(Arguments, sums.row_sums), kI32) + row).Load();
  return Each([&](int i) { return sums[i] - b_zeros_[i] * row_sum; });
}

Value ProgramWriter::LookUp(const Coefficients& k, const Vectors& x) const {
  return LookUpBytes(k.loaded, RoundToBytes(x, Cast(k.c, kI32), kU8));
}

ProgramWriter::Vectors ProgramWriter::Compute(const Step& step, const Coefficients& k, std::span<const Vectors> values,
                                              const Value& row) const {
  if (step.op == Op::kLoad) return step.reach == Reach::kElements ? LoadReals(step, k.operand, row) : k.loaded;
  if (step.op == Op::kLookUp) {
    const Value bytes = LookUp(k, values[step.x]);
    return Each([&](int i) { return Cast(Cast(Slice(bytes, i * lanes_, lanes_), kI32), kF32); });
  }
  return Each([&](int i) {
    const Value& x = values[step.x][i];
    const Value& y = values[step.y][i];
    switch (step.op) {
      case Op::kAffine:
        return MulAdd(x, k.a, k.c);
      case Op::kSum:
        return MulAdd(x, k.a, MulAdd(y, k.b, k.c));
      case Op::kProduct:
        return x * y;
      case Op::kDivide:
        return x / k.a;
      case Op::kActivate:
        return Activate(x, step.activation, k.a, k.b);
      default:
        return RoundBetween(x, k.a, k.b);
    }
  });
}

void ProgramWriter::WidenRange(const Vectors& reals) const {
  for (int i = 0; i < panel_.vectors; ++i) {
    const Value x = panel_.is_ragged ? Select(masks_[i], reals[i], 0) : reals[i];
    lowest_->Set(Min(lowest_->Get(), x));
    highest_->Set(Max(highest_->Get(), x));
  }
}

void Generate(Builder& b, const ByteMapCode& code) {
  ProgramWriter program(b, code.program, code.panel, 0);
  program.ForPanels([&](const Value&) { b.For(b.begin(), b.end(), [&](const Value& row) { program.WriteRow(row); }); });
}

}  // namespace upflow::cpu
