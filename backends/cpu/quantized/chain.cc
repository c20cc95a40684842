#include "backends/cpu/quantized/chain.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "graph/ops/quantized/elementwise.h"
#include "graph/ops/quantized/linear.h"

namespace upflow::cpu {
namespace {

using Op = Step::Op;

constexpr size_t kMostNodes = 16;

bool IsByte(DType dtype) { return ops::Contains(ops::kBytes, dtype); }

// A sum of multiples of steps' values, which has not been computed yet.
struct Linear {
  std::vector<std::pair<uint8_t, double>> terms;
  double shift = 0;

  static Linear Of(uint8_t step, double shift = 0) { return {{{step, 1}}, shift}; }
  Linear Plus(double number) const { return {terms, shift + number}; }
  Linear Times(double factor, double divisor = 1) const {
    Linear product{terms, shift * factor / divisor};
    for (auto& term : product.terms) term.second = term.second * factor / divisor;
    return product;
  }
  Linear Dequantized(Grid grid) const { return Plus(-grid.zero_point).Times(grid.scale); }
  bool is_plain() const { return terms.size() == 1 && terms[0].second == 1 && shift == 0; }
};

// Arithmetic that writes steps only when it must.
class Algebra {
 public:
  explicit Algebra(BoundProgram& program) : program_(program) {}

  // `x` must have a term.
  uint8_t Computed(const Linear& x) {
    if (x.is_plain()) return x.terms[0].first;
    const auto [first, a] = x.terms.front();
    const auto [second, b] = x.terms.back();
    return program_.Add({.op = x.terms.size() == 1 ? Op::kAffine : Op::kSum, .x = first, .y = second},
                        {.a = float(a), .b = float(b), .c = float(x.shift)});
  }

  Linear Sum(Linear x, Linear y) {
    if (x.terms.size() > 1 && !y.terms.empty()) x = Linear::Of(Computed(x));
    if (y.terms.size() > 1 && !x.terms.empty()) y = Linear::Of(Computed(y));
    x.terms.insert(x.terms.end(), y.terms.begin(), y.terms.end());
    std::ranges::sort(x.terms);  // An operand's load comes last, where its share may leave the loop over rows.
    return x.Plus(y.shift);
  }

  Linear Product(const Linear& x, const Linear& y) {
    if (x.terms.empty()) return y.Times(x.shift);
    if (y.terms.empty()) return x.Times(y.shift);
    return Linear::Of(program_.Add({.op = Op::kProduct, .x = Computed(x), .y = Computed(y)}));
  }

  Linear Quantized(const Linear& real, Grid grid, DType to, ops::Rounding rounding = ops::Rounding::kThenShift) {
    const int32_t after = rounding == ops::Rounding::kThenShift ? grid.zero_point : 0;
    return Rounded(Computed(real.Times(1, grid.scale).Plus(grid.zero_point - after)), after, to);
  }

  // The integers of type `to` for a step's value plus `zero_point`.
  Linear Rounded(uint8_t step, int32_t zero_point, DType to) {
    const float lowest = (to == DType::kInt8 ? INT8_MIN : 0) - zero_point;
    const bool is_done = step + 1U == program_.arguments.size() && program_.code.steps[step].op == Op::kRound &&
                         program_.arguments[step].a == lowest;
    if (!is_done) step = program_.Add({.op = Op::kRound, .x = step}, {.a = lowest, .b = lowest + UINT8_MAX});
    return Linear::Of(step, zero_point);
  }

  void Return(const Linear& x, DType dtype) {
    if (dtype == DType::kFloat32) {
      Computed(x);
    } else if (dtype == DType::kInt32) {
      program_.code.result = Scalar::kI32;
    } else {
      program_.code.result = ScalarOfBytes(dtype);
      program_.arguments.back().c = x.shift;
    }
  }

 private:
  BoundProgram& program_;
};

// Follows the readers of the chain's values in the graph's order. The chain may end wherever only one value is needed
// by other nodes, and ends at the last such place.
class Matcher {
 public:
  Matcher(const Scope& scope, NodeId first, size_t channel_axis, ValueId excluded)
      : scope_(scope),
        graph_(scope.graph()),
        type_(graph_.type(graph_.nodes[first].output(0))),
        channel_axis_(channel_axis),
        excluded_(excluded) {}

