#pragma once

#include <vector>

#include "backends/cpu/quantized/chain.h"

namespace upflow::cpu {

// Makes a look-up of each run of steps that computes a costly function of one byte. For each, in order, it gives the
// program that fills the table when its one operand is the bytes 0 to 255. The table thus changes no result.
std::vector<BoundProgram> Tabulate(BoundProgram& program);

}  // namespace upflow::cpu
