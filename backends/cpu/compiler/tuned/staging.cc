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

void Generate(Builder& b, const ScaleColumnsCode& /*code*/) {
  using Arguments = ScaleColumnsArguments;
  const int lanes = b.target().float_lanes();
  const Value columns = b.Argument(offsetof(Arguments, columns));
  const Pointer factors = b.PointerArgument(offsetof(Arguments, factors), Scalar::kF32);
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const Pointer from = b.PointerArgument(offsetof(Arguments, from), Scalar::kF32) + row * columns;
    const Pointer to = b.PointerArgument(offsetof(Arguments, to), Scalar::kF32) + row * columns;
    b.ForVectors(0, columns, lanes, [&](const Value& i, const Value& mask) {
      (to + i).Store((from + i).Load(lanes, mask) * (factors + i).Load(lanes, mask), mask);
    });
  });
}

}  // namespace upflow::cpu
