// LSTM and GRU as PyTorch defines them: the gates are i, f, c, o and r, z, n.

#include <cmath>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/math/movement.h"

namespace upflow::emulator {
namespace {

using Reals = std::vector<double>;

struct Layer {
  int64_t gates;
  Value x;                        // [steps, batch, features]
  std::vector<Value> parameters;  // By direction: the weights for x and for the state, then perhaps their biases.
  bool has_bias;
  int64_t directions;
  Value hidden;  // These two are [directions, batch, size], and zero if absent.
  Value cell;
};

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

Reals Project(const Cells& weights, const Cells& bias, const Reals& x) {
  Reals y(bias.size());
  for (size_t row = 0; row < y.size(); ++row) {
    y[row] = bias[row].real;
    for (size_t i = 0; i < x.size(); ++i) y[row] += weights[row * x.size() + i].real * x[i];
  }
  return y;
}

void Advance(const Reals& given, const Reals& recalled, Reals& hidden, Reals& cell) {
  const size_t size = hidden.size();
  for (size_t i = 0; i < size; ++i) {
    const auto sum = [&](size_t gate) { return given[gate * size + i] + recalled[gate * size + i]; };
    if (given.size() == 4 * size) {
      cell[i] = Logistic(sum(1)) * cell[i] + Logistic(sum(0)) * std::tanh(sum(2));
      hidden[i] = Logistic(sum(3)) * std::tanh(cell[i]);
    } else {
      const double candidate = std::tanh(given[2 * size + i] + Logistic(sum(0)) * recalled[2 * size + i]);
      hidden[i] = std::lerp(candidate, hidden[i], Logistic(sum(1)));
    }
  }
}

Reals RowOf(const Cells& cells, int64_t row, int64_t length) {
  Reals values(length);
  for (int64_t i = 0; i < length; ++i) values[i] = cells[row * length + i].real;
  return values;
}

// One direction, as [steps + 2, batch, size]: the hidden state of each step, and then both final states.
Value Pass(const std::vector<Value>& operands, bool backwards) {
  const int64_t steps = operands[0].dim(0);
  const int64_t batch = operands[0].dim(1);
  const int64_t features = operands[0].dim(2);
  const int64_t size = operands[1].dim(2);
  const auto kernel = [=](Operands in, Cell* out) {
    std::vector<Cells> all;
    all.reserve(in.size());
    for (const View& view : in) all.push_back(view.ReadAll());
    for (int64_t item = 0; item < batch; ++item) {
      const auto store = [&](int64_t place, const Reals& state) {
        for (int64_t i = 0; i < size; ++i) out[(place * batch + item) * size + i].real = state[i];
      };
      Reals hidden = RowOf(all[1], item, size);
      Reals cell = RowOf(all[2], item, size);
      for (int64_t turn = 0; turn < steps; ++turn) {
        const int64_t step = backwards ? steps - 1 - turn : turn;
        Advance(Project(all[3], all[5], RowOf(all[0], step * batch + item, features)), Project(all[4], all[6], hidden),
                hidden, cell);
        store(step, hidden);
      }
      store(steps, hidden);
      store(steps + 1, cell);
    }
    return Ok();
  };
  return Compute(operands[0].type(), {steps + 2, batch, size}, operands, Value::kArithmetic | Value::kNeedsWorkspace,
                 kernel);
}

Status Run(const Layer& layer, const Output& all, const Output& last_hidden, const Output& last_cell) {
  const Value& x = layer.x;
  const int64_t each = layer.has_bias ? 4 : 2;
  UF_EMU_REQUIRE(x.rank() == 3 && x.count() > 0, "the input is {}, but needs rank 3 and some elements", x);
  UF_EMU_REQUIRE(x.type() == ACL_FLOAT16 || TheChip().has_float32_cube, "{} has no f32 kernel", TheChip().soc_name);
  UF_EMU_REQUIRE(std::ssize(layer.parameters) == each * layer.directions, "there are {} parameters, but must be {}",
                 layer.parameters.size(), each * layer.directions);
  const int64_t steps = x.dim(0);
  const int64_t size = layer.parameters[1].dim(1);
  const int64_t rows = layer.gates * size;
  const Dims shapes[] = {{rows, x.dim(2)}, {rows, size}, {rows}, {rows}};
  const auto zeros = [&](const Dims& dims) { return Broadcast(Value::Constant(x.type(), {}, {Cell{0}}), dims); };
  std::vector<Value> passes;
  for (int64_t direction = 0; direction < layer.directions; ++direction) {
    std::vector<Value> operands = {x};
    for (const Value& state : {layer.hidden, layer.cell}) {
      UF_RETURN_IF_ERROR(RequireLike("a state", state, x.type(), {layer.directions, x.dim(1), size}));
      operands.push_back(state ? Slice(state, 0, direction, direction + 1) : zeros({1, x.dim(1), size}));
    }
    for (int64_t i = 0; i < 4; ++i) {
      operands.push_back(i < each ? layer.parameters[direction * each + i] : zeros(shapes[i]));
      UF_EMU_REQUIRE(static_cast<bool>(operands.back()), "a parameter is NULL");
      UF_RETURN_IF_ERROR(RequireLike("a parameter", operands.back(), x.type(), shapes[i]));
    }
    passes.push_back(Pass(operands, direction == 1));
  }
  const auto joined = [&](int64_t begin, int64_t end, int64_t axis) {
    std::vector<Value> parts = passes;
    for (Value& part : parts) part = Slice(part, 0, begin, end);
    return Concat(parts, axis);
  };
  UF_RETURN_IF_ERROR(all.Is(joined(0, steps, 2)));
  UF_RETURN_IF_ERROR(last_hidden.Is(joined(steps, steps + 1, 0)));
  return last_cell.Is(joined(steps + 1, steps + 2, 0));
}

Status RequirePlainLayer(const Value& batch_sizes, int64_t layers, bool trains, bool batch_first) {
  if (!batch_sizes && layers == 1 && !trains && !batch_first) return Ok();
  return Unsupported("the emulator runs one layer over whole sequences, with time first, and does not train");
}

UF_ACLNN(aclnnLSTM, "f16 f32",
         [](In x, InList parameters, OptionalInList states, OptionalIn batch_sizes, bool has_bias, int64_t layers,
            double /*dropout*/, bool trains, bool both_ways, bool batch_first, Out all, Out hidden, Out cell,
            OptionalOutList, OptionalOutList, OptionalOutList, OptionalOutList, OptionalOutList, OptionalOutList,
            OptionalOutList) {
           UF_RETURN_IF_ERROR(RequirePlainLayer(batch_sizes, layers, trains, batch_first));
           UF_EMU_REQUIRE(states.empty() || states.size() == 2, "hx needs two tensors, not {}", states.size());
           return Run({4, x, parameters, has_bias, both_ways ? 2 : 1, states.empty() ? Value() : states[0],
                       states.empty() ? Value() : states[1]},
                      all, hidden, cell);
         });

UF_ACLNN(aclnnGRU, "f16 f32",
         [](In x, InList parameters, OptionalIn state, OptionalIn batch_sizes, bool has_bias, int64_t layers,
            double /*dropout*/, bool trains, bool both_ways, bool batch_first, Out all, Out hidden, OptionalOutList,
            OptionalOutList, OptionalOutList, OptionalOutList, OptionalOutList) {
           UF_RETURN_IF_ERROR(RequirePlainLayer(batch_sizes, layers, trains, batch_first));
           return Run({3, x, parameters, has_bias, both_ways ? 2 : 1, state, {}}, all, hidden, {});
         });

UF_ACLNN(aclnnBidirectionLSTM, "f16",
         [](In x, In first_hidden, In first_cell, In w, In r, OptionalIn w_bias, OptionalIn r_bias, OptionalIn back_w,
            OptionalIn back_r, OptionalIn back_w_bias, OptionalIn back_r_bias, int64_t layers, bool has_bias,
            bool batch_first, bool both_ways, Out all, Out hidden, Out cell) {
           UF_RETURN_IF_ERROR(RequirePlainLayer({}, layers, false, batch_first));
           std::vector<Value> parameters = {w, r};
           if (has_bias) parameters.insert(parameters.end(), {w_bias, r_bias});
           if (both_ways) parameters.insert(parameters.end(), {back_w, back_r});
           if (both_ways && has_bias) parameters.insert(parameters.end(), {back_w_bias, back_r_bias});
           return Run({4, x, parameters, has_bias, both_ways ? 2 : 1, first_hidden, first_cell}, all, hidden, cell);
         });

}  // namespace
}  // namespace upflow::emulator
