#include "backends/cpu/native/forest_table.h"

#include <cmath>
#include <string_view>
#include <unordered_map>

namespace upflow::cpu {
namespace {

using ops::Forest;
using enum Forest::Test;

template <class Real>
class TableWriter {
 public:
  using Table = ForestTable<Real>;
  using Key = Table::Key;
  using Step = Table::Step;

  TableWriter(const Forest& forest, Table& table) : forest_(forest), table_(table), made_(forest.branches.size()) {}

  // A tree at a time, and depth first, so that a step often shares a cache line with the next.
  void Write() {
    table_.steps.reserve(forest_.branches.size());
    table_.steps.resize(forest_.roots.size());
    for (uint32_t tree = 0; tree < forest_.roots.size(); ++tree) {
      pending_ = {{tree, static_cast<int32_t>(forest_.roots[tree])}};
      while (!pending_.empty()) {
        const Placement next = pending_.back();
        pending_.pop_back();
        Place(next);
      }
    }
  }

 private:
  struct Placement {
    uint32_t step;
    int32_t branch;
  };
  // The keys after those of the range before, up to `last`, lead to one branch.
  struct Range {
    Key last;
    int32_t branch;
  };

  // The key of the highest Real that is at most, or below, `x`. None is if `x` is NaN.
  static Key AtMost(double x) {
    if (std::isnan(x)) return Table::kLowest;
    const auto nearest = static_cast<Real>(x);
    return Table::KeyOf(nearest) - (nearest > x ? 1 : 0);
  }
  static Key Below(double x) { return AtMost(x) - (static_cast<Real>(x) == x ? 1 : 0); }

  // Several paths may lead to one branch. They share its children.
  void Place(Placement placement) {
    const Forest::Branch& branch = forest_.branches[placement.branch];
    Step& step = made_[placement.branch];
    if (branch.test == kLeaf) {
      step = {.threshold = FirstVoteOf(branch), .keys = 0, .children = placement.step};
    } else if (step.keys == 0) {
      step = StepOf(branch);
    }
    table_.steps[placement.step] = step;
  }

  Step StepOf(const Forest::Branch& branch) {
    const bool missing_passes = branch.true_if_missing || branch.test == kUnequal;
    const int32_t if_missing = missing_passes ? branch.if_true : branch.if_false;
    ranges_.clear();
    if (branch.test == kMember) {
      AddSet(forest_.MembersOf(branch), branch.if_true, branch.if_false);
    } else if (branch.test == kUnequal) {
      AddSet({&branch.threshold, 1}, branch.if_false, branch.if_true);
    } else if (branch.test == kEqual || std::isnan(branch.threshold)) {
      AddSet({&branch.threshold, 1}, branch.if_true, branch.if_false);
    } else {
      const bool low_passes = branch.test == kAtMost || branch.test == kLess;
      const bool equal_is_low = branch.test == kAtMost || branch.test == kGreater;
      ranges_.push_back({equal_is_low ? AtMost(branch.threshold) : Below(branch.threshold),
                         low_passes ? branch.if_true : branch.if_false});
      ranges_.push_back({AtMost(HUGE_VAL), low_passes ? branch.if_false : branch.if_true});
    }
    const bool missing_is_low = ranges_.size() > 1 && ranges_.front().branch == if_missing;
    if (!missing_is_low && (ranges_.size() == 1 || ranges_.back().branch != if_missing)) {
      ranges_.push_back({Table::kHighest, if_missing});
    }
    return Bisect(ranges_, KeysOf(branch.feature, missing_is_low));
  }

  void AddSet(std::span<const double> members, int32_t inside, int32_t outside) {
    for (const double member : members) {
      if (static_cast<Real>(member) != member) continue;
      ranges_.push_back({Below(member), outside});
      ranges_.push_back({AtMost(member), inside});
    }
    ranges_.push_back({AtMost(HUGE_VAL), outside});
  }

  // A binary search among two or more ranges.
  Step Bisect(std::span<const Range> ranges, uint32_t keys) {
    const auto children = static_cast<uint32_t>(table_.steps.size());
    table_.steps.resize(children + 2);
    const size_t half = ranges.size() / 2;
    for (uint32_t child = children; const std::span<const Range> side : {ranges.first(half), ranges.subspan(half)}) {
      if (side.size() == 1) {
        pending_.push_back({child++, side[0].branch});
      } else {
        const Step step = Bisect(side, keys);
        table_.steps[child++] = step;
      }
    }
    return {.threshold = ranges[half - 1].last, .keys = keys, .children = children};
  }

  uint32_t KeysOf(int32_t feature, bool missing_is_low) {
    const auto [entry, is_new] =
        columns_.try_emplace(int64_t{feature} * 2 + (missing_is_low ? 1 : 0), (columns_.size() + 1) * kGroupRows);
    if (is_new) table_.columns.push_back({feature, missing_is_low ? Table::kLowest : Table::kHighest});
    return entry->second;
  }

  // Leaves that vote alike share their votes, as most of a random forest's do.
  Key FirstVoteOf(const Forest::Branch& leaf) {
    const std::span<const Forest::Vote> votes = forest_.VotesOf(leaf);
    const std::string_view bytes(reinterpret_cast<const char*>(votes.data()), votes.size_bytes());
    const auto [entry, is_new] = first_votes_.try_emplace(bytes, table_.votes.size());
    if (is_new) {
      for (const auto& [target, weight] : votes) table_.votes.push_back({weight + 0.0, static_cast<int32_t>(target)});
      if (votes.empty()) table_.votes.push_back({0, static_cast<int32_t>(forest_.targets)});
      table_.votes.back().is_last = true;
    }
    return entry->second;
  }

  const Forest& forest_;
  Table& table_;
  std::vector<Step> made_;  // By branch.
  std::vector<Placement> pending_;
  std::vector<Range> ranges_;
  std::unordered_map<int64_t, uint32_t> columns_;
  std::unordered_map<std::string_view, Key> first_votes_;
};

}  // namespace

template <class Real>
ForestTable<Real>::ForestTable(const Forest& forest) : trees(std::ssize(forest.roots)) {
  TableWriter<Real>(forest, *this).Write();
}

template struct ForestTable<float>;
template struct ForestTable<double>;

}  // namespace upflow::cpu
