#include <algorithm>
#include <limits>

#include "backends/cpu/compiler/generic/convert.h"
#include "backends/cpu/compiler/generic/operators.h"
#include "backends/cpu/compiler/generic/tile_access.h"

namespace upflow::cpu {
namespace {

using Combiner = Value (*)(const Value&, const Value&);

Combiner CombinerOf(Formula::Combine combine) {
  constexpr Combiner kCombiners[] = {operator+, operator*, Maximum, Minimum};
  return kCombiners[static_cast<int>(combine)];
}

Value NeutralElement(Formula::Combine combine, Scalar scalar) {
  if (combine == Formula::Combine::kSum) return 0;
  if (combine == Formula::Combine::kProduct) return 1;
  const bool is_max = combine == Formula::Combine::kMax;
  if (IsFloat(scalar)) return (is_max ? -1 : 1) * std::numeric_limits<double>::infinity();
  const int64_t lowest = IsSigned(scalar) ? INT64_MIN >> (64 - 8 * SizeOf(scalar)) : 0;
  return is_max ? lowest : ~lowest;
}

// The elements that the code is at.
struct Cursor {
  std::vector<Value> offsets;  // Of the first lane, for each operand.
  int lanes = 1;
  Value mask;
};

class FormulaWriter {
 public:
  FormulaWriter(Builder& b, const Formula& formula)
      : b_(b),
        formula_(formula),
        instructions_(formula.instructions),
        lanes_(formula.in_order ? 1 : b.target().float_lanes()),
        columns_(b.Argument(offsetof(Tile, columns))),
        values_(instructions_.size()) {
    for (const Instruction& instruction : instructions_) {
      operand_of_instruction_.push_back(operands_.size());
      if (!instruction.takes_operand()) continue;
      TileOperand& operand = operands_.emplace_back(b, operands_.size(), ScalarOf(instruction.dtype));
      if (instruction.access != Access::kAny)
        operand.column_stride = b.Int(instruction.access == Access::kDense ? 1 : 0);
    }
  }

  void Write() {
    const size_t fold = std::find_if(instructions_.begin(), instructions_.end(),
                                     [](const Instruction& instruction) { return instruction.op == "Fold"; }) -
                        instructions_.begin();
    b_.For(b_.begin(), b_.end(), [&](const Value& row) {
      Cursor start;
      for (const TileOperand& operand : operands_) start.offsets.push_back(operand.origin + row * operand.row_stride);
      if (fold == instructions_.size()) {
        ForColumns(start, [&](const Cursor& at) { Run(0, fold, at); });
      } else if (formula_.folds_columns) {
        FoldRow(fold, start);
      } else {
        FoldColumns(fold, start);
      }
    });
  }

 private:
  using Body = std::function<void(const Cursor&)>;

  // Where LLVM would have to spell out a masked access lane by lane, a scalar loop is less code and no slower.
  bool CanMask() const {
    const auto is_wide = [](const TileOperand& operand) { return SizeOf(operand.data.element()) >= 4; };
    return b_.target().isa == Isa::kAvx512 ||
           (b_.target().has_masked_access() && std::all_of(operands_.begin(), operands_.end(), is_wide));
  }

  Cursor At(const Cursor& start, const Value& column, int lanes, const Value& mask) const {
    Cursor at{start.offsets, lanes, mask};
    for (size_t i = 0; i < operands_.size(); ++i) at.offsets[i] = at.offsets[i] + column * operands_[i].column_stride;
    return at;
  }

  // `first` is a whole number of vectors.
  void ForColumns(const Cursor& start, const Body& body, const Value& first = 0) {
    const auto visit = [&](const Value& column, int lanes, const Value& mask) { body(At(start, column, lanes, mask)); };
    if (lanes_ == 1 || CanMask()) {
      return b_.ForVectors(first, columns_, lanes_, [&](const Value& i, const Value& mask) { visit(i, lanes_, mask); });
    }
    const Value whole = columns_ & -lanes_;
    b_.For(first, whole, lanes_, [&](const Value& i) { visit(i, lanes_, {}); });
    b_.For(whole, columns_, [&](const Value& i) { visit(i, 1, {}); });
  }

