#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/base/status.h"

namespace upflow::ops {

// A regular expression in RE2's syntax, less Unicode's named classes and the flags other than (?i) and (?s). Like RE2,
// and unlike std::regex, it matches in linear time and without recursion. (?i) and the named classes know only ASCII.
class Regex {
 public:
  static Result<Regex> Compile(std::string_view pattern);
  bool MatchesAll(std::u32string_view text) const;

  // One state of Thompson's automaton. Each but a jump leads on to the next; one that is past the last accepts.
  struct Step {
    enum class Kind : uint8_t { kCharacter, kFork, kJump, kTextStart, kTextEnd, kWordEdge, kNoWordEdge };
    Kind kind;
    ptrdiff_t distance = 0;                             // To where a jump leads, and a fork leads too.
    std::vector<std::pair<char32_t, char32_t>> ranges;  // Those that kCharacter takes, with both ends.
  };

 private:
  std::vector<Step> steps_;
};

}  // namespace upflow::ops
