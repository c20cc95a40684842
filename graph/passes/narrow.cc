#include "graph/passes/narrow.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/ops/attention/cached_attention.h"
#include "graph/ops/op.h"
#include "graph/passes/dead_code.h"
#include "graph/tensor/element.h"

namespace upflow {
namespace {

constexpr float kLargestHalf = 65504;
constexpr float kLeastNormalHalf = 0x1p-14F;
// A constant factor above this is there to leave the usual range of activations.
constexpr float kLargestFactor = 256;
constexpr int kOpset = 21;

// What an operator does to the range of its operands. One that is not listed, such as Exp, Pow or ReduceSum, stays in
// float32, and so does what follows it, up to a product or a bounded operator.
enum class Growth : uint8_t { kProduct, kBounded, kLittle, kScales, kUnknown };

// clang-format off
constexpr std::string_view kProducts[] = {
    "Attention", "BlockQuantizedMatMul", "CachedAttention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"};
// The first result is small, whatever the operands.
constexpr std::string_view kBounded[] = {
    "Erf", "GroupNormalization", "HardSigmoid", "InstanceNormalization", "LayerNormalization", "RMSNormalization",
    "ResidualNorm", "Sigmoid", "Softmax", "Tanh"};
constexpr std::string_view kGrowLittle[] = {
    "Abs", "Add", "ArgMax", "ArgMin", "AveragePool", "BatchNormalization", "Cast", "Celu", "Clip", "Concat",
    "DepthToSpace", "Dims", "Elu", "Expand", "Flatten", "GatedActivation", "Gather", "GatherElements", "GatherND",
    "Gelu", "GlobalAveragePool", "GlobalMaxPool", "HardSwish", "Identity", "LeakyRelu", "Max", "MaxPool", "Min", "Mish",
    "Neg", "PRelu", "Pad", "ReduceMax", "ReduceMean", "ReduceMin", "Relu", "Reshape", "Resize", "Rotary", "Selu",
    "Shape", "Size", "Slice", "Softplus", "SpaceToDepth", "Split", "Squeeze", "Sub", "Sum", "SwiGLU", "Swish",
    "TensorScatter", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where"};
// These stay in float32, for the precision of an angle or because they have no float operand, but give small results.
constexpr std::string_view kSmallSources[] = {"ConstantOfShape", "Cos", "DequantizeLinear", "OneHot", "Sin"};
// clang-format on

bool IsAmong(std::span<const std::string_view> names, const Node& node) {
  return node.custom_op == nullptr && std::ranges::find(names, node.op) != names.end();
}

Growth GrowthOf(const Node& node) {
  if (IsAmong(kProducts, node)) return Growth::kProduct;
  if (IsAmong(kBounded, node)) return Growth::kBounded;
  if (IsAmong(kGrowLittle, node)) return Growth::kLittle;
  return node.Is("Mul") || node.Is("Div") ? Growth::kScales : Growth::kUnknown;
}

// Exporters fill it with float32's lowest number, which must not become -infinity: a row of those has no softmax.
bool IsAttentionBias(const Node& node, size_t input) {
  return (node.Is("Attention", kUpflowDomain) && input == ops::Attention::kBias) ||
         (node.Is("CachedAttention", kUpflowDomain) && input == ops::CachedAttention::kBias);
}

std::span<const float> FloatsOf(const Tensor& tensor) {
  return {tensor.data<float>(), static_cast<size_t>(tensor.count())};
}

// Keeps what is finite finite.
Result<Tensor> AsHalves(const Tensor& floats) {
  UF_ASSIGN_OR_RETURN(Tensor halves, Tensor::Allocate(DType::kFloat16, floats.dims()));
  auto* next = halves.mutable_data<uint16_t>();
  for (const float value : FloatsOf(floats)) {
    StoreDouble(DType::kFloat16, next++, 0,
                std::isinf(value) ? value : std::clamp<float>(value, -kLargestHalf, kLargestHalf));
  }
  return halves;
}

bool FitsFloat16(const Node& node, size_t input, const Tensor& constant) {
  if (IsAttentionBias(node, input)) return true;
  float largest = 0;
  for (const float value : FloatsOf(constant)) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  if (node.Is("Div") && input == 1) {
    const auto is_tiny = [](float value) { return std::abs(value) < 1 / kLargestFactor; };
    return largest <= kLargestHalf && std::ranges::none_of(FloatsOf(constant), is_tiny);
  }
  // An epsilon or a factor that would vanish. Tiny weights or biases only add tiny terms.
  const bool vanishes = largest > 0 && largest < kLeastNormalHalf && (constant.count() == 1 || node.Is("Mul"));
  return largest <= (node.Is("Mul") ? kLargestFactor : kLargestHalf) && (!vanishes || IsFloatProduct(node));
}

class Narrower {
 public:
  Narrower(Graph& graph, const std::function<bool(const Node&)>& may_narrow)
      : graph_(graph), may_narrow_(may_narrow), states_(graph.values.size()) {}

  Status Run() {
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (!IsFloatProduct(node) && !FeedsProduct(node)) continue;
      for (const ValueId input : node.inputs) {
        if (input != kNoValue) states_[input].feeds_product = true;
      }
    }
    for (Node& node : std::exchange(graph_.nodes, {})) {
      name_ = node.name;
      UF_RETURN_IF_ERROR(Add(std::move(node)));
    }
    for (Port& output : graph_.outputs) {
      name_ = output.name;
      UF_ASSIGN_OR_RETURN(output.value, AsItWas(output.value));
    }
    passes::RemoveDeadCode(graph_);
    return Ok();
  }

 private:
  // Of a value that was there before the pass.
  struct State {
    bool feeds_product = false;
    bool is_narrowed = false;
    bool is_wide = false;      // It may not fit float16.
    ValueId other = kNoValue;  // The same numbers in the other of the two types.
  };

  bool FeedsProduct(const Node& node) const {
    return std::ranges::any_of(node.outputs, [&](ValueId id) { return id != kNoValue && states_[id].feeds_product; });
  }

  bool WasFloat32(ValueId value) const {
    return value != kNoValue && (states_[value].is_narrowed || (graph_.type(value).dtype == DType::kFloat32 &&
                                                                graph_.type(value).kind == Kind::kTensor));
  }

  // The inputs that would become float16.
  std::vector<size_t> DataInputs(const Node& node) const {
    std::vector<size_t> inputs;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const bool is_parameter = index > 0 && (node.Is("Resize") || node.Is("BatchNormalization"));
      if (WasFloat32(node.inputs[index]) && !is_parameter) inputs.push_back(index);
    }
    return inputs;
  }

