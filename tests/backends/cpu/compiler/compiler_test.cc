#include <gtest/gtest.h>
#include <sys/mman.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "backends/cpu/compiler/arm_features.h"
#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/families.h"
#include "backends/cpu/compiler/native/sampling.h"
#include "backends/cpu/compiler/native/similarity.h"
#include "backends/cpu/compiler/native/tree_sweep.h"
#include "backends/cpu/compiler/tuned/attention_steps.h"
#include "backends/cpu/compiler/tuned/depthwise.h"
#include "backends/cpu/compiler/tuned/matrix.h"
#include "backends/cpu/compiler/tuned/winograd.h"
#include "backends/cpu/compiler/vector_math.h"
#include "tests/support/status_matchers.h"

namespace upflow::cpu {
namespace {

using testing::FailsWith;
using Function = Value (*)(const Value&);

constexpr std::string_view kTargetNames[] = {"avx512", "avx2", "baseline", "neon"};

std::vector<Target> HostTargets() {
  std::vector<Target> targets;
  for (const std::string_view name : kTargetNames) {
    if (const Result<Target> target = ChooseTarget(name); target.ok()) targets.push_back(*target);
  }
  return targets;
}

// Maps the builder's code away from a page boundary, and runs it with `data` as its one argument.
void Execute(Builder& b, void* data, int64_t count) {
  const Result<std::string> code = b.Finish();
  ASSERT_OK(code);
  if (!HostRuns(b.target())) return;

  const size_t size = kCodeAlignment + code->size();
  auto* pages = static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  code->copy(pages + kCodeAlignment, code->size());
  __builtin___clear_cache(pages, pages + size);
  mprotect(pages, size, PROT_READ | PROT_EXEC);
  reinterpret_cast<EntryPoint>(pages + kCodeAlignment)(static_cast<void*>(&data), 0, count);
  munmap(pages, size);
}

std::vector<float> Apply(const Target& target, Function function, std::vector<float> numbers) {
  Builder b(target);
  const Pointer data = b.PointerArgument(0, Scalar::kF32);
  b.ForVectors(b.begin(), b.end(), target.float_lanes(), [&](const Value& i, const Value& mask) {
    (data + i).Store(function((data + i).Load(target.float_lanes(), mask)), mask);
  });
  Execute(b, numbers.data(), std::ssize(numbers));
  return numbers;
}

// Floats of every magnitude, many of the moderate ones, and the special ones.
std::vector<float> Samples() {
  std::vector<float> samples = {0, -0.0F, INFINITY, -INFINITY, NAN, 0.5, 1.5, 2.5, -0.5, 65519, 65520};
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 65521) samples.push_back(std::bit_cast<float>(uint32_t(bits)));
  for (int i = -60000; i < 60000; ++i) samples.push_back(i * 1.0123e-4F);
  return samples;
}

double UlpOf(double exact) { return std::ldexp(1, std::max(std::ilogb(exact), -126) - 23); }
double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

// The nearest number with `digits` significant bits, in a format whose exponents have these limits.
double Rounded(double x, int digits, int least_exponent, int most_exponent) {
  if (x == 0 || !std::isfinite(x)) return x;
  const double step = std::ldexp(1, std::max(std::ilogb(x), least_exponent) - (digits - 1));
  const double rounded = std::nearbyint(x / step) * step;
  return rounded != 0 && std::ilogb(rounded) > most_exponent ? x * INFINITY : rounded;
}

Value Bounded(const Value& angle) { return Select(Abs(angle) > kLargestAngle, 0, angle); }
double Bounded(double angle) { return std::abs(angle) > kLargestAngle ? 0 : angle; }

struct Bound {
  const char* name;
  Function function;
  double (*exact)(double);
  double ulps = 0;
  double absolute = 0;
  double relative_to_input = 0;
};

const Bound kBounds[] = {
    {"Exp", Exp, std::exp, 2},
    {"ExpOfNonPositive", [](const Value& x) { return ExpOfNonPositive(-Abs(x)); },
     [](double x) { return std::exp(-std::abs(x)); }, 2, 2e-38},
    {"Log", Log, std::log, 2},
    {"Tanh", Tanh, std::tanh, 3},
    {"Sigmoid", Sigmoid, Logistic, 4, 2e-38},
    {"Silu", Silu, [](double x) { return x * Logistic(x); }, 4, 1e-36},
    {"Erf", Erf, std::erf, 3},
    {"Gelu", Gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }, 1, 0, 2e-7},
    {"GeluTanh", GeluTanh,
     [](double x) { return x * Logistic(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }, 1, 0, 2e-7},
    {"Sin", [](const Value& x) { return Sin(Bounded(x)); }, [](double x) { return std::sin(Bounded(x)); }, 2},
    {"Cos", [](const Value& x) { return Cos(Bounded(x)); }, [](double x) { return std::cos(Bounded(x)); }, 2},
    {"Tan", [](const Value& x) { return Tan(Bounded(x)); }, [](double x) { return std::tan(Bounded(x)); }, 4},
    {"Asin", Asin, std::asin, 3},
    {"Acos", Acos, std::acos, 2},
    {"Atan", Atan, std::atan, 3},
    {"Sinh", Sinh, std::sinh, 3},
    {"Cosh", Cosh, std::cosh, 3},
    {"Asinh", Asinh, std::asinh, 4},
    {"Acosh", Acosh, std::acosh, 4},
    {"Atanh", Atanh, std::atanh, 4},
    {"Pow(x, -1.75)", [](const Value& x) { return Pow(x, x.builder().Constant({Scalar::kF32}, -1.75)); },
     [](double x) { return std::pow(x, -1.75); }, 1},
    {"Pow(x, 5)", [](const Value& x) { return Pow(x, x.builder().Constant({Scalar::kF32}, 5)); },
     [](double x) { return std::pow(x, 5); }, 1},
    {"Pow(-1, x)", [](const Value& x) { return Pow(x.builder().Constant({Scalar::kF32}, -1), x); },
     [](double x) { return std::pow(-1, x); }},
    {"Pow(x, x)", [](const Value& x) { return Pow(x, x); }, [](double x) { return std::pow(x, x); }, 1},
    {"Floor", Floor, std::floor},
    {"Ceil", Ceil, std::ceil},
    {"RoundToEven", RoundToEven, std::nearbyint},
    {"float16", [](const Value& x) { return Cast(Cast(x, Scalar::kF16), Scalar::kF32); },
     [](double x) { return Rounded(x, 11, -14, 15); }},
    {"float16 from float64",
     [](const Value& x) { return Cast(Cast(Cast(x, Scalar::kF64) * (1 + 0x1p-40), Scalar::kF16), Scalar::kF32); },
     [](double x) { return Rounded(x * (1 + 0x1p-40), 11, -14, 15); }},
    {"bfloat16", [](const Value& x) { return Cast(Cast(x, Scalar::kBF16), Scalar::kF32); },
     [](double x) { return Rounded(x, 8, -126, 127); }},
};

TEST(VectorMath, KeepsItsErrorBoundsOnEveryTarget) {
  const std::vector<float> samples = Samples();
  for (const Target& target : HostTargets()) {
    for (const Bound& bound : kBounds) {
      const std::vector<float> results = Apply(target, bound.function, samples);
      for (size_t i = 0; i < samples.size(); ++i) {
        const double exact = bound.exact(samples[i]);
        if (std::isnan(exact) ? std::isnan(results[i]) : results[i] == float(exact)) continue;
        const double allowed =
            bound.ulps * UlpOf(exact) + bound.absolute + bound.relative_to_input * std::abs(samples[i]);
        if (std::isfinite(samples[i]) && std::isfinite(exact) && std::abs(results[i] - exact) <= allowed) continue;
        ADD_FAILURE() << bound.name << "(" << samples[i] << ") on " << target.name << " is " << results[i]
                      << ", which is off by " << results[i] - exact;
        break;
      }
    }
  }
}

TEST(DotProducts, OfIntegersAreExactOnEveryTarget) {
  for (const char* name : {"avx512-vnni", "avx512", "avx2-vnni", "avx2", "baseline", "neon-dot", "neon"}) {
    ASSERT_OK_AND_ASSIGN(const Target target, TargetNamed(name));
    Builder b(target);
    const Pointer data = b.PointerArgument(0, Scalar::kI32);
    const Value ones = b.Constant({Scalar::kI32, target.float_lanes()}, 1);
    const Value x = Broadcast(data.Load(), ones.lanes());
    const Value y = Broadcast((data + 1).Load(), ones.lanes());
    data.Store(Lane(AddPairDots(ones, x, y), 1));
    (data + 1).Store(Cast(Lane(MultiplyBytePairs(x, y), 3), Scalar::kI32));
    if (target.has_byte_dot) (data + 2).Store(Lane(AddByteDots(ones, x, y), 1));
    int32_t numbers[] = {0x02c80403, 0x05fe0706, 0};
    Execute(b, numbers, 0);
    if (!HostRuns(target)) continue;
    EXPECT_EQ(numbers[0], 1 + 0x02c8 * 0x05fe + 0x0403 * 0x0706) << name;
    EXPECT_EQ(numbers[1], 2 * 5 + 200 * -2) << name;
    const int third = target.byte_dot_is_signed() ? -56 : 200;
    EXPECT_EQ(numbers[2], target.has_byte_dot ? 1 + 2 * 5 + third * -2 + 4 * 7 + 3 * 6 : 0) << name;
  }
}

TEST(DotProducts, OfBfloat16AgreeInVectorsAndInTiles) {
  ASSERT_OK_AND_ASSIGN(const Target target, TargetNamed("avx512-amx"));
  Builder b(target);
  const Pointer data = b.PointerArgument(0, Scalar::kF32);
  const Value counting = b.Iota({Scalar::kF32, 16});
  const Value row = RoundToBf16(counting, counting + 16);
  data.Store(AddBf16Dots(counting, row, row));
  const Pointer stored = b.StackArray(Scalar::kBF16, 32);
  stored.Store(row);
  const TileShape shapes[] = {{.rows = 1}, {.rows = b.end()}};
  const Pointer former_tiles = ConfigureTiles(b, shapes);
  const TileRegister sums(b, 0);
  const TileRegister left(b, 1);
  const TileRegister right(b, 2);
  left.Load(stored, 0);
  right.Stream(stored, 0);
  sums.AddProduct(left, Scalar::kBF16, right, Scalar::kBF16);
  sums.Store(data + 16, 16);
  RestoreTiles(b, former_tiles);
  float numbers[32] = {};
  Execute(b, numbers, 1);
  if (!HostRuns(target)) return;
  EXPECT_EQ(numbers[9], 9 + 18 * 18 + 19 * 19);
  EXPECT_EQ(numbers[16 + 9], 18 * 240 + 19 * 256);  // The sums of the even and of the odd numbers below 32.
}

TEST(DotProducts, LeaveTheTilesOfTheCallerConfigured) {
  ASSERT_OK_AND_ASSIGN(const Target target, TargetNamed("avx512-amx"));
  if (!HostRuns(target)) GTEST_SKIP() << "this machine has no AMX";
  Builder b(target);
  const TileShape callers[] = {{.rows = 3}};
  const Pointer at_first = ConfigureTiles(b, callers);
  RestoreTiles(b, ConfigureTiles(b));
  b.PointerArgument(0, Scalar::kU8).Store(ConfigureTiles(b).Load(64));
  RestoreTiles(b, at_first);
  uint8_t configuration[64] = {};
  Execute(b, configuration, 1);
  constexpr int kRowsOfTheFirstTile = 48;
  EXPECT_EQ(configuration[kRowsOfTheFirstTile], 3);
}

TEST(Compiler, LinksTheTunedFamiliesForEveryTarget) {
  for (const std::string_view name : kTargetNames) {
    ASSERT_OK_AND_ASSIGN(const Target target, TargetNamed(name));
    for (const CompileRequest& request :
         {RequestFor(target, MatrixCode{2, Activation::kGelu}), RequestFor(target, TransposeToPanelCode{}),
          RequestFor(target, PanelSoftmaxCode{2, ZeroWeights::kAllNans}),
          RequestFor(target, DepthwiseCode{3, 2, 1, true, Activation::kSilu}),
          RequestFor(target, WinogradInputCode{4, true}),
          RequestFor(target, WinogradOutputCode{4, true, Activation::kTanh})}) {
      EXPECT_OK(Compile(request)) << request.family << " for " << name;
    }
  }
}

TEST(Compiler, LinksTheNativeKernelsLoopsForNeon) {
  ASSERT_OK_AND_ASSIGN(const Target target, TargetNamed("neon"));
  for (const CompileRequest& request :
       {RequestFor(target, TreeSweepCode{}), RequestFor(target, SimilarityCode{SimilarityCode::Kind::kRadial}),
        RequestFor(target, WeightedSumCode{}), RequestFor(target, PoolBinCode{true}),
        RequestFor(target, GridSampleCode{2, 2, GridSampleCode::Padding::kReflection, false, true})}) {
    EXPECT_OK(Compile(request)) << request.family;
  }
}

TEST(Targets, OnArmAreThoseThatTheProcessorReports) {
  const auto runnable = [](uint64_t hwcap) {
    std::string names;
    for (const std::string name : {"baseline", "avx2-vnni", "neon", "neon-dot"}) {
      if (ArmRuns(*TargetNamed(name), hwcap)) names += " " + name;
    }
    return names;
  };
  constexpr uint64_t kArmV8 = 0x8ff;  // From fp to crc32, and cpuid.
  constexpr uint64_t kHalfArithmetic = 0x600;
  constexpr uint64_t kDotProduct = 0x100000;
  EXPECT_EQ(runnable(kArmV8), " neon");
  EXPECT_EQ(runnable(kArmV8 | kHalfArithmetic), " neon");
  EXPECT_EQ(runnable(kArmV8 | kDotProduct), " neon neon-dot");
  EXPECT_EQ(runnable(~kDotProduct), " neon");
  EXPECT_EQ(runnable(0), "");
}

TEST(Compiler, SaysWhatIsWrongWithARequest) {
  EXPECT_THAT(Compile({"avx3", "matrix", ""}), FailsWith("no CPU target \"avx3\""));
  EXPECT_THAT(Compile({"avx2", "tensor", ""}), FailsWith("no kernel family \"tensor\""));
  EXPECT_THAT(Compile({"avx2", "matrix", "?"}), FailsWith("do not hold the expected fields"));
}

TEST(Builder, RefusesMixedTypesAndCallsOutOfTheCode) {
  const auto compile = [](Function function) {
    Builder b(*TargetNamed("baseline"));
    const Pointer number = b.PointerArgument(0, Scalar::kF32);
    number.Store(function(number.Load()));
    return b.Finish();
  };
  EXPECT_THAT(compile([](const Value& x) { return x + Cast(x, Scalar::kI32); }), FailsWith("an operand has"));
  EXPECT_THAT(compile([](const Value& x) { return x % 3; }), FailsWith("calls fmodf"));
}

}  // namespace
}  // namespace upflow::cpu
