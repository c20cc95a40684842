// Operators on floats whose weights alone are quantised, in blocks, and packed into bytes.

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/formula.h"
#include "graph/ops/quantized/block_matmul.h"
#include "graph/ops/quantized/operands.h"

namespace upflow::onnx {
namespace {

using Product = ops::BlockQuantizedMatMul;

// The order of the K positions that brings each block's together, if `groups` gives each block its full share.
std::optional<Extents> OrderOfGroups(const Product& op, const Extents& groups) {
  Extents order(op.depth);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t k) { return std::pair(groups[k], k); });
  for (int64_t k = 0; k < op.depth; ++k) {
    if (groups[order[k]] != k / op.block_size) return std::nullopt;
  }
  return order;
}

Result<Tensor> Reordered(const Product& op, const Tensor& weights, const Extents& order) {
  UF_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(DType::kUint8, weights.dims()));
  std::fill_n(result.mutable_data<uint8_t>(), result.count(), 0);
  for (int64_t column = 0; column < op.columns; ++column) {
    const int64_t row = column * op.blocks() * op.block_bytes();
    for (int64_t k = 0; k < op.depth; ++k) {
      const int64_t bit = order[k] * op.bits;
      const int field = weights.data<uint8_t>()[row + bit / 8] >> bit % 8 & ((1 << op.bits) - 1);
      result.mutable_data<uint8_t>()[row + k * op.bits / 8] |= field << k * op.bits % 8;
    }
  }
  return result;
}

// The inputs of a BlockQuantizedMatMul, with `groups` naming the block of each of the K positions. GPTQ only permutes
// them, which lets the weights stay packed; then `inputs` is adjusted and nothing is given. Any other needs floats.
Expr ProductByGroups(BodyWriter& b, const Product& op, std::vector<Expr>& inputs, Expr groups) {
  const std::optional<Tensor> known = b.constant(groups);
  const std::optional<Tensor> weights = b.constant(b.Input(Product::kWeights));
  const bool is_fixed = known && known->dtype() == DType::kInt32 && known->count() >= op.depth && weights &&
                        weights->dtype() == DType::kUint8 && inputs[Product::kWeights];
  if (const std::optional<Extents> order = is_fixed ? OrderOfGroups(op, known->ToInts()) : std::nullopt) {
    if (std::ranges::is_sorted(*order)) return {};
    const Result<Tensor> packed = Reordered(op, *weights, *order);
    b.Fail(packed.status());
    if (packed.ok())
      inputs[Product::kWeights] = b.Constant(packed->Reshaped({op.columns, op.blocks(), op.block_bytes()}));
    inputs[Product::kData] = b.Op("Gather", {inputs[Product::kData], b.Ints(*order)}, {{"axis", -1}});
    return {};
  }
  const Expr blocks = b.Slice(groups, 0, b.Ints({0}), b.Ints({op.depth}));
  const auto spread = [&](size_t input) { return b.Op("Gather", {Widened(b, inputs[input]), blocks}, {{"axis", 1}}); };
  const Expr fields = ops::UnpackFields(b, b.Reshape(inputs[Product::kWeights], {op.columns, -1}), op.bits, op.depth);
  const Expr zero_points =
      inputs[Product::kZeroPoints] ? spread(Product::kZeroPoints) : b.Real(op.default_zero_point());
  const Expr real =
      b.Op("Mul", {b.Op("Sub", {b.Cast(fields, DType::kFloat32), zero_points}), spread(Product::kScales)});
  return b.Op("MatMul", {inputs[Product::kData], b.Cast(b.Transpose(real, {1, 0}), b.dtype(inputs[Product::kData]))});
}

// Writers differ in the shapes that they give the operands, and in the type of the zero points.
void TranslateMatMulNBits(BodyWriter& b) {
  const Result<Product> op = Product::Parse(b.read());
  if (!op.ok()) return b.Fail(op.status());
  b.RequireDefault("weight_prepacked", 0);
  const Expr bias = Widened(b, b.OptionalInput(5));
  const Expr x = bias ? Widened(b, b.Input(0)) : b.Input(0);
  const auto per_block = [&](Expr list) { return b.Reshape(b.Cast(list, b.dtype(x)), {op->columns, op->blocks()}); };
  Expr zero_points = b.OptionalInput(3);
  if (zero_points && b.dtype(zero_points) == DType::kUint8) {
    zero_points = ops::UnpackFields(b, b.Reshape(zero_points, {op->columns, -1}), op->bits, op->blocks());
  }
  std::vector<Expr> inputs = {x, b.Reshape(b.Input(1), {op->columns, op->blocks(), op->block_bytes()}),
                              per_block(b.Input(2)), zero_points ? per_block(zero_points) : Expr()};
  Expr product = b.has_input(4) ? ProductByGroups(b, *op, inputs, b.Input(4)) : Expr();
  if (!product) {
    product = b.Op("upflow.BlockQuantizedMatMul", inputs, b.PassOn({"K", "N", "bits", "block_size", "accuracy_level"}));
  }
  OutputLikeInput(b, b.AddIfPresent(product, bias));
}

