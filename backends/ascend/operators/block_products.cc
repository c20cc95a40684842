// aclnnWeightQuantBatchMatmulV2 multiplies by (weights + offsets) * scales, where the weights are signed.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/operators/quantized_products.h"
#include "backends/ascend/runtime/context.h"
#include "graph/ops/quantized/block_matmul.h"
#include "graph/tensor/layout.h"

namespace upflow::ascend {
namespace {

using Product = ops::BlockQuantizedMatMul;
using enum Product::Input;

// The columns of one call, of which it takes at most 65535. Each packed operand has its panels end to end.
struct Panel {
  int64_t first;
  int64_t width;  // With padding.
};

// How the operands of a product lie once they are packed.
class Packing {
 public:
  Packing(const Product& product, const Chip& chip)
      : product_(product), is_blocked_(chip.series == Series::k310P), has_nibbles_(product.bits <= 4 && !is_blocked_) {}

  // The 310P reads bytes of [N, K] in FRACTAL_NZ, with parameters of [N, blocks]. For the others both are transposed.
  bool is_blocked() const { return is_blocked_; }
  bool has_nibbles() const { return has_nibbles_; }

  std::vector<Panel> Panels() const {
    constexpr int64_t kWidest = 65408;  // A multiple of 128, which keeps each panel aligned.
    const auto columns = static_cast<int64_t>(RoundUp(product_.columns, is_blocked_ ? 16 : has_nibbles_ ? 8 : 1));
    std::vector<Panel> panels;
    for (int64_t first = 0; first < columns; first += kWidest) {
      panels.push_back({first, std::min(kWidest, columns - first)});
    }
    return panels;
  }

  size_t WeightBytes(int64_t columns) const {
    return is_blocked_ ? columns * RoundUp(product_.depth, 32) : columns * product_.depth / (has_nibbles_ ? 2 : 1);
  }
  size_t ParameterBytes(int64_t columns) const { return columns * product_.blocks() * 2; }

