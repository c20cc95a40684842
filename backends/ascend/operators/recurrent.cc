// RNN, GRU and LSTM: one call where CANN has it, and else the calls of every step, with no wait between them.

#include "graph/ops/recurrent/recurrent.h"

#include <algorithm>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"

namespace upflow::ascend {
namespace {

using ops::Recurrent;
using enum Recurrent::Input;
using Activation = ops::GateActivation::Function;

// Each step holds a dozen executors. A longer sequence becomes a Scan.
constexpr int64_t kMostUnrolledSteps = 4096;

struct Results {
  Array all;     // [steps, directions, batch, size]
  Array hidden;  // [directions, batch, size], like the next.
  Array cell;
};

Array Pick(const Array& x, int64_t index) {
  return Reshape(Slice(x, 0, index, 1), Extents(x.dims.begin() + 1, x.dims.end()));
}

class Layer {
 public:
  Layer(const Recurrent& layer, const Op& op)
      : layer_(layer),
        op_(op),
        builder_(op.builder()),
        x_(TimeFirst(op[kData])),
        steps_(x_.dims[0]),
        batch_(x_.dims[1]),
        size_(op[kRecurrence].dims[2]),
        state_dims_{layer.directions(), batch_, size_} {}

  Result<Array> Lower() const {
    if (builder_.compiles() || x_.count() == 0 || size_ == 0) return Unsupported("it runs as a Scan");
    Results results = Fused();
    if (!results.all) {
      if (steps_ * layer_.directions() > kMostUnrolledSteps) return Unsupported("it has too many steps to unroll");
      results = Unrolled();
    }
    op_.Set(0, layer_.batch_first ? Permute(results.all, {2, 0, 1, 3}) : results.all);
    op_.Set(1, TimeFirst(results.hidden));
    if (layer_.gates == 4) op_.Set(2, TimeFirst(results.cell));
    return Array{};
  }

 private:
  // What all steps of one direction share.
  struct Pass {
    const std::vector<ops::GateActivation>& functions;
    Array given;       // What the inputs of each step give to the gates.
    Array recurrence;  // In the type of the matrix unit, like its bias.
    Array bias;
    Array peepholes;
  };
  struct State {
    Array hidden;
    Array cell;
  };

  // Also its own inverse.
  Array TimeFirst(const Array& x) const { return layer_.batch_first ? SwapAxes(x, 0, 1) : x; }

  Array Initial(size_t input, DType dtype) const {
    return op_[input] ? Cast(TimeFirst(op_[input]), dtype) : Full(builder_, dtype, state_dims_, 0);
  }

  // Whether PyTorch, which CANN's calls follow, could have written it.
  bool IsPlain() const {
    const auto is_usual = [](const std::vector<ops::GateActivation>& functions) {
      const auto tanhs = std::ranges::count(functions, Activation::kTanh, &ops::GateActivation::function);
      return functions[0].function == Activation::kSigmoid && tanhs + 1 == std::ssize(functions);
    };
    return (layer_.gates == 4 || layer_.linear_before_reset) && !layer_.clip && !layer_.couple_input_and_forget &&
           layer_.direction != Recurrent::Direction::kReverse && !op_[kLengths] && !op_[kPeepholes] &&
           std::ranges::all_of(layer_.activations, is_usual);
  }

  // From ONNX's i, o, f, c to i, f, c, o, or from z, r, h to r, z, h.
  Array Reordered(size_t input, DType dtype, const Extents& dims) const {
    const Array gates =
        Reshape(Cast(op_[input], dtype), {dims[0], layer_.gates, CountOf(dims) / dims[0] / layer_.gates});
    const auto run = [&](int64_t first, int64_t count) { return Slice(gates, 1, first, count); };
    return Reshape(
        layer_.gates == 4 ? Concat({run(0, 1), run(2, 2), run(1, 1)}, 1) : Concat({run(1, 1), run(0, 1), run(2, 1)}, 1),
        dims);
  }

  // For each direction, both weights and then both biases, which may be absent.
  std::vector<Array> Parameters(DType dtype) const {
    const Array w = Reordered(kWeights, dtype, op_[kWeights].dims);
    const Array r = Reordered(kRecurrence, dtype, op_[kRecurrence].dims);
    const Array b = op_[kBias] ? Reordered(kBias, dtype, {2 * layer_.directions(), layer_.gates * size_}) : Array{};
    std::vector<Array> parameters;
    for (int64_t i = 0; i < layer_.directions(); ++i) {
      parameters.insert(parameters.end(), {Pick(w, i), Pick(r, i), b ? Pick(b, 2 * i) : b, b ? Pick(b, 2 * i + 1) : b});
    }
    return parameters;
  }

