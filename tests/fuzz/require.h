#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

namespace upflow {

// A wrong result is a find, like a crash.
inline void Require(bool holds, const std::string& rule) {
  if (holds) return;
  std::fprintf(stderr, "broken rule: %s\n", rule.c_str());
  std::abort();
}

}  // namespace upflow
