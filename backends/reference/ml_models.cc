#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "graph/ops/forest.h"
#include "graph/ops/ml.h"

namespace upflow::reference {
namespace {

using Row = std::span<const double>;
using Svm = ops::SupportVectorMachine;

struct Prediction {
  Doubles scores;
  std::optional<int64_t> winner;  // If it is not the class with the highest score.
};

// The normal distribution's quantile, by bisection.
double Probit(double probability) {
  if (probability == 0 || probability == 1) return probability == 0 ? -HUGE_VAL : HUGE_VAL;
  if (std::isnan(probability) || probability < 0 || probability > 1) return NAN;
  double x = 0;
  for (int exponent = 5; exponent > -50; --exponent) {
    x += std::ldexp(std::erfc(-x / std::numbers::sqrt2) / 2 < probability ? 1 : -1, exponent);
  }
  return x;
}

void Transform(ops::PostTransform transform, Doubles& scores) {
  using enum ops::PostTransform;
  if (transform == kSoftmaxOfNonZero && std::ranges::all_of(scores, std::logical_not())) {
    std::ranges::fill(scores, 1.0 / scores.size());
    return;
  }
  for (double& score : scores) {
    if (transform == kLogistic) score = Sigmoid(score);
    if (transform == kProbit) score = Probit(score);
    if (transform == kSoftmaxOfNonZero && score == 0) score = -HUGE_VAL;
  }
  if (transform == kSoftmax || transform == kSoftmaxOfNonZero) SoftmaxInPlace(scores);
}

Status PredictRows(Call& call, const std::function<Prediction(Row)>& predict) {
  UF_ASSIGN_OR_RETURN(const ops::PostTransform transform, ops::ParsePostTransform(call.node()));
  const Tensor& input = call.input(0);
  const Doubles data = ToDoubles(input);
  const int64_t features = input.dims().back();
  Doubles all_scores;
  Ints winners;
  for (int64_t row = 0; row < (input.rank() == 2 ? input.dims()[0] : 1); ++row) {
    auto [scores, winner] = predict(Row(data).subspan(row * features, features));
    winners.push_back(winner.value_or(std::ranges::max_element(scores) - scores.begin()));
    Transform(transform, scores);
    all_scores.insert(all_scores.end(), scores.begin(), scores.end());
  }
  const bool classifies = call.node().op.ends_with("Classifier");
  call.StoreOutput(classifies ? 1 : 0, all_scores);
  if (!classifies || !call.has_output(0)) return Ok();
  UF_ASSIGN_OR_RETURN(const Tensor labels, ops::ClassLabels(call.attributes()));
  GatherElements(labels, winners, call.output(0));
  call.KeepStringsOf(0);
  return Ok();
}

bool Passes(const ops::Forest::Branch& branch, double x) {
  using enum ops::Forest::Test;
  if (std::isnan(x) && branch.true_if_missing) return true;
  switch (branch.test) {
    case kAtMost:
      return x <= branch.threshold;
    case kLess:
      return x < branch.threshold;
    case kAtLeast:
      return x >= branch.threshold;
    case kGreater:
      return x > branch.threshold;
    case kEqual:
      return x == branch.threshold;
    case kUnequal:
      return x != branch.threshold;
    default:
      return std::ranges::count(branch.members, x) != 0;
  }
}

Doubles ForestScores(const ops::Forest& forest, Row row) {
  using enum ops::Forest::Aggregate;
  std::vector<std::optional<double>> tallies(forest.targets);
  for (const int64_t root : forest.roots) {
    const ops::Forest::Branch* at = &forest.branches[root];
    while (at->test != ops::Forest::Test::kLeaf)
      at = &forest.branches[Passes(*at, row[at->feature]) ? at->if_true : at->if_false];
    for (const auto& [target, weight] : at->votes) {
      std::optional<double>& tally = tallies[target];
      if (forest.aggregate == kMin) tally = std::min(tally.value_or(weight), weight);
      if (forest.aggregate == kMax) tally = std::max(tally.value_or(weight), weight);
      if (forest.aggregate == kSum) tally = tally.value_or(0) + weight;
      if (forest.aggregate == kAverage) tally = tally.value_or(0) + weight / forest.roots.size();
    }
  }
  Doubles scores;
  for (const std::optional<double>& tally : tallies) {
    const double base = forest.base_values.empty() ? 0 : forest.base_values[scores.size() % forest.base_values.size()];
    scores.push_back(base + tally.value_or(0));
  }
  return scores;
}

Status TreeRegressor(Call& call) {
  UF_ASSIGN_OR_RETURN(const ops::Forest forest, ops::Forest::Parse(call.node()));
  return PredictRows(call, [&](Row row) { return Prediction{ForestScores(forest, row)}; });
}

// With two classes, exporters give one score, that of the second class, under either index. It is a probability if no
// leaf is negative and nothing will turn it into one; otherwise it is a margin.
Status TreeClassifier(Call& call) {
  UF_ASSIGN_OR_RETURN(const ops::Forest forest, ops::Forest::Parse(call.node()));
  UF_ASSIGN_OR_RETURN(const ops::PostTransform transform, ops::ParsePostTransform(call.node()));
  bool is_probability = transform == ops::PostTransform::kNone || transform == ops::PostTransform::kProbit;
  std::vector<bool> has_votes(forest.targets);
  for (const ops::Forest::Branch& branch : forest.branches) {
    for (const auto& [target, weight] : branch.votes) {
      has_votes[target] = true;
      is_probability = is_probability && weight >= 0;
    }
  }
  return PredictRows(call, [&](Row row) {
    Doubles scores = ForestScores(forest, row);
    if (scores.size() == 2 && has_votes[0] != has_votes[1]) {
      // Rounded as it will be shown, so that an even vote is a tie.
      const double second = static_cast<float>(scores[has_votes[0] ? 0 : 1]);
      scores = {(is_probability ? 1 : 0) - second, second};
    }
    return Prediction{scores};
  });
}

Doubles AffineScores(const Doubles& coefficients, Doubles scores, Row row) {
  for (size_t index = 0; index < scores.size(); ++index)
    scores[index] += Dot(coefficients.data() + index * row.size(), row.data(), row.size());
  return scores;
}

Status Linear(Call& call) {
  UF_ASSIGN_OR_RETURN(const ops::LinearModel model, ops::LinearModel::Parse(call.node()));
  const Result<Tensor> labels = ops::ClassLabels(call.attributes());
  const bool is_margin = call.node().op == "LinearClassifier" && labels->count() > std::ssize(model.intercepts);
  return PredictRows(call, [&](Row row) {
    const Doubles scores = AffineScores(model.coefficients, model.intercepts, row);
    return Prediction{is_margin ? Doubles{-scores[0], scores[0]} : scores};
  });
}

// The kernel function of a row and each support vector.
Doubles Similarities(const Svm& svm, Row row) {
  Doubles result(svm.vector_count);
  for (int64_t index = 0; index < svm.vector_count; ++index) {
    const double* vector = svm.vectors.data() + index * svm.features;
    const double product = Dot(vector, row.data(), svm.features);
    double distance = 0;
    for (int64_t k = 0; k < svm.features; ++k) distance += (vector[k] - row[k]) * (vector[k] - row[k]);
    if (svm.kernel == Svm::Kernel::kLinear) result[index] = product;
    if (svm.kernel == Svm::Kernel::kPolynomial) result[index] = std::pow(svm.gamma * product + svm.offset, svm.degree);
    if (svm.kernel == Svm::Kernel::kRadial) result[index] = std::exp(-svm.gamma * distance);
    if (svm.kernel == Svm::Kernel::kSigmoid) result[index] = std::tanh(svm.gamma * product + svm.offset);
  }
  return result;
}

// Class probabilities from wins[i][j], the chance that i beats j: the second method of Wu, Lin and Weng (2004), which
// minimises p Q p. It stops as early as LIBSVM does, because that shows in the third digit of what the model predicts.
Doubles CouplePairs(const std::vector<Doubles>& wins) {
  const size_t count = wins.size();
  std::vector<Doubles> q(count, Doubles(count));
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < count; ++j) {
      q[i][j] -= wins[j][i] * wins[i][j];
      q[i][i] += wins[j][i] * wins[j][i];
    }
  }
  Doubles p(count, 1.0 / count);
  const auto residual = [&](size_t i) {
    double objective = 0;
    for (size_t j = 0; j < count; ++j) objective += p[j] * Dot(q[j].data(), p.data(), count);
    return objective - Dot(q[i].data(), p.data(), count);
  };
  for (int sweep = 0; sweep < 100; ++sweep) {
    double worst = 0;
    for (size_t i = 0; i < count; ++i) worst = std::max(worst, std::abs(residual(i)));
    if (worst < 0.005 / count) break;
    for (size_t i = 0; i < count; ++i) {
      const double step = residual(i) / q[i][i];
      p[i] += step;
      for (double& each : p) each /= 1 + step;
    }
  }
  return p;
}

