#pragma once

// Finds the leaves of one small tree for the groups of rows from `begin` to `end`, by making all of its tests on whole
// vectors, as QuickScorer does (Lucchese et al., 2015). A key above its threshold rules out the leaves on the low side
// of the test, and a row's leaf is the first that is left.

#include <cstdint>
#include <string_view>

namespace upflow::cpu {

class Builder;

struct TreeSweepCode {
  static constexpr std::string_view kFamily = "tree-sweep";
  static constexpr int kRows = 32;        // In a group.
  static constexpr int kWordLeaves = 32;  // Leaves are bits, in words of so many.
  void Fields(auto& /*visit*/) {}
};

struct SweepTest {
  uint32_t keys;  // Where those that it reads start, within a group's.
  uint32_t threshold;
  uint32_t ruled_out;
};

struct TreeSweepArguments {
  const uint32_t* keys;  // [groups][columns][kRows]
  int64_t group_keys;
  const SweepTest* tests;
  const uint32_t* first_tests;  // Of each word, and then the end of the last word's.
  int64_t words;
  uint32_t* leaves;  // [groups][kRows]
};

void Generate(Builder& b, const TreeSweepCode& code);

}  // namespace upflow::cpu
