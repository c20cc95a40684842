#pragma once

// The steps of attention that are not matrix products. Both work on panels as the matrix kernel reads them: rows of
// `width` floats, a whole number of vectors, in which each column belongs to one query.

#include <cstdint>
#include <string_view>

namespace upflow::cpu {

class Builder;

// panel[i][query] = source[query * source_stride + i], for i from `begin` to `end`. The columns beyond the last query
// repeat it. The panel needs room for a whole number of vectors of rows.
struct TransposeToPanelCode {
  static constexpr std::string_view kFamily = "transpose-to-panel";
  void Fields(auto& /*visit*/) {}
};

struct TransposeToPanelArguments {
  const float* source;
  int64_t source_stride;
  int64_t queries;
  float* panel;
  int64_t width;
};

// Softmax in place down each column, over the rows from `begin` to `end`. No step crosses the lanes of a vector.
struct PanelSoftmaxCode {
  static constexpr std::string_view kFamily = "panel-softmax";
  int vectors;
  bool nan_to_zero;
  void Fields(auto& visit) { visit(vectors, nan_to_zero); }
};

struct PanelSoftmaxArguments {
  float* panel;
};

void Generate(Builder& b, const TransposeToPanelCode& code);
void Generate(Builder& b, const PanelSoftmaxCode& code);

}  // namespace upflow::cpu
