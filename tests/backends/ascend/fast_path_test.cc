// What stays on the card and what is replayed, as the emulator counts it.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/backends/ascend/harness.h"
#include "tests/support/onnx_text.h"

namespace upflow::testing {
namespace {

using ::testing::ElementsAre;

class AscendFastPath : public ::testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(emulator.violations(), ""); }

  const Emulator emulator;
  const uf::Runtime runtime = QuietRuntime();
  const uf::Device device = emulator.Open(runtime);
};

TEST_F(AscendFastPath, ADetectorReplaysWhatComesBeforeItsSuppression) {
  constexpr std::string_view kText = R"(g (float[1, 2, 4, 4] image, float[4, 2, 3, 3] w, float[1, 4, 1, 1] v) => (kept)
      <int64[3] boxes_shape = {1, 16, 4}, int64[3] scores_shape = {1, 1, 16}, int64[1] most = {16},
       float[1] overlap = {0.5}, float[1] least = {0.0}> {
    c = Conv <pads = [1, 1, 1, 1]> (image, w)  features = Abs(c)  s = Conv(features, v)
    boxes = Reshape(features, boxes_shape)  scores = Reshape(s, scores_shape)
    kept = NonMaxSuppression(boxes, scores, most, overlap, least) })";
  const auto model = uf::Model::FromMemory(device, OnnxFromText(kText));
  const uf::Model oracle = LoadText(uf::Device::Open(runtime, "reference"), kText);
  for (uint32_t seed = 0; seed < 6; ++seed) {
    const uf::Tensors inputs = SampleInputs(model, 3, seed);
    const upflow_emu_counters before = emulator.counters();
    EXPECT_EQ(Difference(model.Run(inputs), oracle.Run(inputs)), "");
    if (seed < 3) continue;
    EXPECT_EQ(emulator.counters().launches, before.launches);
    EXPECT_GE(emulator.counters().replays, before.replays + 1);
  }
}

TEST_F(AscendFastPath, ALoopCopiesNothingButItsConditionToTheHost) {
  const uf::Model model = LoadText(device, R"(g (float[64] x, bool start) => (y) <float most = {1000}> { step = Abs(x)
    y = Loop("", start, x) <body = b (i, go, v) => (more, w) {
      w = Add(v, step)  top = ReduceMax <keepdims = 0> (w)  more = Less(top, most) }> })");
  const auto start = uf::Tensor::Zeros(UF_BOOL, {});
  start.Upload<float>({1});
  const uf::Tensor x = uf::Tensor::From({64}, std::vector<float>(64, 100));
  for (int run = 0; run < 3; ++run) {
    const upflow_emu_counters before = emulator.counters();
    const uf::Tensors outputs = model.Run({x, start}, {.flags = UF_RUN_KEEP_ON_DEVICE});
    EXPECT_EQ(emulator.counters().bytes_to_host - before.bytes_to_host, 9) << "a byte for each turn";
    EXPECT_EQ(emulator.counters().bytes_to_device - before.bytes_to_device, 64 * sizeof(float));
    EXPECT_EQ(outputs[0].Download<float>(), std::vector<float>(64, 1000));
  }
}

TEST_F(AscendFastPath, AViewIsMadeDenseOnTheCard) {
  std::vector<float> elements(size_t{64} * 64);
  for (size_t index = 0; index < elements.size(); ++index) elements[index] = static_cast<float>(index);
  const uf::Tensor whole = uf::Tensor::From({64, 64}, elements, device);
  const auto queue = uf::Queue::Create(device);
  const auto negate = uf::Op::Create(device, {.name = "Neg"});
  const uint64_t before = emulator.counters().bytes_to_host;
  const uf::Tensors transposed = queue.RunOp(negate, {whole.View({64, 64}, {1, 64})});
  const uf::Tensors odd = queue.RunOp(negate, {whole.View({2, 3}, {0, -64}, 129)});
  queue.Wait();
  constexpr uint64_t kIndexReport = 128;
  EXPECT_EQ(emulator.counters().bytes_to_host - before, 2 * kIndexReport);
  const std::vector<float> got = transposed[0].Download<float>();
  for (size_t index = 0; index < got.size(); ++index) ASSERT_EQ(got[index], -elements[index % 64 * 64 + index / 64]);
  EXPECT_THAT(odd[0].Download<float>(), ElementsAre(-129, -65, -1, -129, -65, -1));
}

}  // namespace
}  // namespace upflow::testing
