// Support vector machines, and CDist, which is their first step alone.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/compiler/native/similarity.h"
#include "backends/cpu/native/families.h"
#include "backends/cpu/native/linear_model.h"
#include "backends/cpu/tuned/fusion.h"

namespace upflow::cpu {
namespace {

using Svm = ops::SupportVectorMachine;
using Kind = SimilarityCode::Kind;

constexpr int64_t kBlockRows = 16;  // So many meet each panel of vectors while it is cached.

// `panels` has room for a whole number of them.
void PackVectors(const auto* vectors, int64_t count, int64_t features, int64_t width, float* panels) {
  for (int64_t index = 0; index < RoundedUp(count, width); ++index) {
    float* column = panels + index / width * width * features + index % width;
    for (int64_t k = 0; k < features; ++k) column[k * width] = index < count ? vectors[index * features + k] : 0;
  }
}

double NanosecondsPerRow(int64_t vectors, int64_t features) { return vectors * (0.5 + 0.04 * features); }

// Class probabilities from the chance that each class beats each other: the second method of Wu, Lin and Weng (2004),
// which minimises p Q p. It stops as early as LIBSVM does, because that shows in the third digit of the result.
void CouplePairs(const double* pair_wins, std::span<double> p, double* scratch) {
  const int64_t count = std::ssize(p);
  double* qp = scratch;
  double* q = scratch + count;
  std::fill_n(q, count * count, 0);
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = i + 1; j < count; ++j) {
      const double wins = *pair_wins++;
      q[i * count + j] = q[j * count + i] = -wins * (1 - wins);
      q[i * count + i] += (1 - wins) * (1 - wins);
      q[j * count + j] += wins * wins;
    }
  }
  const auto times_p = [&](const double* row) { return std::inner_product(p.begin(), p.end(), row, 0.0); };
  std::ranges::fill(p, 1.0 / count);
  for (int sweep = 0; sweep < 100; ++sweep) {
    for (int64_t i = 0; i < count; ++i) qp[i] = times_p(q + i * count);
    const double objective = times_p(qp);
    if (std::all_of(qp, qp + count, [&](double each) { return std::abs(objective - each) < 0.005 / count; })) return;
    for (int64_t i = 0; i < count; ++i) {
      const double step = (times_p(qp) - qp[i]) / q[i * count + i];
      const double scale = 1 / (1 + step);
      p[i] += step;
      for (int64_t j = 0; j < count; ++j) {
        qp[j] = (qp[j] + step * q[i * count + j]) * scale;
        p[j] *= scale;
      }
    }
  }
}

class SupportVectors final : public Predictor {
 public:
  SupportVectors(const kit::KernelSpec& spec, Codegen& codegen, PredictionFormat format, Svm svm)
      : Predictor(spec, codegen, std::move(format)),
        svm_(std::move(svm)),
        margins_(std::ssize(svm_.rho)),
        similarity_(codegen.Code(SimilarityCode{svm_.kernel == Svm::Kernel::kRadial    ? Kind::kRadial
                                                : svm_.kernel == Svm::Kernel::kSigmoid ? Kind::kSigmoid
                                                                                       : Kind::kPolynomial})),
        weighted_sum_(codegen.Code(WeightedSumCode{})) {
    const int64_t width = SimilarityPanelWidth(codegen.target());
    panels_.resize(RoundedUp(svm_.vector_count, width) * svm_.features);
    PackVectors(svm_.vectors.data(), svm_.vector_count, svm_.features, width, panels_.data());
    std::vector<double>().swap(svm_.vectors);
  }

  Result<size_t> Prepare(const Operands& operands) const override {
    if (operands.dims(0).back() != svm_.features) return WrongFeatureCount(operands, svm_.features);
    return SharesOf(operands).threads() * ScratchDoubles() * sizeof(double);
  }

