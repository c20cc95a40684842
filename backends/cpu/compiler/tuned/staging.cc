#include "backends/cpu/compiler/tuned/staging.h"

#include "backends/cpu/compiler/builder.h"

namespace upflow::cpu {

void Generate(Builder& b, const CastCode& code) {
  const int lanes = b.target().float_lanes();
  const Pointer from = b.PointerArgument(offsetof(CastArguments, from), code.from);
  const Pointer to = b.PointerArgument(offsetof(CastArguments, to), code.to);
  b.ForVectors(b.begin(), b.end(), lanes, [&](const Value& i, const Value& mask) {
    (to + i).Store(Cast((from + i).Load(lanes, mask), code.to), mask);
  });
}

void Generate(Builder& b, const ScaleColumnsCode& code) {
  using Arguments = ScaleColumnsArguments;
  const int lanes = b.target().float_lanes();
  const Value columns = b.Argument(offsetof(Arguments, columns));
  const Value first_column = b.Argument(offsetof(Arguments, first_column));
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const Pointer from = b.PointerArgument(offsetof(Arguments, from), Scalar::kF32) + row * columns;
    const Pointer to =
        b.PointerArgument(offsetof(Arguments, to), Scalar::kF32) + row * b.Argument(offsetof(Arguments, to_stride));
    b.ForVectors(0, columns, lanes, [&](const Value& i, const Value& mask) {
      const auto parameter = [&](size_t offset) {
        return (b.PointerArgument(offset, Scalar::kF32) + first_column + i).Load(lanes, mask);
      };
      const Value x = (from + i).Load(lanes, mask);
      const Value factor = parameter(offsetof(Arguments, factors));
      if (!code.normalizes) return (to + i).Store(x * factor, mask);
      const Value y =
          MulAdd(x - parameter(offsetof(Arguments, centers)), factor, parameter(offsetof(Arguments, biases)));
      (to + i).Store(Max(y, b.Argument(offsetof(Arguments, lowest), Scalar::kF32)), mask);
    });
  });
}

}  // namespace upflow::cpu
