// Many runs at once, and what memory they take and leave.

#include <thread>

#include "tests/scheduler/rig.h"

namespace upflow::testing {
namespace {

constexpr size_t kCount = 1 << 12;
constexpr size_t kBytes = kCount * sizeof(float);
constexpr std::string_view kChain = "g (float[N] x) => (y) { a = Neg(x)  b = Abs(a)  y = Relu(b) }";
// The largest of 2 n ones, by way of two tensors of n.
constexpr std::string_view kWide = R"(g (int64[1] n) => (y) <float one = {1}> {
  a = Expand(one, n)  b = Add(a, a)  y = ReduceMax <keepdims = 0> (b) })";

uf::Tensor Count(int64_t count) { return uf::Tensor::From<int64_t>({1}, {count}); }

class Burst : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Devices, Burst, EveryDevice());

TEST_P(Burst, RunsThatFitOnlyOneAtATimeAllSucceed) {
  constexpr std::string_view kNested = R"(g (int64[1] n) => (y) <int64 turns = {2}, float one = {1}> {
    a = Expand(one, n)  at = NonZero(one)
    b = Loop(turns, "", a) <body = b (i, go, v) => (go, w) { t = Neg(v)  u = Mul(t, t)  w = Add(u, one) }>
    m = ReduceMax <keepdims = 0> (b)  y = Min(m, one) })";
  for (const std::string_view text : {kWide, kNested}) {
    const auto peak_alone = [&] {
      const Rig rig(GetParam());
      rig.Load(text).Run({Count(kCount)});
      return std::max(rig.device.Memory().peak_bytes, uf::Device::Open(rig.runtime, "cpu").Memory().peak_bytes);
    };
    const Rig rig(GetParam(), {.memory_limit = peak_alone() + kBytes * 3 / 2});
    const auto model = rig.Load(text);
    const Floats expected = First(model.Run({Count(kCount)}));
    std::vector<uf::Run> runs(12);
    for (uf::Run& run : runs) run = model.Start({Count(kCount)});
    std::vector<std::jthread> callers(6);
    for (std::jthread& caller : callers) {
      caller = std::jthread(
          [&] { EXPECT_EQ(ErrorOf([&] { EXPECT_EQ(First(model.Run({Count(kCount)})), expected); }), "ok"); });
    }
    for (const uf::Run& run : runs) EXPECT_EQ(run.Output(0).Download<float>(), expected);
  }
}

// A run that holds most of the device's memory until it is released.
struct Crowded : ::testing::Test {
  Crowded() {
    rig.director.Hold("execute Neg");
    holder = model.Start({Vector(Floats(kCount, 1))});
    EXPECT_TRUE(rig.director.Reaches("execute Neg", 1));
  }
  ~Crowded() override {
    rig.director.Release();
    EXPECT_THAT(holder.Output(0).Download<float>(), Each(1));
  }

  Rig rig{"probe", {.memory_limit = kBytes * 5 / 2}};
  const uf::Model model = rig.Load(kChain);
  uf::Run holder;
};

TEST_F(Crowded, ARunAndAnOperatorWaitForMemory) {
  const uf::Run run = model.Start({Vector(Floats(kCount, -2))});
  const auto queue = uf::Queue::Create(rig.device);
  const uf::Task task = [&] {
    uf::Task made;
    queue.RunOp(rig.Op("Add"), {Vector(Floats(kCount / 2, 1)), Vector({1})}, 1, &made);
    return made;
  }();
  EXPECT_THAT(ErrorOf([&] { model.Run({Vector(Floats(kCount, 1))}, {.timeout_seconds = 0.02}); }),
              HasSubstr("timeout"));
  EXPECT_FALSE(run.IsDone());
  rig.director.Release();
  EXPECT_THAT(run.Output(0).Download<float>(), Each(2));
  task.Wait();
}

TEST_F(Crowded, ARunThatCanNeverFitFailsWithoutWaiting) {
  EXPECT_THAT(ErrorOf([&] { model.Run({Vector(Floats(3 * kCount, 1))}); }), HasSubstr("memory limit"));
}

TEST_F(Crowded, ARunThatWaitsForMemoryCanBeCancelled) {
  const uf::Run run = model.Start({Vector(Floats(kCount, 1))});
  run.Cancel();
  EXPECT_THAT(ErrorOf([&] { run.Wait(); }), HasSubstr("cancelled"));
}

TEST(Waiting, CallersBeyondTheSeatsTakeNoMemoryAndTimeOut) {
  Rig rig("probe", {.threads = 1}, {{"host", "1"}});
  const auto model = rig.Load(kChain);
  rig.director.Hold("launch Neg");
  std::vector<std::jthread> callers(6);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] { EXPECT_THAT(First(model.Run({Vector(Floats(kCount, -1))})), Each(1)); });
  }
  EXPECT_TRUE(rig.director.Reaches("launch Neg", 2));
  EXPECT_THAT(ErrorOf([&] { model.Run({Vector({1})}, {.timeout_seconds = 0.03}); }),
              AllOf(HasSubstr("waiting for its turn"), HasSubstr("timeout")));
  EXPECT_EQ(rig.director.Count("launch Neg"), 2);
  EXPECT_LT(rig.device.Memory().live_bytes, 3 * kBytes);
  rig.director.Release();
}

