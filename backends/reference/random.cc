// A node with a seed draws new numbers at each launch, and the same series of them after each load, on every platform.
// The series belongs to the kernel, which the runtime gives to no other node.

#include "graph/ops/random/random.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <random>

#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "backends/reference/rounding.h"
#include "graph/ops/random/generator.h"

namespace upflow::reference {
namespace {

using ops::Generator;
using ops::Seeds;

Status RandomNormal(const ops::Random& op, Generator& generator, Call& call) {
  Doubles values(call.output(0).count());
  for (double& value : values) value = op.mean + op.scale * generator.Normal();
  call.StoreOutput(0, values);
  return Ok();
}

Status RandomUniform(const ops::Random& op, Generator& generator, Call& call) {
  Doubles values(call.output(0).count());
  for (double& value : values) {
    value = RoundTo(call.output(0).dtype(), std::lerp(op.low, op.high, generator.Uniform()));
    if (value == op.high) value = op.low;  // Rounding must not close the interval.
  }
  call.StoreOutput(0, values);
  return Ok();
}

Status Bernoulli(const ops::Random& /*op*/, Generator& generator, Call& call) {
  Doubles values = ToDoubles(call.input(0));
  for (double& value : values) value = generator.Uniform() < value ? 1 : 0;
  call.StoreOutput(0, values);
  return Ok();
}

Status Multinomial(const ops::Random& /*op*/, Generator& generator, Call& call) {
  Doubles logits = ToDoubles(call.input(0));
  const int64_t classes = call.input(0).dims()[1];
  const Extents& dims = call.output(0).dims();
  Ints drawn;
  for (int64_t item = 0; item < dims[0]; ++item) {
    const std::span cumulative = std::span(logits).subspan(item * classes, classes);
    if (classes != 0) SoftmaxInPlace(cumulative);
    std::partial_sum(cumulative.begin(), cumulative.end(), cumulative.begin());
    if (classes == 0 || std::isnan(cumulative.back())) {
      return InvalidArgument("row {} of the logits is no distribution: it needs a finite entry, and no NaN or +inf",
                             item);
    }
    for (int64_t sample = 0; sample < dims[1]; ++sample) {
      drawn.push_back(std::ranges::upper_bound(cumulative, generator.Uniform() * cumulative.back()) -
                      cumulative.begin());
    }
  }
  call.StoreOutput(0, drawn);
  return Ok();
}

template <Status (*kDraw)(const ops::Random&, Generator&, Call&)>
Result<Run> Prepare(const Node& node, DType /*input*/) {
  const auto op = ops::As<ops::Random>(node);
  return [op, seeds = std::make_shared<Seeds>(op.seed)](Call& call) {
    Generator generator(seeds->Next());
    return kDraw(op, generator, call);
  };
}

void DropSome(uint64_t seed, double ratio, Doubles& values, Ints& mask) {
  ops::DropoutGenerator generator(seed);
  for (size_t i = 0; i < values.size(); ++i) {
    mask[i] = generator.Uniform() >= ratio ? 1 : 0;
    values[i] *= static_cast<double>(mask[i]) / (1 - ratio);
  }
}

Result<Run> PrepareDropout(const Node& node, DType /*input*/) {
  const auto op = ops::As<ops::Dropout>(node);
  return [seeds = std::make_shared<Seeds>(op.seed)](Call& call) {
    const bool training = call.has_input(2) && call.input(2).IntAt(0) != 0;
    const double ratio = !training ? 0 : call.has_input(1) ? call.input(1).DoubleAt(0) : 0.5;
    if (std::isnan(ratio) || ratio < 0 || ratio >= 1) {
      return InvalidArgument("ratio is {}, but must be at least 0 and below 1", ratio);
    }
    Doubles values = ToDoubles(call.input(0));
    Ints mask(values.size(), 1);
    if (ratio > 0) DropSome(seeds->Next(), ratio, values, mask);
    call.StoreOutput(0, values);
    call.StoreOutput(1, mask);
    return Ok();
  };
}

constexpr KernelDef kKernels[] = {
    {"RandomNormal", Prepare<RandomNormal>},
    {"RandomNormalLike", Prepare<RandomNormal>},
    {"RandomUniform", Prepare<RandomUniform>},
    {"RandomUniformLike", Prepare<RandomUniform>},
    {"Bernoulli", Prepare<Bernoulli>},
    {"Multinomial", Prepare<Multinomial>},
    {"Dropout", PrepareDropout},
};

}  // namespace

std::span<const KernelDef> RandomKernels() { return kKernels; }

}  // namespace upflow::reference
