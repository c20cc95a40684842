// Tree ensembles. Many rows sweep a small tree together. Otherwise a row walks, which is a chain of loads, so several
// walks go in step: of as many rows through one tree, or, for rows that are left over, of one row through as many
// trees. Either way a row's votes are counted in the order of the trees.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/forest_table.h"
#include "backends/cpu/native/predictor.h"
#include "backends/cpu/native/tree_sweeps.h"

namespace upflow::cpu {
namespace {

using ops::Forest;
using enum Forest::Aggregate;

constexpr int kWalks = 8;

// What a tally starts as. Adding any weight, even 0, changes it for good, so a sum needs no flag.
constexpr double kNoVote = -0.0;
bool HasVote(double tally) { return std::bit_cast<int64_t>(tally) != std::bit_cast<int64_t>(kNoVote); }

// How a classifier of two classes gives one score, that of the second class, under either index.
struct SharedScore {
  int64_t target;
  double total;  // 1 for a probability, 0 for a margin.

  static std::optional<SharedScore> Of(const Forest& forest, ops::PostTransform transform) {
    const std::vector<Forest::Vote>& votes = forest.votes;
    const auto differs = [&](const Forest::Vote& vote) { return vote.target != votes[0].target; };
    if (forest.targets != 2 || votes.empty() || std::ranges::any_of(votes, differs)) return std::nullopt;
    const bool is_probability = transform != ops::PostTransform::kLogistic &&
                                std::ranges::all_of(votes, [](const Forest::Vote& vote) { return vote.weight >= 0; });
    return SharedScore{votes[0].target, is_probability ? 1.0 : 0.0};
  }
};

template <class Real>
class ForestKernel final : public Predictor {
 public:
  ForestKernel(const kit::KernelSpec& spec, Codegen& codegen, PredictionFormat format, const Forest& forest)
      : Predictor(spec, codegen, std::move(format)),
        table_(forest),
        features_(forest.features),
        targets_(forest.targets),
        aggregate_(forest.aggregate),
        base_values_(forest.base_values),
        classifies_(NodeOf(spec).op == "TreeEnsembleClassifier"),
        shared_score_(classifies_ ? SharedScore::Of(forest, transform()) : std::nullopt),
        group_keys_((std::ssize(table_.columns) + 1) * kGroupRows) {
    if constexpr (kSweeps) sweeps_.emplace(codegen, table_);
  }

  Result<size_t> Prepare(const Operands& operands) const override {
    if (operands.dims(0).back() < features_) return WrongFeatureCount(operands, features_);
    const int64_t block = BlockRows(operands);
    return SharesOf(operands, block).threads() * ScratchBytes(block);
  }

  Status Run(const Call& call) const override {
    const int64_t block = BlockRows(call);
    SharesOf(call, block).ForEach([&](Interval rows, uint32_t worker) {
      auto* keys = reinterpret_cast<Key*>(call.workspace<std::byte>() + worker * ScratchBytes(block));
      auto* tallies = reinterpret_cast<double*>(keys + PiecesOf(block, kGroupRows) * group_keys_);
      for (int64_t first = rows.begin; first < rows.end; first += block) {
        RunBlock(call, {first, std::min(first + block, rows.end)}, keys, tallies);
      }
    });
    return Ok();
  }

 private:
  using Table = ForestTable<Real>;
  using Key = Table::Key;
  using Step = Table::Step;
  using Leaves = std::array<size_t, kWalks>;
  static constexpr bool kSweeps = std::is_same_v<Real, float>;
  static constexpr int64_t kMostGroups = 8;
  static constexpr auto kEachWalk = std::make_index_sequence<kWalks>();

  int64_t tally_stride() const { return targets_ + 1; }

  // The rows that take each tree in turn, while it is cached: as many as leave their keys and tallies cached too, and
  // work for every thread.
  int64_t BlockRows(const Operands& operands) const {
    constexpr int64_t kScratchBytes = 24 << 10;
    const int64_t rows = RowsOf(operands);
    const int64_t cached_groups = kScratchBytes / ScratchBytes(kGroupRows);
    const int64_t shared_groups = rows / (4 * kGroupRows * host().thread_count());
    return rows < kWalks ? 1 : std::clamp<int64_t>(std::min(cached_groups, shared_groups), 1, kMostGroups) * kGroupRows;
  }
  int64_t ScratchBytes(int64_t rows) const {
    const int64_t keys = PiecesOf(rows, kGroupRows) * group_keys_;
    return RoundedUp(keys * sizeof(Key) + rows * tally_stride() * sizeof(double), 64);
  }
  Shares SharesOf(const Operands& operands, int64_t block) const {
    return {host(), RowsOf(operands), 8.0 * table_.trees + std::ssize(table_.columns) + targets_, block};
  }

