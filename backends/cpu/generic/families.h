#pragma once

#include "backends/cpu/family.h"

namespace upflow::cpu {

// Each is defined in the file of its name.
extern const Family kContract;
extern const Family kCopy;
extern const Family kElementwise;
extern const Family kIndexing;
extern const Family kIntegerProduct;
extern const Family kPattern;
extern const Family kPool;
extern const Family kQuantize;
extern const Family kReduce;
extern const Family kResize;
extern const Family kRowNorm;
extern const Family kStandardize;
extern const Family kTopK;
extern const Family kTranspose;
extern const Family kWidened;

}  // namespace upflow::cpu
