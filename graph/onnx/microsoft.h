#pragma once

// ONNX Runtime's own operators that published models contain. Each is defined by ONNX's operators, so that every
// backend runs it with the kernels that it has.

#include <span>
#include <string_view>

#include "graph/onnx/body_writer.h"

namespace upflow::onnx {

struct MicrosoftOp {
  std::string_view name;
  void (*define)(BodyWriter& body);
  std::string_view domain = "com.microsoft";
};

std::span<const MicrosoftOp> MicrosoftOps();
// Null if there is none.
const MicrosoftOp* FindMicrosoftOp(std::string_view domain, std::string_view name);

void DefineAttention(BodyWriter& body);
void DefineGroupQueryAttention(BodyWriter& body);
void DefineMultiHeadAttention(BodyWriter& body);
void DefineRotaryEmbedding(BodyWriter& body);

// What ONNX Runtime's quantiser and optimiser write.
void DefineDynamicQuantizeMatMul(BodyWriter& body);
void DefineMatMulIntegerToFloat(BodyWriter& body);
void DefineMatMulNBits(BodyWriter& body);
void DefineQGemm(BodyWriter& body);
void DefineQLinearAdd(BodyWriter& body);
void DefineQLinearAveragePool(BodyWriter& body);
void DefineQLinearConcat(BodyWriter& body);
void DefineQLinearGlobalAveragePool(BodyWriter& body);
void DefineQLinearLeakyRelu(BodyWriter& body);
void DefineQLinearMul(BodyWriter& body);
void DefineQLinearSigmoid(BodyWriter& body);
void DefineQLinearSoftmax(BodyWriter& body);

}  // namespace upflow::onnx