TEST(Waiting, RunsThatAreKnownToBeSmallNeedNoSeat) {
  Rig rig("probe", {.threads = 1}, {{"host", "1"}});
  const auto model = rig.Load(kChain);
  model.Run({Vector({1})});
  rig.director.Hold("launch Neg");
  std::vector<std::jthread> callers(6);
  for (std::jthread& caller : callers) caller = std::jthread([&] { model.Run({Vector({1})}); });
  EXPECT_TRUE(rig.director.Reaches("launch Neg", 7));
  rig.director.Release();
}

TEST(Waiting, AStartedRunStopsWhileItWaitsForAThread) {
  Rig rig("probe", {.threads = 1}, {{"host", "1"}});
  const auto model = rig.Load(kChain);
  rig.director.Hold("launch Neg");
  const uf::Run first = model.Start({Vector({1})});
  const uf::Run late = model.Start({Vector({1})}, {.timeout_seconds = 0.01});
  const uf::Run cancelled = model.Start({Vector({1})});
  const uf::Run last = model.Start({Vector({-3})});
  cancelled.Cancel();
  EXPECT_THAT(ErrorOf([&] { late.Wait(); }), HasSubstr("timeout"));
  EXPECT_THAT(ErrorOf([&] { cancelled.Wait(); }), HasSubstr("cancelled"));
  rig.director.Release();
  EXPECT_THAT(last.Output(0).Download<float>(), ElementsAre(3));
}

TEST(Waiting, ARunStopsWhileItWaitsForItsInput) {
  Rig rig;
  const auto model = rig.Load(kChain);
  const auto queue = uf::Queue::Create(rig.device);
  rig.director.Hold("execute");
  const uf::Tensors pending = queue.RunOp(rig.Op("Neg"), {Vector({1})});
  EXPECT_THAT(ErrorOf([&] { model.Run(pending, {.timeout_seconds = 0.01}); }), HasSubstr("timeout"));
  EXPECT_THAT(ErrorOf([&] { model.Start(pending, {.timeout_seconds = 0.01}).Wait(); }), HasSubstr("timeout"));
  rig.director.Release();
  EXPECT_THAT(First(model.Run(pending)), ElementsAre(1));
}

class Arenas : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Devices, Arenas, EveryDevice());

TEST_P(Arenas, ModelsThatTakeTurnsShareOne) {
  const Rig rig(GetParam());
  const uf::Model models[] = {rig.Load(kChain), rig.Load(kChain), rig.Load(kChain)};
  const auto run_thrice = [](const uf::Model& model) {
    for (int run = 0; run < 3; ++run) EXPECT_THAT(First(model.Run({Vector(Floats(kCount, -1))})), Each(1));
  };
  run_thrice(models[0]);
  const uint64_t allocations = rig.device.Memory().allocations;
  std::ranges::for_each(models, run_thrice);
  EXPECT_EQ(rig.device.Memory().allocations, allocations);
  EXPECT_EQ(rig.device.Memory().live_bytes, 0);
}

TEST_P(Arenas, AnIdleModelsMemoryGoesToWhoeverNeedsIt) {
  const Rig rig(GetParam(), {.memory_limit = 5 * kBytes});
  const auto model = rig.Load(kChain);
  for (int round = 0; round < 2; ++round) {
    for (int run = 0; run < 3; ++run) EXPECT_THAT(First(model.Run({Vector(Floats(kCount, -1))})), Each(1));
    EXPECT_THAT(rig.OnDevice(Floats(4 * kCount, 7)).Download<float>(), Each(7));
  }
}

TEST_P(Arenas, AKeptOutputHoldsOnlyItsOwnSize) {
  const Rig rig(GetParam());
  const auto model = rig.Load(kChain);
  const uf_run_options keep{.flags = UF_RUN_KEEP_ON_DEVICE};
  model.Run({Vector(Floats(kCount * 7 / 4, 1))}, keep);
  const uf::Tensors kept = model.Run({Vector(Floats(kCount, 1))}, keep);
  EXPECT_LE(rig.device.Memory().live_bytes, kBytes * 9 / 8);
}

TEST(Arenas, OneLargeRequestDoesNotEnlargeThoseOfLaterRuns) {
  const Rig rig("cpu");
  const auto model = rig.Load(kWide);
  for (const int64_t count : {4, 4, 1 << 20}) model.Run({Count(count)});
  rig.device.Trim();
  for (int64_t count = 1; count < 5; ++count) EXPECT_THAT(First(model.Run({Count(count)})), ElementsAre(2));
  EXPECT_LT(rig.device.Memory().cached_bytes, 1 << 12);
}

TEST(Arenas, ShrinkAfterLargeRequestsHaveStopped) {
  const Rig rig("cpu");
  const auto model = rig.Load(kWide);
  for (int run = 0; run < 4; ++run) model.Run({Count(1 << 20)});
  for (int run = 0; run < 20; ++run) model.Run({Count(4)});
  rig.device.Trim();
  EXPECT_THAT(First(model.Run({Count(4)})), ElementsAre(2));
  EXPECT_LT(rig.device.Memory().cached_bytes, 1 << 12);
}

}  // namespace
}  // namespace upflow::testing
