// What the backend asks of CANN, as the emulator sees it.

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <latch>
#include <thread>

#include "backends/ascend/cann/runtime.h"
#include "tests/backends/ascend/harness.h"

namespace upflow::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// A lookup, a product with a bias, a copy and a list: something of every kind of call.
constexpr std::string_view kSmallModel = R"(
  g (int64[N] i, float[4, 8] table, float[8, 8] w, float[8] b) => (y) {
    [lookup] rows = Gather(table, i)
    product = MatMul(rows, w)
    sum = Add(product, b)
    both = Concat<axis = 0>(sum, rows)
    y = Transpose(both)
  })";

// A constant of `count` small multiples of 1/64.
std::string Constant(std::string_view name, std::string_view dims, int count) {
  std::string values;
  for (int i = 0; i < count; ++i) values += fmt::format("{}{}", i > 0 ? ", " : "", (i * 37 % 23 - 11) / 64.0);
  return fmt::format("{0}_wide = Constant<value = float[{1}] {{{2}}}>() {0} = Cast<to = 10>({0}_wide)\n", name, dims,
                     values);
}

// One float16 encoder layer as exporters spell it, with two heads of 16.
std::string BertLayer() {
  std::string body = Constant("w", "32, 32", 1024) + Constant("b", "32", 32) + Constant("s", "32", 32);
  for (const char* name : {"q", "k", "v"}) {
    body += Constant(fmt::format("w{}", name), "32, 32", 1024) + Constant(fmt::format("b{}", name), "32", 32);
    body += fmt::format("{0}0 = MatMul({1}, w{0}) {0}1 = Add({0}0, b{0}) {0}2 = Reshape({0}1, heads)\n", name, "x");
  }
  return R"(g (float16[B, S, 32] x, float16[B, 1, 1, S] mask) => (y)
      <int64[4] heads = {0, 0, 2, 16}, int64[3] hidden = {0, 0, 32}, float quarter = {0.25}> {)" +
         body + R"(
    q = Transpose<perm = [0, 2, 1, 3]>(q2) k = Transpose<perm = [0, 2, 3, 1]>(k2) v = Transpose<perm = [0, 2, 1, 3]>(v2)
    scale = Cast<to = 10>(quarter)
    raw = MatMul(q, k) scaled = Mul(raw, scale) masked = Add(scaled, mask) weights = Softmax(masked)
    mixed = MatMul(weights, v) swapped = Transpose<perm = [0, 2, 1, 3]>(mixed) joined = Reshape(swapped, hidden)
    o0 = MatMul(joined, w) o1 = Add(o0, b) o2 = Add(o1, x) h = LayerNormalization(o2, s, b)
    f0 = MatMul(h, w) f1 = Add(f0, b) f2 = Gelu(f1) f3 = MatMul(f2, w) f4 = Add(f3, b) f5 = Add(f4, h)
    y = LayerNormalization(f5, s, b)
  })";
}

// The message of the uf::Error that `action` throws, or "".
std::string ErrorOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const uf::Error& error) {
    return error.what();
  }
  return "";
}

// Points the device "ascend" at a folder, as CANN's set_env.sh does.
struct CannAt {
  explicit CannAt(const std::string& root) { setenv("ASCEND_HOME_PATH", root.c_str(), 1); }
  ~CannAt() { unsetenv("ASCEND_HOME_PATH"); }
};

class Ascend : public ::testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(emulator.violations(), ""); }

  // Runs `model`, which was made from `text`, and compares it with the reference.
  std::string Mismatch(const uf::Model& model, std::string_view text, int64_t extent = 3, uint32_t seed = 1,
                       double tolerance = 0) const {
    const uf::Tensors inputs = SampleInputs(model, extent, seed);
    return Difference(model.Run(inputs), LoadText(reference, text).Run(inputs), tolerance);
  }

  const Emulator emulator;
  const uf::Runtime runtime = QuietRuntime();
  const uf::Device reference = uf::Device::Open(runtime, "reference");
};

