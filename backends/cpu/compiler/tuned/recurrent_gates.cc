#include "backends/cpu/compiler/tuned/recurrent_gates.h"

#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/vector_math.h"

namespace upflow::cpu {

void Generate(Builder& b, const StateProductCode& code) {
  using Arguments = StateProductArguments;
  const int width = code.vectors * b.target().float_lanes();
  const auto floats = [&](size_t member) { return b.PointerArgument(member, Scalar::kF32); };
  const Value depth = b.Argument(offsetof(Arguments, depth));
  const Value last_panel = (b.end() - 1) / width * width;
  b.For(b.begin(), b.end(), StateProductCode::kPanels * width, [&](const Value& first) {
    std::vector<Pointer> panels;
    std::vector<Variable> sums;
    for (int i = 0; i < StateProductCode::kPanels; ++i) {
      panels.push_back(floats(offsetof(Arguments, panels)) + Min(first + i * width, last_panel) * depth);
      sums.push_back(b.Declare(b.Constant({Scalar::kF32, width}, 0)));
    }
    const Pointer state = floats(offsetof(Arguments, state));
    b.For(0, depth, [&](const Value& k) {
      const Value x = (state + k).Load();
      for (size_t i = 0; i < sums.size(); ++i)
        sums[i].Set(MulAdd(x, (panels[i] + k * width).Load(width), sums[i].Get()));
    });
    const Pointer stored = b.StackArray(Scalar::kF32, StateProductCode::kPanels * width);
    for (size_t i = 0; i < sums.size(); ++i) (stored + i * width).Store(sums[i].Get());
    const int lanes = b.target().float_lanes();
    const Pointer bias = floats(offsetof(Arguments, bias));
    const Value end = Min(first + StateProductCode::kPanels * width, b.end());
    b.ForVectors(first, end, lanes, [&](const Value& column, const Value& mask) {
      const Variable sum = b.Declare((stored + (column - first)).Load(lanes));
      b.If(~bias.IsNull(), [&] { sum.Set(sum.Get() + (bias + column).Load(lanes, mask)); });
      (floats(offsetof(Arguments, result)) + column).Store(sum.Get(), mask);
    });
  });
}

void Generate(Builder& b, const GatesCode& code) {
  using enum GatesCode::Kind;
  const int lanes = b.target().float_lanes();
  const Value units = b.Argument(offsetof(GatesArguments, units));
  b.ForVectors(b.begin(), b.end(), lanes, [&](const Value& unit, const Value& mask) {
    const auto at = [&](size_t member) { return b.PointerArgument(member, Scalar::kF32) + unit; };
    const auto from_input = [&](int gate) {
      return (at(offsetof(GatesArguments, from_input)) + units * gate).Load(lanes, mask);
    };
    const auto from_hidden = [&](int gate) {
      return (at(offsetof(GatesArguments, from_hidden)) + units * gate).Load(lanes, mask);
    };
    const auto both = [&](int gate) { return from_input(gate) + from_hidden(gate); };
    const Pointer hidden = at(offsetof(GatesArguments, hidden));
    const Pointer memory = at(offsetof(GatesArguments, memory));
    const auto update_towards = [&](const Value& candidate) {
      const Value kept = Sigmoid(both(0));
      hidden.Store(MulAdd(kept, hidden.Load(lanes, mask), (1 - kept) * candidate), mask);
    };
    switch (code.kind) {
      case kTanh:
        return hidden.Store(Tanh(both(0)), mask);
      case kRelu:
        return hidden.Store(Max(both(0), 0), mask);
      case kLstm: {
        const Value cell = MulAdd(Sigmoid(both(2)), memory.Load(lanes, mask), Sigmoid(both(0)) * Tanh(both(3)));
        memory.Store(cell, mask);
        return hidden.Store(Sigmoid(both(1)) * Tanh(cell), mask);
      }
      case kGruLinearBeforeReset:
        return update_towards(Tanh(MulAdd(Sigmoid(both(1)), from_hidden(2), from_input(2))));
      case kGruReset:
        return memory.Store(Sigmoid(both(1)) * hidden.Load(lanes, mask), mask);
      case kGru:
        return update_towards(Tanh(both(2)));
    }
  });
}

}  // namespace upflow::cpu
