#include "backends/cpu/compiler/tuned/convert.h"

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

}  // namespace upflow::cpu