TEST_F(Ascend, ARepeatedRunIsOneReplayAndOneWait) {
  const uf::Model model = LoadText(emulator.Open(runtime), kSmallModel);
  for (uint32_t seed = 0; seed < 4; ++seed) ASSERT_EQ(Mismatch(model, kSmallModel, 3, seed), "");
  const upflow_emu_counters before = emulator.counters();
  ASSERT_EQ(Mismatch(model, kSmallModel, 3, 9), "");
  const upflow_emu_counters after = emulator.counters();
  EXPECT_EQ(after.device_allocations, before.device_allocations);
  EXPECT_EQ(after.pinned_allocations, before.pinned_allocations);
  EXPECT_EQ(after.launches, before.launches);
  EXPECT_EQ(after.replays - before.replays, 1);
  EXPECT_EQ(after.syncs - before.syncs, 1);
  EXPECT_EQ(after.bytes_to_device - before.bytes_to_device, 3 * 8 + (32 + 64 + 8) * 4);
  EXPECT_EQ(after.bytes_to_host - before.bytes_to_host, 48 * 4);
  EXPECT_EQ(after.bytes_on_device, before.bytes_on_device);
}

TEST_F(Ascend, WithoutCaptureExecutorsAreReusedUnlessCannRefuses) {
  for (const uint64_t refuse_every : {0, 1}) {
    EMULATED(emulator, upflow_emu_refuse_repeatable_every)(refuse_every);
    const uf::Model model = LoadText(emulator.Open(runtime, {{"capture", "off"}}), kSmallModel);
    for (uint32_t seed = 0; seed < 4; ++seed) ASSERT_EQ(Mismatch(model, kSmallModel, 3, seed), "");
    const uint64_t plans = emulator.CallsOf("aclnnAddmmGetWorkspaceSize");
    const upflow_emu_counters before = emulator.counters();
    ASSERT_EQ(Mismatch(model, kSmallModel, 3, 9), "");
    EXPECT_EQ(emulator.CallsOf("aclnnAddmmGetWorkspaceSize") - plans, refuse_every);
    EXPECT_EQ(emulator.counters().device_allocations, before.device_allocations);
    EXPECT_EQ(emulator.counters().syncs - before.syncs, 1);
    EXPECT_EQ(emulator.counters().replays, 0);
  }
}

TEST_F(Ascend, AFloat16BertLayerTakesTwelveLaunchesAndCompilesForNoLength) {
  const std::string text = BertLayer();
  const uf::Model model = LoadText(emulator.Open(runtime), text);
  EXPECT_EQ(Mismatch(model, text, 4, 1, 1e-2), "");
  EXPECT_LE(emulator.counters().launches, 12);
  EXPECT_EQ(emulator.CallsOf("aclnnPromptFlashAttentionV3"), 1);
  EXPECT_EQ(emulator.CallsOf("aclnnAddLayerNorm"), 2);
  for (int64_t length = 1; length <= 50; ++length) {
    const uf::Tensors outputs =
        model.Run({uf::Tensor::Zeros(UF_FLOAT16, {1, length, 32}), uf::Tensor::Zeros(UF_FLOAT16, {1, 1, 1, length})});
    ASSERT_EQ(outputs[0].dims(), (uf::Dims{1, length, 32}));
  }
  EXPECT_EQ(emulator.counters().compiles, 0);
}

TEST_F(Ascend, HalfWeightsAreUploadedOnceInFractalNz) {
  const std::string text = "g (float16[N, 20] x) => (y) {" + Constant("w", "20, 18", 360) + "y = MatMul(x, w) }";
  const uf::Model model = LoadText(emulator.Open(runtime), text);
  EXPECT_EQ(Mismatch(model, text, 3), "");
  EXPECT_EQ(Mismatch(model, text, 5), "");
  EXPECT_EQ(emulator.CallsOf("aclnnMatmulWeightNz"), 2);
  EXPECT_EQ(emulator.counters().bytes_to_device, (32 * 32 + (3 + 5) * 20) * 2);

  const Emulator older("910B4-cann8.1");
  EXPECT_EQ(Mismatch(LoadText(older.Open(runtime), text), text), "");
  EXPECT_EQ(older.CallsOf("aclnnMm"), 1);
}

