#pragma once

// A forest in a form that is walked without branches. Features become integer keys, and every kind of test, with what
// it does to a missing value, becomes steps of one form: next = children + (key > threshold).

#include <cstdint>
#include <vector>

#include "backends/cpu/native/numbers.h"
#include "graph/ops/ml/forest.h"

namespace upflow::cpu {

// The keys of so many rows lie together.
inline constexpr int kGroupRows = 32;

// `Real` is float or double: the type in which features are compared.
template <class Real>
struct ForestTable {
  // Unsigned, so that a step is one comparison and one addition with its carry.
  using Key = std::make_unsigned_t<OrderKey<Real>>;
  static constexpr Key kLowest = 0;
  static constexpr Key kHighest = std::numeric_limits<Key>::max();
  static Key KeyOf(Real x) { return OrderKeyOf(x) + std::bit_floor(kHighest); }

  // A feature as some tests see it. One that sends missing values both ways has two columns.
  struct Column {
    int32_t feature;
    Key missing;  // kLowest or kHighest.
  };
  // Keys lie as [column][kGroupRows]. Leaves read a column before the others, which holds kLowest, and so stay in
  // place.
  struct Step {
    Key threshold;      // For a leaf, its first vote.
    uint32_t keys;      // Where those of its column start; 0 for a leaf.
    uint32_t children;  // The first of two neighbours; for a leaf, itself.
  };
  // Each leaf has one or more, if only for a spare target after the others. No weight is -0.
  struct Vote {
    double weight;
    int32_t target;
    bool is_last;
  };

  explicit ForestTable(const ops::Forest& forest);

  std::vector<Column> columns;
  std::vector<Step> steps;  // The roots come first.
  std::vector<Vote> votes;
  int64_t trees;
};

extern template struct ForestTable<float>;
extern template struct ForestTable<double>;

}  // namespace upflow::cpu
