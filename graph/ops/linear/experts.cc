#include "graph/ops/linear/experts.h"

#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {
namespace {

using enum Experts::Input;
using enum Experts::LayerInput;

// Each becomes nodes of its own.
constexpr int64_t kMostExperts = 4096;

size_t At(Experts::Input layer, Experts::LayerInput part) { return size_t{layer} + part; }

// Gives the layer's number of outputs.
Result<int64_t> CheckLayer(const InferContext& context, Experts::Input layer, int64_t experts, int64_t depth) {
  const size_t weights = At(layer, kWeights);
  const size_t scales = At(layer, kScales);
  const size_t zero_points = At(layer, kZeroPoints);
  UF_RETURN_IF_ERROR(RequireSameDType(context, {kData, scales, zero_points, At(layer, kBias)}));
  const Dim columns = context.input(weights)[1];
  UF_RETURN_IF_ERROR(RequireShape(context, At(layer, kBias), {experts, columns}));
  if (!context.has_input(scales)) {
    if (context.has_input(zero_points)) return InvalidModel("zero points need scales");
    UF_RETURN_IF_ERROR(RequireSameDType(context, {kData, weights}));
    UF_RETURN_IF_ERROR(RequireShape(context, weights, {experts, columns, depth}));
    return columns.value();
  }
  UF_RETURN_IF_ERROR(RequireDType(context, weights, DTypes(DType::kUint8)));
  UF_RETURN_IF_ERROR(RequireRank(context, scales, 3));
  const int64_t bytes = context.input(weights)[2].value();
  const Dim blocks = context.input(scales)[2];
  if (bytes != depth && bytes * 2 != depth && bytes * 4 != depth) {
    return Unsupported("a row of {} weights has {} bytes, but each must have 2, 4 or 8 bits", depth, bytes);
  }
  if (!blocks.is_static() || blocks.value() < 1 || depth % blocks.value() != 0 || depth / blocks.value() % 16 != 0) {
    return Unsupported("a row of {} weights has {} blocks, but each must hold a multiple of 16", depth, blocks);
  }
  UF_RETURN_IF_ERROR(RequireShape(context, weights, {experts, columns, bytes}));
  for (const size_t input : {scales, zero_points})
    UF_RETURN_IF_ERROR(RequireShape(context, input, {experts, columns, blocks}));
  return columns.value();
}

// One of the two layers, with the operands of each expert apart.
class Layer {
 public:
  Layer(Builder& b, Experts::Input first) : b_(b) {
    const int64_t experts = b.FixedExtent(b.Input(first), 0);
    for (const Experts::LayerInput part : {kWeights, kScales, kZeroPoints, kBias}) {
      const Expr all = b.Input(At(first, part));
      parts_[part] =
          all ? b.OpWithOutputs("Split", {all}, experts, {{"num_outputs", experts}}) : std::vector<Expr>(experts);
    }
  }

  Expr Apply(size_t expert, Expr rows) const {
    const auto own = [&](Experts::LayerInput part) {
      const Expr slice = parts_[part][expert];
      return slice ? b_.Op("Squeeze", {slice, b_.Ints({0})}) : slice;
    };
    const Expr weights = own(kWeights);
    const Expr scales = own(kScales);
    if (!scales) return b_.Op("Gemm", {rows, weights, own(kBias)}, {{"transB", 1}});
    const int64_t depth = b_.FixedExtent(rows, 1);
    const int64_t columns = b_.FixedExtent(weights, 0);
    const int64_t blocks = b_.FixedExtent(scales, 1);
    const Expr product = b_.Op("upflow.BlockQuantizedMatMul",
                               {rows, b_.Reshape(weights, {columns, blocks, -1}), scales, own(kZeroPoints)},
                               {{"K", depth},
                                {"N", columns},
                                {"bits", b_.FixedExtent(weights, 1) * 8 / depth},
                                {"block_size", depth / blocks}});
    return b_.AddIfPresent(product, own(kBias));
  }

 private:
  Builder& b_;
  std::vector<Expr> parts_[4];
};

Expr Activate(const Experts& op, Builder& b, Expr x) {
  const auto number = [&](float value) { return b.Real(value, b.dtype(x)); };
  switch (op.activation) {
    case Experts::Activation::kRelu:
      return b.Op("Relu", {x});
    case Experts::Activation::kGeluTanh:
      return b.Op("Gelu", {x}, {{"approximate", "tanh"}});
    case Experts::Activation::kSilu:
      return b.Op("Mul", {x, b.Op("Sigmoid", {x})});
    case Experts::Activation::kIdentity:
      return x;
    case Experts::Activation::kSwiGlu:
      break;
  }
  const auto every_other = [&](int64_t first) {
    return b.Op("Slice", {x, b.Ints({first}), b.Ints({b.FixedExtent(x, 1)}), b.Ints({1}), b.Ints({2})});
  };
  const Expr gate = b.Op("Min", {every_other(0), number(op.limit)});
  const Expr value = b.Op("Clip", {every_other(1), number(-op.limit), number(op.limit)});
  const Expr swish = b.Op("Mul", {gate, b.Op("Sigmoid", {b.Op("Mul", {gate, number(op.alpha)})})});
  return b.Op("Mul", {swish, b.Op("Add", {value, number(op.beta)})});
}

// The positions of a list's elements, from the smallest up.
Expr ArgSort(Builder& b, Expr list) {
  return b.OpWithOutputs("TopK", {list, b.Extent(list, 0)}, 2, {{"largest", 0}})[1];
}

}  // namespace

