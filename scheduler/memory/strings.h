#pragma once

#include "scheduler/memory/buffer.h"

namespace upflow {

// A copy of a tensor of strings that has their characters too, all in host `memory`. A few bytes of input can repeat
// one long string any number of times, so the characters must count against the limit.
Result<Buffer> CopyStrings(const Tensor& strings, const Memory& memory);

}  // namespace upflow