  Chain AfterProduct(NodeId head, const std::optional<Grid>& grid) {
    const uint8_t sums = chain_.program.Add({.op = Op::kSums});
    Define(head, grid ? algebra_.Rounded(sums, grid->zero_point, type_.dtype) : Linear::Of(sums));
    return Extend();
  }

  std::optional<Chain> From(NodeId first) {
    has_images_ = true;
    if (graph_.nodes[first].Is("DynamicQuantizeLinear")) {
      if (!HasAllOutputs(graph_.nodes[first])) return std::nullopt;
      chain_.program.Add({.op = Op::kLoad, .reach = Reach::kElements}, {}, graph_.nodes[first].input(0));
      chain_.program.code.result = Scalar::kBool;
      return EndingInQuantizer(chain_, first);
    }
    return Take(first) ? std::optional(Extend()) : std::nullopt;
  }

 private:
  static bool HasAllOutputs(const Node& node) {
    return node.outputs.size() == 3 && std::ranges::count(node.outputs, kNoValue) == 0;
  }

  Chain EndingInQuantizer(Chain chain, NodeId id) const {
    chain.nodes.push_back(id);
    chain.dynamic_quantizer = graph_.nodes[id];
    chain.result = graph_.nodes[id].output(0);
    chain.program.code.finds_range = true;
    return chain;
  }

  Chain Extend() {
    Chain longest = Ended();
    while (chain_.nodes.size() < kMostNodes) {
      const NodeId next = NextReader();
      if (!scope_.can_fuse(next) || !Take(next)) break;
      if (MayEnd()) longest = Ended();
    }
    const NodeId next = scope_.Next(longest.result);
    const bool is_quantized =
        next != kNoNode && graph_.nodes[next].Is("DynamicQuantizeLinear") && HasAllOutputs(graph_.nodes[next]);
    return is_quantized ? EndingInQuantizer(std::move(longest), next) : longest;
  }

  bool IsTaken(NodeId id) const { return std::ranges::count(chain_.nodes, id) != 0; }

  NodeId NextReader() const {
    NodeId next = kNoNode;
    for (const auto& [value, unused] : inner_) {
      for (const NodeId reader : scope_.use_def().consumers(value)) {
        if (!IsTaken(reader) && (next == kNoNode || reader < next)) next = reader;
      }
    }
    return next;
  }

  bool MayEnd() const {
    return std::ranges::all_of(inner_, [&](const auto& entry) {
      const std::vector<NodeId>& readers = scope_.use_def().consumers(entry.first);
      return entry.first == chain_.result || (!scope_.use_def().is_output(entry.first) && !readers.empty() &&
                                              std::ranges::all_of(readers, [&](NodeId id) { return IsTaken(id); }));
    });
  }

  Chain Ended() const {
    Chain ended = chain_;
    Algebra(ended.program).Return(inner_.at(ended.result), graph_.type(ended.result).dtype);
    return ended;
  }

  void Define(NodeId id, Linear value) {
    chain_.nodes.push_back(id);
    chain_.result = graph_.nodes[id].output(0);
    inner_[chain_.result] = std::move(value);
  }

  bool Take(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (node.outputs.size() != 1 || graph_.type(node.outputs[0]).shape != type_.shape) return false;
    std::optional<Linear> value = Express(node);
    if (!value || value->terms.empty()) return false;
    Define(id, *std::move(value));
    return true;
  }

