#pragma once

// The operators of classical machine learning. Models read rows of features, [N, F], or one such row, [F].
// Their tables are large, so a kernel has them Read() once, and shape rules read only their sizes.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "graph/ops/definition.h"
#include "graph/ops/ml/attribute_tensor.h"

namespace upflow::ops {

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";

// What is done to the scores of a row.
enum class PostTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxOfNonZero, kProbit };
Result<PostTransform> ReadPostTransform(const Node& node);

// A classifier's labels: int64 or strings.
Result<Tensor> ClassLabels(const Node& node);
Result<ListSummary> SummariseClassLabels(const Node& node);

// LinearClassifier and LinearRegressor.
struct LinearModel {
  std::vector<double> coefficients;  // [scores, features]
  std::vector<double> intercepts;    // One for each score.

  static Result<LinearModel> Read(const Node& node);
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
  bool gives_sign;  // A regressor that only says on which side a row lies.

  static Result<SupportVectorMachine> Read(const Node& node);
  int64_t pairs() const { return classes * (classes - 1) / 2; }
};

// com.microsoft's CDist: the distance from each row of one matrix to each row of another.
struct PairwiseDistances {
  bool squared;

  static Result<PairwiseDistances> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

// Each list has one number for all features, or one for each.
struct Scaler {
  std::vector<double> offsets;
  std::vector<double> scales;

  static Result<Scaler> Read(const Node& node);
};

struct Normalizer {
  enum class Norm : uint8_t { kMax, kL1, kL2 };
  Norm norm;

  static Result<Normalizer> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct Binarizer {
  float threshold;

  static Result<Binarizer> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct FeatureVectorizer {
  Extents widths;  // One for each input.

  static Result<FeatureVectorizer> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct Imputer {
  Tensor imputed;  // One for all features, or one for each.
  float missing_float;
  int64_t missing_int;

  static Result<Imputer> Read(const Node& node, DType input);
};

struct OneHotEncoder {
  Tensor categories;
  bool allows_unknown;

  static Result<OneHotEncoder> Read(const Node& node, DType input);
};

// LabelEncoder and CategoryMapper.
struct LabelMap {
  Tensor keys;
  Tensor values;
  Tensor fallback;      // One element.
  bool first_key_wins;  // Of equal ones, as in ONNX Runtime.

  static Result<LabelMap> Read(const Node& node, DType input);
};

}  // namespace upflow::ops
