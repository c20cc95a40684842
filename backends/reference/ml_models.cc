#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <optional>
#include <utility>
#include <vector>

#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "backends/reference/stop.h"
#include "graph/ops/ml/forest.h"
#include "graph/ops/ml/ml.h"

namespace upflow::reference {
namespace {

using Row = std::span<const double>;
using Svm = ops::SupportVectorMachine;
using ops::Forest;
using ops::PostTransform;

struct Prediction {
  Doubles scores;
  int64_t winner = 0;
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

// As in ONNX Runtime, only the probit applies to the one score of a regressor.
Doubles Transformed(PostTransform transform, Doubles scores) {
  using enum PostTransform;
  if (transform == kNone || (scores.size() == 1 && transform != kProbit)) return scores;
  if (transform == kSoftmaxOfNonZero && std::ranges::all_of(scores, std::logical_not())) {
    std::ranges::fill(scores, 1.0 / scores.size());
    return scores;
  }
  for (double& score : scores) {
    if (transform == kLogistic) score = Sigmoid(score);
    if (transform == kProbit) score = Probit(score);
    if (transform == kSoftmaxOfNonZero && score == 0) score = -HUGE_VAL;
  }
  if (transform == kSoftmax || transform == kSoftmaxOfNonZero) SoftmaxInPlace(scores);
  return scores;
}

Prediction HighestWins(PostTransform transform, Doubles scores) {
  const int64_t winner = std::ranges::max_element(scores) - scores.begin();
  return {Transformed(transform, std::move(scores)), winner};
}

// The scores of two classes from that of the second. Unless a logistic function makes them probabilities, they add up
// to `total`. As in ONNX Runtime, no softmax applies.
Doubles ScoresOfTwo(PostTransform transform, double second, double total) {
  if (transform == PostTransform::kLogistic) return {Sigmoid(-second), Sigmoid(second)};
  return Transformed(transform == PostTransform::kProbit ? transform : PostTransform::kNone, {total - second, second});
}

struct Model {
  int64_t features;
  bool allows_more_features = false;
  std::function<Prediction(PostTransform, Row)> predict;
};

Result<Run> PredictEachRow(const Node& node, Model model) {
  UF_ASSIGN_OR_RETURN(const PostTransform transform, ops::ReadPostTransform(node));
  std::optional<Tensor> labels;
  if (node.op.ends_with("Classifier")) {
    UF_ASSIGN_OR_RETURN(labels, ops::ClassLabels(node));
  }
  return [model = std::move(model), transform, labels](Call& call) {
    const Tensor& input = call.input(0);
    const int64_t features = input.dims().back();
    if (features < model.features || (features > model.features && !model.allows_more_features)) {
      return InvalidArgument("input 0 has the shape {}, but the model reads {} features", FormatExtents(input.dims()),
                             model.features);
    }
    const Doubles data = ToDoubles(input);
    Doubles all_scores;
    for (int64_t row = 0; row < (input.rank() == 2 ? input.dims()[0] : 1); ++row) {
      const auto [scores, winner] = model.predict(transform, Row(data).subspan(row * features, features));
      all_scores.insert(all_scores.end(), scores.begin(), scores.end());
      if (labels && call.has_output(0)) CopyElements(*labels, winner, call.output(0), row);
    }
    call.StoreOutput(labels ? 1 : 0, all_scores);
    return Ok();
  };
}

bool Passes(const Forest& forest, const Forest::Branch& branch, double x) {
  using enum Forest::Test;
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
      return !std::isnan(x) && std::ranges::binary_search(forest.MembersOf(branch), x);
  }
}

// Nothing for a target that has neither a vote nor a base value.
using Tallies = Scratch<std::optional<double>>;

Tallies TallyVotes(const Forest& forest, Row row) {
  using enum Forest::Aggregate;
  Tallies tallies(forest.targets);
  const Forest::Branch* branches = forest.branches.data();
  int64_t steps = 0;
  for (const int64_t root : forest.roots) {
    const Forest::Branch* at = branches + root;
    for (; at->test != Forest::Test::kLeaf; ++steps)
      at = branches + (Passes(forest, *at, row[at->feature]) ? at->if_true : at->if_false);
    for (const auto& [target, weight] : forest.VotesOf(*at)) {
      std::optional<double>& tally = tallies[target];
      tally = !tally                     ? weight
              : forest.aggregate == kMin ? std::min(*tally, weight)
              : forest.aggregate == kMax ? std::max(*tally, weight)
                                         : *tally + weight;
    }
  }
  CountWork(steps + std::ssize(forest.roots));
  const std::vector<double>& bases = forest.base_values;
  for (size_t target = 0; target < tallies.size(); ++target) {
    std::optional<double>& tally = tallies[target];
    if (tally && forest.aggregate == kAverage) *tally /= forest.roots.size();
    if (!bases.empty()) tally = tally.value_or(0) + bases[target % bases.size()];
  }
  return tallies;
}

Doubles ScoresOf(const Tallies& tallies) {
  Doubles scores(tallies.size());
  std::ranges::transform(tallies, scores.begin(), [](const auto& tally) { return tally.value_or(0); });
  return scores;
}

Result<Run> PrepareTreeRegressor(const Node& node, DType /*input*/) {
  UF_ASSIGN_OR_RETURN(Forest forest, Forest::Read(node));
  Model model{.features = forest.features, .allows_more_features = true};
  model.predict = [forest = std::move(forest)](PostTransform transform, Row row) {
    return Prediction{Transformed(transform, ScoresOf(TallyVotes(forest, row)))};
  };
  return PredictEachRow(node, std::move(model));
}

// With two classes, exporters give one score, that of the second class, under either index. It is a probability if no
// leaf is negative and nothing will turn it into one; otherwise it is a margin.
Result<Run> PrepareTreeClassifier(const Node& node, DType /*input*/) {
  UF_ASSIGN_OR_RETURN(Forest forest, Forest::Read(node));
  const std::vector<Forest::Vote>& votes = forest.votes;
  const bool has_one_score =
      forest.targets == 2 && !votes.empty() &&
      std::ranges::all_of(votes, [&](const Forest::Vote& vote) { return vote.target == votes[0].target; });
  const bool is_never_negative = std::ranges::all_of(votes, [](const Forest::Vote& vote) { return vote.weight >= 0; });
  Model model{.features = forest.features, .allows_more_features = true};
  model.predict = [forest = std::move(forest), has_one_score, is_never_negative](PostTransform transform, Row row) {
    Tallies tallies = TallyVotes(forest, row);
    // Rounded as they will be shown, so that an even vote is a tie.
    for (std::optional<double>& tally : tallies) {
      if (tally) tally = static_cast<float>(*tally);
    }
    if (has_one_score) {
      const double second = tallies[forest.votes[0].target].value_or(0);
      const double total = is_never_negative && transform != PostTransform::kLogistic ? 1 : 0;
      return Prediction{ScoresOfTwo(transform, second, total), second > total / 2 ? 1 : 0};
    }
    // A class that nothing voted for shows a score of zero, but loses to any other.
    return Prediction{Transformed(transform, ScoresOf(tallies)), std::ranges::max_element(tallies) - tallies.begin()};
  };
  return PredictEachRow(node, std::move(model));
}

Doubles AffineScores(std::span<const double> coefficients, std::span<const double> intercepts, Row row) {
  Doubles scores(intercepts.begin(), intercepts.end());
  for (size_t index = 0; index < scores.size(); ++index)
    scores[index] += Dot(coefficients.data() + index * row.size(), row.data(), row.size());
  return scores;
}

Result<Run> PrepareLinear(const Node& node, DType /*input*/) {
  UF_ASSIGN_OR_RETURN(ops::LinearModel linear, ops::LinearModel::Read(node));
  const bool is_margin =
      node.op == "LinearClassifier" && ops::SummariseClassLabels(node)->count > std::ssize(linear.intercepts);
  Model model{.features = linear.features()};
  model.predict = [linear = std::move(linear), is_margin](PostTransform transform, Row row) {
    Doubles scores = AffineScores(linear.coefficients, linear.intercepts, row);
    if (is_margin) return Prediction{ScoresOfTwo(transform, scores[0], 1), scores[0] > 0 ? 1 : 0};
    return HighestWins(transform, std::move(scores));
  };
  return PredictEachRow(node, std::move(model));
}

// The kernel function of a row and each support vector.
Doubles Similarities(const Svm& svm, Row row) {
  Doubles result(svm.vector_count);
  for (int64_t index = 0; index < svm.vector_count; ++index) {
    const double* vector = svm.vectors.data() + index * svm.features;
    if (svm.kernel == Svm::Kernel::kRadial) {
      result[index] = std::exp(-svm.gamma * SquaredDistance(vector, row.data(), svm.features));
      continue;
    }
    const double product = Dot(vector, row.data(), svm.features);
    if (svm.kernel == Svm::Kernel::kLinear) result[index] = product;
    if (svm.kernel == Svm::Kernel::kPolynomial) result[index] = std::pow(svm.gamma * product + svm.offset, svm.degree);
    if (svm.kernel == Svm::Kernel::kSigmoid) result[index] = std::tanh(svm.gamma * product + svm.offset);
  }
  return result;
}

// Class probabilities from wins[i][j], the chance that i beats j: the second method of Wu, Lin and Weng (2004), which
// minimises p Q p. It stops as early as LIBSVM does, because that shows in the third digit of what the model predicts.
Doubles CouplePairs(const Scratch<Doubles>& wins) {
  const size_t count = wins.size();
  Scratch<Doubles> q(count, Doubles(count));
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < count; ++j) {
      q[i][j] -= wins[j][i] * wins[i][j];
      q[i][i] += wins[j][i] * wins[j][i];
    }
  }
  Doubles p(count, 1.0 / count);
  Doubles qp(count);
  for (int sweep = 0; sweep < 100; ++sweep) {
    for (size_t i = 0; i < count; ++i) qp[i] = Dot(q[i].data(), p.data(), count);
    const double objective = Dot(p.data(), qp.data(), count);
    if (std::ranges::all_of(qp, [&](double each) { return std::abs(objective - each) < 0.005 / count; })) break;
    for (size_t i = 0; i < count; ++i) {
      const double step = (Dot(p.data(), qp.data(), count) - qp[i]) / q[i][i];
      p[i] += step;
      AddScaled(step, q[i].data(), qp.data(), count);
      for (double& each : p) each /= 1 + step;
      for (double& each : qp) each /= 1 + step;
    }
  }
  return p;
}