// The codes of bitsandbytes, as fractions of a block's largest magnitude: a 4-bit float, and QLoRA's normal quantiles.
constexpr double kFloat4[] = {0,    1.0 / 192,  2.0 / 3,  1,  1.0 / 3,  0.5,  1.0 / 6,  0.25,
                              -0.0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25};
constexpr double kNormalFloat4[] = {
    -1,         -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
    0.07958030, 0.16093020,  0.24611230,  0.33791524,  0.44070983,  0.56261700,  0.72295684,  1};

// The weights are [N, K] in blocks that run on from row to row, with the high half of a byte first.
void TranslateMatMulBnb4(BodyWriter& b) {
  const int64_t depth = b.read().Count("K");
  const int64_t columns = b.read().Count("N");
  const int64_t kind = b.read().Int("quant_type");
  if (kind != 0 && kind != 1) b.Fail(InvalidModel("quant_type is {}, but must be 0 (FP4) or 1 (NF4)", kind));
  b.read().Ignore({"training_mode"});
  const int64_t count = depth * columns;
  const int64_t block_size = std::min(b.read().Count("block_size"), count);
  const int64_t blocks = (count + block_size - 1) / block_size;
  const int64_t bytes = (count + 1) / 2;

  const Expr codes = b.Constant(Tensor::FromDoubles(DType::kFloat32, {16}, kind == 0 ? kFloat4 : kNormalFloat4));
  const Expr packed = b.Cast(b.Reshape(b.Input(1), {bytes, 1}), DType::kInt32);
  const Expr sixteen = b.Cast(b.Int(16), DType::kInt32);
  const auto decode = [&](std::string_view op) { return b.Op("Gather", {codes, b.Op(op, {packed, sixteen})}); };
  Expr flat = b.Reshape(b.Op("Concat", {decode("Div"), decode("Mod")}, {{"axis", 1}}), {-1});
  flat = b.Op("Pad", {flat, b.Ints({0, blocks * block_size - 2 * bytes})});
  flat = b.Op("Mul", {b.Reshape(flat, {blocks, block_size}), b.Reshape(Widened(b, b.Input(2)), {blocks, 1})});
  const Expr weights = b.Reshape(b.Slice(b.Reshape(flat, {-1}), 0, b.Ints({0}), b.Ints({count})), {columns, depth});
  const Expr right = b.read().Flag("transB", true) ? b.Transpose(weights, {1, 0}) : weights;
  b.Output(0, b.Op("MatMul", {b.Input(0), b.Cast(right, b.dtype(b.Input(0)))}));
}

// A 4-bit integer takes a byte in memory anyway, and every device has bytes.
Expr AsBytes(BodyWriter& b, Expr x) {
  const std::optional<Tensor> narrow = b.constant(x);
  if (!narrow || (narrow->dtype() != DType::kInt4 && narrow->dtype() != DType::kUint4)) return x;
  const Result<Tensor> bytes = Tensor::Allocate(DType::kInt8, narrow->dims());
  b.Fail(bytes.status());
  if (!bytes.ok()) return {};
  const std::span elements(bytes->mutable_data<int8_t>(), bytes->count());
  for (size_t index = 0; index < elements.size(); ++index) elements[index] = static_cast<int8_t>(narrow->IntAt(index));
  return b.Constant(*bytes);
}

// Only a uint8 table is packed. The scales of one of small floats may broadcast, and then a block size of 0 is a whole
// axis.
void TranslateGatherBlockQuantized(BodyWriter& b) {
  const Expr table = b.Input(0);
  const int64_t axis = b.read().Int("quantize_axis", 1);
  const int64_t bits = b.read().Int("bits", 4);
  const bool is_float = !IsInteger(b.dtype(table));
  const int64_t block_size =
      is_float && b.read().Int("block_size", 128) == 0 ? b.FixedExtent(table, axis) : b.read().Count("block_size", 128);
  Expr scales = b.Input(2);
  if (is_float) {
    Extents shape;
    const int64_t rank = b.RankOf(table);
    for (int64_t each = 0; each < rank; ++each) {
      const int64_t per_scale = each == axis || each == axis + rank ? block_size : 1;
      shape.push_back((b.FixedExtent(table, each) + per_scale - 1) / per_scale);
    }
    scales = b.Op("Expand", {scales, b.Ints(shape)});
  }
  const Expr numbers = !b.has_input(3) || b.constant(b.Input(3)) ? AsBytes(b, table) : table;
  const Expr zero_points = numbers.id == table.id ? b.OptionalInput(3) : AsBytes(b, b.OptionalInput(3));
  b.Output(0, b.Op("upflow.QuantizedGather", {numbers, scales, zero_points, b.Input(1)},
                   {{"axis", b.read().Int("gather_axis", 0)},
                    {"bits", b.dtype(table) == DType::kUint8 ? bits : 0},
                    {"block_axis", axis},
                    {"block_size", block_size},
                    {"zero_outside", 1}}));
}

constexpr Translation kOps[] = {
    {"GatherBlockQuantized", TranslateGatherBlockQuantized},
    {"MatMulBnb4", TranslateMatMulBnb4},
    {"MatMulNBits", TranslateMatMulNBits},
};

}  // namespace

std::span<const Translation> PackedTranslations() { return kOps; }

}  // namespace upflow::onnx