  void ForFoldedElements(const Cursor& start, const Body& body) {
    const Pointer starts = b_.PointerArgument(offsetof(Tile, fold_starts), Scalar::kI64);
    const Value length = b_.Argument(offsetof(Tile, fold_length));
    b_.For(0, b_.Argument(offsetof(Tile, fold_start_count)), [&](const Value& run) {
      Cursor first = start;
      std::vector<Value> strides;
      for (size_t i = 0; i < operands_.size(); ++i) {
        first.offsets[i] = first.offsets[i] + (starts + (run * kMaxOperands + i)).Load();
        strides.push_back(OffsetOf(b_, offsetof(Tile, fold_stride), i));
      }
      b_.For(0, length, [&](const Value& k) {
        Cursor at = first;
        for (size_t i = 0; i < operands_.size(); ++i) at.offsets[i] = at.offsets[i] + k * strides[i];
        body(at);
      });
    });
  }

  Variable Accumulator(size_t fold, int lanes) {
    const Scalar scalar = ScalarOf(instructions_[fold].dtype);
    return b_.Declare(b_.Constant({scalar, lanes}, NeutralElement(formula_.combine, scalar)));
  }

  Value Accumulated(size_t fold, const Variable& total, const Cursor& at) {
    Run(0, fold, at);
    return CombinerOf(formula_.combine)(total.Get(), values_[instructions_[fold].inputs[0]]);
  }

  // A short fold is mostly its loops and a long one waits for its own total, so a simple one does several vectors at
  // once.
  void FoldColumns(size_t fold, const Cursor& start) {
    constexpr size_t kLongestSimple = 6;
    const auto is_simple = [](const Instruction& instruction) {
      return instruction.takes_operand()
                 ? instruction.op == "Read" && instruction.access == Access::kDense
                 : instruction.op == "Cast" || instruction.op == "Sub" || instruction.op == "Mul";
    };
    const auto is_cheap = [&](const Instruction& instruction) {
      return instruction.takes_operand() || is_simple(instruction) || instruction.op == "Div";
    };
    Value first = 0;
    if (fold <= kLongestSimple && std::all_of(instructions_.begin(), instructions_.begin() + fold, is_simple) &&
        std::all_of(instructions_.begin() + fold + 1, instructions_.end(), is_cheap) &&
        IsFloat(ScalarOf(instructions_[fold].dtype)) && instructions_[0].dtype == DType::kFloat32) {
      const int wide = 4 * lanes_;
      first = columns_ & -wide;
      b_.For(0, first, wide, [&](const Value& column) { FoldEachLane(fold, At(start, column, wide, {})); });
    }
    ForColumns(start, [&](const Cursor& at) { FoldEachLane(fold, at); }, first);
  }

  void PrefetchAhead(const Cursor& at) {
    constexpr int kStepsAhead = 16;
    constexpr int kLineFloats = 16;
    const Pointer ahead =
        operands_[0].data + at.offsets[0] + OffsetOf(b_, offsetof(Tile, fold_stride), 0) * kStepsAhead;
    for (int lane = 0; lane < at.lanes; lane += kLineFloats) (ahead + lane).Prefetch();
  }

  void FoldEachLane(size_t fold, const Cursor& start) {
    const Variable total = Accumulator(fold, start.lanes);
    ForFoldedElements(start, [&](const Cursor& at) {
      // A reduction, whose total is float64, may walk far in steps that the hardware does not follow.
      if (at.lanes > lanes_ && instructions_[fold].dtype == DType::kFloat64) PrefetchAhead(at);
      total.Set(Accumulated(fold, total, at));
    });
    values_[fold] = total.Get();
    Run(fold + 1, instructions_.size(), start);
  }

  void FoldRow(size_t fold, const Cursor& start) {
    const Variable total = Accumulator(fold, lanes_);
    ForFoldedElements(start, [&](const Cursor& row) {
      ForColumns(row, [&](const Cursor& at) {
        const Value next = Accumulated(fold, total, at);
        const Value mask = at.lanes == lanes_ ? at.mask : b_.FirstLanes(1, lanes_);
        total.Set(mask.empty() ? next : Select(mask, next, total.Get()));
      });
    });
    values_[fold] = Reduce(total.Get(), CombinerOf(formula_.combine));
    Run(fold + 1, instructions_.size(), start);
  }

