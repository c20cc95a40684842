// The infer, resize, launch pipeline, and the flow graph around it.

#include <algorithm>
#include <thread>

#include "tests/scheduler/rig.h"

namespace upflow::testing {
namespace {

constexpr std::string_view kThreeNodes =
    "g (float[N] x) => (y) { [one] a = Neg(x) [two] b = Abs(a) [three] y = Add(b, x) }";

// Two towers of ten kernels on a stem of one, and a join.
const std::string kTowers = "g (float[N] x) => (y) { s = Relu(x)" + Chain("s", "left", {"Neg"}, 10) +
                            Chain("s", "right", {"Abs"}, 10) + "[join] y = Mul(left10, right10) }";

int KernelGraphsOf(const uf::Model& model) {
  const std::string report = model.Describe();
  int count = 0;
  for (size_t at = report.find("\"after\""); at != std::string::npos; at = report.find("\"after\"", at + 1)) ++count;
  return count;
}

TEST(Pipeline, LaterNodesAreInferredAndResizedWhileTheFirstLaunchIsHeld) {
  for (const std::vector<uf_option>& options : {std::vector<uf_option>{}, {{"host", "1"}}}) {
    Rig rig("probe", {.flags = UF_RUNTIME_PIPELINED_STAGES}, options);
    const auto model = rig.Load(kThreeNodes);
    rig.director.Hold("launch Neg");
    const uf::Run run = model.Start({Vector({-1, 2})});
    EXPECT_TRUE(rig.director.Reaches("resize Add", 1));
    EXPECT_EQ(rig.director.Count("launch Abs"), 0);
    rig.director.Release();
    EXPECT_THAT(run.Output(0).Download<float>(), ElementsAre(0, 4));
  }
}

TEST(Pipeline, TheSerialSwitchFinishesEachNodeBeforeTheNext) {
  Rig rig("probe", {.flags = UF_RUNTIME_SERIAL_STAGES});
  const auto model = rig.Load(kThreeNodes);
  rig.director.Hold("launch Neg");
  const uf::Run run = model.Start({Vector({1})});
  EXPECT_TRUE(rig.director.Reaches("launch Neg", 1));
  EXPECT_EQ(rig.director.Count("resize"), 1);
  rig.director.Release();
  run.Wait();
}

TEST(Pipeline, ARepeatedShapeIsOneReplayWithNoResizeAllocationOrExtraCopy) {
  Rig rig;
  const auto model = rig.Load(kThreeNodes);
  for (const size_t count : {5, 2, 5, 2}) model.Run({Vector(Floats(count, 1))});
  EXPECT_EQ(rig.director.Count("resize"), 6);
  std::map<std::string, int> before;
  for (const char* call : {"resize", "allocate", "launch", "copy", "replay", "synchronize"})
    before[call] = rig.director.Count(call);
  EXPECT_THAT(First(model.Run({Vector({3, -3})})), ElementsAre(6, 0));
  for (auto& [call, count] : before) count = rig.director.Count(call) - count;
  const std::map<std::string, int> expected{{"resize", 0}, {"allocate", 0}, {"launch", 0},
                                            {"copy", 2},   {"replay", 1},   {"synchronize", 1}};
  EXPECT_EQ(before, expected);
}

TEST(Pipeline, FailingEachCallAtEachNodeNamesItLeaksNothingAndSparesTheNextRun) {
  const std::pair<std::string, std::string> nodes[] = {{"Neg", "one"}, {"Abs", "two"}, {"Add", "three"}};
  for (const uint32_t stages : {UF_RUNTIME_SERIAL_STAGES, UF_RUNTIME_PIPELINED_STAGES}) {
    for (const std::string call : {"resize", "launch", "execute"}) {
      for (const auto& [op, node] : nodes) {
        Rig rig("probe", {.flags = stages});
        const auto model = rig.Load(kThreeNodes);
        rig.director.Fail(fmt::format("{} {}", call, op));
        EXPECT_THAT(ErrorOf([&] { model.Run({Vector({1})}); }), AllOf(HasSubstr('"' + node + '"'), HasSubstr(call)));
        EXPECT_EQ(rig.device.Memory().live_bytes, 0);
        EXPECT_THAT(First(model.Run({Vector({1})})), ElementsAre(2));
      }
    }
  }
}

TEST(Pipeline, AFailedInferenceNamesItsNodeAndSkipsTheRest) {
  for (const uint32_t stages : {UF_RUNTIME_SERIAL_STAGES, UF_RUNTIME_PIPELINED_STAGES}) {
    for (int failing = 0; failing < 3; ++failing) {
      Rig rig("probe", {.flags = stages});
      const auto model = rig.Load(
          "g (float[N] x, float[A] a, float[B] b, float[C] c) => (y) { [n0] s = Add(x, a) [n1] t = Add(s, b) [n2] y = "
          "Add(t, c) }");
      const uf::Tensors good(4, Vector({1, 2}));
      uf::Tensors bad = good;
      bad[failing + 1] = Vector({1, 2, 3});
      EXPECT_THAT(ErrorOf([&] { model.Run(bad); }),
                  AllOf(HasSubstr(fmt::format("\"n{}\" (Add)", failing)), HasSubstr("[3]")));
      EXPECT_EQ(rig.director.Count("launch"), failing);
      EXPECT_EQ(rig.device.Memory().live_bytes, 0);
      EXPECT_THAT(First(model.Run(good)), ElementsAre(4, 8));
    }
  }
}

TEST(Pipeline, FailingAnyDeviceCallOfFirstOrRepeatedRunsSparesTheNext) {
  for (const char* call : {"allocate", "copy", "launch", "replay", "synchronize"}) {
    bool has_struck = true;
    for (int skipped = 0; has_struck; skipped += 1 + skipped / 8) {
      Rig rig;
      auto model = rig.Load(kTowers);
      rig.director.Fail(call, skipped);
      int failures = 0;
      for (int run = 0; run < 3; ++run) {
        const std::string error = ErrorOf([&] { EXPECT_THAT(First(model.Run({Vector({3})})), ElementsAre(9)); });
        if (error != "ok") ++failures;
        EXPECT_THAT(error, ::testing::AnyOf("ok", HasSubstr("the probe's")));
      }
      has_struck = !rig.director.Disarm();
      // A failure inside a capture costs only the capture.
      const auto forgiven = std::ranges::count_if(
          rig.warnings, [](const std::string& text) { return text.find("did not capture") != std::string::npos; });
      EXPECT_EQ(failures + forgiven, has_struck ? 1 : 0) << call << ' ' << skipped;
      EXPECT_THAT(First(model.Run({Vector({3})})), ElementsAre(9));
      model.reset();
      EXPECT_EQ(rig.device.Memory().live_bytes, 0);
    }
  }
}

class DynamicShapes : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Devices, DynamicShapes, EveryDevice());

TEST_P(DynamicShapes, ShapesThatDependOnDataAgreeInEveryModeAsTheyGrowShrinkAndVanish) {
  constexpr std::string_view kText = R"(g (float[N] x, int64[1] k) => (y, top, kept)
      <int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, float[1] half = {0.5}, int64[3] boxes_shape = {1, -1, 4},
       int64[3] scores_shape = {1, 1, -1}, float[4] corner = {0, 0, 1, 1}, int64[1] many = {100}> {
    negated = Neg(x)
    positions = NonZero(negated)
    flat = Squeeze(positions, zero)
    picked = Gather(x, flat)
    count = Shape(picked)
    column = Concat <axis = 0> (count, one)
    reshaped = Reshape <allowzero = 1> (picked, column)
    y = Abs(reshaped)
    best, indices = TopK(x, k)
    top = Neg(best)
    origins = Unsqueeze(x, last)
    corners = Add(origins, corner)
    boxes = Reshape(corners, boxes_shape)
    scores = Reshape(x, scores_shape)
    selected = NonMaxSuppression(boxes, scores, many, half)
    kept = Shape(selected)
  })";
  struct Case {
    Floats x;
    int64_t k;
    Floats y, top;
    float kept;
  };
  const Case cases[] = {{{0, -3, 5}, 1, {3, 5}, {-5}, 3},
                        {{1, 2, 0, 4, 4}, 3, {1, 2, 4, 4}, {-4, -4, -2}, 4},
                        {{7, 0, 0}, 2, {7}, {-7, 0}, 2},
                        {{0, 0, 0}, 1, {}, {0}, 1},
                        {{0, -3, 5}, 1, {3, 5}, {-5}, 3}};
  for (const uint32_t stages : {UF_RUNTIME_SERIAL_STAGES, UF_RUNTIME_PIPELINED_STAGES}) {
    for (const uint32_t threads : {1, 2}) {
      const Rig rig(GetParam(), {.threads = threads, .flags = stages | UF_RUNTIME_POISON_MEMORY});
      const auto model = rig.Load(kText, {.flags = threads == 1 ? uint32_t{UF_MODEL_NO_OPTIMIZE} : 0});
      for (const Case& expected : cases) {
        const uf::Tensors outputs = model.Run({Vector(expected.x), uf::Tensor::From<int64_t>({1}, {expected.k})});
        EXPECT_THAT(outputs[0].dims(), ElementsAre(expected.y.size(), 1));
        EXPECT_EQ(First(outputs), expected.y);
        EXPECT_EQ(outputs[1].Download<float>(), expected.top);
        EXPECT_THAT(outputs[2].Download<float>(), ElementsAre(expected.kept, 3));
      }
    }
  }
}

