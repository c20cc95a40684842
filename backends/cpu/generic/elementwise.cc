// Elementwise operators, fused into one pass over memory. Each node's result is still rounded to its own type, so
// fusing changes no answer.

#include "graph/ops/elementwise/elementwise.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/lowering.h"
#include "backends/cpu/generic/quantize.h"
#include "graph/ops/attention/gated_activation.h"
#include "graph/ops/elementwise/activation.h"
#include "graph/ops/elementwise/cast.h"

namespace upflow::cpu {
namespace {

constexpr size_t kMaxFusedNodes = 24;

bool IsOneOf(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::find(ops.begin(), ops.end(), op) != ops.end();
}

// The formula of a group of nodes.
class Fusion {
 public:
  explicit Fusion(LoweringContext& context) : context_(context), result_(context.node().outputs[0]) {}

  Result<ScheduleBuilder> Lower() {
    for (const NodeId id : context_.nodes()) {
      const Node& node = context_.graph().nodes[id];
      UF_ASSIGN_OR_RETURN(const Term term, Express(node));
      terms_.emplace(node.outputs[0], term.As(context_.graph().type(node.outputs[0]).dtype));
    }
    formula_.Write(terms_.at(result_));
    operands_.push_back(result_);
    if (operands_.size() > kMaxOperands) return Unsupported("a kernel takes at most {} inputs", kMaxOperands - 1);
    return [routine = context_.Compile(formula_), operands = operands_](Schedule& s) {
      std::vector<View> views;
      views.reserve(operands.size());
      for (const ValueId value : operands) views.push_back(s.Of(value));
      s.Add(routine, views);
      return Ok();
    };
  }

 private:
  Access AccessOf(ValueId value) const {
    const Type& type = context_.graph().type(value);
    const Type& result = context_.output(0);
    const std::optional<size_t> column = context_.InnermostAxis(result_);
    if (!column || *column + type.rank() < result.rank()) return Access::kRepeated;
    const size_t axis = *column + type.rank() - result.rank();
    if (type[axis] == 1) return Access::kRepeated;
    const bool never_broadcasts = type[axis].is_static() || type[axis] == result[*column];
    return never_broadcasts && context_.InnermostAxis(value) == axis ? Access::kDense : Access::kAny;
  }

  Term Stored(ValueId value) {
    if (const auto known = terms_.find(value); known != terms_.end()) return known->second;
    const Type& type = context_.graph().type(value);
    if (type.rank() == context_.output(0).rank()) context_.Require(value, context_.layout(result_));
    operands_.push_back(value);
    return terms_.emplace(value, formula_.Read(type.dtype, AccessOf(value))).first->second;
  }

  Result<Term> Express(const Node& node) {
    const std::string& op = node.op;
    if (op == "Where") return Apply(op, {Stored(node.inputs[0]), Stored(node.inputs[1]), Stored(node.inputs[2])});
    if (op == "Cast" || op == "CastLike") return Cast(node, Stored(node.inputs[0]));
    if (op == "QuantizeLinear" || op == "DequantizeLinear") return Conversion(node);
    const Term x = Stored(node.inputs[0]).Widened();
    if (op == "Clip") return Clip(node, x);
    if (op == "Pow") return Pow(node, x);
    if (op == "GatedActivation") return Gated(node, x);
    if (IsOneOf(op, {"Max", "Min", "Sum", "Mean"})) return Variadic(node, x);
    return node.inputs.size() == 1 ? Unary(node, x) : Binary(node, x, Stored(node.inputs[1]).Widened());
  }

  Result<Term> Cast(const Node& node, Term x) const {
    const auto cast = ops::As<ops::Cast>(node);
    const DType to = context_.graph().type(node.outputs[0]).dtype;
    if (IsFloat(x.dtype) && cast.infinity_is_nan) {
      x = x.Widened();
      x = x + x * x.Constant(0);  // NaN for an infinity, else unchanged.
    }
    return x.As(to, cast.saturate);
  }

  Result<Term> Conversion(const Node& node) {
    if (!IsElementwiseConversion(context_.graph(), node)) return Unsupported("it has several scales");
    const Term x = Stored(node.inputs[0]);
    const Term scale = Stored(node.inputs[1]);
    const Term zero_point = node.input(2) != kNoValue ? Stored(node.inputs[2]) : scale.Widened().Constant(0);
    return Converted(node, x, scale, zero_point, context_.graph().type(node.outputs[0]).dtype);
  }

  static Result<Term> Unary(const Node& node, const Term& x) {
    const std::string& op = node.op;
    if (op == "BitwiseNot") return Apply("Not", {x});
    if (op == "IsNaN") return Test(op, {x});
    if (op == "IsInf") return IsInf(node, x);
    const auto activation = ops::As<ops::Activation>(node);
    const bool is_exact_on_integers = IsOneOf(op, {"Abs", "Neg", "Not", "Relu", "Sign"});
    return Apply(activation.tanh_approximation ? "GeluTanh" : op,
                 {IsFloat(x.dtype) || is_exact_on_integers ? x : x.As(DType::kFloat64)}, activation.alpha,
                 activation.beta);
  }

