#pragma once

#include <gmock/gmock.h>

#include "graph/base/status.h"

namespace upflow::testing {

inline Status StatusOf(Status status) { return status; }
template <class T>
Status StatusOf(const Result<T>& result) {
  return result.status();
}

// Matches a Status or Result that failed with `text` in its message.
MATCHER_P(FailsWith, text, "") {
  const Status status = StatusOf(arg);
  *result_listener << "the status is: " << ToString(status);
  return !status.ok() && status.message().find(text) != std::string::npos;
}

}  // namespace upflow::testing

#define ASSERT_OK(...) ASSERT_EQ(ToString(::upflow::testing::StatusOf(__VA_ARGS__)), "ok")
#define EXPECT_OK(...) EXPECT_EQ(ToString(::upflow::testing::StatusOf(__VA_ARGS__)), "ok")
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_OK_AND_ASSIGN(target, ...)              \
  auto UF_PASTE(uf_result_, __LINE__) = (__VA_ARGS__); \
  ASSERT_OK(UF_PASTE(uf_result_, __LINE__));           \
  target = *std::move(UF_PASTE(uf_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
