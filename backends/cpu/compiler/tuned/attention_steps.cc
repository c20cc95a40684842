#include "backends/cpu/compiler/tuned/attention_steps.h"

#include <cmath>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/vector_math.h"

namespace upflow::cpu {

using enum Scalar;

void Generate(Builder& b, const TransposeToPanelCode& /*code*/) {
  using Arguments = TransposeToPanelArguments;
  const int lanes = b.target().float_lanes();
  const Pointer source = b.PointerArgument(offsetof(Arguments, source), kF32);
  const Value stride = b.Argument(offsetof(Arguments, source_stride));
  const Value last_query = b.Argument(offsetof(Arguments, queries)) - 1;
  const Pointer panel = b.PointerArgument(offsetof(Arguments, panel), kF32);
  const Value width = b.Argument(offsetof(Arguments, width));
  b.For(0, width, lanes, [&](const Value& query) {
    b.For(b.begin(), b.end(), lanes, [&](const Value& i) {
      const Value mask = b.FirstLanes(b.end() - i, lanes);
      std::vector<Value> block(lanes);
      for (int row = 0; row < lanes; ++row) {
        block[row] = (source + Min(query + row, last_query) * stride + i).Load(lanes, mask);
      }
      Transpose(block);
      Pointer destination = panel + i * width + query;
      for (const Value& row : block) {
        destination.Store(row);
        destination = destination + width;
      }
    });
  });
}

void Generate(Builder& b, const PanelSoftmaxCode& code) {
  const int lanes = b.target().float_lanes();
  const Pointer panel = b.PointerArgument(offsetof(PanelSoftmaxArguments, panel), kF32);
  const Type row_type{kF32, code.vectors * lanes};
  const auto for_rows = [&](const std::function<void(const Pointer& row, const Value& scores)>& body) {
    b.For(b.begin(), b.end(), [&](const Value& i) {
      const Pointer row = panel + i * row_type.lanes;
      body(row, row.Load(row_type.lanes));
    });
  };

  const Variable largest = b.Declare(b.Constant(row_type, -INFINITY));
  for_rows([&](const Pointer&, const Value& scores) { largest.Set(Max(largest.Get(), scores)); });
  const Variable sum = b.Declare(b.Constant(row_type, 0));
  for_rows([&](const Pointer& row, const Value& scores) {
    const Value weights = ExpOfNonPositive(scores - largest.Get());
    sum.Set(sum.Get() + weights);
    row.Store(weights);
  });
  const Value scale = 1 / sum.Get();
  // Subnormal probabilities change no result, and would slow the product that follows on many processors.
  const Value least = sum.Get() * 0x1p-126;
  for_rows([&](const Pointer& row, const Value& weights) {
    const Value kept = code.nan_to_zero ? weights >= least : ~(weights < least);
    row.Store(Select(kept, weights * scale, 0));
  });
}

}  // namespace upflow::cpu