  bool NeedsRange(const Node& node, std::span<const size_t> inputs) const {
    const Growth growth = GrowthOf(node);
    if (growth == Growth::kUnknown) return true;
    if (node.Is("Mul") && node.inputs[0] == node.inputs[1]) return true;
    if (node.Is("Div") && graph_.constant(node.inputs[1]) == nullptr) return true;
    // Counts and positions, or a decomposition that has widened on purpose.
    if (node.Is("Cast") && inputs.empty()) return SizeOf(graph_.type(node.inputs[0]).dtype) > 1;
    return std::ranges::any_of(inputs, [&](size_t index) {
      const Tensor* constant = graph_.constant(node.inputs[index]);
      if (constant != nullptr) return !FitsFloat16(node, index, *constant);
      return growth != Growth::kProduct && states_[node.inputs[index]].is_wide;
    });
  }

  bool GainsByNarrowing(const Node& node, std::span<const size_t> inputs) const {
    if (inputs.empty()) return false;
    // Casts would copy the whole cache twice for each token, and end its update in place.
    if (node.Is("CachedAttention", kUpflowDomain) && !states_[node.inputs[ops::CachedAttention::kPastKey]].is_narrowed)
      return false;
    const Tensor* table = node.Is("Gather") ? graph_.constant(node.inputs[0]) : nullptr;
    if (IsFloatProduct(node) || (table != nullptr && table->rank() > 1 && FeedsProduct(node))) return true;
    // After the last product, such as in a detector's boxes, range matters more than two bytes do.
    if (GrowthOf(node) == Growth::kScales && !FeedsProduct(node)) return false;
    return std::ranges::any_of(inputs, [&](size_t index) { return states_[node.inputs[index]].is_narrowed; });
  }

  // Nothing if the operator does not take those inputs as float16.
  std::optional<std::vector<Type>> NarrowResults(const Node& node, std::span<const size_t> inputs) {
    std::vector<Type> types(node.inputs.size());
    std::vector<Operand> operands(node.inputs.size());
    for (size_t index = 0; index < types.size(); ++index) {
      if (node.inputs[index] == kNoValue) continue;
      types[index] = graph_.type(node.inputs[index]);
      if (WasFloat32(node.inputs[index])) types[index].dtype = DType::kFloat32;
      operands[index] = {.type = &types[index], .value = graph_.constant(node.inputs[index])};
    }
    for (const size_t index : inputs) types[index].dtype = DType::kFloat16;
    Result<std::vector<Type>> results = Infer(*FindOp(node), {node, operands, [&] { return graph_.NewSymbol(); }, {}});
    return results.ok() ? std::optional(*std::move(results)) : std::nullopt;
  }

