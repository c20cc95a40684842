#include "graph/onnx/microsoft.h"

#include <algorithm>
#include <iterator>
#include <vector>

namespace upflow::onnx {

std::span<const MicrosoftOp> MicrosoftOps() {
  static const std::vector<MicrosoftOp> kSorted = [] {
    std::vector<MicrosoftOp> all;
    for (const auto family :
         {AttentionTranslations, DecoderTranslations, FusedTranslations, NormTranslations, PackedTranslations,
          QuantizedTranslations, RetiredTranslations, StandardAttentionTranslations}) {
      std::ranges::copy(family(), std::back_inserter(all));
    }
    std::ranges::sort(all, {}, &MicrosoftOp::name);
    return all;
  }();
  return kSorted;
}

const MicrosoftOp* FindMicrosoftOp(std::string_view domain, std::string_view name, int opset) {
  for (const MicrosoftOp& op : std::ranges::equal_range(MicrosoftOps(), name, {}, &MicrosoftOp::name)) {
    if (op.domain == domain && opset >= op.first_opset && opset <= op.last_opset) return &op;
  }
  return nullptr;
}

}  // namespace upflow::onnx
