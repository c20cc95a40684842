#pragma once

#include "backends/cpu/native/predictor.h"

namespace upflow::cpu {

enum class LinearScores : uint8_t {
  kEach,    // One for each class or target.
  kMargin,  // One for two classes.
  kSign,    // One, of which only the sign is given.
};

std::unique_ptr<kit::Kernel> LinearKernel(const kit::KernelSpec& spec, Codegen& codegen, PredictionFormat format,
                                          const ops::LinearModel& model, LinearScores scores);

}  // namespace upflow::cpu
