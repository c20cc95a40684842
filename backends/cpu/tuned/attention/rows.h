#pragma once

#include <cstdint>

#include "backends/cpu/tuned/attention/operands.h"

namespace upflow::cpu {

// Attention for a few queries, as in a step of generation, where the time goes into fetching keys and values. Those
// are read where they lie, once for all the heads that share them, and a hidden one is not read into any sum.
class RowAttention {
 public:
  RowAttention(Codegen& codegen, const AttentionTraits& traits);

  // The heads share their keys and values.
  struct Block {
    int64_t item;
    Interval heads;
    Interval queries;
    int64_t rows() const { return heads.size() * queries.size(); }
    int64_t head(int64_t row) const { return heads.begin + row / queries.size(); }
    int64_t query(int64_t row) const { return queries.begin + row % queries.size(); }
  };

  static int64_t ScratchFloats(const AttentionOperands& in, int64_t rows);
  void Run(const AttentionOperands& in, const Block& block, float* scratch) const;

  // So that more threads than heads have work, each row's keys may be cut into parts, whose results are then merged.
  static constexpr int64_t kMostParts = 256;
  struct Parts {
    int64_t count;
    float* results;
  };
  static int64_t PartFloats(const AttentionOperands& in, int64_t parts);
  void RunPart(const AttentionOperands& in, const Block& block, const Parts& parts, int64_t part, float* scratch) const;
  void Merge(const AttentionOperands& in, const Block& block, const Parts& parts, float* scratch) const;

 private:
  struct Row {
    int64_t item;
    int64_t head;
    int64_t query;
    Interval keys;
  };

  // A thread's. Each member has the rows of a block.
  struct Scratch {
    Scratch(const AttentionOperands& in, int64_t rows, float* start);
    float* queries;
    float* sums;
    SoftmaxTotals* totals;
    float* scores;  // And a spare row.
  };

  void Attend(const AttentionOperands& in, const Block& block, Interval keys, bool with_sinks,
              const Scratch& scratch) const;
  Row RowOf(const AttentionOperands& in, const Block& block, int64_t index, Interval keys) const;
  void AdjustScores(const AttentionOperands& in, const Row& row, float* scores, float* spare) const;
  void AddValues(const AttentionOperands& in, const Row& row, const RowValuesArguments& arguments) const;

  AttentionTraits traits_;
  FloatConversion conversion_;
  EntryPoint scores_;
  EntryPoint soft_cap_;
  EntryPoint softmax_;
  EntryPoint values_;
  EntryPoint merge_;
};

}  // namespace upflow::cpu
