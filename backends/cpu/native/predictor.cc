#include "backends/cpu/native/predictor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "backends/cpu/native/numbers.h"

namespace upflow::cpu {
namespace {

using enum ops::PostTransform;

// The normal distribution's quantile. Newton's method on the logarithm of the tail, which is concave, converges from
// any start beyond the root.
double Probit(double probability) {
  if (probability == 0.5) return 0;
  const double tail = std::min(probability, 1 - probability);
  double x = std::sqrt(-2 * std::log(tail));
  for (int step = 0; step < 6 && x < 37; ++step) {
    const double beyond = std::erfc(x / std::numbers::sqrt2) / 2;
    const double density = std::exp(-x * x / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    x += std::log(beyond / tail) * beyond / density;
  }
  return probability < 0.5 ? -x : x;
}

void Softmax(std::span<double> scores) {
  const double highest = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - highest);
  for (double& score : scores) score /= sum;
}

void Transform(ops::PostTransform transform, std::span<double> scores) {
  if (transform == kProbit) std::ranges::transform(scores, scores.begin(), Probit);
  // As in ONNX Runtime, nothing else applies to the one score of a regressor.
  if (scores.size() == 1) return;
  if (transform == kLogistic) std::ranges::transform(scores, scores.begin(), Logistic);
  if (transform == kSoftmaxOfNonZero && std::ranges::count(scores, 0.0) < std::ssize(scores)) {
    std::ranges::replace(scores, 0.0, -HUGE_VAL);
  }
  if (transform == kSoftmax || transform == kSoftmaxOfNonZero) Softmax(scores);
}

}  // namespace

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

Result<PredictionFormat> PredictionFormat::Read(const Node& node) {
  PredictionFormat format{};
  UF_ASSIGN_OR_RETURN(format.transform, ops::ReadPostTransform(node));
  if (node.op.ends_with("Classifier")) {
    UF_ASSIGN_OR_RETURN(format.labels, ops::ClassLabels(node));
  }
  return format;
}

Status Predictor::WrongFeatureCount(const Operands& operands, int64_t features) {
  return InvalidArgument("input 0 has the shape {}, but the model reads {} features", FormatExtents(operands.dims(0)),
                         features);
}

const float* Predictor::FloatRows(const Call& call, Interval rows, float* spare) {
  const int64_t features = call.dims(0).back();
  if (call.dtype(0) == DType::kFloat32) return call.Input<float>(0) + rows.begin * features;
  VisitFeatures(call.dtype(0), call.Input(0),
                [&](const auto* data) { std::copy_n(data + rows.begin * features, rows.size() * features, spare); });
  return spare;
}

void Predictor::Predict(const Call& call, int64_t row, std::span<double> scores, int64_t winner) const {
  Transform(transform(), scores);
  Write(call, row, scores, winner);
}

void Predictor::PredictHighest(const Call& call, int64_t row, std::span<double> scores) const {
  Predict(call, row, scores, std::ranges::max_element(scores) - scores.begin());
}

void Predictor::PredictOneOfTwo(const Call& call, int64_t row, double second, double total, int64_t winner) const {
  double scores[] = {(transform() == kLogistic ? 0 : total) - second, second};
  if (transform() == kLogistic || transform() == kProbit) Transform(transform(), scores);
  Write(call, row, scores, winner);
}

void Predictor::Write(const Call& call, int64_t row, std::span<const double> scores, int64_t winner) const {
  const Tensor& labels = format_.labels;
  const bool classifies = labels.dtype() != DType::kUndefined;
  if (classifies && call.has_output(0)) {
    const size_t size = SizeOf(labels.dtype());
    std::memcpy(call.Output(0) + row * size, labels.data() + winner * size, size);
  }
  const size_t output = classifies ? 1 : 0;
  if (!call.has_output(output)) return;
  const int64_t first = row * std::ssize(scores);
  if (const DType dtype = call.output_dtype(output); dtype != DType::kFloat32) {
    for (int64_t at = 0; at < std::ssize(scores); ++at) StoreDouble(dtype, call.Output(output), first + at, scores[at]);
    return;
  }
  std::ranges::copy(scores, call.Output<float>(output) + first);
}

Result<kit::Claim> ClaimPredictor(const Planner& planner, NodeId id) {
  UF_RETURN_IF_ERROR(RequireFeatureType(planner.type(planner.node(id).inputs[0]).dtype));
  return kit::Claim{.nodes = {id}};
}

}  // namespace upflow::cpu
