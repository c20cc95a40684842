#pragma once

// The two steps of a support vector machine, for the rows from `begin` to `end`.

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/target.h"

namespace upflow::cpu {

class Builder;

// A kernel function of each row and each vector. Distances are sums of squared differences, since getting them from a
// matrix product would lose their digits wherever the features are far from zero.
struct SimilarityCode {
  static constexpr std::string_view kFamily = "similarity";
  enum class Kind : uint8_t {
    kPolynomial,  // (scale * product + offset) ^ degree
    kSigmoid,     // tanh(scale * product + offset)
    kRadial,      // exp(scale * squared distance + offset)
    kSquaredDistance,
    kDistance,
  };
  Kind kind;
  void Fields(auto& visit) { visit(kind); }
};

inline int SimilarityPanelWidth(const Target& target) { return 4 * target.float_lanes(); }

struct SimilarityArguments {
  const float* rows;  // [rows][features]
  int64_t features;
  const float* panels;  // The vectors, as [panels][features][width], padded.
  int64_t vectors;
  float* result;  // [rows][vectors]
  float scale = 1;
  float offset = 0;
  int64_t degree = 1;
};

// Adds to each row's total the float64 sum of some of its similarities times their coefficients.
struct WeightedSumCode {
  static constexpr std::string_view kFamily = "weighted-sum";
  void Fields(auto& /*visit*/) {}
};

struct WeightedSumArguments {
  const float* terms;
  int64_t terms_stride;
  const double* coefficients;
  int64_t count;
  double* totals;
  int64_t totals_stride;
};

void Generate(Builder& b, const SimilarityCode& code);
void Generate(Builder& b, const WeightedSumCode& code);

}  // namespace upflow::cpu
