#include <cmath>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/byte_vectors.h"
#include "backends/cpu/compiler/quantized/byte_kernels.h"
#include "backends/cpu/compiler/vector_math.h"

namespace upflow::cpu {

void Generate(Builder& b, const ByteSoftmaxCode& code) {
  using enum Scalar;
  using Arguments = ByteSoftmaxArguments;
  constexpr int kPackedVectors = 4;  // Whose bytes fill one.
  const int lanes = b.target().float_lanes();
  const Value columns = b.Argument(offsetof(Arguments, columns));
  const Pointer powers = b.PointerArgument(offsetof(Arguments, powers), kF32);
  const Value scale = b.Argument(offsetof(Arguments, scale), kF32);
  const Value zero_point = b.Argument(offsetof(Arguments, zero_point), kF32);
  const Value result_zero_point = b.Argument(offsetof(Arguments, result_zero_point), kI32);
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const Pointer scores = b.PointerArgument(offsetof(Arguments, scores), code.scores) + row * columns;
    const Pointer mask =
        b.PointerArgument(offsetof(Arguments, mask), kF32) + row * b.Argument(offsetof(Arguments, mask_stride));
    const Variable highest = b.Declare(b.Constant({kF32, lanes}, -INFINITY));
    b.ForVectors(0, columns, lanes, [&](const Value& i, const Value& inside) {
      Value real = (Cast(Cast((scores + i).Load(lanes, inside), kI32), kF32) - zero_point) * scale;
      if (code.has_mask) real = real + (mask + i).Load(lanes, inside);
      if (!inside.empty()) real = Select(inside, real, -INFINITY);
      (powers + i).Store(real);
      highest.Set(Max(highest.Get(), real));
    });

    const Value shift = Reduce(highest.Get(), Max);
    const Variable sum = b.Declare(b.Constant({kF32, lanes}, 0));
    b.For(0, columns, lanes, [&](const Value& i) {
      const Value power = ExpOfNonPositive((powers + i).Load(lanes) - shift);
      (powers + i).Store(power);
      sum.Set(sum.Get() + power);
    });

    const Value factor = 1 / (ReduceSum(sum.Get()) * b.Argument(offsetof(Arguments, result_scale), kF32));
    const Pointer result = b.PointerArgument(offsetof(Arguments, result), code.result) + row * columns;
    const auto finish = [&](const Value& first, int vectors, const Value& inside) {
      std::vector<Value> steps(vectors);
      for (int i = 0; i < vectors; ++i) {
        steps[i] = (powers + first + i * lanes).Load(lanes) * factor;
        if (code.clears_nans) steps[i] = Select(steps[i] > 0, steps[i], 0);
      }
      (result + first).Store(RoundToBytes(steps, result_zero_point, code.result), inside);
    };
    const Value packed = columns & -(kPackedVectors * lanes);
    b.For(0, packed, kPackedVectors * lanes, [&](const Value& i) { finish(i, kPackedVectors, {}); });
    b.ForVectors(packed, columns, lanes, [&](const Value& i, const Value& inside) { finish(i, 1, inside); });
  });
}

}  // namespace upflow::cpu