  std::optional<Linear> Express(const Node& node) {
    const DType dtype = graph_.type(node.outputs[0]).dtype;
    if (node.Is(ops::QuantizedBinary::kAdd, kUpflowDomain) || node.Is(ops::QuantizedBinary::kMul, kUpflowDomain)) {
      return QuantizedBinary(node, dtype);
    }
    if (node.Is("QuantizeLinear")) {
      const bool is_plain = IsByte(dtype) && graph_.type(node.input(0)).dtype == DType::kFloat32 &&
                            !ops::Parse<ops::QuantizeLinear>(node)->precision;
      const std::optional<Grid> grid = is_plain ? BakedGrid(node, 1) : std::nullopt;
      return grid ? std::optional(algebra_.Quantized(inner_.at(node.input(0)), *grid, dtype)) : std::nullopt;
    }
    if (dtype != DType::kFloat32) return std::nullopt;
    if (node.Is("DequantizeLinear")) return Dequantized(node, 0);
    if (node.Is("Cast")) return Operand(node.input(0));
    if (node.Is("Add") || node.Is("Sub") || node.Is("Mul") || node.Is("Div")) return Arithmetic(node);
    Fusion fusion(graph_, chain_.nodes.front());
    if (!inner_.contains(node.input(0)) || !fusion.TakeActivation(graph_, node)) return std::nullopt;
    chain_.baked.insert(chain_.baked.end(), fusion.baked.begin(), fusion.baked.end());
    const Step step{
        .op = Op::kActivate, .x = algebra_.Computed(inner_.at(node.input(0))), .activation = fusion.activation};
    return Linear::Of(chain_.program.Add(step, {.a = fusion.coefficients.alpha, .b = fusion.coefficients.beta}));
  }

  std::optional<Linear> QuantizedBinary(const Node& node, DType dtype) {
    const ops::QuantizedBinary op = *ops::Parse<ops::QuantizedBinary>(node);
    const std::optional<Linear> a = Dequantized(node, ops::QuantizedBinary::kA);
    const std::optional<Linear> b = Dequantized(node, ops::QuantizedBinary::kB);
    const std::optional<Grid> grid = BakedGrid(node, ops::QuantizedBinary::kResultScale);
    if (!a || !b || !grid || !IsByte(dtype) || (a->terms.empty() && b->terms.empty())) return std::nullopt;
    return algebra_.Quantized(op.multiplies ? algebra_.Product(*a, *b) : algebra_.Sum(*a, *b), *grid, dtype,
                              op.rounding);
  }

  std::optional<Linear> Arithmetic(const Node& node) {
    const std::optional<Linear> a = Operand(node.input(0));
    const std::optional<Linear> b = Operand(node.input(1));
    if (!a || !b) return std::nullopt;
    if (node.Is("Add")) return algebra_.Sum(*a, *b);
    if (node.Is("Sub")) return algebra_.Sum(*a, b->Times(-1));
    if (node.Is("Mul")) return algebra_.Product(*a, *b);
    return b->terms.empty() ? std::optional(a->Times(1, b->shift)) : std::nullopt;
  }

  std::optional<Grid> BakedGrid(const Node& node, size_t scale) {
    const std::optional<Grid> grid = Grid::Of(graph_, node, scale);
    if (grid) chain_.baked.insert(chain_.baked.end(), {node.input(scale), node.input(scale + 1)});
    return grid;
  }

  std::optional<Linear> Dequantized(const Node& node, size_t first) {
    if (!IsByte(graph_.type(node.input(first)).dtype)) return std::nullopt;
    const std::optional<Grid> grid = BakedGrid(node, first + 1);
    const std::optional<Linear> integers = grid ? Operand(node.input(first)) : std::nullopt;
    return integers ? std::optional(integers->Dequantized(*grid)) : std::nullopt;
  }

  std::optional<Linear> Operand(ValueId value) {
    if (const auto found = inner_.find(value); found != inner_.end()) return found->second;
    const DType dtype = graph_.type(value).dtype;
    if (value == excluded_ || (dtype != DType::kFloat32 && !IsByte(dtype))) return std::nullopt;
    if (const Tensor* constant = graph_.constant(value); constant != nullptr && constant->count() == 1) {
      // Folding any other into coefficients could overflow where the nodes do not.
      const double number = constant->DoubleAt(0);
      if (IsByte(dtype) || (std::abs(number) > 1e-9 && std::abs(number) < 1e9)) {
        chain_.baked.push_back(value);
        return Linear{.shift = number};
      }
    }
    const Reach reach = ReachOf(graph_.type(value));
    if (reach == Reach::kAbsent) return std::nullopt;
    if (const NodeId id = scope_.use_def().producer(value); IsLoneDequantizer(id)) {
      chain_.nodes.push_back(id);
      return Dequantized(graph_.nodes[id], 0);
    }
    const std::vector<ValueId>& loaded = chain_.program.operands;
    if (const auto known = std::ranges::find(loaded, value); known != loaded.end())
      return Linear::Of(known - loaded.begin());
    const Scalar element = IsByte(dtype) ? ScalarOfBytes(dtype) : Scalar::kF32;
    return Linear::Of(chain_.program.Add({.op = Op::kLoad, .element = element, .reach = reach}, {}, value));
  }

