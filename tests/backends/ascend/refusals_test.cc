// Whatever CANN refuses, with whichever code and however late, the model runs by another route.

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "backends/ascend/cann/aclop_compiler.h"
#include "backends/ascend/cann/runtime.h"
#include "tests/backends/ascend/harness.h"
#include "tests/support/onnx_text.h"

namespace upflow::testing {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kChain = "g (float[N, 8] x) => (y) { a = Exp(x) b = Tanh(a) y = Neg(b) }";
constexpr std::string_view kProduct = "g (float[8, 64] u, float[64, 8] b) => (y) { a = Exp(u) y = MatMul(a, b) }";
constexpr std::string_view kDeterminant = "g (float[2, 2] x) => (y) { a = Exp(x) d = Det(a) y = Neg(d) }";
constexpr std::string_view kLookup = "g (int64[3] i, float[4, 2] t) => (y) { [lookup] r = Gather(t, i) y = Neg(r) }";

class Refusal : public ::testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(emulator.violations(), ""); }

  void Refuse(const char* function, int32_t code) const { EMULATED(emulator, upflow_emu_refuse)(function, code); }
  std::string Option(aclCompileOpt option) const { return EMULATED(emulator, upflow_emu_compile_option)(option); }

  // Often enough for a capture and a replay.
  void ExpectRightAnswers(const uf::Model& model, std::string_view text, double tolerance = 1e-5) const {
    const uf::Model oracle = LoadText(uf::Device::Open(runtime, "reference"), text);
    for (uint32_t seed = 0; seed < 5; ++seed) {
      const uf::Tensors inputs = SampleInputs(model, 3, seed);
      EXPECT_EQ(Difference(model.Run(inputs), oracle.Run(inputs), tolerance), "");
    }
  }

  // What torch_npu does on an A2 before its first compiled operator.
  void ActAsTorch() const {
    const auto set = EMULATED(emulator, aclSetCompileopt);
    set(ACL_PRECISION_MODE, "must_keep_origin_dtype");
    set(ACL_ALLOW_HF32, "10");
    set(ACL_OP_COMPILER_CACHE_MODE, "enable");
  }

  const Emulator emulator;
  const uf::Runtime runtime = QuietRuntime(1);
};

TEST_F(Refusal, AnyCodeInEitherPhaseLeadsToTheOtherPath) {
  for (const char* function : {"aclnnTanhGetWorkspaceSize", "aclnnTanh"}) {
    for (const int32_t code : {100000, 107000, 161001, 161002, 207000, 361001, 561000, 561103, 561112, 561119}) {
      SCOPED_TRACE(fmt::format("{} {}", function, code));
      EMULATED(emulator, upflow_emu_reset)();
      Refuse(function, code);
      ExpectRightAnswers(LoadText(emulator.Open(runtime), kChain), kChain);
      EXPECT_EQ(emulator.CallsOf("aclopExecuteV2"), 5);
      EXPECT_LE(emulator.CallsOf("aclnnTanh"), 1);
      EXPECT_EQ(emulator.violations(), "");
    }
  }
}

TEST_F(Refusal, ABrokenInstallationIsAnError) {
  Refuse("aclnnTanhGetWorkspaceSize", cann::kNnOperatorPathMissing);
  EXPECT_THROW(uf::Model::FromMemory(emulator.Open(runtime), OnnxFromText(kChain)), uf::Error);
}

TEST_F(Refusal, AFusedCallThatIsRefusedAtItsLaunchIsDecomposedOnTheCard) {
  constexpr std::string_view kText =
      R"(g (float[3, 2] a, float[3, 2] b) => (y) <float[2] s = {1, 2}, float[2] t = {3, 4}> {
    sum = Add(a, b)  n = LayerNormalization(sum, s, t)  y = Neg(n) })";
  Refuse("aclnnAddLayerNorm", cann::kNnInternalNull);
  ExpectRightAnswers(LoadText(emulator.Open(runtime), kText), kText);
  EXPECT_EQ(emulator.CallsOf("aclnnAddLayerNorm"), 1);
  EXPECT_EQ(emulator.counters().compiles, 0);
}

TEST_F(Refusal, BlockedWeightsOutliveTheCallThatReadsThem) {
  constexpr std::string_view kText = R"(g (float16[N, 2] x) => (y) <float[2, 3] v = {1, 2, 3, 4, 5, 6}> {
    w = Cast<to = 10>(v)  y = MatMul(x, w) })";
  const uf::Model model = LoadText(emulator.Open(runtime), kText);
  Refuse("aclnnMatmulWeightNz", cann::kNnInternalNull);
  ExpectRightAnswers(model, kText, 2e-3);
  EXPECT_EQ(emulator.CallsOf("aclnnMatmulWeightNz"), 1);
}

TEST_F(Refusal, WithNoRouteOnTheCardTheCpuTakesTheNode) {
  Refuse("aclnnTanh", cann::kNnInternalNull);
  Refuse("aclopExecuteV2", cann::kGraphEngineFailure);
  ExpectRightAnswers(uf::Model::FromMemory(emulator.Open(runtime), OnnxFromText(kChain)), kChain);
}

TEST_F(Refusal, ALateRefusalHidesNoBadIndexBeforeIt) {
  Refuse("aclnnNeg", cann::kNnInternalNull);
  const uf::Device device = emulator.Open(runtime);
  const uf::Tensor indices = uf::Tensor::From({3}, std::vector<int64_t>{0, 4, 1}, device);
  EXPECT_THROW(LoadText(device, kLookup).Run({indices, uf::Tensor::Zeros(UF_FLOAT32, {4, 2})}), uf::Error);
}

