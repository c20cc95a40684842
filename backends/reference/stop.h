#pragma once

#include <cstdint>

namespace upflow::reference {

// Throws to leave the kernel if its run was cancelled or has timed out; it asks after each batch of work.
// Dot(), AddScaled(), Advance() and AxisSlices call it; so must any other loop whose work can far exceed its tensors'
// size.
void CountWork(int64_t operations);

}  // namespace upflow::reference