  void RunBlock(const Call& call, Interval rows, Key* keys, double* tallies) const {
    const int64_t together = rows.size() / kWalks * kWalks;
    const auto keys_of = [&](int64_t row) { return keys + row / kGroupRows * group_keys_ + row % kGroupRows; };
    VisitFeatures(call.dtype(0), call.Input(0), [&](const auto* data) {
      for (int64_t row = 0; row < rows.size(); ++row)
        WriteKeys(data + (rows.begin + row) * call.dims(0).back(), keys_of(row));
    });
    std::fill_n(tallies, rows.size() * tally_stride(), kNoVote);
    for (uint32_t tree = 0; tree < table_.trees && together > 0; ++tree) {
      if (tree % 256 == 255 && kit::ShouldStop()) return;
      if constexpr (kSweeps) {
        if (sweeps_->Has(tree)) {
          uint32_t leaves[kMostGroups * kGroupRows];
          const uint32_t* votes = sweeps_->Sweep(tree, keys, group_keys_, PiecesOf(together, kGroupRows), leaves);
          Count([&](int64_t row) { return votes[leaves[row]]; }, together, tallies, tally_stride());
          continue;
        }
      }
      for (int64_t first = 0; first < together; first += kWalks) {
        Leaves leaves;
        leaves.fill(tree);
        Walk</*kKeyStride=*/1>(keys_of(first), leaves, kEachWalk);
        Count([&](int64_t walk) { return leaves[walk]; }, kWalks, tallies + first * tally_stride(), tally_stride());
      }
    }
    for (int64_t row = together; row < rows.size(); ++row) {
      for (int64_t first = 0; first < table_.trees; first += kWalks) {
        Leaves leaves;
        for (int walk = 0; walk < kWalks; ++walk) leaves[walk] = std::min(first + walk, table_.trees - 1);
        Walk</*kKeyStride=*/0>(keys_of(row), leaves, kEachWalk);
        Count([&](int64_t walk) { return leaves[walk]; }, std::min<int64_t>(kWalks, table_.trees - first),
              tallies + row * tally_stride(), 0);
      }
    }
    for (int64_t row = 0; row < rows.size(); ++row)
      Conclude(call, rows.begin + row, std::span(tallies + row * tally_stride(), targets_));
  }

  void WriteKeys(const auto* row, Key* keys) const {
    *keys = Table::kLowest;
    for (const auto& [feature, missing] : table_.columns) {
      const auto x = static_cast<Real>(row[feature]);
      *(keys += kGroupRows) = std::isnan(x) ? missing : Table::KeyOf(x);
    }
  }

  // Takes each walk from a root to the first vote of a leaf. The walks are a pack, so that each has a register.
  template <size_t kKeyStride, size_t... kWalk>
  void Walk(const Key* keys, Leaves& ends, std::index_sequence<kWalk...> /*walks*/) const {
    const Step* steps = table_.steps.data();
    size_t at[] = {ends[kWalk]...};
    uint32_t moved = 0;
    const auto advance = [&](size_t& index, const Key* own) {
      const Step& step = steps[index];
      moved |= step.keys;
      index = size_t{step.children} + (step.threshold < own[step.keys] ? 1 : 0);
    };
    do {
      moved = 0;
      (advance(at[kWalk], keys + kWalk * kKeyStride), ...);
    } while (moved != 0);
    ends = {steps[at[kWalk]].threshold...};
  }

  void Count(const auto& first_vote_of, int64_t count, double* tallies, int64_t stride) const {
    const auto* votes = table_.votes.data();
    const auto for_each_vote = [&](const auto& combine) {
      for (int64_t leaf = 0; leaf < count; ++leaf, tallies += stride) {
        const auto* vote = votes + first_vote_of(leaf);
        do {
          tallies[vote->target] = combine(tallies[vote->target], vote->weight);
        } while (!vote++->is_last);
      }
    };
    if (aggregate_ == kSum || aggregate_ == kAverage) return for_each_vote(std::plus());
    for_each_vote([&](double tally, double weight) {
      return !HasVote(tally) ? weight : aggregate_ == kMin ? std::min(tally, weight) : std::max(tally, weight);
    });
  }

  void Conclude(const Call& call, int64_t row, std::span<double> scores) const {
    // A class with neither a vote nor a base value shows a score of zero, but loses to any other.
    std::optional<int64_t> winner;
    for (int64_t target = 0; target < targets_; ++target) {
      double& score = scores[target];
      const bool competes = HasVote(score) || !base_values_.empty();
      if (HasVote(score) && aggregate_ == kAverage) score /= table_.trees;
      score += base_values_.empty() ? 0 : base_values_[base_values_.size() == 1 ? 0 : target];
      // Rounded as it will be shown, so that an even vote is a tie.
      if (classifies_) score = static_cast<float>(score);
      if (competes && (!winner || score > scores[*winner])) winner = target;
    }
    if (!shared_score_) return Predict(call, row, scores, winner.value_or(0));
    const auto [target, total] = *shared_score_;
    PredictOneOfTwo(call, row, scores[target], total, scores[target] > total / 2 ? 1 : 0);
  }

  Table table_;
  int64_t features_;
  int64_t targets_;
  Forest::Aggregate aggregate_;
  std::vector<double> base_values_;
  bool classifies_;
  std::optional<SharedScore> shared_score_;
  int64_t group_keys_;
  std::optional<TreeSweeps> sweeps_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  UF_RETURN_IF_ERROR(ClaimPredictor(planner, id).status());
  UF_ASSIGN_OR_RETURN(const int64_t targets, Forest::CountTargets(planner.node(id)));
  if (targets >= INT32_MAX) return Unsupported("it has {} targets, which 32 bits cannot number", targets);
  return ClaimAlone(planner, id);
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  UF_ASSIGN_OR_RETURN(const Forest forest, Forest::Read(NodeOf(spec)));
  UF_ASSIGN_OR_RETURN(PredictionFormat format, PredictionFormat::Read(NodeOf(spec)));
  if (InputTypeOf(spec) == DType::kFloat32) {
    return std::make_unique<ForestKernel<float>>(spec, codegen, std::move(format), forest);
  }
  return std::make_unique<ForestKernel<double>>(spec, codegen, std::move(format), forest);
}

}  // namespace

const Family kForest = {
    .name = "forest",
    .ops = "ai.onnx.ml.TreeEnsemble ai.onnx.ml.TreeEnsembleClassifier ai.onnx.ml.TreeEnsembleRegressor",
    .claim = Claim,
    .make = Make};

}  // namespace upflow::cpu
