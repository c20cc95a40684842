#pragma once

// What the classical models have in common: rows of features go in, and scores come out, perhaps with a label.

#include <span>

#include "backends/cpu/native/kernel.h"
#include "graph/ops/ml/ml.h"

namespace upflow::cpu {

struct PredictionFormat {
  ops::PostTransform transform;
  Tensor labels;  // Of no type for a regressor.

  static Result<PredictionFormat> Read(const Node& node);
};

class Predictor : public NativeKernel {
 protected:
  Predictor(const kit::KernelSpec& spec, const Codegen& codegen, PredictionFormat format)
      : NativeKernel(spec, codegen), format_(std::move(format)) {}

  ops::PostTransform transform() const { return format_.transform; }
  static int64_t RowsOf(const Operands& operands) { return operands.dims(0).size() == 2 ? operands.dims(0)[0] : 1; }
  static Status WrongFeatureCount(const Operands& operands, int64_t features);
  // Rows as float32: where they lie, or in `spare`.
  static const float* FloatRows(const Call& call, Interval rows, float* spare);

  // Transforms the scores of one row, in place, and writes them and the winner's label.
  void Predict(const Call& call, int64_t row, std::span<double> scores, int64_t winner) const;
  void PredictHighest(const Call& call, int64_t row, std::span<double> scores) const;
  // For two classes, from the score of the second. Unless a logistic function makes them probabilities, the two add up
  // to `total`. As in ONNX Runtime, no softmax applies.
  void PredictOneOfTwo(const Call& call, int64_t row, double second, double total, int64_t winner) const;

 private:
  void Write(const Call& call, int64_t row, std::span<const double> scores, int64_t winner) const;

  PredictionFormat format_;
};

double Logistic(double x);

Result<kit::Claim> ClaimPredictor(const Planner& planner, NodeId id);

}  // namespace upflow::cpu