  Status Run(const Call& call) const override {
    SharesOf(call).ForEach([&](Interval rows, uint32_t worker) {
      double* margins = call.workspace<double>() + worker * ScratchDoubles();
      double* spare = margins + kBlockRows * margins_;
      auto* similarities = reinterpret_cast<float*>(spare + SpareDoubles());
      for (int64_t first = rows.begin; first < rows.end; first += kBlockRows) {
        const int64_t count = std::min(kBlockRows, rows.end - first);
        const float* features = FloatRows(call, {first, first + count}, similarities + kBlockRows * svm_.vector_count);
        Compare(features, count, similarities);
        SumMargins(similarities, count, margins);
        for (int64_t row = 0; row < count; ++row)
          Conclude(call, first + row, std::span(margins + row * margins_, margins_), spare);
      }
    });
    return Ok();
  }

 private:
  int64_t SpareDoubles() const { return svm_.classes * (svm_.classes + 2); }
  int64_t ScratchDoubles() const {
    return RoundedUp(kBlockRows * (margins_ + PiecesOf(svm_.vector_count + svm_.features, 2)) + SpareDoubles(), 8);
  }
  Shares SharesOf(const Operands& operands) const {
    const int64_t rows = RowsOf(operands);
    return {host(), rows, NanosecondsPerRow(svm_.vector_count, svm_.features + svm_.classes) + 30.0 * margins_,
            rows < 4 * kBlockRows ? 1 : kBlockRows};
  }

  void Compare(const float* features, int64_t rows, float* similarities) const {
    SimilarityArguments arguments{.rows = features,
                                  .features = svm_.features,
                                  .panels = panels_.data(),
                                  .vectors = svm_.vector_count,
                                  .result = similarities};
    if (svm_.kernel == Svm::Kernel::kRadial) {
      arguments.scale = -svm_.gamma;
    } else if (svm_.kernel != Svm::Kernel::kLinear) {
      arguments.scale = svm_.gamma;
      arguments.offset = svm_.offset;
      arguments.degree = svm_.kernel == Svm::Kernel::kPolynomial ? svm_.degree : 1;
    }
    similarity_(&arguments, 0, rows);
  }

  // A classifier has a margin for each pair of classes, to which the vectors of those two contribute.
  void SumMargins(const float* similarities, int64_t rows, double* margins) const {
    for (int64_t row = 0; row < rows; ++row) std::ranges::copy(svm_.rho, margins + row * margins_);
    const auto add = [&](int64_t margin, int64_t coefficient_row, Interval vectors) {
      const WeightedSumArguments arguments{
          .terms = similarities + vectors.begin,
          .terms_stride = svm_.vector_count,
          .coefficients = svm_.coefficients.data() + coefficient_row * svm_.vector_count + vectors.begin,
          .count = vectors.size(),
          .totals = margins + margin,
          .totals_stride = margins_};
      weighted_sum_(&arguments, 0, rows);
    };
    if (svm_.classes == 1) return add(0, 0, {0, svm_.vector_count});
    const std::vector<int64_t>& starts = svm_.class_starts;
    for (int64_t i = 0, pair = 0; i < svm_.classes; ++i) {
      for (int64_t j = i + 1; j < svm_.classes; ++j, ++pair) {
        add(pair, j - 1, {starts[i], starts[i + 1]});
        add(pair, i, {starts[j], starts[j + 1]});
      }
    }
  }

  void Conclude(const Call& call, int64_t row, std::span<double> margins, double* spare) const {
    if (svm_.gives_sign) margins[0] = margins[0] > 0 ? 1 : -1;
    const std::span by_class(spare, svm_.classes);
    std::ranges::fill(by_class, 0);
    for (int64_t i = 0, pair = 0; i < svm_.classes; ++i) {
      for (int64_t j = i + 1; j < svm_.classes; ++j) ++by_class[margins[pair++] > 0 ? i : j];
    }
    const int64_t winner = std::ranges::max_element(by_class) - by_class.begin();
    if (svm_.classes == 1 || svm_.platt_a.empty()) {
      if (svm_.classes != 2) return Predict(call, row, margins, winner);
      return PredictOneOfTwo(call, row, margins[0], transform() == ops::PostTransform::kNone ? 0 : 1, winner);
    }
    for (int64_t pair = 0; pair < margins_; ++pair)
      margins[pair] = std::clamp(Logistic(-(margins[pair] * svm_.platt_a[pair] + svm_.platt_b[pair])), 1e-7, 1 - 1e-7);
    CouplePairs(margins.data(), by_class, spare + svm_.classes);
    Predict(call, row, by_class, winner);
  }