TEST_F(Refusal, ACompilerThatFailsIsWorkedAroundAtLoad) {
  Refuse("aclopCompile", cann::kGraphEngineFailure);
  const auto model = uf::Model::FromMemory(emulator.Open(runtime), OnnxFromText(kDeterminant));
  EXPECT_THAT(model.Describe(), HasSubstr("aclopCompile failed"));
  ExpectRightAnswers(model, kDeterminant);
  ExpectRightAnswers(LoadText(emulator.Open(runtime, {{"path", "compiled"}}), kProduct), kProduct);
}

TEST_F(Refusal, AFailedCaptureMeansPlainLaunches) {
  for (const char* function : {"aclmdlRICaptureBegin", "aclmdlRICaptureEnd", "aclmdlRIExecuteAsync"}) {
    EMULATED(emulator, upflow_emu_reset)();
    Refuse(function, cann::kOutOfStreams);
    ExpectRightAnswers(LoadText(emulator.Open(runtime), kChain), kChain);
    EXPECT_EQ(emulator.CallsOf(function), 1) << function;
    EXPECT_EQ(emulator.counters().replays, 0);
    EXPECT_EQ(emulator.violations(), "");
  }
}

TEST_F(Refusal, CapturesLeaveMostStreamsToOthers) {
  // Each compiled operator ends one captured model.
  std::string text = "g (float[2, 2] x0) => (x300) {";
  for (int i = 0; i < 300; ++i) text += fmt::format(" d{0} = Det(x{0}) x{1} = Max(x0, d{0})", i, i + 1);
  const uf::Model model = LoadText(emulator.Open(runtime), text + "}");
  for (int run = 0; run < 3; ++run) model.Run({uf::Tensor::Zeros(UF_FLOAT32, {2, 2})});
  EXPECT_EQ(emulator.CallsOf("aclmdlRICaptureBegin"), 256);
  EXPECT_EQ(emulator.CallsOf("aclmdlRIDestroy"), 256);
}

TEST_F(Refusal, ACompiledOperatorRunsBetweenTwoReplays) {
  const uf::Model model = LoadText(emulator.Open(runtime), kDeterminant);
  ExpectRightAnswers(model, kDeterminant);
  const upflow_emu_counters before = emulator.counters();
  model.Run(SampleInputs(model));
  EXPECT_EQ(emulator.counters().replays - before.replays, 2);
  EXPECT_EQ(emulator.counters().launches - before.launches, 1);
  EXPECT_EQ(emulator.counters().syncs - before.syncs, 1);
}

TEST_F(Refusal, DevicesOfAnyPrecisionShareTheCompiler) {
  for (const char* first : {"exact", "fp16"}) {
    EMULATED(emulator, upflow_emu_restart_compiler)();
    for (const std::string precision : {first, "exact", "hf32", "fp16"}) {
      const uint64_t before = emulator.counters().compiles;
      const uf::Device device = emulator.Open(runtime, {{"path", "compiled"}, {"precision", precision.c_str()}});
      ExpectRightAnswers(LoadText(device, kProduct), kProduct, precision == "exact" ? 1e-5 : 4e-3);
      EXPECT_EQ(emulator.counters().compiles > before, first == std::string("exact") || precision == "fp16");
    }
    EXPECT_EQ(Option(ACL_OP_JIT_COMPILE), "disable");
  }
}

TEST_F(Refusal, TorchKeepsItsOptionsAndCostsNoPrecision) {
  constexpr std::string_view kText =
      "g (float[1, 8, N, 4] x, float[4, 8, 1, 1] w) => (y) { e = Exp(x) y = Conv(e, w) }";
  for (const bool comes_first : {true, false}) {
    EMULATED(emulator, upflow_emu_restart_compiler)();
    EMULATED(emulator, upflow_emu_reset)();
    if (comes_first) ActAsTorch();
    const uf::Device device = emulator.Open(runtime, {{"path", "compiled"}});
    ExpectRightAnswers(LoadText(device, kChain), kChain);
    if (!comes_first) ActAsTorch();
    ExpectRightAnswers(LoadText(device, kText), kText);
    EXPECT_EQ(emulator.counters().compiles, 6) << "all but the convolution, with the two conversions around it";
    EXPECT_EQ(Option(ACL_ALLOW_HF32), "10");
    EXPECT_EQ(Option(ACL_OP_JIT_COMPILE), comes_first ? "" : "disable");
  }
}

TEST_F(Refusal, IndicesAreCheckedWhereTheyStart) {
  const uf::Device device = emulator.Open(runtime);
  const uf::Model model = LoadText(device, kLookup);
  const uf::Tensor table = uf::Tensor::From({4, 2}, std::vector<float>{0, 1, 2, 3, 4, 5, 6, 7});
  for (const bool on_host : {true, false, true}) {
    const auto run = [&](const std::vector<int64_t>& indices) {
      return model.Run({on_host ? uf::Tensor::From({3}, indices) : uf::Tensor::From({3}, indices, device), table});
    };
    const uint64_t reports = emulator.CallsOf("aclnnAmin");
    for (int turn = 0; turn < 4; ++turn) {
      EXPECT_EQ(run({-1, 0, 2})[0].Download<float>(), (std::vector<float>{-6, -7, 0, -1, -4, -5}));
    }
    EXPECT_THROW(run({0, 4, 1}), uf::Error);
    EXPECT_THROW(run({0, -5, 1}), uf::Error);
    EXPECT_EQ(emulator.CallsOf("aclnnAmin") > 0, !on_host || reports > 0);
  }
}

}  // namespace
}  // namespace upflow::testing