// Each pair of classes has a duel, and the class that wins most is chosen.
Prediction Duel(const Svm& svm, Row row) {
  const Doubles similarities = Similarities(svm, row);
  const auto support = [&](int64_t of, int64_t coefficient_row) {
    const int64_t first = svm.class_starts[of];
    return Dot(svm.coefficients.data() + coefficient_row * svm.vector_count + first, similarities.data() + first,
               svm.class_starts[of + 1] - first);
  };
  Doubles margins;
  Ints votes(svm.classes);
  std::vector<Doubles> wins(svm.classes, Doubles(svm.classes));
  for (int64_t i = 0; i < svm.classes; ++i) {
    for (int64_t j = i + 1; j < svm.classes; ++j) {
      const size_t pair = margins.size();
      const double margin = margins.emplace_back(support(i, j - 1) + support(j, i) + svm.rho[pair]);
      ++votes[margin > 0 ? i : j];
      if (svm.platt_a.empty()) continue;
      wins[i][j] = std::clamp(Sigmoid(-(margin * svm.platt_a[pair] + svm.platt_b[pair])), 1e-7, 1 - 1e-7);
      wins[j][i] = 1 - wins[i][j];
    }
  }
  if (svm.classes == 2) margins.insert(margins.begin(), -margins[0]);
  return {svm.platt_a.empty() ? margins : CouplePairs(wins), std::ranges::max_element(votes) - votes.begin()};
}