  // Absent if CANN has no call for it.
  Results Fused() const {
    const bool is_lstm = layer_.gates == 4;
    const AclnnFunction usual = is_lstm ? UF_ACLNN(LSTM) : UF_ACLNN(GRU);
    const bool has_usual = builder_.Has(usual);
    const bool has_older =
        is_lstm && builder_.chip().series == Series::k310P && builder_.Has(UF_ACLNN(BidirectionLSTM));
    const bool has_float32 = builder_.chip().has_float32_cube;
    const bool may_be_half = x_.dtype == DType::kFloat16 || builder_.precision() == Precision::kFp16;
    if (!IsPlain() || !(has_usual || has_older) || !Contains(kCubeFloats, x_.dtype) || !(has_float32 || may_be_half)) {
      return {};
    }
    // The state is fed back, and with it every rounding.
    const DType dtype = has_float32 ? DType::kFloat32 : DType::kFloat16;
    const Array x = Cast(x_, dtype);
    const Array first_hidden = Initial(kInitialHidden, dtype);
    const Array first_cell = is_lstm ? Initial(kInitialCell, dtype) : Array{};
    const Array all = builder_.Temporary(dtype, {steps_, batch_, layer_.directions() * size_});
    const Array hidden = builder_.Temporary(dtype, state_dims_);
    const Array cell = is_lstm ? builder_.Temporary(dtype, state_dims_) : Array{};
    const bool has_bias = static_cast<bool>(op_[kBias]);
    const bool both_ways = layer_.directions() == 2;
    const Array none;
    std::vector<Array> parameters = Parameters(dtype);
    if (!has_usual) {
      parameters.resize(8);
      std::vector<AclnnArgument> arguments = {x, first_hidden, first_cell};
      arguments.insert(arguments.end(), parameters.begin(), parameters.end());
      arguments.insert(arguments.end(),
                       {/*numLayers=*/1, has_bias, /*batchFirst=*/false, both_ways, Out{all}, Out{hidden}, Out{cell}});
      builder_.Call(UF_ACLNN(BidirectionLSTM), std::move(arguments));
    } else {
      std::erase_if(parameters, [](const Array& parameter) { return !parameter; });
      std::vector<AclnnArgument> arguments = {x,
                                              parameters,
                                              first_hidden,
                                              none,
                                              has_bias,
                                              /*numLayers=*/1,
                                              /*dropout=*/0.0,
                                              /*train=*/false,
                                              both_ways,
                                              /*batchFirst=*/false,
                                              Out{all},
                                              Out{hidden}};
      if (is_lstm) {
        arguments[2] = std::vector{first_hidden, first_cell};
        arguments.emplace_back(Out{cell});
      }
      arguments.insert(arguments.end(), is_lstm ? 7 : 5, none);  // What training would keep.
      builder_.Call(usual, std::move(arguments));
    }
    return {SwapAxes(Reshape(all, {steps_, batch_, layer_.directions(), size_}), 1, 2), hidden, cell};
  }

  Results Unrolled() const {
    Array is_valid;
    if (op_[kLengths]) {
      is_valid =
          Less(AlongAxis(Iota(builder_, steps_), 0, 3), AlongAxis(CheckedPositions(op_[kLengths], steps_ + 1), 1, 3));
    }
    std::vector<Array> all(steps_ * layer_.directions());
    std::vector<Array> hiddens;
    std::vector<Array> cells;
    for (int64_t direction = 0; direction < layer_.directions(); ++direction) {
      const Pass pass = Prepare(direction);
      State state = {Pick(Initial(kInitialHidden, pass.given.dtype), direction),
                     Pick(Initial(kInitialCell, pass.given.dtype), direction)};
      const bool backwards = direction == 1 || layer_.direction == Recurrent::Direction::kReverse;
      for (int64_t turn = 0; turn < steps_; ++turn) {
        const int64_t step = backwards ? steps_ - 1 - turn : turn;
        const State next = Step(pass, Pick(pass.given, step), state);
        // Beyond the end of its sequence an item keeps its state, so a backward pass starts where the sequence ends.
        const auto kept = [&](const Array& fresh, const Array& old) {
          return is_valid && fresh ? Where(Pick(is_valid, step), fresh, old) : fresh;
        };
        state = {kept(next.hidden, state.hidden), kept(next.cell, state.cell)};
        all[step * layer_.directions() + direction] = state.hidden;
      }
      hiddens.push_back(state.hidden);
      cells.push_back(state.cell);
    }
    Array joined = Reshape(Concat(all, 0), {steps_, layer_.directions(), batch_, size_});
    if (is_valid) joined = Where(Reshape(is_valid, {steps_, 1, batch_, 1}), joined, Like(joined, 0));
    return {joined, Reshape(Concat(hiddens, 0), state_dims_),
            layer_.gates == 4 ? Reshape(Concat(cells, 0), state_dims_) : Array{}};
  }

