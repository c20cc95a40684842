// RNN, GRU and LSTM as one product for the inputs of all steps, and a Scan over the rest, for each direction.

#include <memory>
#include <string>
#include <utility>

#include "graph/ops/formula.h"
#include "graph/ops/recurrent/recurrent.h"

namespace upflow::ops {
namespace {

using enum Recurrent::Input;
using Exprs = std::vector<Expr>;

Expr Activated(Builder& b, const GateActivation& activation, Expr x) {
  using enum GateActivation::Function;
  const auto [function, alpha, beta] = activation;
  switch (function) {
    case kRelu:
      return b.Op("Relu", {x});
    case kTanh:
      return b.Op("Tanh", {x});
    case kSigmoid:
      return b.Op("Sigmoid", {x});
    case kAffine:
      return Plus(b, Times(b, x, alpha), beta);
    case kLeakyRelu:
      return b.Op("LeakyRelu", {x}, {{"alpha", alpha}});
    case kThresholdedRelu:  // Unlike the operator of that name, it keeps alpha itself.
      return b.Op("Where", {b.Op("GreaterOrEqual", {x, Like(b, x, alpha)}), x, Like(b, x, 0)});
    case kScaledTanh:
      return Times(b, b.Op("Tanh", {Times(b, x, beta)}), alpha);
    case kHardSigmoid:
      return b.Op("HardSigmoid", {x}, {{"alpha", alpha}, {"beta", beta}});
    case kElu:
      return b.Op("Elu", {x}, {{"alpha", alpha}});
    case kSoftsign:
      return b.Op("Softsign", {x});
    case kSoftplus:
      break;
  }
  return b.Op("Softplus", {x});
}

// Equal parts of the last axis.
Exprs Parts(Builder& b, Expr x, int64_t count) {
  return b.OpWithOutputs("Split", {x}, count, {{"axis", int64_t{-1}}, {"num_outputs", count}});
}

// One direction. `outer_` writes what precedes the Scan, and `step_` its body.
class Pass {
 public:
  Pass(Builder& outer, const Recurrent& op, int64_t direction, int64_t size)
      : outer_(outer),
        op_(op),
        direction_(direction),
        size_(size),
        step_node_{.name = outer.node().name},
        step_(body_, step_node_) {}

  // `data` is [steps, batch, features]. `is_valid`, if present, is [steps, batch, 1]. Gives the final hidden state,
  // that of the cell for an LSTM, and then the hidden states of all steps if the node wants them.
  Exprs Write(Expr data, Expr is_valid) {
    const Type type = outer_.type(data);
    const Dim batch = type.shape && type[1].is_static() ? type[1] : body_.NewSymbol();
    Exprs state = {Feed(InitialState(kInitialHidden, data), {batch, size_})};
    if (op_.gates == 4) state.push_back(Feed(InitialState(kInitialCell, data), {batch, size_}));
    const Expr from_input = Feed(Projected(data), {batch, op_.gates * size_});
    const Expr goes_on = is_valid ? Feed(is_valid, {batch, 1}) : Expr();
    const size_t own_inputs = operands_.size();

    const Exprs next = op_.gates == 4   ? LstmStep(from_input, state[0], state[1])
                       : op_.gates == 3 ? Exprs{GruStep(from_input, state[0])}
                                        : Exprs{Gate(0, WithRecurrence(from_input, state[0], 0, 1))};
    // Beyond the end of its sequence an item keeps its state, so a backward pass starts where the sequence ends.
    const auto give = [&](Expr value, Expr otherwise) {
      const Expr result = goes_on ? step_.Op("Where", {goes_on, value, otherwise}) : value;
      body_.outputs.push_back({.name = fmt::format("result_{}", body_.outputs.size()), .value = result.id});
    };
    for (size_t i = 0; i < state.size(); ++i) give(next[i], state[i]);
    if (outer_.wants_output(0)) give(next[0], Like(step_, next[0], 0));
    return Scan(own_inputs - state.size(), operands_.size() - own_inputs);
  }

 private:
  Exprs Scan(size_t scanned, size_t captured) {
    outer_.Fail(step_.Finish().status());
    const int64_t backwards = direction_ == 1 || op_.direction == Recurrent::Direction::kReverse ? 1 : 0;
    const size_t results = body_.outputs.size();
    return outer_.OpWithOutputs("Scan", operands_, results,
                                {{"body", std::make_shared<const Graph>(std::move(body_))},
                                 {"num_scan_inputs", static_cast<int64_t>(scanned)},
                                 {"scan_input_directions", Extents(scanned, backwards)},
                                 {"scan_output_directions", Extents(outer_.wants_output(0) ? 1 : 0, backwards)},
                                 {std::string(kCaptureCount), static_cast<int64_t>(captured)}});
  }

  // Makes `value` the Scan's next input, and gives what the body sees of it.
  Expr Feed(Expr value, Shape shape) {
    const std::string name = fmt::format("{}/operand_{}", outer_.node().name, operands_.size());
    const ValueId id =
        body_.AddValue({.name = name, .type = {.dtype = outer_.dtype(value), .shape = std::move(shape)}});
    body_.inputs.push_back({.name = name, .value = id});
    operands_.push_back(value);
    return {id};
  }

  // This direction's share of an input.
  Expr Share(size_t input, int64_t axis = 0) {
    return Widened(outer_, outer_.Pick(outer_.Input(input), axis, direction_));
  }

  // The rows of `count` gates from gate `first` on.
  Expr GatesOf(Expr x, int64_t first, int64_t count) {
    return outer_.Slice(x, 0, outer_.Ints({first * size_}), outer_.Ints({(first + count) * size_}));
  }

