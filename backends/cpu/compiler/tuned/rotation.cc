#include "backends/cpu/compiler/tuned/rotation.h"

#include <cstddef>
#include <vector>

#include "backends/cpu/compiler/builder.h"

namespace upflow::cpu {

void Generate(Builder& b, const RotationCode& code) {
  using Arguments = RotationArguments;
  const int lanes = b.target().float_lanes();
  const Value pairs = b.Argument(offsetof(Arguments, pairs));
  std::vector<int> partners;
  std::vector<int> doubled;
  for (int lane = 0; lane < lanes; ++lane) {
    partners.push_back(lane ^ 1);
    doubled.push_back(lane / 2);
  }

  b.For(b.begin(), b.end(), [&](const Value& row) {
    const auto row_of = [&](size_t start, size_t stride) {
      return b.PointerArgument(start, code.element) + row * b.Argument(stride);
    };
    const Pointer from = row_of(offsetof(Arguments, from), offsetof(Arguments, from_stride));
    const Pointer to = row_of(offsetof(Arguments, to), offsetof(Arguments, to_stride));
    const Pointer cos = row_of(offsetof(Arguments, cos), offsetof(Arguments, cos_stride));
    const Pointer sin = row_of(offsetof(Arguments, sin), offsetof(Arguments, sin_stride));

    const auto turn_halves = [&](const Value& i, const Value& mask) {
      const auto load = [&](const Pointer& start) { return Cast((start + i).Load(lanes, mask), Scalar::kF32); };
      const auto later = [&](const Pointer& table) { return load(code.full_tables ? table + pairs : table); };
      const Value first = load(from);
      const Value second = load(from + pairs);
      (to + i).Store(Cast(first * load(cos) - second * load(sin), code.element), mask);
      (to + pairs + i).Store(Cast(second * later(cos) + first * later(sin), code.element), mask);
    };
    const auto turn_neighbours = [&](const Value& i, const Value& mask) {
      const auto load = [&](const Pointer& start) { return Cast((start + i).Load(lanes, mask), Scalar::kF32); };
      const auto entries = [&](const Pointer& table) {
        if (code.full_tables) return load(table);
        const Value half_mask = mask.empty() ? mask : b.FirstLanes(pairs - i / 2, lanes / 2);
        const Value half = Cast((table + i / 2).Load(lanes / 2, half_mask), Scalar::kF32);
        return Shuffle(half, half, doubled);
      };
      const Value x = load(from);
      const Value partner = Shuffle(x, x, partners);
      const Value is_first = (b.Iota({Scalar::kI32, lanes}) & 1) == 0;
      (to + i).Store(Cast(x * entries(cos) + Select(is_first, -partner, partner) * entries(sin), code.element), mask);
    };
    if (code.interleaved) {
      b.ForVectors(0, pairs * 2, lanes, turn_neighbours);
    } else {
      b.ForVectors(0, pairs, lanes, turn_halves);
    }
    b.ForVectors(pairs * 2, b.Argument(offsetof(Arguments, size)), lanes,
                 [&](const Value& i, const Value& mask) { (to + i).Store((from + i).Load(lanes, mask), mask); });
  });
}

}  // namespace upflow::cpu
