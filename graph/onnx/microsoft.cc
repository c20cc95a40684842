#include "graph/onnx/microsoft.h"

namespace upflow::onnx {
namespace {

using Name = BodyWriter::Name;

void DefineGelu(BodyWriter& b) { b.Output(0, b.Op("Gelu", {b.Input(0)})); }

void DefineBiasGelu(BodyWriter& b) { b.Output(0, b.Op("Gelu", {b.Op("Add", {b.Input(0), b.Input(1)})})); }

void DefineFastGelu(BodyWriter& b) {
  b.Output(0, b.Op("Gelu", {b.AddIfPresent(b.Input(0), b.OptionalInput(1))}, {{"approximate", "tanh"}}));
}

void DefineQuickGelu(BodyWriter& b) {
  const Name alpha = b.Real(b.FloatAttribute("alpha", 1.702F), b.dtype());
  b.Output(0, b.Op("Mul", {b.Input(0), b.Op("Sigmoid", {b.Op("Mul", {b.Input(0), alpha})})}));
}

void DefineSimplifiedLayerNormalization(BodyWriter& b) {
  const int64_t axis = b.IntAttribute("axis", -1);
  const float epsilon = b.FloatAttribute("epsilon", 1e-5F);
  b.IgnoreAttributes({"stash_type"});
  b.Output(0, b.Op("RMSNormalization", {b.Input(0), b.Input(1)}, {{"axis", axis}, {"epsilon", epsilon}}));
}

// Outputs 1 and 2 are statistics for training.
void DefineSkipNormalization(BodyWriter& b, std::string op, std::vector<Name> parameters, const Name& bias) {
  const Name sum = b.AddIfPresent(b.Op("Add", {b.Input(0), b.Input(1)}), bias);
  parameters.insert(parameters.begin(), sum);
  b.Output(0, b.Op(std::move(op), std::move(parameters), {{"epsilon", b.FloatAttribute("epsilon", 1e-12F)}}));
  b.Output(3, sum);
}

void DefineSkipLayerNormalization(BodyWriter& b) {
  DefineSkipNormalization(b, "LayerNormalization", {b.Input(2), b.OptionalInput(3)}, b.OptionalInput(4));
}

void DefineSkipSimplifiedLayerNormalization(BodyWriter& b) {
  DefineSkipNormalization(b, "RMSNormalization", {b.Input(2)}, b.OptionalInput(3));
}

// [rows, bytes] to [rows, bytes * 8 / bits], with the low bits of each byte first.
Name Unpack(BodyWriter& b, const Name& bytes, int64_t rows, int64_t bits) {
  std::vector<int64_t> fields;
  for (int64_t byte = 0; byte <= UINT8_MAX; ++byte) {
    for (int64_t shift = 0; shift < 8; shift += bits) fields.push_back(byte >> shift & ((1 << bits) - 1));
  }
  const Name table = b.Cast(b.Constant(Tensor::FromInts(DType::kUint8, {UINT8_MAX + 1, 8 / bits}, fields)), b.dtype());
  return b.Reshape(b.Op("Gather", {table, b.Cast(bytes, DType::kInt32)}), {rows, -1});
}

// The weights are [N, K], in blocks along K that each have a scale and a zero point.
void DefineMatMulNBits(BodyWriter& b) {
  const int64_t depth = b.CountAttribute("K");
  const int64_t columns = b.CountAttribute("N");
  const int64_t block_size = b.CountAttribute("block_size");
  const int64_t bits = b.IntAttribute("bits", 4);
  b.IgnoreAttributes({"accuracy_level"});  // It only permits less accuracy.
  if (bits != 2 && bits != 4 && bits != 8) {
    b.Fail(Unsupported("bits is {}, but must be 2, 4 or 8", bits));
    return;
  }
  const int64_t blocks = (depth + block_size - 1) / block_size;
  const auto first = [&](const Name& rows, int64_t count) { return b.Slice(rows, 1, b.Ints({0}), b.Ints({count})); };
  Name zero_points = b.OptionalInput(3);
  if (b.dtype(3) == DType::kUint8) zero_points = first(Unpack(b, zero_points, columns, bits), blocks);
  zero_points = zero_points.empty() ? b.Real(1 << (bits - 1), b.dtype()) : b.Reshape(zero_points, {columns, blocks, 1});

  Name weights = b.Reshape(Unpack(b, b.Input(1), columns, bits), {columns, blocks, block_size});
  weights = b.Op("Mul", {b.Op("Sub", {weights, zero_points}), b.Reshape(b.Input(2), {columns, blocks, 1})});
  weights = b.Reshape(weights, {columns, -1});
  if (blocks * block_size != depth) weights = first(weights, depth);
  b.Output(0, b.AddIfPresent(b.Op("MatMul", {b.Input(0), b.Op("Transpose", {weights})}), b.OptionalInput(5)));
}

constexpr MicrosoftOp kOps[] = {
    {"Attention", DefineAttention},
    {"BiasGelu", DefineBiasGelu},
    {"FastGelu", DefineFastGelu},
    {"Gelu", DefineGelu},
    {"GroupQueryAttention", DefineGroupQueryAttention},
    {"MatMulNBits", DefineMatMulNBits},
    {"MultiHeadAttention", DefineMultiHeadAttention},
    {"QuickGelu", DefineQuickGelu},
    {"RotaryEmbedding", DefineRotaryEmbedding},
    {"SimplifiedLayerNormalization", DefineSimplifiedLayerNormalization, ""},  // ONNX Runtime put it in ONNX's domain.
    {"SkipLayerNormalization", DefineSkipLayerNormalization},
    {"SkipSimplifiedLayerNormalization", DefineSkipSimplifiedLayerNormalization},
};

}  // namespace

std::span<const MicrosoftOp> MicrosoftOps() { return kOps; }

const MicrosoftOp* FindMicrosoftOp(std::string_view domain, std::string_view name) {
  for (const MicrosoftOp& op : kOps) {
    if (op.domain == domain && op.name == name) return &op;
  }
  return nullptr;
}

}  // namespace upflow::onnx