  bool IsLoneDequantizer(NodeId id) const {
    if (!scope_.can_fuse(id) || IsTaken(id)) return false;
    const Node& node = graph_.nodes[id];
    return node.Is("DequantizeLinear") && scope_.Next(node.output(0)) != kNoNode &&
           IsByte(graph_.type(node.input(0)).dtype) && Grid::Of(graph_, node, 1);
  }

  Reach ReachOf(const Type& operand) const {
    if (!operand.shape) return Reach::kAbsent;
    if (operand.shape == type_.shape) return Reach::kElements;
    if (ProductOf(*operand.shape) == 1) return Reach::kOne;
    if (IsPerChannel(operand, type_, channel_axis_)) return Reach::kColumns;
    if (!has_images_ || channel_axis_ == 0 || channel_axis_ >= type_.rank()) return Reach::kAbsent;
    Shape per_image(type_.rank(), 1);
    for (const size_t axis : {size_t{0}, channel_axis_}) per_image[axis] = type_[axis];
    return operand.shape == per_image ? Reach::kImageColumns : Reach::kAbsent;
  }

  const Scope& scope_;
  const Graph& graph_;
  const Type& type_;  // All inner values have its shape.
  size_t channel_axis_;
  ValueId excluded_;
  bool has_images_ = false;  // No call of the kernel spans two of them.
  Chain chain_;
  Algebra algebra_{chain_.program};
  std::map<ValueId, Linear> inner_;
};

}  // namespace

uint8_t BoundProgram::Add(const Step& step, const StepArguments& coefficients, ValueId operand) {
  code.steps.push_back(step);
  arguments.push_back(coefficients);
  operands.push_back(operand);
  return operands.size() - 1;
}

Chain Chain::AfterProduct(const Scope& scope, NodeId head, size_t channel_axis, const std::optional<Grid>& grid,
                          ValueId weights) {
  return Matcher(scope, head, channel_axis, weights).AfterProduct(head, grid);
}

std::optional<Chain> Chain::From(const Scope& scope, NodeId first, size_t channel_axis) {
  return Matcher(scope, first, channel_axis, kNoValue).From(first);
}

BoundProgram Chain::Requantization(const Graph& graph, ValueId part, Grid from, DType to, Grid onto) {
  BoundProgram program;
  Algebra algebra(program);
  const Step load{.op = Op::kLoad, .element = ScalarOfBytes(graph.type(part).dtype), .reach = Reach::kElements};
  algebra.Return(algebra.Quantized(Linear::Of(program.Add(load, {}, part)).Dequantized(from), onto, to), to);
  return program;
}

void Chain::AddTo(kit::Claim& claim, Layout layout) const {
  claim.nodes.insert(claim.nodes.end(), nodes.begin(), nodes.end());
  for (size_t i = 0; i < program.operands.size(); ++i) {
    if (program.operands[i] == kNoValue) continue;
    claim.Bind(program.operands[i], UFB_USE_DEVICE,
               program.code.steps[i].reach == Reach::kElements ? layout : Layout::kRowMajor);
  }
  for (const ValueId constant : baked) Bake(claim, constant);
  claim.Bind(result, UFB_USE_DEVICE, layout);
}

bool Chain::Loads(Reach reach) const { return std::ranges::count(program.code.steps, reach, &Step::reach) != 0; }

void Bake(kit::Claim& claim, ValueId constant) {
  if (constant == kNoValue) return;
  const auto bound = std::ranges::find(claim.bindings, constant, &ufb_binding::value);
  if (bound == claim.bindings.end()) return claim.Bind(constant, UFB_USE_BAKED);
  bound->uses |= UFB_USE_BAKED;
}

}  // namespace upflow::cpu