TEST_F(Ascend, ASpelledOutRotaryEmbeddingIsOneCallAndItsLookalikeIsNot) {
  for (const bool is_rotation : {true, false}) {
    const std::string text = fmt::format(R"(
      g (float[2, 3, S, 8] x, float[2, 1, S, 8] c, float[S, 8] s) => (y)
          <int64[1] zero = {{0}}, int64[1] half = {{4}}, int64[1] end = {{99}}, int64[1] last = {{-1}}> {{
        straight = Mul(x, c)
        low = Slice(x, zero, half, last)
        high = Slice(x, half, end, last)
        minus = Neg({})
        rotated = Concat<axis = -1>(minus, {})
        turned = Mul(s, rotated)
        y = Add(straight, turned)
      }})",
                                         is_rotation ? "high" : "low", is_rotation ? "low" : "high");
    EXPECT_EQ(Mismatch(LoadText(emulator.Open(runtime), text), text), "");
    EXPECT_EQ(emulator.CallsOf("aclnnRotaryPositionEmbedding"), 1);
  }
}

TEST_F(Ascend, ASumThatIsNormalisedAndReadAgainIsOneCall) {
  constexpr std::string_view kText = R"(
    g (float[N, 4] a, float[N, 4] b) => (y, y1) <float[4] s = {1, 2, 3, 4}, float[4] t = {4, 3, 2, 1}> {
      y1 = Add(a, b)
      layer = LayerNormalization(y1, s, t)
      sum = Add(layer, y1)
      y = RMSNormalization(sum, s)
    })";
  EXPECT_EQ(Mismatch(LoadText(emulator.Open(runtime), kText), kText), "");
  EXPECT_EQ(emulator.counters().launches, 2);
}

TEST_F(Ascend, AnIndexOutOfRangeIsAnErrorThatNamesTheNodeAndPasses) {
  for (const char* path : {"prebuilt", "compiled"}) {
    const uf::Model model = LoadText(emulator.Open(runtime, {{"path", path}}), kSmallModel);
    uf::Tensors inputs = SampleInputs(model);
    // Often enough to meet it in launches and in replays.
    for (const int64_t index : {int64_t{4}, int64_t{-5}, INT64_MIN, INT64_MAX}) {
      inputs[0].Upload<int64_t>({0, index, 1});
      EXPECT_THAT(ErrorOf([&] { model.Run(inputs); }),
                  AllOf(HasSubstr("lookup"), HasSubstr(fmt::format("is {}, but its axis accepts -4 to 3", index))));
      EXPECT_EQ(Mismatch(model, kSmallModel), "");
    }
  }
}

TEST_F(Ascend, ADeviceFaultGivesTheNodeAndCannsCodeAndText) {
  const uf::Model model = LoadText(emulator.Open(runtime), "g (float[3] x) => (y) { [gate] y = Relu(x) }");
  EMULATED(emulator, upflow_emu_fault_launch)(1);
  EXPECT_THAT(ErrorOf([&] { model.Run(SampleInputs(model)); }),
              AllOf(HasSubstr("gate"), HasSubstr("CANN error 507015"), Not(HasSubstr("no explanation"))));
}

