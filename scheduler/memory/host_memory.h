#pragma once

#include "scheduler/memory/allocator.h"

namespace upflow {

// Ordinary memory, as far as the machine has it. `poison` overwrites each freed block.
Allocator::Source HostMemory(bool poison);

}  // namespace upflow
