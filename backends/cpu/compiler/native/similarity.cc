#include "backends/cpu/compiler/native/similarity.h"

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/vector_math.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using enum SimilarityCode::Kind;

Value Finish(Builder& b, SimilarityCode::Kind kind, const Value& sum) {
  if (kind == kSquaredDistance) return sum;
  if (kind == kDistance) return Sqrt(sum);
  const Value x = MulAdd(sum, b.Argument(offsetof(SimilarityArguments, scale), kF32),
                         b.Argument(offsetof(SimilarityArguments, offset), kF32));
  if (kind == kSigmoid) return Tanh(x);
  // Far vectors give zero, since subnormal numbers would slow every sum that they enter.
  if (kind == kRadial) return ExpOfNonPositive(x);
  const Variable power = b.Declare(b.Constant(x.type(), 1));
  b.For(0, b.Argument(offsetof(SimilarityArguments, degree)), [&](const Value&) { power.Set(power.Get() * x); });
  return power.Get();
}

}  // namespace

void Generate(Builder& b, const SimilarityCode& code) {
  const int width = SimilarityPanelWidth(b.target());
  const auto floats = [&](size_t member) { return b.PointerArgument(member, kF32); };
  const Value features = b.Argument(offsetof(SimilarityArguments, features));
  const Value vectors = b.Argument(offsetof(SimilarityArguments, vectors));
  b.ForVectors(0, vectors, width, [&](const Value& first, const Value& mask) {
    const Pointer panel = floats(offsetof(SimilarityArguments, panels)) + first * features;
    b.For(b.begin(), b.end(), [&](const Value& row) {
      const Pointer own = floats(offsetof(SimilarityArguments, rows)) + row * features;
      const Variable sum = b.Declare(b.Constant({kF32, width}, 0));
      b.For(0, features, [&](const Value& feature) {
        const Value x = (own + feature).Load();
        const Value y = (panel + feature * width).Load(width);
        sum.Set(code.kind < kRadial ? MulAdd(x, y, sum.Get()) : MulAdd(x - y, x - y, sum.Get()));
      });
      (floats(offsetof(SimilarityArguments, result)) + row * vectors + first)
          .Store(Finish(b, code.kind, sum.Get()), mask);
    });
  });
}

void Generate(Builder& b, const WeightedSumCode& /*code*/) {
  using Arguments = WeightedSumArguments;
  const int lanes = b.target().float_lanes();
  const Pointer coefficients = b.PointerArgument(offsetof(Arguments, coefficients), kF64);
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const Pointer terms =
        b.PointerArgument(offsetof(Arguments, terms), kF32) + row * b.Argument(offsetof(Arguments, terms_stride));
    const Variable sum = b.Declare(b.Constant({kF64, lanes}, 0));
    b.ForVectors(0, b.Argument(offsetof(Arguments, count)), lanes, [&](const Value& at, const Value& mask) {
      sum.Set(MulAdd(Cast((terms + at).Load(lanes, mask), kF64), (coefficients + at).Load(lanes, mask), sum.Get()));
    });
    const Pointer total =
        b.PointerArgument(offsetof(Arguments, totals), kF64) + row * b.Argument(offsetof(Arguments, totals_stride));
    total.Store(total.Load() + ReduceSum(sum.Get()));
  });
}

}  // namespace upflow::cpu
