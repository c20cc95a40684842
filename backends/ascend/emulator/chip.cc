// The one file that is compiled once per root folder.

#include "backends/ascend/emulator/chip.h"

#include "backends/ascend/emulator/entry.h"

namespace upflow::emulator {
namespace {

[[maybe_unused]] constexpr Chip kChip910B4{
    .soc_name = "Ascend910B4",
    .has_bfloat16 = true,
    .has_float32_cube = true,
    .saturates = false,
    .max_streams = 1984,
    .max_events = 65536,
    .memory_bytes = uint64_t{32} << 30,
};

// The reference pages also omit the 310P for basics such as Add, which programs do run on it. Those stay available.
constexpr std::string_view kMissingOn310P[] = {
    "aclnnCircularPad2d",
    "aclnnFlip",
    "aclnnFusedInferAttentionScoreV2",
    "aclnnGather",
    "aclnnGatherNd",
    "aclnnMaxPool",
    "aclnnMaxPool2dWithIndices",
    "aclnnMaxPool3dWithArgmax",
    "aclnnPromptFlashAttentionV3",
    "aclnnRotaryPositionEmbedding",
    "aclnnScatter",
    "aclnnScatterNd",
    "aclnnScatterNdUpdate",
};

[[maybe_unused]] constexpr Chip kChip310P3{
    .soc_name = "Ascend310P3",
    .has_bfloat16 = false,
    .has_float32_cube = false,
    .saturates = true,
    .max_streams = 1024,
    .max_events = 1023,
    .memory_bytes = uint64_t{24} << 30,
    .missing_operators = kMissingOn310P,
};

}  // namespace

const Chip& TheChip() { return UPFLOW_EMU_CHIP; }
int CannMajorVersion() { return UPFLOW_EMU_CANN_MAJOR; }

// The only export. Its name differs between roots, so that even RTLD_GLOBAL cannot join two of them.
extern "C" __attribute__((visibility("default"))) AnyFunction UPFLOW_EMU_FIND(const char* name) {
  return FindExport(name);
}

}  // namespace upflow::emulator
