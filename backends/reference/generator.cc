// Operators that make a tensor from a few numbers. Shape and Size get here only where shape arithmetic cannot follow.

#include "graph/ops/shape/generator.h"

#include "backends/reference/elements.h"
#include "backends/reference/families.h"
#include "graph/ops/shape/reshape.h"

namespace upflow::reference {
namespace {

Status ConstantOfShape(const ops::ConstantOfShape& op, Call& call) {
  FillWith(op.value, call.output(0));
  return Ok();
}

template <class T>
Scratch<T> Progression(T start, T delta, int64_t count) {
  Scratch<T> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = start + i * delta;
  return values;
}

Status Range(Call& call) {
  const int64_t count = call.output(0).count();
  if (IsFloat(call.output(0).dtype())) {
    call.StoreOutput(0, Progression(call.input(0).DoubleAt(0), call.input(2).DoubleAt(0), count));
  } else {
    call.StoreOutput(0, Progression(call.input(0).IntAt(0), call.input(2).IntAt(0), count));
  }
  return Ok();
}

Status EyeLike(const ops::EyeLike& op, Call& call) {
  const int64_t columns = call.output(0).dims()[1];
  Ints values(call.output(0).count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = i % columns - i / columns == op.diagonal ? 1 : 0;
  call.StoreOutput(0, values);
  return Ok();
}

Status Shape(const ops::ShapeQuery& op, Call& call) {
  const ExtentsView dims = call.input(0).dims();
  call.StoreOutput(0, dims.subspan(op.FirstAxis(std::ssize(dims)), call.output(0).count()));
  return Ok();
}

Status Size(Call& call) {
  call.StoreOutput(0, Ints{call.input(0).count()});
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"ConstantOfShape", Parsed<ConstantOfShape>},
    {"EyeLike", Parsed<EyeLike>},
    {"Range", Range},
    {"Shape", Parsed<Shape>},
    {"Size", Size},
};

}  // namespace

std::span<const KernelDef> GeneratorKernels() { return kKernels; }

}  // namespace upflow::reference
