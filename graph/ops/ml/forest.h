#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {

// TreeEnsemble, TreeEnsembleClassifier and TreeEnsembleRegressor. Every index is in range, and every path ends.
struct Forest {
  enum class Test : uint8_t { kAtMost, kLess, kAtLeast, kGreater, kEqual, kUnequal, kMember, kLeaf };
  enum class Aggregate : uint8_t { kAverage, kSum, kMin, kMax };
  struct Vote {
    int64_t target;
    double weight;
  };
  // Small, because a walk through a large forest waits for memory.
  struct Branch {
    double threshold = 0;
    int32_t feature = 0;
    int32_t if_true = 0;
    int32_t if_false = 0;
    int32_t first = 0;  // Of a leaf's `votes`, or of the `members` that kMember tests.
    int32_t count = 0;
    Test test = Test::kLeaf;
    bool true_if_missing = false;
  };

  std::vector<Branch> branches;
  std::vector<Vote> votes;
  std::vector<double> members;  // Each set ascends.
  std::vector<int64_t> roots;
  int64_t targets;
  int64_t features;  // How many a row needs at least.
  Aggregate aggregate;
  std::vector<double> base_values;  // None, or one for each target; a classifier of two classes may have one.

  static Result<Forest> Read(const Node& node);
  static Result<int64_t> CountTargets(const Node& node);

  std::span<const Vote> VotesOf(const Branch& leaf) const { return std::span(votes).subspan(leaf.first, leaf.count); }
  std::span<const double> MembersOf(const Branch& branch) const {
    return std::span(members).subspan(branch.first, branch.count);
  }
};

}  // namespace upflow::ops