  static Result<Term> Binary(const Node& node, const Term& x, const Term& y) {
    const std::string_view op = node.op;
    if (IsOneOf(op, {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})) return Test(op, {x, y});
    if (op.starts_with("Bitwise")) return Apply(op.substr(std::string_view("Bitwise").size()), {x, y});
    if (op == "BitShift") return Apply(ops::As<ops::BitShift>(node).to_left ? "ShiftLeft" : "ShiftRight", {x, y});
    if (op == "Mod") return Apply(ops::As<ops::Mod>(node).has_sign_of_dividend ? "Remainder" : "Modulo", {x, y});
    return Apply(op, {x, y});
  }

  static Result<Term> IsInf(const Node& node, const Term& x) {
    const auto [negative, positive] = ops::As<ops::IsInf>(node);
    const auto equals = [&](bool wanted, double infinity) {
      return Test("Equal", {x, x.Constant(wanted ? infinity : std::numeric_limits<double>::quiet_NaN())});
    };
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return Apply("Or", {equals(positive, kInfinity), equals(negative, -kInfinity)});
  }

  Result<Term> Gated(const Node& node, const Term& gate) {
    using enum ops::GatedActivation::Activation;
    UF_ASSIGN_OR_RETURN(const auto gated, ops::Parse<ops::GatedActivation>(node));
    const Term activated = gated.activation == kSilu ? Apply("Swish", {gate}, 1)
                                                     : Apply(gated.activation == kGelu ? "Gelu" : "GeluTanh", {gate});
    return activated * Stored(node.inputs[1]).Widened();
  }

  Term Variadic(const Node& node, Term total) {
    const std::string_view op = node.Is("Sum") || node.Is("Mean") ? std::string_view("Add") : node.op;
    for (const ValueId input : std::span(node.inputs).subspan(1)) total = Apply(op, {total, Stored(input).Widened()});
    return node.Is("Mean") ? total / total.Constant(node.inputs.size()) : total;
  }

  Result<Term> Clip(const Node& node, Term x) {
    if (node.input(1) != kNoValue) x = Apply("Max", {x, Stored(node.inputs[1]).Widened()});
    if (node.input(2) != kNoValue) x = Apply("Min", {x, Stored(node.inputs[2]).Widened()});
    return x;
  }

  Term Pow(const Node& node, const Term& base) {
    const Tensor* constant = context_.graph().constant(node.inputs[1]);
    if (constant != nullptr && constant->count() == 1 && IsFloat(base.dtype)) {
      return Power(base, context_.Bake(node.inputs[1])->DoubleAt(0));
    }
    const Term exponent = Stored(node.inputs[1]);
    if (IsInteger(base.dtype) && IsInteger(exponent.dtype)) {
      return Apply("IntegerPow", {base.As(DType::kInt64), exponent.As(DType::kInt64)});
    }
    const bool is_narrow = base.dtype == DType::kFloat32 && WorkingType(exponent.dtype) == DType::kFloat32;
    const DType real = is_narrow ? DType::kFloat32 : DType::kFloat64;
    return Apply("Pow", {base.As(real), exponent.As(real)});
  }

  LoweringContext& context_;
  const ValueId result_;
  FormulaBuilder formula_;
  std::map<ValueId, Term> terms_;
  std::vector<ValueId> operands_;
};

Result<ScheduleBuilder> Lower(LoweringContext& context) { return Fusion(context).Lower(); }

// A smaller result would be computed again wherever it is broadcast, so it stays a kernel of its own.
bool CanJoin(const Planner& planner, NodeId producer, const std::vector<NodeId>& group) {
  if (!planner.can_fuse(producer) || !kElementwise.StartsFrom(planner.node(producer))) return false;
  const ValueId value = planner.node(producer).outputs[0];
  const std::vector<NodeId>& readers = planner.use_def().consumers(value);
  const auto is_in_group = [&](NodeId reader) { return std::binary_search(group.begin(), group.end(), reader); };
  return planner.type(value).shape == planner.type(planner.node(group.back()).outputs[0]).shape &&
         !planner.use_def().is_output(value) && std::all_of(readers.begin(), readers.end(), is_in_group);
}

Result<kit::Claim> ClaimWithProducers(const Planner& planner, NodeId last) {
  UF_ASSIGN_OR_RETURN(kit::Claim claim, LoweringContext::Claim(planner, {last}, Lower));
  // Later nodes first, so that all readers of a value have had their turn before its producer.
  std::set<NodeId, std::greater<>> producers;
  const auto note_producers_of = [&](NodeId node) {
    for (const ValueId input : planner.node(node).inputs) {
      if (input != kNoValue) producers.insert(planner.use_def().producer(input));
    }
  };
  note_producers_of(last);
  while (!producers.empty() && claim.nodes.size() < kMaxFusedNodes) {
    const NodeId producer = producers.extract(producers.begin()).value();
    if (!CanJoin(planner, producer, claim.nodes)) continue;
    std::vector<NodeId> nodes = claim.nodes;
    nodes.insert(nodes.begin(), producer);
    Result<kit::Claim> larger = LoweringContext::Claim(planner, std::move(nodes), Lower);
    if (!larger.ok()) continue;
    claim = *std::move(larger);
    note_producers_of(producer);
  }
  return claim;
}

}  // namespace

const Family kElementwise = {
    .name = "elementwise",
    .ops =
        "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast "
        "CastLike Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid "
        "HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow "
        "Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh "
        "ThresholdedRelu Where Xor DequantizeLinear QuantizeLinear upflow.GatedActivation",
    .layout = FollowInputs,
    .claim = ClaimWithProducers,
    .make = MakeLowered<Lower>,
    .claims_last_node_first = true};

}  // namespace upflow::cpu