  Status Add(Node node) {
    std::vector<size_t> inputs = DataInputs(node);
    // A node on another device may have been put there for its range.
    const bool needs_range = !may_narrow_(node) || NeedsRange(node, inputs);
    const std::optional<std::vector<Type>> results =
        !needs_range && GainsByNarrowing(node, inputs) ? NarrowResults(node, inputs) : std::nullopt;
    if (!results) inputs.clear();
    const ValueId first_input = node.input(0);
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      ValueId& input = node.inputs[index];
      if (std::ranges::count(inputs, index) == 0) {
        UF_ASSIGN_OR_RETURN(input, AsItWas(input));
      } else {
        UF_ASSIGN_OR_RETURN(input, IsAttentionBias(node, index) ? AsNarrowBias(input) : AsNarrow(input));
      }
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const ValueId output = node.outputs[index];
      if (!WasFloat32(output)) continue;
      const bool is_small = (index == 0 && GrowthOf(node) == Growth::kBounded) || IsAmong(kSmallSources, node);
      states_[output].is_wide = needs_range && !is_small;
      states_[output].is_narrowed = results && (*results)[index].dtype == DType::kFloat16;
      if (states_[output].is_narrowed) graph_.values[output].type.dtype = DType::kFloat16;
      if (node.Is("Cast") && graph_.type(first_input).dtype == DType::kFloat16) states_[output].other = first_input;
    }
    if (results && node.Is("Cast") && results->front().dtype == DType::kFloat16) {
      node.op = "Identity";
      node.attributes = {};
    }
    // The sum leaves as float16 in any case.
    if (results && node.Is("ResidualNorm", kUpflowDomain)) node.attributes.Set("may_round_sum", int64_t{1});
    graph_.nodes.push_back(std::move(node));
    return Ok();
  }

  Result<ValueId> Emit(std::string op, std::vector<ValueId> inputs, std::string name, Attributes attributes = {}) {
    const ValueId result = graph_.AddValue({.name = std::move(name)});
    graph_.nodes.push_back({.name = name_,
                            .op = std::move(op),
                            .opset = kOpset,
                            .attributes = std::move(attributes),
                            .inputs = std::move(inputs),
                            .outputs = {result}});
    UF_RETURN_IF_ERROR(InferNode(graph_, graph_.nodes.back()));
    return result;
  }

  Result<ValueId> Cast(ValueId value, DType dtype) {
    std::string name = graph_.values[value].name;
    if (const Tensor* constant = graph_.constant(value)) {
      UF_ASSIGN_OR_RETURN(Tensor halves, AsHalves(*constant));
      return graph_.AddConstant(std::move(name), std::move(halves));
    }
    return Emit("Cast", {value}, std::move(name), Attributes().Set("to", static_cast<int64_t>(dtype)));
  }

  Result<ValueId> InOtherType(ValueId value) {
    State& state = states_[value];
    if (state.other == kNoValue) {
      UF_ASSIGN_OR_RETURN(state.other, Cast(value, state.is_narrowed ? DType::kFloat32 : DType::kFloat16));
    }
    return state.other;
  }

  Result<ValueId> AsItWas(ValueId value) {
    return value != kNoValue && states_[value].is_narrowed ? InOtherType(value) : value;
  }

  Result<ValueId> AsNarrow(ValueId value) { return states_[value].is_narrowed ? value : InOtherType(value); }

  Result<ValueId> AsNarrowBias(ValueId bias) {
    if (states_[bias].is_narrowed || graph_.constant(bias) != nullptr) return AsNarrow(bias);
    if (const auto known = biases_.find(bias); known != biases_.end()) return known->second;
    const std::string name = graph_.values[bias].name + "/in_range";
    const auto scalar = [&](double value) {
      return graph_.AddConstant(name, Tensor::FromDoubles(DType::kFloat32, {}, {&value, 1}));
    };
    UF_ASSIGN_OR_RETURN(const ValueId hides, Emit("Equal", {bias, scalar(-HUGE_VAL)}, name));
    UF_ASSIGN_OR_RETURN(const ValueId raised, Emit("Max", {bias, scalar(-kLargestHalf)}, name));
    UF_ASSIGN_OR_RETURN(const ValueId in_range, Emit("Where", {hides, bias, raised}, name));
    UF_ASSIGN_OR_RETURN(const ValueId narrow, Cast(in_range, DType::kFloat16));
    return biases_[bias] = narrow;
  }

  Graph& graph_;
  const std::function<bool(const Node&)>& may_narrow_;
  std::vector<State> states_;
  std::map<ValueId, ValueId> biases_;
  std::string name_;  // For the nodes that are added.
};

}  // namespace

bool IsFloatProduct(const Node& node) { return IsAmong(kProducts, node); }

Status NarrowToFloat16(Graph& graph, const std::function<bool(const Node&)>& may_narrow) {
  return Narrower(graph, may_narrow).Run();
}

}  // namespace upflow