  Expr InitialState(size_t input, Expr data) {
    if (outer_.has_input(input)) return Share(input, op_.batch_first ? 1 : 0);
    return outer_.Op("Expand", {Like(outer_, data, 0), outer_.List({outer_.Extent(data, 1), outer_.Ints({size_})})});
  }

  // With both biases, unless a reset gate comes between them.
  Expr Projected(Expr data) {
    const Expr product = outer_.Op("MatMul", {data, outer_.Transpose(Share(kWeights), {1, 0})});
    if (!outer_.has_input(kBias)) return product;
    const Expr both = Share(kBias);
    const Expr own = GatesOf(both, 0, op_.gates);
    const Expr bias = op_.linear_before_reset ? own : outer_.Op("Add", {own, GatesOf(both, op_.gates, op_.gates)});
    return outer_.Op("Add", {product, bias});
  }

  // `sum`, if present, plus what `hidden` gives to `count` gates from gate `first` on.
  Expr WithRecurrence(Expr sum, Expr hidden, int64_t first, int64_t count) {
    const Expr weights = outer_.Transpose(GatesOf(Share(kRecurrence), first, count), {1, 0});
    return step_.AddIfPresent(step_.Op("MatMul", {hidden, Feed(weights, {size_, count * size_})}), sum);
  }

  Expr Gate(size_t activation, Expr sum) {
    if (op_.clip) sum = step_.Op("Clip", {sum, Like(step_, sum, -*op_.clip), Like(step_, sum, *op_.clip)});
    return Activated(step_, op_.activations[direction_][activation], sum);
  }

  Expr Add(Expr x, Expr y) { return step_.Op("Add", {x, y}); }
  Expr Mul(Expr x, Expr y) { return step_.Op("Mul", {x, y}); }
  Expr Complement(Expr x) { return step_.Op("Sub", {Like(step_, x, 1), x}); }

  Expr GruStep(Expr from_input, Expr hidden) {
    const bool has_bias = op_.linear_before_reset && outer_.has_input(kBias);
    const Expr bias = has_bias ? Feed(GatesOf(Share(kBias), 3, 3), {3 * size_}) : Expr();
    const int64_t count = op_.linear_before_reset ? 3 : 2;
    const Exprs given = Parts(step_, from_input, 3);
    const Exprs recalled = Parts(step_, WithRecurrence(bias, hidden, 0, count), count);
    const Expr update = Gate(0, Add(given[0], recalled[0]));
    const Expr reset = Gate(0, Add(given[1], recalled[1]));
    const Expr candidate = Gate(1, op_.linear_before_reset ? Add(given[2], Mul(reset, recalled[2]))
                                                           : WithRecurrence(given[2], Mul(reset, hidden), 2, 1));
    const Expr fresh = Mul(Complement(update), candidate);
    return Add(fresh, Mul(update, hidden));
  }

  Exprs LstmStep(Expr from_input, Expr hidden, Expr cell) {
    const Exprs sums = Parts(step_, WithRecurrence(from_input, hidden, 0, 4), 4);
    const auto peeping = [&](int64_t gate, Expr memory) {
      if (!outer_.has_input(kPeepholes)) return Gate(0, sums[gate]);
      return Gate(0, Add(sums[gate], Mul(Feed(GatesOf(Share(kPeepholes), gate, 1), {size_}), memory)));
    };
    const Expr input = peeping(0, cell);
    const Expr kept = Mul(op_.couple_input_and_forget ? Complement(input) : peeping(2, cell), cell);
    const Expr next = Add(kept, Mul(input, Gate(1, sums[3])));
    const Expr output = peeping(1, next);
    return {Mul(output, Activated(step_, op_.activations[direction_][2], next)), next};
  }

  Builder& outer_;
  const Recurrent& op_;
  int64_t direction_;
  int64_t size_;
  Graph body_;
  Node step_node_;  // Only lends its name to the nodes of the body.
  Builder step_;
  Exprs operands_;
};

}  // namespace

void Recurrent::Decompose(Builder& b) const {
  const bool is_named = hidden_size && *hidden_size > 0 && *hidden_size <= INT32_MAX;
  const int64_t size = is_named ? *hidden_size : b.FixedExtent(b.Input(kRecurrence), 2);
  const Expr data = Widened(b, batch_first ? b.Transpose(b.Input(kData), {1, 0, 2}) : b.Input(kData));
  Expr is_valid;
  if (b.has_input(kLengths)) {
    const Expr lengths = AlongAxis(b, CheckedLengths(b, b.Input(kLengths), data, 0), 1, 3);
    is_valid = b.Op("Less", {AlongAxis(b, b.Positions(data, 0), 0, 3), lengths});
  }
  std::vector<Exprs> passes(directions());
  for (int64_t i = 0; i < directions(); ++i) passes[i] = Pass(b, *this, i, size).Write(data, is_valid);

  const auto joined = [&](size_t result, int64_t axis) {
    Exprs parts;
    for (const Exprs& pass : passes) parts.push_back(b.Op("Unsqueeze", {pass[result], b.Ints({axis})}));
    return b.Cast(parts.size() == 1 ? parts[0] : b.Op("Concat", parts, {{"axis", axis}}), b.dtype(b.Input(kData)));
  };
  if (b.wants_output(0)) {
    const Expr all = joined(passes[0].size() - 1, 1);
    b.Output(0, batch_first ? b.Transpose(all, {2, 0, 1, 3}) : all);
  }
  for (const size_t output : {1, 2}) {
    if (b.wants_output(output)) b.Output(output, joined(output - 1, batch_first ? 1 : 0));
  }
}

}  // namespace upflow::ops
