#pragma once

#include "backends/cpu/family.h"

namespace upflow::cpu {

// Each is defined in the file of its name.
extern const Family kElimination;
extern const Family kFeatures;
extern const Family kForest;
extern const Family kFourier;
extern const Family kHash;
extern const Family kLabels;
extern const Family kLinearModel;
extern const Family kNonMaxSuppression;
extern const Family kRandomNumbers;
extern const Family kRegex;
extern const Family kRegionMaxima;
extern const Family kReversal;
extern const Family kSampling;
extern const Family kSelection;
extern const Family kSpeech;
extern const Family kStrings;
extern const Family kSupportVectors;
extern const Family kTokens;
extern const Family kUnique;
extern const Family kUnpooling;

}  // namespace upflow::cpu
