// The products of bytes: which nodes a kernel takes in, and which method computes it.

#include "backends/cpu/quantized/byte_product.h"

#include <algorithm>

#include "graph/ops/quantized/product.h"

namespace upflow::cpu {
namespace {

bool GivesSums(const Node& node) { return node.Is("MatMulInteger") || node.Is("ConvInteger"); }
bool Convolves(const Node& node) { return node.Is("ConvInteger") || node.Is(ops::QuantizedConv::kName, kUpflowDomain); }

ByteProduct OperandsOf(const Node& node) {
  if (GivesSums(node))
    return {.a = node.input(0), .a_zero = node.input(2), .b = node.input(1), .b_zero = node.input(3)};
  using enum ops::QuantizedProduct::Input;
  return {node.input(kA),      node.input(kAScale), node.input(kAZero), node.input(kB),
          node.input(kBScale), node.input(kBZero),  node.input(kBias)};
}

Result<ops::Conv> MatchGeometry(const Node& node, const Type& weights) {
  const std::optional<Extents> dims = StaticExtents(*weights.shape);
  if (!dims || dims->size() > 4 || CountOf(*dims) == 0) {
    return Unsupported("the kernel for bytes takes weights of a fixed shape, along one axis or two");
  }
  ops::AttributeReader read(node);
  UF_ASSIGN_OR_RETURN(const ops::Conv spelled, ops::Conv::Parse(read));
  UF_ASSIGN_OR_RETURN(ops::Conv conv, spelled.For(*dims));
  // What lies between the taps and the windows is staged too.
  constexpr int64_t kLongestStep = 1024;
  if (std::max(std::ranges::max(conv.window.strides), std::ranges::max(conv.window.dilations)) > kLongestStep) {
    return Unsupported("the kernel for bytes takes strides and dilations up to {}", kLongestStep);
  }
  return conv;
}

// Where a scale, a zero point or a bias applies. A convolution's are lists.
Result<Reach> ReachOf(const Graph& graph, ValueId parameter, const Node& node) {
  if (parameter == kNoValue) return Reach::kAbsent;
  const Type& type = graph.type(parameter);
  const Type& result = graph.type(node.output(0));
  if (ProductOf(*type.shape) == 1) return Reach::kOne;
  if (Convolves(node) ? type.shape == Shape{result[1]} : IsPerChannel(type, result, result.rank() - 1)) {
    return Reach::kColumns;
  }
  return Unsupported("the kernel for bytes takes one scale, zero point and bias, or one for each column");
}

bool IsSymmetric(const Graph& graph, const ByteProduct& product) {
  const int middle = graph.type(product.b).dtype == DType::kInt8 ? 0 : 0x80;
  if (product.b_zero == kNoValue) return middle == 0;
  const Tensor* zeros = graph.constant(product.b_zero);
  return zeros != nullptr &&
         std::ranges::count(std::span(zeros->data<uint8_t>(), zeros->count()), middle) == zeros->count();
}

Result<SumScaling> MatchScaling(const Graph& graph, const Node& node, const ByteProduct& product) {
  for (const ValueId parameter : {product.a_scale, product.a_zero}) {
    if (parameter != kNoValue && ProductOf(*graph.type(parameter).shape) != 1) {
      return Unsupported("the kernel for bytes takes one scale and one zero point for its first operand");
    }
  }
  if (product.a_scale != kNoValue && graph.type(product.a_scale).dtype != DType::kFloat32) {
    return Unsupported("the kernel for bytes takes float32 scales");
  }
  const Type& b = graph.type(product.b);
  const Dim depth = product.conv ? ProductOf(std::span(*b.shape).subspan(1)) : b[b.rank() - 2];
  if (depth.is_static()) UF_RETURN_IF_ERROR(product.CheckDepth(depth.value()));
  SumScaling scaling{.is_exact = product.bias != kNoValue ? graph.type(product.bias).dtype == DType::kInt32
                                                          : product.has_exact_sums};
  UF_ASSIGN_OR_RETURN(scaling.b_scales, ReachOf(graph, product.b_scale, node));
  UF_ASSIGN_OR_RETURN(scaling.bias, ReachOf(graph, product.bias, node));
  UF_ASSIGN_OR_RETURN(scaling.b_zeros, ReachOf(graph, product.b_zero, node));
  scaling.b_zeros = IsSymmetric(graph, product) ? Reach::kAbsent : std::max(scaling.b_zeros, Reach::kOne);
  return scaling;
}

struct Matched {
  ByteProduct product;
  Chain chain;
};

Result<Matched> Match(const Scope& scope, NodeId id) {
  const Graph& graph = scope.graph();
  const Node& node = graph.nodes[id];
  ByteProduct product = OperandsOf(node);
  const Type& result = graph.type(node.output(0));
  for (const ValueId operand : {product.a, product.b}) {
    const DType dtype = graph.type(operand).dtype;
    if (!ops::Contains(ops::kBytes, dtype)) return Unsupported("the kernel for bytes does not take {}", dtype);
  }
  if (Convolves(node)) {
    UF_ASSIGN_OR_RETURN(product.conv, MatchGeometry(node, graph.type(product.b)));
    if (product.a == product.b) return Unsupported("its input is also its weights");
  } else if (graph.type(product.b).rank() < 2) {
    return Unsupported("the kernel for bytes takes a matrix as its second operand");
  }
  product.b_is_packed = scope.is_constant(product.b) && std::ranges::count(node.inputs, product.b) == 1 &&
                        (product.conv || graph.type(product.b).rank() == 2);
  product.has_exact_sums = GivesSums(node) || *node.attributes.Flag(ops::QuantizedProduct::kExactSums, false);
  UF_ASSIGN_OR_RETURN(const SumScaling scaling, MatchScaling(graph, node, product));

  std::optional<Grid> grid;
  const size_t result_scale = ops::QuantizedProduct::kResultScale;
  if (node.input(result_scale) != kNoValue) {
    grid = Grid::Of(graph, node, result_scale);
    if (!grid || !ops::Contains(ops::kBytes, result.dtype)) {
      return Unsupported("the kernel for bytes quantises to bytes, with a constant scale and zero point");
    }
    product.divisor = grid->scale;
  }
  Chain chain = Chain::AfterProduct(scope, id, product.conv ? 1 : result.rank() - 1, grid, product.b);
  chain.program.code.scaling = scaling;
  chain.baked.insert(chain.baked.end(), {node.input(result_scale), node.input(result_scale + 1)});
  if (graph.constant(product.b_zero) != nullptr) chain.baked.push_back(product.b_zero);
  return Matched{std::move(product), std::move(chain)};
}

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  UF_ASSIGN_OR_RETURN(const Matched matched, Match(Scope(planner), id));
  const auto& [product, chain] = matched;
  kit::Claim claim;
  Layout a_layout = product.conv ? Layout::kNhwc : Layout::kRowMajor;
  const bool reads_planes =
      product.conv && product.conv->group == 1 && planner.type(product.b)[1].value() <= kMostPlanes;
  if (reads_planes && std::ranges::count(chain.program.operands, product.a) == 0) a_layout = planner.layout(product.a);
  claim.Bind(product.a, UFB_USE_DEVICE, a_layout);
  claim.Bind(product.b, product.b_is_packed ? UFB_USE_PACKED : UFB_USE_DEVICE);
  for (const ValueId parameter : {product.a_scale, product.a_zero, product.b_scale, product.b_zero, product.bias}) {
    if (parameter != kNoValue) claim.Bind(parameter, UFB_USE_DEVICE);
  }
  chain.AddTo(claim, product.conv ? Layout::kNhwc : Layout::kRowMajor);
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Graph& graph = spec.graph;
  const UseDef use_def(graph);
  const auto head = std::ranges::find_if(graph.nodes, [](const Node& node) { return !node.Is("DequantizeLinear"); });
  UF_ASSIGN_OR_RETURN(Matched matched, Match(Scope(spec, use_def), head - graph.nodes.begin()));
  const ByteProduct& product = matched.product;
  const Type& weights = graph.type(product.b);
  const bool is_depthwise = product.conv && product.conv->group > 1 && weights[0] == product.conv->group &&
                            weights[1] == 1 && product.b_is_packed &&
                            (product.b_zero == kNoValue || graph.constant(product.b_zero) != nullptr);
  return (is_depthwise ? DepthwiseKernel : MatrixKernel)(spec, codegen, product, std::move(matched.chain));
}

Layout ResultLayout(const Planner& /*planner*/, const Node& node) {
  return Convolves(node) ? Layout::kNhwc : Layout::kRowMajor;
}

}  // namespace