TEST_F(Ascend, FailingEachCallInTurnIsReportedAndLeaksNothing) {
  const uf::Tensors inputs = SampleInputs(LoadText(reference, kSmallModel));
  const uf::Tensors expected = LoadText(reference, kSmallModel).Run(inputs);
  for (const char* path : {"prebuilt", "compiled"}) {
    for (uint64_t nth = 1;; ++nth) {
      EMULATED(emulator, upflow_emu_reset)();
      EMULATED(emulator, upflow_emu_restart_compiler)();
      const upflow_emu_counters before = emulator.counters();
      EMULATED(emulator, upflow_emu_fail_call)(nth);
      // A failure that is worked around, or comes during clean-up, goes to the log.
      std::string log;
      const std::string error = ErrorOf([&] {
        const auto write = [](void* text, int32_t, const char* line) { *static_cast<std::string*>(text) += line; };
        const auto own = uf::Runtime::Create(
            {.threads = 1, .cache_dir = "", .log_level = UF_LOG_DEBUG, .log = write, .log_user_data = &log});
        const uf::Model model = LoadText(emulator.Open(own, {{"path", path}}), kSmallModel);
        for (int run = 0; run < 3; ++run) EXPECT_EQ(Difference(model.Run(inputs), expected), "");
      });
      const char* failed = EMULATED(emulator, upflow_emu_failed_call)();
      if (failed == nullptr) {
        ASSERT_EQ(error, "");
        ASSERT_GT(nth, 100);
        break;
      }
      SCOPED_TRACE(fmt::format("path={}, call {}: {}", path, nth, failed));
      EXPECT_THAT(error + log, HasSubstr(std::string(failed) + " failed"));
      const upflow_emu_counters after = emulator.counters();
      ASSERT_EQ(after.live_handles, before.live_handles);
      ASSERT_EQ(after.live_device_bytes, before.live_device_bytes);
      ASSERT_EQ(after.live_pinned_bytes, before.live_pinned_bytes);
      ASSERT_EQ(emulator.violations(), "");
    }
  }
}

TEST_F(Ascend, TwoCompilesOverlap) {
  // Neither of the first two returns until both have started.
  struct Meeting {
    std::atomic<int> arrivals = 0;
    std::latch both{2};
  } meeting;
  const auto meet = [](const char*, void* data) {
    auto& at = *static_cast<Meeting*>(data);
    if (at.arrivals++ < 2) at.both.arrive_and_wait();
  };
  EMULATED(emulator, upflow_emu_set_compile_hook)(meet, &meeting);
  constexpr std::string_view kText = "g (float[4] x) => (y) { a = Relu(x) b = Exp(a) c = Relu(b) y = Exp(c) }";
  const uf::Model model = LoadText(emulator.Open(runtime, {{"path", "compiled"}}), kText);
  EXPECT_EQ(meeting.arrivals, 2);
  EXPECT_EQ(Mismatch(model, kText), "");
  EXPECT_EQ(emulator.counters().compiles, 2);
  EXPECT_EQ(emulator.CallsOf("aclopExecuteV2"), emulator.counters().launches);
}

TEST_F(Ascend, AnOperatorThatCannForgotIsCompiledAgain) {
  constexpr std::string_view kText = "g (float[4] x) => (y) { y = Relu(x) }";
  const uf::Model model = LoadText(emulator.Open(runtime, {{"path", "compiled"}}), kText);
  EMULATED(emulator, upflow_emu_forget_operators)();
  EXPECT_EQ(Mismatch(model, kText), "");
  EXPECT_EQ(emulator.counters().compiles, 2);
  EXPECT_THAT(emulator.violations(), HasSubstr("never compiled"));
  EMULATED(emulator, upflow_emu_reset)();
}

constexpr std::string_view kProduct = "g (float[8, 64] u, float[64, 8] b) => (y) { a = Exp(u) y = MatMul(a, b) }";

TEST_F(Ascend, EachPrecisionKeepsItsToleranceAndNoMore) {
  EXPECT_EQ(Mismatch(LoadText(emulator.Open(runtime), kProduct), kProduct, 3, 1, 1e-5), "");
  for (const auto& [precision, tolerance] : {std::pair{"hf32", 2e-3}, std::pair{"fp16", 4e-3}}) {
    const uf::Model model = LoadText(emulator.Open(runtime, {{"precision", precision}}), kProduct);
    EXPECT_EQ(Mismatch(model, kProduct, 3, 1, tolerance), "") << precision;
    EXPECT_NE(Mismatch(model, kProduct, 3, 1, 1e-5), "") << precision;
  }
}

