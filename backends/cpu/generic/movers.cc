#include "backends/cpu/generic/movers.h"

#include <algorithm>

namespace upflow::cpu {

Copier::Copier(LoweringContext& context, DType dtype, bool may_transpose) : dtype_(dtype) {
  FormulaBuilder f;
  f.Write(f.Read(BitsType(dtype)));
  plain_ = context.Compile(f);
  if (may_transpose && SizeOf(dtype) == 4) {
    transposing_ = {.code = context.Code(Transposition()), .loops = Routine::Loops::kTransposes, .cost = 10};
  }
}

void Copier::Add(Schedule& schedule, const View& from, const View& to) const {
  if (transposing_ && from.dims == to.dims && InnermostAxis(from) != InnermostAxis(to)) {
    schedule.Add(*transposing_, {to, from});
  } else {
    schedule.Add(plain_, {from, to});
  }
}

bool MixesLayouts(const LoweringContext& context) {
  const Node& node = context.node();
  return std::any_of(node.inputs.begin(), node.inputs.end(), [&](ValueId input) {
    return input != kNoValue && context.graph().type(input).rank() == context.output(0).rank() &&
           context.layout(input) != context.layout(node.outputs[0]);
  });
}

Routine FetchRoutine(LoweringContext& context, DType dtype, bool per_column) {
  FormulaBuilder f;
  const Term offset = f.Read(DType::kInt64, per_column ? Access::kDense : Access::kRepeated);
  f.Write(f.ReadAt(offset, BitsType(dtype), per_column ? Access::kAny : Access::kDense));
  return context.Compile(f);
}

size_t InnermostAxis(const View& view) {
  size_t innermost = view.rank();
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.dims[axis] == 1) continue;
    if (innermost == view.rank() || std::abs(view.strides[axis]) < std::abs(view.strides[innermost])) innermost = axis;
  }
  return innermost;
}

}  // namespace upflow::cpu
