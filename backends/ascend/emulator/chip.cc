#include "backends/ascend/emulator/chip.h"

#include <algorithm>

#include "backends/ascend/cann/types.h"

namespace upflow::emulator {
namespace {

constexpr uint64_t kGiB = uint64_t{1} << 30;

constexpr Chip kChips[] = {
    // Name, series, bfloat16, float32 cube, saturates, streams, events, memory.
    {"Ascend910B4", kA2, true, true, false, 1984, 65536, 32 * kGiB},
    {"Ascend950DT_9591", k950, true, true, false, 1984, 65536, 128 * kGiB},
    {"Ascend310P3", k310P, false, false, true, 1024, 1023, 24 * kGiB},
    {"Ascend310B4", k310B, false, true, true, 512, 65536, 8 * kGiB},
};

// An operator that not every chip has. One that a release lacks is marked in its header instead.
struct Availability {
  std::string_view name;
  int chips;
  // A generated operator reports a null argument, and a hand-written one the failure of an inner step.
  aclnnStatus code_elsewhere = cann::kNnNullArgument;
  int chips_from_cann_9 = 0;
};

// From the reference pages and the kernel tables of CANN 8.1. The pages also omit the small chips for basics such as
// Add, which programs do run on them; those stay available.
constexpr Availability kAvailability[] = {
    {"aclStft", kA2 | k950, cann::kNnInternalNull},
    {"aclnnAddLayerNorm", kA2 | k950 | k310P},
    {"aclnnAddRmsNorm", kA2 | k950 | k310P},
    {"aclnnAddmmWeightNz", kA2 | k950, cann::kNnInvalidArgument},
    {"aclnnApplyRotaryPosEmb", kA2 | k950 | k310P},
    {"aclnnAvgPool3d", kA2 | k950 | k310P, cann::kNnInternalNull},
    {"aclnnBidirectionLSTM", k310P},
    {"aclnnCircularPad2d", kA2, cann::kNnInternalNull},
    {"aclnnFlip", kA2 | k950, cann::kNnRuntimeError},
    {"aclnnFusedInferAttentionScoreV2", kA2, cann::kNnRuntimeError},
    {"aclnnFusedInferAttentionScoreV5", k950, cann::kNnRuntimeError},
    {"aclnnGRU", kA2, cann::kNnInternalNull},
    {"aclnnGather", kA2 | k950, cann::kNnInternalNull},
    {"aclnnGatherNd", kA2 | k950, cann::kNnInternalNull},
    {"aclnnIncreFlashAttentionV4", kA2 | k310P, cann::kNnRuntimeError},
    {"aclnnInplaceNormal", kA2 | k950, cann::kNnInternalNull},
    {"aclnnInplaceScatterUpdate", kA2 | k950 | k310P, cann::kNnInternalNull},
    {"aclnnInplaceUniform", kA2 | k950 | k310P, cann::kNnInternalNull},
    {"aclnnIsInf", kA2 | k950 | k310P, cann::kNnInternalNull},
    {"aclnnLSTM", kA2 | k950 | k310P, cann::kNnInternalNull},
    {"aclnnMatmulWeightNz", kA2 | k950 | k310P, cann::kNnInvalidArgument},
    {"aclnnMaxPool", kA2 | k950, cann::kNnInternalError},
    {"aclnnMaxPool2dWithIndices", kA2 | k950, cann::kNnInternalNull},
    {"aclnnMaxPool3dWithArgmax", kA2 | k950, cann::kNnInternalNull},
    {"aclnnMultinomial", kA2 | k950 | k310P, cann::kNnInternalNull},
    {"aclnnNanToNum", kA2 | k950, cann::kNnInternalNull},
    {"aclnnNonMaxSuppression", k310P, cann::kNnRuntimeError},
    {"aclnnPromptFlashAttentionV3", kA2 | k310P, cann::kNnRuntimeError},
    {"aclnnQuantMatmulV3", kA2 | k950 | k310P, cann::kNnRuntimeError},
    {"aclnnQuantize", kA2 | k950 | k310P, cann::kNnInternalNull},
    {"aclnnRmsNorm", kA2 | k950 | k310P},
    {"aclnnRotaryPositionEmbedding", kA2 | k950},
    {"aclnnScatter", kA2 | k950, cann::kNnKernelPackageMissing},
    {"aclnnScatterNd", kA2 | k950, cann::kNnInternalNull},
    {"aclnnScatterNdUpdate", kA2 | k950, cann::kNnInternalNull},
    {"aclnnSwiGlu", kA2 | k950 | k310P},
    {"aclnnWeightQuantBatchMatmulV2", kA2 | k950 | k310P, cann::kNnRuntimeError},
};

}  // namespace

const Chip& TheChip() {
  static const Chip& chip = *std::ranges::find(kChips, TheSeries(), &Chip::series);
  return chip;
}

int32_t CodeForMissingKernel(std::string_view name) {
  const Availability* row = std::ranges::find(kAvailability, name, &Availability::name);
  if (row == std::end(kAvailability)) return cann::kSuccess;
  const bool has_kernel = ChipIs(row->chips) || (CannMajorVersion() >= 9 && ChipIs(row->chips_from_cann_9));
  return has_kernel ? cann::kSuccess : row->code_elsewhere;
}

}  // namespace upflow::emulator