  Pass Prepare(int64_t direction) const {
    const auto share = [&](size_t input) { return op_[input] ? WidenedFactor(Pick(op_[input], direction)) : Array{}; };
    const int64_t rows = layer_.gates * size_;
    const Array bias = share(kBias);
    const Array given = MatMul(WidenedFactor(x_), share(kWeights),
                               {.transpose_b = true, .bias = bias ? Slice(bias, 0, 0, rows) : bias});
    return {layer_.activations[direction], Widened(given), share(kRecurrence), bias ? Slice(bias, 0, rows, rows) : bias,
            op_[kPeepholes] ? Widened(share(kPeepholes)) : Array{}};
  }

  Array Gates(const Array& x, int64_t axis, int64_t first, int64_t count = 1) const {
    return Slice(x, axis, first * size_, count * size_);
  }

  Array Recalled(const Pass& pass, const Array& hidden, int64_t first, int64_t count) const {
    return Widened(MatMul(Cast(hidden, pass.recurrence.dtype), Gates(pass.recurrence, 0, first, count),
                          {.transpose_b = true, .bias = pass.bias ? Gates(pass.bias, 0, first, count) : Array{}}));
  }

  Array Activated(const ops::GateActivation& with, const Array& x) const {
    if (with.function == Activation::kSigmoid) return Sigmoid(x);
    if (with.function == Activation::kTanh) return Tanh(x);
    if (with.function == Activation::kRelu) return Maximum(x, Like(x, 0));
    if (with.function != Activation::kHardSigmoid) builder_.Fail(Unsupported("its activation needs a Scan"));
    return Clamp(x * with.alpha + with.beta, 0.0, 1.0);
  }

  State Step(const Pass& pass, const Array& given, const State& state) const {
    const auto gate = [&](size_t function, const Array& sum) {
      return Activated(pass.functions[function],
                       layer_.clip ? Clamp(sum, double{-*layer_.clip}, double{*layer_.clip}) : sum);
    };
    if (layer_.gates == 1) return {gate(0, given + Recalled(pass, state.hidden, 0, 1))};
    if (layer_.gates == 3) {
      const Array recalled = Recalled(pass, state.hidden, 0, layer_.linear_before_reset ? 3 : 2);
      const Array both = gate(0, Gates(given, 1, 0, 2) + Gates(recalled, 1, 0, 2));
      const Array reset = Gates(both, 1, 1);
      const Array candidate =
          gate(1, Gates(given, 1, 2) + (layer_.linear_before_reset ? reset * Gates(recalled, 1, 2)
                                                                   : Recalled(pass, reset * state.hidden, 2, 1)));
      return {candidate + Gates(both, 1, 0) * (state.hidden - candidate)};
    }
    const Array sums = given + Recalled(pass, state.hidden, 0, 4);
    const Array together = pass.peepholes ? Array{} : gate(0, Gates(sums, 1, 0, 3));
    const auto peeping = [&](int64_t which, const Array& memory) {
      return together ? Gates(together, 1, which)
                      : gate(0, Gates(sums, 1, which) + Gates(pass.peepholes, 0, which) * memory);
    };
    const Array input = peeping(0, state.cell);
    const Array forget = layer_.couple_input_and_forget ? Like(input, 1) - input : peeping(2, state.cell);
    const Array cell = forget * state.cell + input * gate(1, Gates(sums, 1, 3));
    return {peeping(1, cell) * Activated(pass.functions[2], cell), cell};
  }

  const Recurrent& layer_;
  const Op& op_;
  Builder& builder_;
  const Array x_;
  const int64_t steps_;
  const int64_t batch_;
  const int64_t size_;
  const Extents state_dims_;
};

Result<Array> Lower(const Recurrent& layer, const Op& op) { return Layer(layer, op).Lower(); }

constexpr Operator kOperators[] = {{"RNN", Parsed<Lower>}, {"GRU", Parsed<Lower>}, {"LSTM", Parsed<Lower>}};

}  // namespace

std::span<const Operator> RecurrentOperators() { return kOperators; }

}  // namespace upflow::ascend
