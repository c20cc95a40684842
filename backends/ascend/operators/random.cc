// A node with a seed draws new numbers at each launch, and the same series of them after each load. They are the
// card's own, and not those of another device.

#include "graph/ops/random/random.h"

#include <numbers>

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"

namespace upflow::ascend {
namespace {

// Numbers are drawn in at least float32, and rounded once.
Array Room(const Op& op, DType dtype) {
  return op.builder().Temporary(dtype == DType::kFloat64 ? dtype : DType::kFloat32, {CountOf(op.dims())});
}

// In [0, 1).
Array Uniform(const ops::Random& random, const Op& op, DType dtype) {
  Array y = Room(op, dtype);
  op.builder().Call(UF_ACLNN(InplaceUniform), {Out{y}, 0.0, 1.0, NextSeed{random.seed}, /*offset=*/0});
  return y;
}

// By Box and Muller's method where the chip has no call.
Array StandardNormal(const ops::Random& random, const Op& op) {
  if (!op.builder().Has(UF_ACLNN(InplaceNormal))) {
    const Array radius = Sqrt(Log(-Uniform(random, op, op.dtype()) + 1.0) * -2.0);
    return radius * Apply({UF_ACLNN(Cos), kFloats}, {Uniform(random, op, op.dtype()) * (2 * std::numbers::pi)});
  }
  Array y = Room(op, op.dtype());
  op.builder().Call(UF_ACLNN(InplaceNormal), {Out{y}, 0.0, 1.0, NextSeed{random.seed}, /*offset=*/0});
  return y;
}

Array Affine(const Array& x, double scale, double shift) {
  const Array scaled = scale == 1 ? x : x * scale;
  return shift == 0 ? scaled : scaled + shift;
}

Result<Array> RandomNormal(const ops::Random& random, const Op& op) {
  return Affine(StandardNormal(random, op), random.scale, random.mean);
}

Result<Array> RandomUniform(const ops::Random& random, const Op& op) {
  const Array y = Cast(Affine(Uniform(random, op, op.dtype()), random.high - random.low, random.low), op.dtype());
  // Rounding must not close the interval.
  return Where(Equal(y, Like(y, random.high)), Like(y, random.low), y);
}

Result<Array> Bernoulli(const ops::Random& random, const Op& op) {
  return Less(Uniform(random, op, op[0].dtype), Widened(Flatten(op[0])));
}

Result<Array> Multinomial(const ops::Random& random, const Op& op) {
  Builder& builder = op.builder();
  if (op[0].count() == 0 || !builder.chip().has_infinity) {
    return Unsupported("the {} could not tell that its logits are no distribution", builder.chip().name);
  }
  const Array weights = Softmax(Widened(op[0]), 1);
  const Array is_nan = Flatten(Cast(NotEqual(weights, weights), DType::kInt64));
  Store(Reduce(Reduction::kMax, is_nan, {0}), builder.Expect({BoundsCheck::Of::kBadLogits}).highest);
  Array y = builder.Temporary(DType::kInt64, op.dims());
  builder.Call(UF_ACLNN(Multinomial),
               {weights, random.samples, /*replacement=*/true, NextSeed{random.seed}, /*offset=*/0, Out{y}});
  return y;
}

constexpr Operator kOperators[] = {
    {"RandomNormal", Parsed<RandomNormal>},   {"RandomNormalLike", Parsed<RandomNormal>},
    {"RandomUniform", Parsed<RandomUniform>}, {"RandomUniformLike", Parsed<RandomUniform>},
    {"Bernoulli", Parsed<Bernoulli>},         {"Multinomial", Parsed<Multinomial>},
};

}  // namespace

std::span<const Operator> RandomOperators() { return kOperators; }

}  // namespace upflow::ascend
