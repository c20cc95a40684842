#include "backends/cpu/compiler/native/tree_sweep.h"

#include "backends/cpu/compiler/builder.h"

namespace upflow::cpu {
namespace {

using enum Scalar;

// A power of two converts exactly, so its exponent is its position.
Value LowestSetBit(const Value& bits) {
  return (Bitcast(Cast(Bitcast(bits & -bits, kI32), kF32), kU32) >> 23 & 255) - 127;
}

}  // namespace

void Generate(Builder& b, const TreeSweepCode& /*code*/) {
  using Arguments = TreeSweepArguments;
  constexpr int kRows = TreeSweepCode::kRows;
  constexpr int kTestWords = sizeof(SweepTest) / sizeof(uint32_t);
  const auto words_at = [&](size_t member) { return b.PointerArgument(member, kU32); };
  const Pointer tests = words_at(offsetof(Arguments, tests));
  const Value words = b.Argument(offsetof(Arguments, words));
  b.For(b.begin(), b.end(), [&](const Value& group) {
    const Pointer keys = words_at(offsetof(Arguments, keys)) + group * b.Argument(offsetof(Arguments, group_keys));
    const Variable leaves = b.Declare(b.Constant({kU32, kRows}, 0));
    b.For(0, words, [&](const Value& done) {
      const Value word = words - 1 - done;
      const auto first_test = [&](const Value& of) {
        return Cast((words_at(offsetof(Arguments, first_tests)) + of).Load(), kI64) * kTestWords;
      };
      const Variable gone = b.Declare(b.Constant({kU32, kRows}, 0));
      b.For(first_test(word), first_test(word + 1), kTestWords, [&](const Value& test) {
        const auto field = [&](size_t offset) { return (tests + test + offset / sizeof(uint32_t)).Load(); };
        const Value is_above =
            (keys + field(offsetof(SweepTest, keys))).Load(kRows) > field(offsetof(SweepTest, threshold));
        gone.Set(gone.Get() | Select(is_above, field(offsetof(SweepTest, ruled_out)), 0));
      });
      const Value left = ~gone.Get();
      leaves.Set(Select(left != 0, LowestSetBit(left) + Cast(word * TreeSweepCode::kWordLeaves, kU32), leaves.Get()));
    });
    (words_at(offsetof(Arguments, leaves)) + group * kRows).Store(leaves.Get());
  });
}

}  // namespace upflow::cpu