// Each pair of classes has a duel, and the class that wins most is chosen.
Prediction Duel(const Svm& svm, PostTransform transform, Row row) {
  const Doubles similarities = Similarities(svm, row);
  const auto support = [&](int64_t of, int64_t coefficient_row) {
    const int64_t first = svm.class_starts[of];
    return Dot(svm.coefficients.data() + coefficient_row * svm.vector_count + first, similarities.data() + first,
               svm.class_starts[of + 1] - first);
  };
  Doubles margins;
  Ints votes(svm.classes);
  Scratch<Doubles> wins(svm.classes, Doubles(svm.classes));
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
  const int64_t winner = std::ranges::max_element(votes) - votes.begin();
  if (!svm.platt_a.empty()) return {Transformed(transform, CouplePairs(wins)), winner};
  if (svm.classes > 2) return {Transformed(transform, std::move(margins)), winner};
  return {ScoresOfTwo(transform, margins[0], transform == PostTransform::kNone ? 0 : 1), winner};
}

Result<Run> PrepareSupportVectors(const Node& node, DType /*input*/) {
  UF_ASSIGN_OR_RETURN(Svm svm, Svm::Read(node));
  Model model{.features = svm.features};
  model.predict = [svm = std::move(svm)](PostTransform transform, Row row) {
    if (svm.classes > 1 && svm.vector_count != 0) return Duel(svm, transform, row);
    Doubles scores = AffineScores(svm.coefficients, svm.rho, svm.vector_count == 0 ? row : Row(Similarities(svm, row)));
    if (svm.gives_sign) scores[0] = scores[0] > 0 ? 1 : -1;
    return HighestWins(transform, std::move(scores));
  };
  return PredictEachRow(node, std::move(model));
}