TEST_F(Ascend, The310PNeverLowersPrecisionUnasked) {
  const Emulator small("310P3");
  EXPECT_THAT(ErrorOf([&] { LoadText(small.Open(runtime), kProduct); }), HasSubstr("precision=fp16"));
  EXPECT_THAT(ErrorOf([&] { small.Open(runtime, {{"precision", "hf32"}}); }), HasSubstr("has no HF32"));
  EXPECT_EQ(Mismatch(LoadText(small.Open(runtime, {{"precision", "fp16"}}), kProduct), kProduct, 3, 1, 4e-3), "");
}

TEST_F(Ascend, MemoryThatACaptureUsesOutlivesATrim) {
  const uf::Device device = emulator.Open(runtime);
  const uf::Model model = LoadText(device, kSmallModel);
  for (const int64_t length : {2, 2, 2, 300, 300, 300, 2, 2}) {
    EXPECT_EQ(Mismatch(model, kSmallModel, length), "");
    device.Trim();
  }
  EXPECT_GT(emulator.counters().replays, 2);
}

TEST_F(Ascend, AnotherUserOfAclKeepsItsContext) {
  EMULATED(emulator, aclInit)(nullptr);
  aclrtContext theirs = nullptr;
  ASSERT_EQ(EMULATED(emulator, aclrtCreateContext)(&theirs, 1), 0);
  EXPECT_EQ(Mismatch(LoadText(emulator.Open(runtime), kSmallModel), kSmallModel), "");
  aclrtContext current = nullptr;
  ASSERT_EQ(EMULATED(emulator, aclrtGetCurrentContext)(&current), 0);
  EXPECT_EQ(current, theirs);
  EXPECT_EQ(EMULATED(emulator, aclrtDestroyContext)(theirs), 0);
}

TEST_F(Ascend, TwoCardsServeSeveralThreads) {
  const CannAt cann(emulator.root());
  const uf::Model models[] = {LoadText(uf::Device::Open(runtime, "ascend"), kSmallModel),
                              LoadText(uf::Device::Open(runtime, "ascend:1"), kSmallModel)};
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (uint32_t thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&, thread] {
      for (uint32_t run = 0; run < 12; ++run) {
        EXPECT_EQ(Mismatch(models[run % 2], kSmallModel, 2 + run / 8, thread * 100 + run), "");
      }
    });
  }
}

TEST_F(Ascend, ATensorLargerThanTheStagingAreaArrivesWhole) {
  std::vector<int32_t> values((65 << 20) / sizeof(int32_t) + 3);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int32_t>(i);
  const uf::Tensor tensor = uf::Tensor::From({std::ssize(values)}, values, emulator.Open(runtime));
  EXPECT_TRUE(tensor.Download<int32_t>() == values);
  EXPECT_LE(emulator.counters().live_pinned_bytes, 65 << 20);
}

TEST_F(Ascend, AWrongDeviceOrOptionSaysWhatWouldWork) {
  const auto refusal = [&](const char* name, const std::vector<uf_option>& options = {}) {
    return ErrorOf([&] { uf::Device::Open(runtime, name, options); });
  };
  EXPECT_THAT(refusal("ascend-emu:911"), HasSubstr("910B4"));
  EXPECT_THAT(refusal("ascend:first"), HasSubstr("ascend:0"));
  EXPECT_THAT(refusal("ascend-emu", {{"precision", "high"}}), HasSubstr("exact, hf32, fp16"));
  EXPECT_THAT(refusal("ascend-emu", {{"speed", "high"}}), HasSubstr("path, precision"));
  const CannAt cann(emulator.root());
  EXPECT_THAT(refusal("ascend:2"), HasSubstr("CANN sees 2"));
  const CannAt nothing(emulator.root() + "/lib64");
  EXPECT_THAT(refusal("ascend"), AllOf(HasSubstr("ASCEND_HOME_PATH is"), HasSubstr("set_env.sh")));
}

}  // namespace
}  // namespace upflow::testing