  Svm svm_;
  int64_t margins_;
  EntryPoint similarity_;
  EntryPoint weighted_sum_;
  std::vector<float> panels_;
};

class Distances final : public NativeKernel {
 public:
  Distances(const kit::KernelSpec& spec, Codegen& codegen)
      : NativeKernel(spec, codegen),
        width_(SimilarityPanelWidth(codegen.target())),
        code_(codegen.Code(SimilarityCode{ops::As<ops::PairwiseDistances>(NodeOf(spec)).squared ? Kind::kSquaredDistance
                                                                                                : Kind::kDistance})) {}

  Result<size_t> Prepare(const Operands& operands) const override {
    return RoundedUp(operands.dims(1)[0], width_) * operands.dims(1)[1] * sizeof(float);
  }

  Status Run(const Call& call) const override {
    const SimilarityArguments arguments{.rows = call.Input<float>(0),
                                        .features = call.dims(1)[1],
                                        .panels = call.workspace<float>(),
                                        .vectors = call.dims(1)[0],
                                        .result = call.Output<float>(0)};
    PackVectors(call.Input<float>(1), arguments.vectors, arguments.features, width_, call.workspace<float>());
    Shares(host(), call.dims(0)[0], NanosecondsPerRow(arguments.vectors, arguments.features), kBlockRows)
        .ForEach([&](Interval rows, uint32_t) { code_(&arguments, rows.begin, rows.end); });
    return Ok();
  }

 private:
  int64_t width_;
  EntryPoint code_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  if (node.op == "CDist") {
    UF_RETURN_IF_ERROR(RequireFloat32(planner.graph(), node));
    return kit::Claim{.nodes = {id}};
  }
  UF_ASSIGN_OR_RETURN(const Svm svm, Svm::Read(node));
  constexpr double kHighestDegree = 64;
  const bool is_whole = svm.degree >= 0 && svm.degree <= kHighestDegree && svm.degree == std::floor(svm.degree);
  if (svm.kernel == Svm::Kernel::kPolynomial && !is_whole) {
    return Unsupported("its degree is {}, not a whole number from 0 to {}", svm.degree, kHighestDegree);
  }
  if (svm.kernel == Svm::Kernel::kRadial && svm.gamma < 0) return Unsupported("its gamma is negative");
  if (svm.features == 0) return Unsupported("it has no features");
  return ClaimPredictor(planner, id);
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Node& node = NodeOf(spec);
  if (node.op == "CDist") return std::make_unique<Distances>(spec, codegen);
  UF_ASSIGN_OR_RETURN(Svm svm, Svm::Read(node));
  UF_ASSIGN_OR_RETURN(PredictionFormat format, PredictionFormat::Read(node));
  if (svm.vector_count != 0) return std::make_unique<SupportVectors>(spec, codegen, std::move(format), std::move(svm));
  return LinearKernel(spec, codegen, std::move(format), {svm.coefficients, svm.rho},
                      svm.gives_sign ? LinearScores::kSign : LinearScores::kEach);
}

}  // namespace

const Family kSupportVectors = {.name = "support_vectors",
                                .ops = "ai.onnx.ml.SVMClassifier ai.onnx.ml.SVMRegressor com.microsoft.CDist",
                                .claim = Claim,
                                .make = Make};

}  // namespace upflow::cpu