TEST_P(DynamicShapes, AWrongInputIsNamedAndTheModelStaysUsable) {
  const Rig rig(GetParam());
  const auto model = rig.Load("g (float[batch] a, float[batch] b) => (y) { y = Add(a, b) }");
  const uf::Tensor pair = Vector({1, 2});
  EXPECT_THAT(ErrorOf([&] { model.Run({pair, uf::Tensor::From<int64_t>({2}, {1, 2})}); }),
              HasSubstr("input \"b\" is int64[2], but the model takes float32[batch]"));
  EXPECT_THAT(ErrorOf([&] { model.Run({pair, Vector({1, 2, 3})}); }),
              HasSubstr("axis 0 of input \"a\" is 2 and axis 0 of input \"b\" is 3"));
  EXPECT_THAT(ErrorOf([&] { model.Run({pair, {}}); }), HasSubstr("input \"b\" is missing"));
  EXPECT_THAT(ErrorOf([&] { model.Run({pair}); }), HasSubstr("takes 2 inputs (a, b)"));
  EXPECT_THAT(First(model.Run({pair, pair})), ElementsAre(2, 4));
}

TEST_P(DynamicShapes, TowersAreSeparateKernelGraphsAndShareNoMemory) {
  const Rig rig(GetParam(), {.flags = UF_RUNTIME_POISON_MEMORY});
  EXPECT_EQ(KernelGraphsOf(rig.Load(kThreeNodes)), 1);
  const auto model = rig.Load("g (float[N] x) => (y) { s = Add(x, x)" + Chain("s", "left", {"Neg"}, 11) +
                              Chain("s", "right", {"Abs"}, 10) + "y = Mul(left11, right10) }");
  EXPECT_EQ(KernelGraphsOf(model), 4);
  for (int run = 1; run < 30; ++run) EXPECT_THAT(First(model.Run({Vector(Floats(300, run))})), Each(-4 * run * run));
}

