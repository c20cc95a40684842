#pragma once

#include <memory>
#include <utility>

#include "scheduler/plan/plan.h"

namespace upflow {

struct Frame;
struct Instance;
struct InFlight;
class Executable;

// Stands in for a kernel that its device claimed at load, but refuses at the shapes of a run. The kernel's nodes are
// placed again, unfused and with all their extents known, and run as an executable of their own.
class Substitute {
 public:
  explicit Substitute(Status refusal) : refusal_(std::move(refusal)) {}

  // Waits for the kernel graph's stream, and has written the step's outputs when it returns. The first call compiles.
  Status Launch(Frame& frame, const Step& step, const Instance& instance, const InFlight& in_flight);

 private:
  Status refusal_;
  std::shared_ptr<const Executable> executable_;
};

}  // namespace upflow
