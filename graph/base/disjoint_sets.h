#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <vector>

namespace upflow {

// Union-find over the numbers below a count. A set goes by its lowest member.
class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  size_t Find(size_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  // Says whether the two were in different sets.
  bool Join(size_t one, size_t other) {
    const size_t a = Find(one);
    const size_t b = Find(other);
    parents_[std::max(a, b)] = std::min(a, b);
    return a != b;
  }

 private:
  std::vector<size_t> parents_;
};

}  // namespace upflow