Status ByteProduct::CheckDepth(int64_t depth) const {
  constexpr int64_t kMostTerms = INT32_MAX / (UINT8_MAX * UINT8_MAX);
  return has_exact_sums || depth <= kMostTerms ? Ok()
                                               : Unsupported("a sum of {} products of bytes could overflow", depth);
}

SumArguments ByteProduct::Arguments(kit::Tensors tensors, const Target& target, int group) const {
  static constexpr uint8_t kZero = 0;
  const auto data = [&](ValueId value) { return value == kNoValue ? nullptr : tensors[value].data; };
  const auto zeros = [&](ValueId value) {
    return value == kNoValue ? &kZero : static_cast<const uint8_t*>(data(value));
  };
  const int unsigned_zero = *zeros(a_zero) ^ FlipFor(kit::DTypeOf(tensors[a]), /*is_signed=*/false);
  return {.a_zero = unsigned_zero - (StagesSigned(target, group) ? 0x80 : 0),
          .a_scale = a_scale == kNoValue ? 1 : *FloatsOf(tensors[a_scale]),
          .divisor = divisor,
          .b_flip = FlipFor(kit::DTypeOf(tensors[b]), /*is_signed=*/true),
          .b_zeros = zeros(b_zero),
          .b_scales = static_cast<const float*>(data(b_scale)),
          .bias = data(bias)};
}

std::array<ops::WindowAxis, 2> PlaneAxes(const ops::Conv& conv, ExtentsView input) {
  const std::vector<ops::WindowAxis> axes = conv.window.Resolve(input);
  return {axes.size() == 2 ? axes.front() : PlainAxis(1), axes.back()};
}

extern const Family kByteProduct = {.name = "byte-product",
                                    .ops = "ConvInteger MatMulInteger upflow.QuantizedConv upflow.QuantizedMatMul",
                                    .layout = ResultLayout,
                                    .claim = Claim,
                                    .make = Make};

}  // namespace upflow::cpu