 private:
  const Product product_;
  const bool is_blocked_;
  const bool has_nibbles_;
};

// Zeros for a column of padding.
void UnpackColumn(const Product& product, const Tensor& weights, int64_t column, int8_t* to) {
  if (column >= product.columns) return void(std::memset(to, 0, product.depth));
  const uint8_t* byte = weights.data<uint8_t>() + column * product.blocks() * product.block_bytes();
  const auto bits = static_cast<int>(product.bits);
  const int mask = (1 << bits) - 1;
  const auto middle = static_cast<int>(product.default_zero_point());
  for (const int8_t* end = to + product.depth; to != end; ++byte) {
    for (int shift = 0; shift < 8 && to != end; shift += bits)
      *to++ = static_cast<int8_t>((*byte >> shift & mask) - middle);
  }
}

// A strip of columns at a time, so that each line of the result is written once.
void PackWeights(const Product& product, const Packing& packing, const Panel& panel, const Tensor& weights,
                 std::byte* to) {
  constexpr int64_t kStrip = 128;
  const int64_t depth = product.depth;
  std::vector<int8_t> fields((packing.is_blocked() ? panel.width : kStrip) * depth);
  if (packing.is_blocked()) {
    for (int64_t n = 0; n < panel.width; ++n) UnpackColumn(product, weights, panel.first + n, &fields[n * depth]);
    return ToLayout(Layout::kFractalNz, DType::kInt8, Extents{panel.width, depth}, fields.data(), to);
  }
  const int64_t per_byte = packing.has_nibbles() ? 2 : 1;
  for (int64_t first = 0; first < panel.width; first += kStrip) {
    const int64_t count = std::min(kStrip, panel.width - first);
    for (int64_t n = 0; n < count; ++n) UnpackColumn(product, weights, panel.first + first + n, &fields[n * depth]);
    for (int64_t k = 0; k < depth; ++k) {
      std::byte* line = to + (k * panel.width + first) / per_byte;
      const int8_t* field = &fields[k];
      for (int64_t n = 0; n < count; n += per_byte, field += per_byte * depth) {
        *line++ = static_cast<std::byte>(per_byte == 2 ? (field[0] & 15) | (field[depth] & 15) << 4 : field[0]);
      }
    }
  }
}

// The zero points become offsets of the signed weights.
void PackParameters(const Product& product, const Packing& packing, const Panel& panel, const Tensor& parameters,
                    bool are_zero_points, std::byte* to) {
  const int64_t blocks = product.blocks();
  std::memset(to, 0, packing.ParameterBytes(panel.width));
  for (int64_t n = 0; n < std::min(panel.width, product.columns - panel.first); ++n) {
    for (int64_t block = 0; block < blocks; ++block) {
      const double value = parameters.DoubleAt((panel.first + n) * blocks + block);
      StoreDouble(parameters.dtype(), to, packing.is_blocked() ? n * blocks + block : block * panel.width + n,
                  are_zero_points ? static_cast<double>(product.default_zero_point()) - value : value);
    }
  }
}

Array PanelProduct(const Op& op, const Product& product, const Packing& packing, const Panel& panel, const Array& x) {
  Builder& builder = op.builder();
  const auto parameter = [&](size_t input) {
    const Extents dims =
        packing.is_blocked() ? Extents{panel.width, product.blocks()} : Extents{product.blocks(), panel.width};
    return op[input] ? builder.Part(op.node().input(input), packing.ParameterBytes(panel.first), x.dtype, dims)
                     : Array{};
  };
  const auto part = [&](DType dtype, Extents dims) {
    return builder.Part(op.node().input(kWeights), packing.WeightBytes(panel.first), dtype, std::move(dims));
  };
  Array weights;
  if (packing.is_blocked()) {
    weights = builder.InFormat(part(DType::kInt8, {panel.width, product.depth}), ACL_FORMAT_FRACTAL_NZ);
  } else {
    weights = packing.has_nibbles() ? part(DType::kInt32, {product.depth, panel.width / 8})
                                    : part(DType::kInt8, {product.depth, panel.width});
  }
  const Array none;
  Array y = builder.Temporary(x.dtype, {x.dims[0], panel.width});
  builder.Call(UF_ACLNN(WeightQuantBatchMatmulV2), {x, weights, parameter(kScales), parameter(kZeroPoints), none, none,
                                                    none, product.blocks() > 1 ? product.block_size : 0, Out{y}});
  return y;
}

}  // namespace

std::optional<kit::Claim> MatchBlockWeights(const kit::Partition& partition, NodeId first) {
  const Graph& graph = partition.graph();
  const Node& node = graph.nodes[first];
  if (!node.Is(Product::kName, kUpflowDomain) || !Contains(kF16 | kBf16, graph.type(node.input(kData)).dtype))
    return {};
  const Product product = ops::As<Product>(node);
  if (product.blocks() > 1 && product.block_size % 32 != 0) return {};
  kit::Claim claim{.nodes = {first}};
  for (const size_t input : {kWeights, kScales, kZeroPoints}) {
    const ValueId value = node.input(input);
    if (value == kNoValue) continue;
    if (graph.constant(value) == nullptr || std::ranges::count(node.inputs, value) > 1) return {};
    claim.Bind(value, UFB_USE_PACKED);
  }
  return claim;
}

Array BlockProduct(std::span<const Op> ops) {
  const Op& op = ops[0];
  const Product product = ops::As<Product>(op.node());
  const Packing packing(product, op.builder().chip());
  const Array x = Reshape(op[kData], {op[kData].count() / product.depth, product.depth});
  std::vector<Array> parts;
  for (const Panel& panel : packing.Panels()) parts.push_back(PanelProduct(op, product, packing, panel, x));
  return Slice(Concat(parts, 1), 1, 0, product.columns);
}

Status PackBlockWeights(const Graph& kernel, const Chip& chip, ValueId value, const Tensor& constant,
                        const kit::Reserve& reserve) {
  const Node& node = kernel.nodes[0];
  UF_ASSIGN_OR_RETURN(const auto product, ops::Parse<Product>(node));
  const Packing packing(product, chip);
  const bool is_weights = value == node.input(kWeights);
  const auto bytes = [&](int64_t columns) {
    return is_weights ? packing.WeightBytes(columns) : packing.ParameterBytes(columns);
  };
  const std::vector<Panel> panels = packing.Panels();
  UF_ASSIGN_OR_RETURN(std::byte* const packed, reserve(bytes(panels.back().first + panels.back().width)));
  for (const Panel& panel : panels) {
    if (is_weights) {
      PackWeights(product, packing, panel, constant, packed + bytes(panel.first));
    } else {
      PackParameters(product, packing, panel, constant, value == node.input(kZeroPoints), packed + bytes(panel.first));
    }
  }
  return Ok();
}

}  // namespace upflow::ascend
