#include "backends/cpu/family.h"
#include "backends/cpu/generic/families.h"
#include "backends/cpu/native/families.h"

namespace upflow::cpu {

// Defined in quantized/.
extern const Family kByteConcat;
extern const Family kByteMap;
extern const Family kBytePool;
extern const Family kByteProduct;
extern const Family kByteSoftmax;

// Defined in tuned/.
extern const Family kTunedAttention;
extern const Family kTunedCachedAttention;
extern const Family kTunedConv;
extern const Family kTunedMatMul;
extern const Family kTunedMatMulBlockQuantized;
extern const Family kTunedRecurrent;
extern const Family kTunedRotary;
extern const Family kTunedTensorScatter;

std::span<const Family* const> AllFamilies() {
  static constexpr std::initializer_list<const Family*> kFamilies = {
      &kByteSoftmax,
      &kByteProduct,
      &kByteMap,
      &kBytePool,
      &kByteConcat,
      &kTunedConv,
      &kTunedMatMul,
      &kTunedMatMulBlockQuantized,
      &kTunedAttention,
      &kTunedCachedAttention,
      &kTunedRotary,
      &kTunedTensorScatter,
      &kTunedRecurrent,
      &kRowNorm,
      &kReduce,
      &kPool,
      &kCopy,
      &kTranspose,
      &kIndexing,
      &kPattern,
      &kContract,
      &kIntegerProduct,
      &kWidened,
      &kQuantize,
      &kResize,
      &kStandardize,
      &kTopK,
      &kElementwise,
      &kForest,
      &kLinearModel,
      &kSupportVectors,
      &kFeatures,
      &kLabels,
      &kTokens,
      &kStrings,
      &kSelection,
      &kNonMaxSuppression,
      &kSampling,
      &kFourier,
      &kRandomNumbers,
      &kUnique,
      &kUnpooling,
      &kRegionMaxima,
      &kElimination,
      &kSpeech,
      &kHash,
      &kRegex,
      &kReversal,
  };
  return kFamilies;
}

}  // namespace upflow::cpu
