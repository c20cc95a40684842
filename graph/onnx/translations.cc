#include "graph/onnx/translations.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "graph/onnx/map_inputs.h"
#include "graph/onnx/microsoft_nchwc.h"

namespace upflow::onnx {

std::span<const Translation> AllTranslations() {
  static const std::vector<Translation> kSorted = [] {
    std::vector<Translation> all;
    for (const auto family :
         {AttentionTranslations, DecoderTranslations, FusedTranslations, GroupedAttentionTranslations,
          ImageTranslations, MapTranslations, NchwcTranslations, NormTranslations, PackedTranslations,
          QuantizedTranslations, RecurrentTranslations, RetiredTranslations, SearchTranslations,
          StandardAttentionTranslations, StreamTranslations, TensorTranslations, TokenTranslations}) {
      std::ranges::copy(family(), std::back_inserter(all));
    }
    std::ranges::sort(all, {}, &Translation::name);
    return all;
  }();
  return kSorted;
}

const Translation* FindTranslation(std::string_view domain, std::string_view name, int opset) {
  for (const Translation& op : std::ranges::equal_range(AllTranslations(), name, {}, &Translation::name)) {
    if (op.domain == domain && opset >= op.first_opset && opset <= op.last_opset) return &op;
  }
  return nullptr;
}

}  // namespace upflow::onnx
