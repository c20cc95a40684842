// Matrix products and convolutions of quantised integers, with exact 32-bit sums. The QLinear operators go on to scale
// and quantise those.

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/movers.h"
#include "backends/cpu/generic/patches.h"
#include "backends/cpu/generic/product_views.h"
#include "backends/cpu/generic/quantize.h"

namespace upflow::cpu {
namespace {

using enum DType;

// Where the inputs are. The data is first.
struct Inputs {
  static constexpr size_t kDataScale = 1;
  static constexpr size_t kDataZero = 2;
  static constexpr size_t kWeightScale = 4;
  static constexpr size_t kResultScale = 6;
  static constexpr size_t kResultZero = 7;
  static constexpr size_t kBias = 8;

  explicit Inputs(const Node& node)
      : requantizes(node.op.starts_with("QLinear")), weights(requantizes ? 3 : 1), weight_zero(requantizes ? 5 : 3) {}

  bool requantizes;
  size_t weights;
  size_t weight_zero;
};

// Its operands are those of OperandsOf().
Routine ProductRoutine(LoweringContext& context, Access data_access, bool folds_columns) {
  const Inputs at(context.node());
  FormulaBuilder f;
  const auto centered = [&](size_t input, Access access, Access zero_access) {
    const Term x = f.Read(context.input(input).dtype, access).As(kInt32);
    return x - f.Read(context.input(input).dtype, zero_access).As(kInt32);
  };
  const bool has_one_zero = !context.has_input(at.weight_zero) || ProductOf(*context.input(at.weight_zero).shape) == 1;
  const Term data = centered(0, data_access, Access::kRepeated);
  const Term weight =
      centered(at.weights, Access::kDense, has_one_zero || folds_columns ? Access::kRepeated : Access::kAny);
  Term result = f.Fold(Combine::kSum, data * weight, folds_columns);
  if (context.has_input(Inputs::kBias)) result = result + f.Read(kInt32);
  if (at.requantizes) {
    const DType precision = context.input(Inputs::kResultScale).dtype;
    const DType to = context.output(0).dtype;
    const Term data_scale = f.Read(precision, Access::kRepeated).Widened();
    const Term scales = (data_scale * f.Read(precision).Widened()).As(precision).Widened();
    const Term factor = (scales / f.Read(precision, Access::kRepeated).Widened()).As(precision).As(kFloat64);
    const Term quotient = (result.As(kFloat64) * factor).As(kFloat32);
    result = Quantized(quotient, f.Read(to, Access::kRepeated).As(kFloat32), to);
  }
  f.Write(result, Access::kAny);
  return context.Compile(f);
}

// `of_data` and `of_weights` line a scale or zero point up with the three views.
using Alignment = std::function<View(const View& parameter)>;
std::vector<View> OperandsOf(Schedule& s, const View& data, const View& weights, const View& result,
                             const Alignment& of_data, const Alignment& of_weights) {
  const Inputs at(s.node());
  const auto parameter = [&](size_t input, const Alignment& align) {
    if (s.node().input(input) == kNoValue) return s.Table(Tensor::FromInts(kUint8, {}, {{0}}));
    return CountOf(s.Input(input).dims) == 1 ? s.Input(input).Reshaped({}) : align(s.Input(input));
  };
  std::vector<View> operands = {data, parameter(Inputs::kDataZero, of_data), weights,
                                parameter(at.weight_zero, of_weights)};
  if (s.node().input(Inputs::kBias) != kNoValue) operands.push_back(parameter(Inputs::kBias, of_weights));
  if (at.requantizes) {
    operands.insert(operands.end(),
                    {parameter(Inputs::kDataScale, of_data), parameter(Inputs::kWeightScale, of_weights),
                     s.Input(Inputs::kResultScale).Reshaped({}), s.Input(Inputs::kResultZero).Reshaped({})});
  }
  operands.push_back(result);
  return operands;
}

ScheduleBuilder MatMul(LoweringContext& context) {
  context.Require(context.node().inputs[Inputs(context.node()).weights], Layout::kRowMajor);
  return [routine = ProductRoutine(context, Access::kRepeated, /*folds_columns=*/false)](Schedule& s) {
    const ProductViews product(s.Input(0), s.Input(Inputs(s.node()).weights), s.Output(0));
    // A list, or a tensor [batch..., m, 1].
    const auto per_row = [](const View& view) { return view.Inserted(view.rank(), view.rank() == 1 ? 2 : 1); };
    s.Add(routine, OperandsOf(s, product.left, product.right, product.result, per_row, ProductViews::LikeResult),
          product.summed_axes());
    return Ok();
  };
}

// In channels-last, the lanes are a group's input channels, or the groups if each has just one.
Result<ScheduleBuilder> Conv(LoweringContext& context) {
  const Node& node = context.node();
  const size_t weights_input = Inputs(node).weights;
  const bool is_depthwise = context.input(weights_input)[1] == 1;
  context.Require(node.inputs[0], Layout::kNhwc);
  context.Require(node.inputs[weights_input], Layout::kNhwc);
  const Routine routine = ProductRoutine(context, Access::kDense, !is_depthwise);
  std::optional<Copier> interleaver;
  if (is_depthwise) interleaver.emplace(context, kUint8);
  return [=](Schedule& s) -> Status {
    View weights = s.Input(weights_input);
    UF_ASSIGN_OR_RETURN(const auto conv, ops::As<ops::Conv>(s.node()).For(weights.dims));
    const size_t rank = conv.window.rank();
    const int64_t filters = weights.dims[0] / conv.group;
    const int64_t channels = weights.dims[1];
    if (interleaver) {
      const View one_image = weights.Removed(1).Inserted(0);
      const View interleaved = s.Scratch(kUint8, one_image.dims, Layout::kNhwc);
      interleaver->Add(s, one_image, interleaved);
      weights = interleaved.Removed(0).Inserted(1);
    }
    // The axes are [N, group, filter, channel, outputs..., taps...].
    const View data = s.Input(0).Blocked(1, conv.group, channels).Inserted(2);
    const View result = s.Output(0).Blocked(1, conv.group, filters).Inserted(3);
    weights = weights.Blocked(0, conv.group, filters).Inserted(3, rank);
    const auto per_filter = [&](const View& list) {
      return list.Blocked(0, conv.group, filters).Inserted(2, 1 + 2 * rank);
    };
    Extents summed = AxisRange(4 + rank, 4 + 2 * rank);
    summed.push_back(3);
    for (const Patch& patch : Patch::Cover(conv.window.Resolve(s.Input(0).dims))) {
      s.Add(routine,
            OperandsOf(s, patch.Windows(data, 4), patch.Taps(weights, 3 + rank), patch.Outputs(result, 4), per_filter,
                       per_filter),
            summed);
    }
    return Ok();
  };
}

bool Convolves(const Node& node) { return node.Is("ConvInteger") || node.Is("QLinearConv"); }

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  if (!IsInteger(context.input(0).dtype) || !IsInteger(context.input(Inputs(context.node()).weights).dtype)) {
    return Unsupported("code is generated for integer operands only");
  }
  return Convolves(context.node()) ? Conv(context) : MatMul(context);
}

Layout LayoutOf(const Planner& /*planner*/, const Node& node) {
  return Convolves(node) ? Layout::kNhwc : Layout::kRowMajor;
}

}  // namespace

const Family kIntegerProduct =
    LoweredFamily<Lower>("integer_product", "ConvInteger MatMulInteger QLinearConv QLinearMatMul", LayoutOf);

}  // namespace upflow::cpu
