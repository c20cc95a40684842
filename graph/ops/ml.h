#pragma once

// The operators of classical machine learning. Models read rows of features, [N, F], or one such row, [F].

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";

// What is done to the scores of a row.
enum class PostTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxOfNonZero, kProbit };
Result<PostTransform> ParsePostTransform(const Node& node);

// A classifier's labels: int64 or strings.
Result<Tensor> ClassLabels(const Attributes& attributes);

// LinearClassifier and LinearRegressor.
struct LinearModel {
  std::vector<double> coefficients;  // [scores, features]
  std::vector<double> intercepts;    // One for each score.

  static Result<LinearModel> Parse(const Node& node);
  int64_t features() const { return coefficients.size() / intercepts.size(); }
};

// SVMClassifier and SVMRegressor, laid out as in LIBSVM. Without support vectors, the coefficients are those of a
// linear model.
struct SupportVectorMachine {
  enum class Kernel : uint8_t { kLinear, kPolynomial, kRadial, kSigmoid };
  Kernel kernel;
  double gamma;
  double offset;
  double degree;
  int64_t classes;  // 1 for a regressor.
  int64_t features;
  int64_t vector_count;
  std::vector<double> vectors;        // [vector_count, features]
  std::vector<int64_t> class_starts;  // The first vector of each class, and then `vector_count`.
  std::vector<double> coefficients;   // [classes - 1, vector_count]
  std::vector<double> rho;            // One for each pair of classes.
  std::vector<double> platt_a;        // The same, or empty if the model gives no probabilities.
  std::vector<double> platt_b;

  static Result<SupportVectorMachine> Parse(const Node& node);
  int64_t pairs() const { return classes * (classes - 1) / 2; }
};

// LabelEncoder and CategoryMapper.
struct LabelMap {
  Tensor keys;
  Tensor values;
  Tensor fallback;  // One element.

  static Result<LabelMap> Parse(const Node& node, DType input);
};

}  // namespace upflow::ops
