#pragma once

// The operators that ONNX Runtime adds to ONNX's. Its source is their specification. The loader translates each into
// our own operators, so nothing later knows these spellings.

#include <climits>
#include <span>
#include <string_view>

namespace upflow::onnx {

class BodyWriter;

inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

struct MicrosoftOp {
  std::string_view name;
  void (*translate)(BodyWriter& body);
  std::string_view domain = kMicrosoftDomain;  // ONNX Runtime has put some into ONNX's own.
  int last_opset = INT_MAX;
  int first_opset = 0;
};

std::span<const MicrosoftOp> MicrosoftOps();
// Null if there is none.
const MicrosoftOp* FindMicrosoftOp(std::string_view domain, std::string_view name, int opset);

// Each family is one file with one table, and one line in microsoft.cc.
std::span<const MicrosoftOp> AttentionTranslations();
std::span<const MicrosoftOp> DecoderTranslations();
std::span<const MicrosoftOp> FusedTranslations();
std::span<const MicrosoftOp> NormTranslations();
std::span<const MicrosoftOp> PackedTranslations();
std::span<const MicrosoftOp> QuantizedTranslations();
std::span<const MicrosoftOp> RetiredTranslations();
std::span<const MicrosoftOp> StandardAttentionTranslations();

}  // namespace upflow::onnx
