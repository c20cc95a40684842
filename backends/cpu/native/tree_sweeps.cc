#include "backends/cpu/native/tree_sweeps.h"

#include <algorithm>

namespace upflow::cpu {

static_assert(kGroupRows == TreeSweepCode::kRows);

TreeSweeps::TreeSweeps(Codegen& codegen, const ForestTable<float>& table)
    : code_(codegen.Code(TreeSweepCode{})), trees_(table.trees) {
  // With masks a test is two instructions for each vector, and without them four.
  const size_t most_tests = codegen.target().isa == Isa::kAvx512 ? 383 : 16 * codegen.target().float_lanes() - 1;
  std::vector<Test> tests;
  for (uint32_t root = 0; root < trees_.size(); ++root) {
    Tree& tree = trees_[root];
    tree.first_leaf = std::ssize(first_votes_);
    tests.clear();
    if (AddLeaves(table, root, most_tests, tests)) {
      AddWords(tree, tests);
    } else {
      first_votes_.resize(tree.first_leaf);
    }
  }
}

// From the lowest leaf to the highest. False if there are too many.
bool TreeSweeps::AddLeaves(const ForestTable<float>& table, uint32_t step, size_t most_tests,
                           std::vector<Test>& tests) {
  const auto& [threshold, keys, children] = table.steps[step];
  if (keys == 0) {
    first_votes_.push_back(threshold);
    return true;
  }
  const size_t own = tests.size();
  tests.push_back({keys, threshold, std::ssize(first_votes_)});
  if (own == most_tests || !AddLeaves(table, children, most_tests, tests)) return false;
  tests[own].end = std::ssize(first_votes_);
  return AddLeaves(table, children + 1, most_tests, tests);
}

void TreeSweeps::AddWords(Tree& tree, std::span<const Test> tests) {
  constexpr int64_t kBits = TreeSweepCode::kWordLeaves;
  tree.first_word = std::ssize(first_tests_) - 1;
  for (int64_t first = tree.first_leaf; first < std::ssize(first_votes_); first += kBits, ++tree.words) {
    const auto bits_below = [&](int64_t leaf) {
      return (int64_t{1} << std::clamp<int64_t>(leaf - first, 0, kBits)) - 1;
    };
    for (const Test& test : tests) {
      const auto ruled_out = static_cast<uint32_t>(bits_below(test.end) - bits_below(test.begin));
      if (ruled_out != 0) tests_.push_back({test.keys, test.threshold, ruled_out});
    }
    first_tests_.push_back(tests_.size());
  }
}

const uint32_t* TreeSweeps::Sweep(int64_t tree, const uint32_t* keys, int64_t group_keys, int64_t groups,
                                  uint32_t* leaves) const {
  const auto& [first_word, words, first_leaf] = trees_[tree];
  const TreeSweepArguments arguments{keys, group_keys, tests_.data(), &first_tests_[first_word], words, leaves};
  code_(&arguments, 0, groups);
  return &first_votes_[first_leaf];
}

}  // namespace upflow::cpu