Status PairwiseDistances(const ops::PairwiseDistances& op, Call& call) {
  const Doubles from = ToDoubles(call.input(0));
  const Doubles to = ToDoubles(call.input(1));
  const int64_t features = call.input(0).dims()[1];
  const int64_t columns = call.input(1).dims()[0];
  Doubles distances(call.output(0).count());
  for (int64_t at = 0; at < std::ssize(distances); ++at) {
    const double squared =
        SquaredDistance(from.data() + at / columns * features, to.data() + at % columns * features, features);
    distances[at] = op.squared ? squared : std::sqrt(squared);
  }
  call.StoreOutput(0, distances);
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"TreeEnsemble", PrepareTreeRegressor, ops::kMlDomain},
    {"TreeEnsembleRegressor", PrepareTreeRegressor, ops::kMlDomain},
    {"TreeEnsembleClassifier", PrepareTreeClassifier, ops::kMlDomain},
    {"LinearRegressor", PrepareLinear, ops::kMlDomain},
    {"LinearClassifier", PrepareLinear, ops::kMlDomain},
    {"SVMRegressor", PrepareSupportVectors, ops::kMlDomain},
    {"SVMClassifier", PrepareSupportVectors, ops::kMlDomain},
    {"CDist", Parsed<PairwiseDistances>, "com.microsoft"},
};

}  // namespace

std::span<const KernelDef> MlModelKernels() { return kKernels; }

}  // namespace upflow::reference
