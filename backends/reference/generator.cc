// Operators that make a tensor from a few numbers. Shape and Size get here only where shape arithmetic cannot follow.

#include <algorithm>

#include "backends/reference/elements.h"
#include "backends/reference/families.h"

namespace upflow::reference {
namespace {

Status ConstantOfShape(Call& call) {
  if (!call.attributes().Has("value")) {
    FillWithZeros(call.output(0));
    return Ok();
  }
  UF_ASSIGN_OR_RETURN(const Tensor value, call.attributes().TensorValue("value"));
  FillWith(value, call.output(0));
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

Status EyeLike(Call& call) {
  UF_ASSIGN_OR_RETURN(const int64_t k, call.attributes().Int("k", 0));
  const int64_t columns = call.output(0).dims()[1];
  Ints values(call.output(0).count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = i % columns - i / columns == k ? 1 : 0;
  call.StoreOutput(0, values);
  return Ok();
}

Status Shape(Call& call) {
  const ExtentsView dims = call.input(0).dims();
  UF_ASSIGN_OR_RETURN(const int64_t start, call.attributes().Int("start", 0));
  const int64_t first = start < 0 ? std::max<int64_t>(start + std::ssize(dims), 0) : start;
  call.StoreOutput(0, dims.subspan(first, call.output(0).count()));
  return Ok();
}

Status Size(Call& call) {
  call.StoreOutput(0, Ints{call.input(0).count()});
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"ConstantOfShape", ConstantOfShape}, {"EyeLike", EyeLike}, {"Range", Range}, {"Shape", Shape}, {"Size", Size},
};

}  // namespace

std::span<const KernelDef> GeneratorKernels() { return kKernels; }

}  // namespace upflow::reference