  void Run(size_t begin, size_t end, const Cursor& at) {
    for (size_t index = begin; index < end; ++index) {
      const Instruction& instruction = instructions_[index];
      std::vector<Value> inputs;
      inputs.reserve(instruction.inputs.size());
      for (const int32_t input : instruction.inputs) inputs.push_back(values_[input]);
      if (instruction.takes_operand()) {
        values_[index] = Touch(instruction, operand_of_instruction_[index], inputs, at);
      } else if (instruction.op == "Constant") {
        values_[index] = b_.Constant({ScalarOf(instruction.dtype)}, instruction.alpha);
      } else if (instruction.op == "Cast") {
        values_[index] = ConvertElement(inputs[0], instructions_[instruction.inputs[0]].dtype, instruction.dtype,
                                        instruction.alpha != 0);
      } else {
        values_[index] = ApplyOperator(b_, instruction, inputs, at.mask);
      }
    }
  }

  // A repeated operand gives a scalar, and so does all that is computed from scalars alone.
  Value Touch(const Instruction& instruction, size_t index, std::span<const Value> inputs, const Cursor& at) {
    const TileOperand& operand = operands_[index];
    const bool writes = instruction.op == "Write";
    const Cursor lanes = instruction.access == Access::kRepeated ? Cursor() : at;
    const auto spread = [&] { return b_.Iota({Scalar::kI64, lanes.lanes}) * operand.column_stride; };
    if (instruction.op == "Position") return at.offsets[index] + spread();

    Pointer address = operand.data + at.offsets[index];
    if (inputs.size() > (writes ? 1 : 0)) {
      if (inputs.back().lanes() > 1) return address.Gather(inputs.back() + spread(), at.mask);
      address = address + inputs.back();
    }
    const bool is_dense = instruction.access == Access::kDense || lanes.lanes == 1;
    if (!writes) return is_dense ? address.Load(lanes.lanes, lanes.mask) : LoadAny(address, operand.column_stride, at);
    const Value value = Broadcast(inputs[0], lanes.lanes);
    is_dense ? address.Store(value, lanes.mask) : StoreAny(value, address, operand.column_stride, at);
    return value;
  }

  Value LiveLanes(const Cursor& at) { return at.mask.empty() ? Value(at.lanes) : columns_ & (at.lanes - 1); }

  Value LoadAny(const Pointer& address, const Value& stride, const Cursor& at) {
    const Variable loaded = b_.Declare(Broadcast(address.Load(), at.lanes));
    const auto gather = [&] {
      const Pointer staging = b_.StackArray(address.element(), at.lanes);
      staging.Store(loaded.Get());
      b_.For(1, LiveLanes(at), [&](const Value& i) { (staging + i).Store((address + i * stride).Load()); });
      loaded.Set(staging.Load(at.lanes));
    };
    b_.If(stride == 1, [&] { loaded.Set(address.Load(at.lanes, at.mask)); }, [&] { b_.If(stride != 0, gather); });
    return loaded.Get();
  }

  void StoreAny(const Value& value, const Pointer& address, const Value& stride, const Cursor& at) {
    const auto scatter = [&] {
      const Pointer staging = b_.StackArray(address.element(), at.lanes);
      staging.Store(value);
      b_.For(0, LiveLanes(at), [&](const Value& i) { (address + i * stride).Store((staging + i).Load()); });
    };
    b_.If(stride == 1, [&] { address.Store(value, at.mask); }, scatter);
  }

  Builder& b_;
  const Formula& formula_;
  const std::vector<Instruction>& instructions_;
  const int lanes_;
  const Value columns_;
  std::vector<TileOperand> operands_;
  std::vector<size_t> operand_of_instruction_;
  std::vector<Value> values_;  // Of each instruction, where it was last emitted.
};

}  // namespace

void Generate(Builder& b, const Formula& formula) { FormulaWriter(b, formula).Write(); }

}  // namespace upflow::cpu
