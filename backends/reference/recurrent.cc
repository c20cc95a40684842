#include "graph/ops/recurrent/recurrent.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/families.h"
#include "backends/reference/numerics.h"

namespace upflow::reference {
namespace {

using enum ops::Recurrent::Input;

double Activate(const ops::GateActivation& activation, double x) {
  using enum ops::GateActivation::Function;
  const auto [function, alpha, beta] = activation;
  switch (function) {
    case kRelu:
      return std::max(x, 0.0);
    case kTanh:
      return std::tanh(x);
    case kSigmoid:
      return Sigmoid(x);
    case kAffine:
      return alpha * x + beta;
    case kLeakyRelu:
      return x >= 0 ? x : alpha * x;
    case kThresholdedRelu:
      return x >= alpha ? x : 0;
    case kScaledTanh:
      return alpha * std::tanh(beta * x);
    case kHardSigmoid:
      return std::clamp(alpha * x + beta, 0.0, 1.0);
    case kElu:
      return x >= 0 ? x : alpha * std::expm1(x);
    case kSoftsign:
      return x / (1 + std::abs(x));
    case kSoftplus:
      break;
  }
  return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
}

Doubles ValuesOrZeros(const Call& call, size_t input, int64_t count) {
  return call.has_input(input) ? ToDoubles(call.input(input)) : Doubles(count);
}

// The weights of one direction, and one step with them.
class Cell {
 public:
  Cell(const Call& call, const ops::Recurrent& op, int64_t direction)
      : op_(op), activations_(op.activations[direction]), size_(call.input(kRecurrence).dims()[2]) {
    const auto share = [&](size_t input, int64_t count) {
      const Doubles all = ValuesOrZeros(call, input, count * op.directions());
      return Doubles(all.begin() + direction * count, all.begin() + (direction + 1) * count);
    };
    weights_ = share(kWeights, op.gates * size_ * call.input(kData).dims()[2]);
    recurrence_ = share(kRecurrence, op.gates * size_ * size_);
    bias_ = share(kBias, 2 * op.gates * size_);
    peepholes_ = share(kPeepholes, 3 * size_);
  }

  void Step(std::span<const double> x, std::span<double> hidden, std::span<double> memory) const {
    const Doubles before(hidden.begin(), hidden.end());
    if (op_.gates == 1) {
      for (int64_t unit = 0; unit < size_; ++unit) hidden[unit] = Gate(0, Both(0, unit, x, before));
    } else if (op_.gates == 3) {
      GruStep(x, before, hidden);
    } else {
      LstmStep(x, before, hidden, memory);
    }
  }

 private:
  double FromInput(int64_t gate, int64_t unit, std::span<const double> x) const {
    const int64_t row = gate * size_ + unit;
    return Dot(weights_.data() + row * x.size(), x.data(), x.size()) + bias_[row];
  }
  double FromHidden(int64_t gate, int64_t unit, const Doubles& hidden) const {
    const int64_t row = gate * size_ + unit;
    return Dot(&recurrence_[row * size_], hidden.data(), size_) + bias_[op_.gates * size_ + row];
  }
  double Both(int64_t gate, int64_t unit, std::span<const double> x, const Doubles& hidden) const {
    return FromInput(gate, unit, x) + FromHidden(gate, unit, hidden);
  }
  double Gate(size_t activation, double sum) const {
    return Activate(activations_[activation], op_.clip ? std::clamp<double>(sum, -*op_.clip, *op_.clip) : sum);
  }

  void GruStep(std::span<const double> x, const Doubles& before, std::span<double> hidden) const {
    Doubles reset(size_);
    Doubles remembered(size_);
    for (int64_t unit = 0; unit < size_; ++unit) {
      reset[unit] = Gate(0, Both(1, unit, x, before));
      remembered[unit] = reset[unit] * before[unit];
    }
    for (int64_t unit = 0; unit < size_; ++unit) {
      const double update = Gate(0, Both(0, unit, x, before));
      const double recurrent =
          op_.linear_before_reset ? reset[unit] * FromHidden(2, unit, before) : FromHidden(2, unit, remembered);
      hidden[unit] = (1 - update) * Gate(1, FromInput(2, unit, x) + recurrent) + update * before[unit];
    }
  }

  void LstmStep(std::span<const double> x, const Doubles& before, std::span<double> hidden,
                std::span<double> memory) const {
    for (int64_t unit = 0; unit < size_; ++unit) {
      const auto peeping = [&](int64_t gate) {
        return Gate(0, Both(gate, unit, x, before) + peepholes_[gate * size_ + unit] * memory[unit]);
      };
      const double input = peeping(0);
      const double forget = op_.couple_input_and_forget ? 1 - input : peeping(2);
      memory[unit] = forget * memory[unit] + input * Gate(1, Both(3, unit, x, before));
      hidden[unit] = peeping(1) * Activate(activations_[2], memory[unit]);
    }
  }

  const ops::Recurrent& op_;
  const std::vector<ops::GateActivation>& activations_;
  int64_t size_;
  Doubles weights_;
  Doubles recurrence_;
  Doubles bias_;
  Doubles peepholes_;
};

Status Recurrent(Call& call) {
  const auto op = ops::As<ops::Recurrent>(call.node());
  const Extents& dims = call.input(kData).dims();
  const int64_t steps = dims[op.batch_first ? 1 : 0];
  const int64_t batch = dims[op.batch_first ? 0 : 1];
  const int64_t size = call.input(kRecurrence).dims()[2];
  const int64_t directions = op.directions();
  const Doubles data = ToDoubles(call.input(kData));
  Doubles hidden = ValuesOrZeros(call, kInitialHidden, directions * batch * size);
  Doubles memory = ValuesOrZeros(call, kInitialCell, directions * batch * size);
  Doubles all(steps * hidden.size());  // Stays zero beyond the end of a sequence.

  for (int64_t direction = 0; direction < directions; ++direction) {
    const Cell cell(call, op, direction);
    const bool backwards = direction == 1 || op.direction == ops::Recurrent::Direction::kReverse;
    for (int64_t item = 0; item < batch; ++item) {
      const int64_t length = call.has_input(kLengths) ? call.input(kLengths).IntAt(item) : steps;
      if (length < 0 || length > steps)
        return OutOfRange("sequence_lens[{}] is {}, but must be 0 to {}", item, length, steps);
      const int64_t state = (op.batch_first ? item * directions + direction : direction * batch + item) * size;
      for (int64_t done = 0; done < length; ++done) {
        const int64_t step = backwards ? length - 1 - done : done;
        const int64_t row = op.batch_first ? item * steps + step : step * batch + item;
        cell.Step({data.data() + row * dims[2], static_cast<size_t>(dims[2])}, std::span(hidden).subspan(state, size),
                  std::span(memory).subspan(state, size));
        const int64_t result =
            op.batch_first ? row * directions + direction : (step * directions + direction) * batch + item;
        std::copy_n(&hidden[state], size, &all[result * size]);
      }
    }
  }
  call.StoreOutput(0, all);
  call.StoreOutput(1, hidden);
  call.StoreOutput(2, memory);
  return Ok();
}

constexpr KernelDef kKernels[] = {{"RNN", Recurrent}, {"GRU", Recurrent}, {"LSTM", Recurrent}};

}  // namespace

std::span<const KernelDef> RecurrentKernels() { return kKernels; }

}  // namespace upflow::reference