// Holds the first kernel of each tower until both have begun, on a new shape and on a repeated one.
void ExpectTowersToOverlap(Rig& rig, const uf::Model& model, const std::string& call, int calls_in_stem) {
  for (int turn = 0; turn < 2; ++turn) {
    const int left = rig.director.Count(call + " Neg");
    const int right = rig.director.Count(call + " Abs");
    const int all = rig.director.Count(call);
    rig.director.Hold(call + " Neg", call + " Abs");
    const uf::Run run = model.Start({Vector({3})});
    EXPECT_TRUE(rig.director.Reaches(call + " Neg", left + 1));
    EXPECT_TRUE(rig.director.Reaches(call + " Abs", right + 1));
    EXPECT_EQ(rig.director.Count(call), all + calls_in_stem + 2);
    rig.director.Release();
    EXPECT_THAT(run.Output(0).Download<float>(), ElementsAre(9));
  }
}

TEST(FlowGraph, TwoBranchesOverlapOnTheHostsThreads) {
  Rig rig("probe", {}, {{"host", "1"}});
  ExpectTowersToOverlap(rig, rig.Load(kTowers), "launch", 1);
}

TEST(FlowGraph, TwoBranchesOverlapOnTwoStreamsWithOneThread) {
  Rig rig("probe", {.threads = 1});
  ExpectTowersToOverlap(rig, rig.Load(kTowers), "launch", 1);
}

TEST(FlowGraph, TwoDevicesOverlapWithOneThread) {
  for (const std::vector<uf_option>& options : {std::vector<uf_option>{}, {{"host", "1"}}}) {
    Rig rig("probe", {.threads = 1});
    const uf::Device second = rig.Open("probe:1", options);
    const uf_placement placement{"right", second.get()};
    const auto model = rig.Load("g (float[N] x) => (y) { [left] a = Neg(x) [right] b = Abs(x) y = Sub(a, b) }",
                                {.flags = UF_MODEL_NO_OPTIMIZE, .placements = &placement, .placement_count = 1});
    rig.director.Hold("execute Neg", "execute Abs");
    const uf::Run run = model.Start({Vector({2})});
    EXPECT_TRUE(rig.director.Reaches("execute Neg", 1));
    EXPECT_TRUE(rig.director.Reaches("execute Abs", 1));
    rig.director.Release();
    EXPECT_THAT(run.Output(0).Download<float>(), ElementsAre(-4));
  }
}

TEST(FlowGraph, TheSerialSwitchRunsOneBranchAtATime) {
  Rig rig("probe", {.flags = UF_RUNTIME_SERIAL_GRAPHS});
  const auto model = rig.Load(kTowers);
  rig.director.Hold("launch Neg");
  const uf::Run run = model.Start({Vector({3})});
  EXPECT_TRUE(rig.director.Reaches("launch Neg", 1));
  EXPECT_EQ(rig.director.Count("launch Abs"), 0);
  rig.director.Release();
  EXPECT_THAT(run.Output(0).Download<float>(), ElementsAre(9));
}

}  // namespace
}  // namespace upflow::testing