Result<Experts> Experts::Parse(AttributeReader& read) {
  return Experts{
      .activation = read.Choice<Activation>("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"}),
      .alpha = read.Float("activation_alpha", 1),
      .beta = read.Float("activation_beta", 0),
      .limit = read.Float("swiglu_limit", HUGE_VALF)};
}

Result<Types> Experts::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {kData, kGates}, kFloats));
  UF_RETURN_IF_ERROR(RequireDType(context, kChoices, DTypes(DType::kInt64)));
  if (!context.has_input(kDown)) return InvalidModel("the second layer's weights are missing, but are required");
  if (!AllRanked(context)) return LikeInput(context);
  for (const size_t input : {kData, kChoices}) UF_RETURN_IF_ERROR(RequireRank(context, input, 2));
  for (const size_t input : {kUp, kDown}) {
    UF_RETURN_IF_ERROR(RequireRank(context, input, 3));
    if (StaticCount(context, input).value_or(0) == 0)
      return Unsupported("the weights must have a fixed shape, and not be empty");
  }
  const Type& data = context.input(kData);
  for (const size_t input : {kChoices, kGates}) {
    UF_RETURN_IF_ERROR(RequireShape(context, input, {data[0], context.input(kChoices)[1]}));
  }
  const int64_t experts = context.input(kUp)[0].value();
  const int64_t width = context.input(kDown)[1].value();
  if (experts > kMostExperts) return Unsupported("it has {} experts, but the limit is {}", experts, kMostExperts);
  UF_RETURN_IF_ERROR(RequireShape(context, kData, {data[0], width}));
  UF_ASSIGN_OR_RETURN(const int64_t hidden, CheckLayer(context, kUp, experts, width));
  const int64_t per_unit = activation == Activation::kSwiGlu ? 2 : 1;
  if (hidden % per_unit != 0) return InvalidModel("SwiGLU takes pairs, but the first layer gives {} numbers", hidden);
  UF_RETURN_IF_ERROR(CheckLayer(context, kDown, experts, hidden / per_unit).status());
  return LikeInput(context);
}

double Experts::Flops(const Work& work) const {
  const double hidden = work.inputs[kUp][1];
  return 2 * work.results() * work.inputs[kChoices][1] * hidden * (activation == Activation::kSwiGlu ? 1.5 : 2);
}

// The tokens are sorted by expert, so that each expert is a product of just its own rows.
void Experts::Decompose(Builder& b) const {
  std::vector<int64_t> ids(b.FixedExtent(b.Input(kUp), 0));
  std::iota(ids.begin(), ids.end(), 0);
  const Expr choices = b.Reshape(b.Input(kChoices), {-1});
  const Expr is_chosen = b.Op("Equal", {b.Op("Unsqueeze", {choices, b.Ints({1})}), b.Ints(ids)});
  const Expr counts = b.Op("ReduceSum", {b.Cast(is_chosen, DType::kInt64), b.Ints({0})}, {{"keepdims", 0}});
  const Expr order = ArgSort(b, choices);
  const Expr tokens = b.Op("Div", {order, b.Extent(b.Input(kChoices), 1)});
  const Expr data = b.Reshape(b.Input(kData), {0, b.FixedExtent(b.Input(kDown), 1)});
  std::vector<Expr> rows = b.OpWithOutputs("Split", {b.Op("Gather", {data, tokens}), counts}, ids.size());

  const Layer up(b, kUp);
  const Layer down(b, kDown);
  for (size_t expert = 0; expert < rows.size(); ++expert) {
    rows[expert] = down.Apply(expert, Activate(*this, b, up.Apply(expert, rows[expert])));
  }
  const Expr places = b.Op("Reshape", {ArgSort(b, order), b.Op("Shape", {b.Input(kChoices)})}, {{"allowzero", 1}});
  const Expr results = b.Op("Gather", {b.List(rows), places});
  const Expr weighted = b.Op("Mul", {results, b.Op("Unsqueeze", {b.Input(kGates), b.Ints({2})})});
  b.Output(0, b.Op("ReduceSum", {weighted, b.Ints({1})}, {{"keepdims", 0}}));
}

namespace {

constexpr OpDef kOps[] = {
    Define<Experts>({.name = Experts::kName, .domain = kUpflowDomain, .min_inputs = 4, .max_inputs = 11})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
