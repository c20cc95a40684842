#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/quantized/byte_kernels.h"
#include "backends/cpu/compiler/quantized/program_writer.h"

namespace upflow::cpu {

void Generate(Builder& b, const ByteDepthwiseCode& code) {
  using enum Scalar;
  using Arguments = ByteDepthwiseArguments;
  const int lanes = b.target().float_lanes();
  const int vectors = code.panel.vectors;
  const Value taps = code.unrolled_taps > 0 ? b.Int(code.unrolled_taps) : b.Argument(offsetof(Arguments, taps));
  const Pointer tap_offsets = b.PointerArgument(offsetof(Arguments, tap_offsets), kI64);
  ProgramWriter program(b, code.program, code.panel, offsetof(Arguments, program));
  program.ForPanels([&](const Value& column) {
    const Value channel = b.Argument(offsetof(Arguments, program.first_column)) + column;
    const Pointer weights = b.PointerArgument(offsetof(Arguments, weights), kI32) + channel * (taps + 1);
    const auto row_of_weights = [&](const Value& row) {
      std::vector<Value> loaded(vectors);
      for (int i = 0; i < vectors; ++i) loaded[i] = (weights + ((taps + 1) * i + row) * lanes).Load(lanes);
      return loaded;
    };
    const std::vector<Value> starts = program.PrepareScaling(row_of_weights(0));
    const bool weights_stay = 2 * code.unrolled_taps * vectors <= b.target().vector_registers;
    std::vector<Value> offsets;
    std::vector<std::vector<Value>> kept;
    for (int tap = 0; tap < code.unrolled_taps; ++tap) {
      offsets.push_back((tap_offsets + tap).Load());
      if (weights_stay) kept.push_back(row_of_weights(tap + 1));
    }

    b.For(b.begin(), b.end(), [&](const Value& pixel) {
      const Pointer window = b.PointerArgument(offsetof(Arguments, groups), kI32) +
                             (pixel * b.Argument(offsetof(Arguments, pixel_stride)) + channel);
      std::vector<Variable> sums;
      sums.reserve(vectors);
      for (int i = 0; i < vectors; ++i) sums.push_back(b.Declare(starts[i]));
      const auto add_tap = [&](const Value& offset, const std::vector<Value>& factors) {
        for (int i = 0; i < vectors; ++i) {
          const Value groups = (window + offset + i * lanes).Load(lanes);
          sums[i].Set((code.group == 4 ? AddByteDots : AddPairDots)(sums[i].Get(), groups, factors[i]));
        }
      };
      for (int tap = 0; tap < code.unrolled_taps; ++tap) {
        add_tap(offsets[tap], weights_stay ? kept[tap] : row_of_weights(tap + 1));
      }
      if (code.unrolled_taps == 0) {
        b.For(0, taps, [&](const Value& tap) { add_tap((tap_offsets + tap).Load(), row_of_weights(tap + 1)); });
      }
      std::vector<Value> totals(vectors);
      for (int i = 0; i < vectors; ++i) totals[i] = sums[i].Get();
      program.WriteRow(pixel, totals);
    });
  });
}

}  // namespace upflow::cpu