Status SupportVectors(Call& call) {
  UF_ASSIGN_OR_RETURN(const Svm svm, Svm::Parse(call.node()));
  UF_ASSIGN_OR_RETURN(const bool gives_sign, call.attributes().Flag("one_class", false));
  return PredictRows(call, [&](Row row) {
    if (svm.classes > 1 && svm.vector_count != 0) return Duel(svm, row);
    Doubles scores = AffineScores(svm.coefficients, svm.rho, svm.vector_count == 0 ? row : Row(Similarities(svm, row)));
    if (gives_sign) scores[0] = scores[0] > 0 ? 1 : -1;
    return Prediction{scores};
  });
}

constexpr KernelDef kKernels[] = {
    {"TreeEnsemble", TreeRegressor, ops::kMlDomain},
    {"TreeEnsembleRegressor", TreeRegressor, ops::kMlDomain},
    {"TreeEnsembleClassifier", TreeClassifier, ops::kMlDomain},
    {"LinearRegressor", Linear, ops::kMlDomain},
    {"LinearClassifier", Linear, ops::kMlDomain},
    {"SVMRegressor", SupportVectors, ops::kMlDomain},
    {"SVMClassifier", SupportVectors, ops::kMlDomain},
};

}  // namespace

std::span<const KernelDef> MlModelKernels() { return kKernels; }

}  // namespace upflow::reference
