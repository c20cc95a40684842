#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/tuned/epilogue.h"

namespace upflow::cpu {

// How many vectors it takes to hide the latency of an activation, and how many make full use of a target's registers.
inline constexpr int kSideBySide = 4;
inline int SideBySide(const Target& target) { return kSideBySide * target.vector_registers / 16; }

Value Activate(const Value& x, Activation activation, const Value& alpha, const Value& beta);

// Emits the epilogue whose EpilogueArguments lie at `offset` in the arguments. An absent bias or addend is read from
// negative zeros on the stack, which change no number, so one piece of code serves every combination.
class EpilogueWriter {
 public:
  // The operands for a run of columns.
  struct Columns {
    Pointer result;
    Pointer bias;
    Pointer addend;
  };

  // No run of columns may be longer than `most_vectors`.
  EpilogueWriter(Builder& b, size_t offset, Activation activation, int most_vectors = 1);

  Columns From(const Value& column) const;
  Columns Down(const Columns& columns, const Value& rows) const;
  Value LoadBias(const Columns& columns, const Value& offset = 0, const Value& mask = {}) const;
  // Finishes and stores one vector, `offset` columns into the run.
  void Store(const Value& sum, const Value& bias, const Columns& columns, const Value& row, const Value& offset = 0,
             const Value& mask = {}) const;
  // For kClamp: emits `body` for the usual combinations of steps, and runs it for one that does all that is needed.
  enum class Steps : uint8_t { kScale, kScaleAndClamp, kAll };
  void WithNeededSteps(const std::function<void(Steps)>& body) const;
  void StoreAfter(Steps steps, const Value& sum, const Value& bias, const Columns& row, const Value& offset) const;
  // Finishes the start of several runs with interleaved instructions. Of those that share a place, the first stays.
  // Gives their results, end to end.
  Value StoreTogether(std::span<const Value> sums, const Value& bias, std::span<const Columns> places,
                      const Value& mask = {}) const;
  // Finishes the columns from `begin` to `end` of the first row. `sums` holds theirs, in whole vectors.
  void StoreRow(const Pointer& sums, const Value& begin, const Value& end) const;
  Value HasAddend() const { return ~origin_.addend.IsNull(); }
  void Prefetch(const Columns& columns, const Value& row, const Value& offset) const;

 private:
  Value Activate(const Value& x) const { return cpu::Activate(x, activation_, alpha_, beta_); }

  Builder& b_;
  Activation activation_;
  int lanes_;
  Pointer zeros_;
  Columns origin_;
  Value result_stride_;
  Value addend_stride_;
  Value scale_;
  Value alpha_;
  Value beta_;
};

}  // namespace upflow::cpu
