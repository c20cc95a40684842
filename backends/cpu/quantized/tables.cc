#include "backends/cpu/quantized/tables.h"

#include <algorithm>

namespace upflow::cpu {
namespace {

using Op = Step::Op;

bool IsByte(const Step& step) {
  return step.op == Op::kRound || (step.op == Op::kLoad && step.element != Scalar::kF32);
}
bool IsBinary(const Step& step) { return step.op == Op::kSum || step.op == Op::kProduct; }

bool Reads(const Step& step, size_t first, size_t end) {
  if (step.op == Op::kLoad || step.op == Op::kSums) return false;
  return (step.x >= first && step.x < end) || (IsBinary(step) && step.y >= first && step.y < end);
}

// The last step of the longest run after `first` that is worth a table, or 0.
size_t EndOfFunction(const std::vector<Step>& steps, size_t first) {
  size_t last = 0;
  bool is_costly = false;
  for (size_t i = first + 1; i < steps.size() && steps[i].op != Op::kLoad && !Reads(steps[i], 0, first); ++i) {
    is_costly |=
        steps[i].op == Op::kProduct || (steps[i].op == Op::kActivate && steps[i].activation != Activation::kClamp);
    const auto reads_inside = [&](const Step& later) { return Reads(later, first, i); };
    if (is_costly && steps[i].op == Op::kRound && std::none_of(steps.begin() + i + 1, steps.end(), reads_inside))
      last = i;
  }
  return last;
}

// Appends step `index` of `from`, and notes its new number.
void Copy(const BoundProgram& from, size_t index, BoundProgram& to, std::vector<uint8_t>& numbers) {
  Step step = from.code.steps[index];
  step.x = numbers[step.x];
  step.y = IsBinary(step) ? numbers[step.y] : 0;
  numbers[index] = to.Add(step, from.arguments[index], from.operands[index]);
}

}  // namespace

std::vector<BoundProgram> Tabulate(BoundProgram& program) {
  const std::vector<Step>& steps = program.code.steps;
  BoundProgram rest{.code = program.code};
  rest.code.steps.clear();
  std::vector<BoundProgram> tables;
  std::vector<uint8_t> numbers(steps.size());
  for (size_t first = 0; first < steps.size(); ++first) {
    const size_t last = IsByte(steps[first]) ? EndOfFunction(steps, first) : 0;
    const bool is_load = steps[first].op == Op::kLoad;
    if (last == 0 || is_load) Copy(program, first, rest, numbers);
    if (last == 0) continue;

    const float lowest = !is_load ? program.arguments[first].a : steps[first].element == Scalar::kI8 ? INT8_MIN : 0;
    BoundProgram& table = tables.emplace_back();
    std::vector<uint8_t> in_table(steps.size());
    table.Add({.op = Op::kLoad, .element = Scalar::kU8, .reach = Reach::kElements});
    in_table[first] = table.Add({.op = Op::kAffine}, {.c = lowest});
    for (size_t i = first + 1; i <= last; ++i) Copy(program, i, table, in_table);

    // A table that gives the result holds its very bytes; any other counts from its lowest value.
    const bool is_result = last + 1 == steps.size() && program.code.result != Scalar::kF32;
    table.code.result = is_result ? program.code.result : Scalar::kU8;
    if (!is_result) table.arguments.back().c = -program.arguments[last].a;
    const uint8_t index = numbers[is_load ? first : steps[first].x];
    numbers[last] = rest.Add({.op = Op::kLookUp, .x = index, .element = table.code.result}, {.c = -lowest});
    if (!is_result) numbers[last] = rest.Add({.op = Op::kAffine, .x = numbers[last]}, {.c = program.arguments[last].a});
    first = last;
  }
  program = std::move(rest);
  return tables;
}

}  // namespace upflow::cpu
