// The random operators. One thread draws a batch of uniform numbers, so that a seed's series does not depend on the
// threads, and all of them then shape it.

#include <algorithm>
#include <cmath>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "graph/ops/random/generator.h"
#include "graph/ops/random/random.h"

namespace upflow::cpu {
namespace {

constexpr int64_t kBatch = 1 << 15;

class RandomKernel : public NativeKernel {
 public:
  RandomKernel(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), op_(ops::As<ops::Random>(NodeOf(spec))), seeds_(op_.seed) {}

 protected:
  const ops::Random& op() const { return op_; }
  ops::Generator NextGenerator() const { return ops::Generator(seeds_.Next()); }

 private:
  ops::Random op_;
  mutable ops::Seeds seeds_;
};

enum class Distribution : uint8_t { kNormal, kUniform, kBernoulli };

template <Distribution kDistribution>
class Elementwise final : public RandomKernel {
 public:
  using RandomKernel::RandomKernel;

  Result<size_t> Prepare(const Operands& operands) const override {
    return std::min(CountOf(operands.output_dims(0)), kBatch) * kDraws * sizeof(double);
  }

  Status Run(const Call& call) const override {
    ops::Generator generator = NextGenerator();
    auto* draws = call.workspace<double>();
    const DType dtype = call.output_dtype(0);
    std::byte* result = call.Output(0);
    for (int64_t first = 0, count = CountOf(call.output_dims(0)); first < count; first += kBatch) {
      const int64_t size = std::min(count - first, kBatch);
      std::generate_n(draws, size * kDraws, [&] { return generator.Uniform(); });
      Shares(host(), size, kDraws == 2 ? 40 : 5).ForEach([&](Interval share, uint32_t) {
        for (int64_t at = share.begin; at < share.end; ++at) {
          StoreDouble(dtype, result, first + at, Shaped(call, first + at, draws + at * kDraws));
          // Rounding must not close the interval.
          if (kDistribution == Distribution::kUniform && LoadDouble(dtype, result, first + at) == op().high)
            StoreDouble(dtype, result, first + at, op().low);
        }
      });
      UF_RETURN_IF_ERROR(kit::CheckStop());
    }
    return Ok();
  }

 private:
  static constexpr int64_t kDraws = kDistribution == Distribution::kNormal ? 2 : 1;

  double Shaped(const Call& call, int64_t index, const double* draws) const {
    if (kDistribution == Distribution::kUniform) return std::lerp(op().low, op().high, draws[0]);
    if (kDistribution == Distribution::kBernoulli)
      return draws[0] < LoadDouble(call.dtype(0), call.Input(0), index) ? 1 : 0;
    return op().mean + op().scale * ops::Generator::NormalFrom(draws[0], draws[1]);
  }
};

class Multinomial final : public RandomKernel {
 public:
  using RandomKernel::RandomKernel;

  Result<size_t> Prepare(const Operands& operands) const override { return operands.dims(0)[1] * sizeof(double); }

  Status Run(const Call& call) const override {
    ops::Generator generator = NextGenerator();
    const int64_t classes = call.dims(0)[1];
    const int64_t samples = call.output_dims(0)[1];
    const std::span sums(call.workspace<double>(), classes);
    const DType dtype = call.dtype(0);
    const std::byte* logits = call.Input(0);
    for (int64_t item = 0; item < call.dims(0)[0] && samples > 0; ++item) {
      double largest = -HUGE_VAL;
      for (int64_t at = 0; at < classes; ++at) {
        sums[at] = LoadDouble(dtype, logits, item * classes + at);
        largest = std::max(largest, sums[at]);
      }
      double total = 0;
      for (double& sum : sums) sum = total += std::exp(sum - largest);
      if (classes == 0 || std::isnan(total)) {
        return InvalidArgument("row {} of the logits is no distribution: it needs a finite entry, and no NaN or +inf",
                               item);
      }
      for (int64_t sample = 0; sample < samples; ++sample) {
        StoreInt(call.output_dtype(0), call.Output(0), item * samples + sample,
                 std::ranges::upper_bound(sums, generator.Uniform() * total) - sums.begin());
      }
      UF_RETURN_IF_ERROR(kit::CheckStop());
    }
    return Ok();
  }
};

// One that may be in training. Any other is a copy.
class Dropout final : public NativeKernel {
 public:
  Dropout(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), seeds_(ops::As<ops::Dropout>(NodeOf(spec)).seed) {}

  Status Run(const Call& call) const override {
    const bool is_training = call.has_input(2) && call.IntAt(2, 0) != 0;
    const double ratio = !is_training ? 0 : call.has_input(1) ? LoadDouble(call.dtype(1), call.Input(1), 0) : 0.5;
    if (std::isnan(ratio) || ratio < 0 || ratio >= 1)
      return InvalidArgument("ratio is {}, but must be at least 0 and below 1", ratio);
    std::optional<ops::DropoutGenerator> generator;
    if (ratio > 0) generator.emplace(seeds_.Next());
    const double scale = 1 / (1 - ratio);
    const DType dtype = call.dtype(0);
    const std::byte* values = call.Input(0);
    std::byte* result = call.Output(0);
    auto* mask = call.Output<bool>(1);
    for (int64_t at = 0, count = call.count(0); at < count; ++at) {
      const bool stays = !generator || generator->Uniform() >= ratio;
      if (result != nullptr) StoreDouble(dtype, result, at, LoadDouble(dtype, values, at) * (stays ? scale : 0));
      if (mask != nullptr) mask[at] = stays;
      if (at % kBatch == 0) UF_RETURN_IF_ERROR(kit::CheckStop());
    }
    return Ok();
  }

 private:
  mutable ops::Seeds seeds_;
};

// The runtime loads a prebuilt kernel anew for each random node, which so gets a series of its own.
Result<kit::Claim> Claim(const Planner& /*planner*/, NodeId id) { return kit::Claim{.nodes = {id}, .prebuilt = true}; }

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const std::string& op = NodeOf(spec).op;
  if (op == "Dropout") return std::make_unique<Dropout>(spec, codegen);
  if (op == "Multinomial") return std::make_unique<Multinomial>(spec, codegen);
  if (op == "Bernoulli") return std::make_unique<Elementwise<Distribution::kBernoulli>>(spec, codegen);
  if (op.starts_with("RandomNormal")) return std::make_unique<Elementwise<Distribution::kNormal>>(spec, codegen);
  return std::make_unique<Elementwise<Distribution::kUniform>>(spec, codegen);
}

}  // namespace

const Family kRandomNumbers = {
    .name = "random_numbers",
    .ops = "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    .claim = Claim,
    .make = Make};

}  // namespace upflow::cpu
