// Linear models: a matrix product with coefficients that are packed at load.

#include "backends/cpu/native/linear_model.h"

#include <algorithm>

#include "backends/cpu/native/families.h"

namespace upflow::cpu {
namespace {

class Linear final : public Predictor {
 public:
  Linear(const kit::KernelSpec& spec, Codegen& codegen, PredictionFormat format, const ops::LinearModel& model,
         LinearScores kind)
      : Predictor(spec, codegen, std::move(format)),
        kind_(kind),
        features_(model.features()),
        scores_(std::ssize(model.intercepts)),
        product_(codegen, Product::VectorsFor(codegen.target(), scores_), Activation::kClamp, Product::Rows::kAny),
        packed_(product_.PackedFloats(features_, scores_)),
        intercepts_(model.intercepts.begin(), model.intercepts.end()) {
    const std::vector<float> coefficients(model.coefficients.begin(), model.coefficients.end());
    product_.Pack({.data = coefficients.data(),
                   .depth = features_,
                   .depth_stride = 1,
                   .columns = scores_,
                   .column_stride = features_},
                  packed_.data());
  }

  // The workspace holds a row of doubles for each thread, all the sums, and the features if they are not float32.
  Result<size_t> Prepare(const Operands& operands) const override {
    if (operands.dims(0).back() != features_) return WrongFeatureCount(operands, features_);
    const int64_t converted = operands.dtype(0) == DType::kFloat32 ? 0 : features_;
    return SharesOf(operands).threads() * row_stride() * sizeof(double) +
           RowsOf(operands) * (scores_ + converted) * sizeof(float);
  }

  Status Run(const Call& call) const override {
    const int64_t rows = RowsOf(call);
    const Shares shares = SharesOf(call);
    auto* sums = reinterpret_cast<float*>(call.workspace<double>() + shares.threads() * row_stride());
    const MatrixArguments arguments{.a = FloatRows(call, {0, rows}, sums + rows * scores_),
                                    .a_stride = features_,
                                    .depth = features_,
                                    .b = packed_.data(),
                                    .columns = scores_,
                                    .epilogue = {.result = sums, .result_stride = scores_, .bias = intercepts_.data()}};
    product_.Run(host(), product_.Tile(host(), 1, rows, features_, scores_), [&](int64_t) { return arguments; });
    shares.ForEach([&](Interval share, uint32_t worker) {
      const std::span scores(call.workspace<double>() + worker * row_stride(), scores_);
      for (int64_t row = share.begin; row < share.end; ++row) {
        std::copy_n(sums + row * scores_, scores_, scores.begin());
        Conclude(call, row, scores);
      }
    });
    return Ok();
  }

 private:
  int64_t row_stride() const { return RoundedUp(scores_, kLineFloats); }
  Shares SharesOf(const Operands& operands) const { return {host(), RowsOf(operands), 20 + 10.0 * scores_}; }

  void Conclude(const Call& call, int64_t row, std::span<double> scores) const {
    if (kind_ == LinearScores::kMargin) return PredictOneOfTwo(call, row, scores[0], 1, scores[0] > 0 ? 1 : 0);
    if (kind_ == LinearScores::kSign) scores[0] = scores[0] > 0 ? 1 : -1;
    PredictHighest(call, row, scores);
  }

  LinearScores kind_;
  int64_t features_;
  int64_t scores_;
  Product product_;
  std::vector<float> packed_;
  std::vector<float> intercepts_;
};

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  UF_ASSIGN_OR_RETURN(const ops::LinearModel model, ops::LinearModel::Read(NodeOf(spec)));
  UF_ASSIGN_OR_RETURN(const PredictionFormat format, PredictionFormat::Read(NodeOf(spec)));
  const bool is_margin = format.labels.count() > std::ssize(model.intercepts);
  return LinearKernel(spec, codegen, format, model, is_margin ? LinearScores::kMargin : LinearScores::kEach);
}

}  // namespace

std::unique_ptr<kit::Kernel> LinearKernel(const kit::KernelSpec& spec, Codegen& codegen, PredictionFormat format,
                                          const ops::LinearModel& model, LinearScores scores) {
  return std::make_unique<Linear>(spec, codegen, std::move(format), model, scores);
}

const Family kLinearModel = {.name = "linear_model",
                             .ops = "ai.onnx.ml.LinearClassifier ai.onnx.ml.LinearRegressor",
                             .claim = ClaimPredictor,
                             .make = Make};

}  // namespace upflow::cpu
