#pragma once

// Other spellings of our operators: those that ONNX Runtime adds to ONNX's, whose specification is its source, and
// ONNX's own for attention. The loader translates each, so nothing later knows them.

#include <climits>
#include <span>
#include <string_view>

namespace upflow::onnx {

class BodyWriter;

inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

struct Translation {
  std::string_view name;
  void (*translate)(BodyWriter& body);
  std::string_view domain = kMicrosoftDomain;  // ONNX Runtime has put some into ONNX's own.
  int last_opset = INT_MAX;
  int first_opset = 0;
  bool has_subgraphs = false;
};

std::span<const Translation> AllTranslations();
// Null if there is none.
const Translation* FindTranslation(std::string_view domain, std::string_view name, int opset);

// Each family is one file with one table, and one line in translations.cc.
std::span<const Translation> AttentionTranslations();
std::span<const Translation> DecoderTranslations();
std::span<const Translation> FusedTranslations();
std::span<const Translation> GroupedAttentionTranslations();
std::span<const Translation> ImageTranslations();
std::span<const Translation> NormTranslations();
std::span<const Translation> PackedTranslations();
std::span<const Translation> QuantizedTranslations();
std::span<const Translation> RecurrentTranslations();
std::span<const Translation> RetiredTranslations();
std::span<const Translation> SearchTranslations();
std::span<const Translation> StandardAttentionTranslations();
std::span<const Translation> StreamTranslations();
std::span<const Translation> TensorTranslations();
std::span<const Translation> TokenTranslations();

}  // namespace upflow::onnx
