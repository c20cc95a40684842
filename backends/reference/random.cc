// A node with a seed draws the same numbers in every run, and on every platform. One without draws new ones.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "backends/reference/rounding.h"

namespace upflow::reference {
namespace {

// The standard fixes the sequence of its engines, but not of its distributions.
class Generator {
 public:
  static Result<Generator> For(const Call& call) {
    if (!call.attributes().Has("seed")) {
      std::random_device entropy;
      return Generator(uint64_t{entropy()} << 32 | entropy());
    }
    UF_ASSIGN_OR_RETURN(const float seed, call.attributes().Float("seed"));
    return Generator(std::bit_cast<uint32_t>(seed));
  }

  // In [0, 1).
  double Uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  // Box and Muller's.
  double Normal() {
    const double radius = std::sqrt(-2 * std::log(1 - Uniform()));
    return radius * std::cos(2 * std::numbers::pi * Uniform());
  }

 private:
  explicit Generator(uint64_t seed) : engine_(seed) {}

  std::mt19937_64 engine_;
};

Status RandomNormal(Call& call) {
  UF_ASSIGN_OR_RETURN(Generator generator, Generator::For(call));
  UF_ASSIGN_OR_RETURN(const double mean, call.attributes().Float("mean", 0.0F));
  UF_ASSIGN_OR_RETURN(const double scale, call.attributes().Float("scale", 1.0F));
  Doubles values(call.output(0).count());
  for (double& value : values) value = mean + scale * generator.Normal();
  call.StoreOutput(0, values);
  return Ok();
}

Status RandomUniform(Call& call) {
  UF_ASSIGN_OR_RETURN(Generator generator, Generator::For(call));
  UF_ASSIGN_OR_RETURN(const double low, call.attributes().Float("low", 0.0F));
  UF_ASSIGN_OR_RETURN(const double high, call.attributes().Float("high", 1.0F));
  Doubles values(call.output(0).count());
  for (double& value : values) {
    value = RoundTo(call.output(0).dtype(), std::lerp(low, high, generator.Uniform()));
    if (value == high) value = low;  // Rounding must not close the interval.
  }
  call.StoreOutput(0, values);
  return Ok();
}

Status Bernoulli(Call& call) {
  UF_ASSIGN_OR_RETURN(Generator generator, Generator::For(call));
  Doubles values = ToDoubles(call.input(0));
  for (double& value : values) value = generator.Uniform() < value ? 1 : 0;
  call.StoreOutput(0, values);
  return Ok();
}

Status Multinomial(Call& call) {
  UF_ASSIGN_OR_RETURN(Generator generator, Generator::For(call));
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

constexpr KernelDef kKernels[] = {
    {"RandomNormal", RandomNormal},       {"RandomNormalLike", RandomNormal}, {"RandomUniform", RandomUniform},
    {"RandomUniformLike", RandomUniform}, {"Bernoulli", Bernoulli},           {"Multinomial", Multinomial},
};

}  // namespace

std::span<const KernelDef> RandomKernels() { return kKernels; }

}  // namespace upflow::reference
