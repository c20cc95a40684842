#pragma once

#include <cstdint>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

// TreeEnsemble, TreeEnsembleClassifier and TreeEnsembleRegressor. Every index is in range, and every path ends.
struct Forest {
  enum class Test : uint8_t { kAtMost, kLess, kAtLeast, kGreater, kEqual, kUnequal, kMember, kLeaf };
  enum class Aggregate : uint8_t { kAverage, kSum, kMin, kMax };
  struct Vote {
    int64_t target;
    double weight;
  };
  struct Branch {
    Test test = Test::kLeaf;
    bool true_if_missing = false;
    int64_t feature = 0;
    double threshold = 0;
    int64_t if_true = 0;
    int64_t if_false = 0;
    std::vector<double> members;
    std::vector<Vote> votes;  // Of a leaf.
  };

  std::vector<Branch> branches;
  std::vector<int64_t> roots;
  int64_t targets;
  int64_t features;  // How many a row needs at least.
  Aggregate aggregate;
  std::vector<double> base_values;  // None, or one for each target; a classifier of two classes may have one.

  static Result<Forest> Parse(const Node& node);
};

}  // namespace upflow::ops
