#pragma once

#include <span>
#include <vector>

#include "backends/cpu/compiler/native/tree_sweep.h"
#include "backends/cpu/family.h"
#include "backends/cpu/native/forest_table.h"

namespace upflow::cpu {

// Those trees of a forest that are small enough for all their tests on whole vectors to cost less than walks.
class TreeSweeps {
 public:
  TreeSweeps(Codegen& codegen, const ForestTable<float>& table);

  bool Has(int64_t tree) const { return trees_[tree].words != 0; }
  // Writes the number of each row's leaf, and gives the first vote of each number.
  const uint32_t* Sweep(int64_t tree, const uint32_t* keys, int64_t group_keys, int64_t groups, uint32_t* leaves) const;

 private:
  struct Tree {
    int64_t first_word;
    int64_t words;
    int64_t first_leaf;
  };
  // The leaves from `begin` up to `end` lie on its low side.
  struct Test {
    uint32_t keys;
    uint32_t threshold;
    int64_t begin;
    int64_t end;
  };

  bool AddLeaves(const ForestTable<float>& table, uint32_t step, size_t most_tests, std::vector<Test>& tests);
  void AddWords(Tree& tree, std::span<const Test> tests);

  EntryPoint code_;
  std::vector<Tree> trees_;
  std::vector<SweepTest> tests_;
  std::vector<uint32_t> first_tests_ = {0};
  std::vector<uint32_t> first_votes_;
};

}  // namespace upflow::cpu
