#pragma once

// The steps of attention other than the matrix kernel. Those for many queries work on panels as that kernel reads them:
// rows of `width` floats, a whole number of vectors, in which each column belongs to one query. Those for a few work on
// a row of scores for each query, and read keys and values where they lie.

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/scalar.h"
#include "backends/cpu/compiler/target.h"

namespace upflow::cpu {

class Builder;

// Which weights are zero in place of NaN. An empty row has no score above -infinity.
enum class ZeroWeights : uint8_t { kNone, kEmptyRows, kAllNans };

// Brings source[query * source_stride + i] to panel[i][query], for i from `begin` to `end`. The columns beyond the last
// query repeat it. The panel needs room for a whole number of vectors of rows.
struct TransposeToPanelCode {
  static constexpr std::string_view kFamily = "transpose-to-panel";
  // With kSelect the source is bytes, and the panel gets `fill` where they are zero.
  enum class Mode : uint8_t { kCopy, kAdd, kSelect };
  Scalar source = Scalar::kF32;
  Mode mode = Mode::kCopy;
  void Fields(auto& visit) { visit(source, mode); }
};

struct TransposeToPanelArguments {
  const void* source;
  int64_t source_stride;
  int64_t queries;
  float* panel;
  int64_t width;
  int64_t panel_stride;
  float fill = 0;
};

// Of a whole panel of queries. A narrower one has fewer, but its scores have rows just as far apart.
inline int PanelVectors(const Target& target) { return target.vector_registers >= 32 ? 3 : 2; }

// Softmax in place down each column, over the rows from `begin` to `end`. No step crosses the lanes of a vector.
struct PanelSoftmaxCode {
  static constexpr std::string_view kFamily = "panel-softmax";
  int vectors;
  ZeroWeights zeroes;
  void Fields(auto& visit) { visit(vectors, zeroes); }
};

struct SoftmaxArguments {
  float* scores;
};

// Softmax in place over the scores from `begin` to `end`.
struct RowSoftmaxCode {
  static constexpr std::string_view kFamily = "row-softmax";
  ZeroWeights zeroes;
  void Fields(auto& visit) { visit(zeroes); }
};

// What it takes to merge the softmaxes of parts of a row.
struct SoftmaxTotals {
  float largest;  // Of the scores.
  float sum;      // Of exp(score - largest). It is zero for an empty row.
};

struct RowSoftmaxArguments {
  float* scores;
  SoftmaxTotals* totals;
};

// Makes each score from `begin` to `end` cap * tanh(score / cap).
struct SoftCapCode {
  static constexpr std::string_view kFamily = "soft-cap";
  void Fields(auto& /*visit*/) {}
};

struct SoftCapArguments {
  float* scores;
  float cap;
};

// The two that follow prefetch this many keys ahead, but none from `valid_keys` on.
inline constexpr int64_t kKeysAhead = 32;

// scores[row][key] = scale * queries[row] . keys[key], for the keys from `begin` to `end`. Each row of scores needs
// room for a vector more.
struct RowScoresCode {
  static constexpr std::string_view kFamily = "row-scores";
  Scalar keys;
  void Fields(auto& visit) { visit(keys); }
};

struct RowScoresArguments {
  const float* queries;
  int64_t rows;
  int64_t size;
  const void* keys;
  int64_t key_stride;
  int64_t valid_keys;
  float* scores;
  int64_t score_stride;
  float scale;
};

// sums[row] += weights[row][key] * values[key], for the keys from `begin` to `end`.
struct RowValuesCode {
  static constexpr std::string_view kFamily = "row-values";
  Scalar values;
  void Fields(auto& visit) { visit(values); }
};

struct RowValuesArguments {
  const float* weights;
  int64_t weight_stride;
  int64_t rows;
  const void* values;
  int64_t value_stride;
  int64_t valid_keys;
  int64_t size;
  float* sums;
  int64_t sum_stride;
};

void Generate(Builder& b, const TransposeToPanelCode& code);
void Generate(Builder& b, const PanelSoftmaxCode& code);
void Generate(Builder& b, const RowSoftmaxCode& code);
void Generate(Builder& b, const SoftCapCode& code);
void Generate(Builder& b, const RowScoresCode& code);
void Generate(Builder& b, const RowValuesCode& code);

}  // namespace upflow::cpu
