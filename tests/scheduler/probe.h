#pragma once

#include <string_view>

#include "graph/base/status.h"

namespace upflow::testing {

// The device "probe" asks this before each thing that it does, so that a test can count, hold or fail it. Calls are
// build, load, resize, launch, execute, replay, allocate, copy and synchronize; `ops` is like "Neg+Abs".
//
// It computes Neg, Abs and Relu on float32, and Add and Mul up to rank 1. The host cannot read its memory, and a launch
// executes only when its stream is waited for. Options: hooks=ADDRESS, fuse=1, host=1 (act as a host device),
// version=TEXT.
class ProbeHooks {
 public:
  virtual ~ProbeHooks() = default;
  virtual Status Before(std::string_view call, std::string_view ops) = 0;
};

}  // namespace upflow::testing
