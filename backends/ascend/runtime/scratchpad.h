#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/ascend/runtime/bounds_check.h"
#include "backends/ascend/runtime/context.h"

namespace upflow::ascend {

// The device memory that a sequence of launches borrows. A stream has one; so has each capture, since it may be
// replayed on any stream. It shrinks only after long disuse, so a repeated sequence allocates nothing.
class Scratchpad {
 public:
  // Where a kernel leaves the bounds for a check, each as an int64.
  struct Report {
    void* lowest;
    void* highest;
  };

  explicit Scratchpad(const Context& context) : context_(context) {}

  // The workspace of the next aclnn call. Its size is known only once the call's addresses are, which is too late for
  // the runtime's memory plan.
  Result<void*> Workspace(size_t size);
  Result<Report> Expect(const char* label, BoundsCheck check);
  size_t expected() const { return expected_; }
  // Withdraws all but the first `count`, for a launch that failed before it wrote them.
  void KeepReports(size_t count) { expected_ = std::min(expected_, count); }

  // Queues the copy of all reports to the host.
  Status FetchReports(aclrtStream stream) const;
  size_t report_bytes() const;
  // Once that has ended: the first check that failed.
  Status Verdict() const;
  // When no queued work is left.
  void Reset();

 private:
  struct Expectation {
    std::string label;
    BoundsCheck check;
  };
  struct ReportPage {
    Buffer device;
    Buffer host;
  };

  const Context& context_;
  std::vector<Buffer> workspaces_;  // Queued work may still use those before the last, which were outgrown.
  size_t workspace_size_ = 0;
  int resets_since_needed_ = 0;  // Since a call asked for a good part of it.
  std::vector<ReportPage> pages_;
  std::vector<Expectation> expectations_;  // Kept beyond `expected_`, to reuse their strings.
  size_t expected_ = 0;
};

}  // namespace upflow::ascend
