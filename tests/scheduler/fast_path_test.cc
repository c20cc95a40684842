// What a warm run leaves out: with new shapes, around shapes that depend on data, and as addresses move.

#include <algorithm>
#include <array>

#include "tests/scheduler/rig.h"

namespace upflow::testing {
namespace {

using Counts = std::map<std::string, int>;

// How many more times each of the calls in `expected` is made during `work`.
void ExpectCalls(Rig& rig, const Counts& expected, const std::function<void()>& work) {
  Counts counts = expected;
  for (auto& [call, count] : counts) count = rig.director.Count(call);
  work();
  for (auto& [call, count] : counts) count = rig.director.Count(call) - count;
  EXPECT_EQ(counts, expected);
}

constexpr std::string_view kChain = "g (float[N] x) => (y) { a = Neg(x)  b = Abs(a)  y = Add(b, x) }";

TEST(NewShapes, OnlyTheStepsThatDependOnAChangedExtentAreResized) {
  Rig rig;
  const auto model = rig.Load("g (float[N] x, float[M] past) => (y, z) { a = Neg(x)  y = Relu(a)  z = Abs(past) }");
  model.Run({Vector({1}), Vector({1})});
  for (size_t length = 2; length < 50; ++length) {
    ExpectCalls(rig, {{"resize", 1}, {"resize Abs", 1}}, [&] {
      const uf::Tensors outputs = model.Run({Vector({-3}), Vector(Floats(length, -2))});
      EXPECT_THAT(First(outputs), ElementsAre(3));
      EXPECT_EQ(outputs[1].Download<float>(), Floats(length, 2));
    });
  }
}

class Generation : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Devices, Generation, EveryDevice());

TEST_P(Generation, AStepAtANewLengthAllocatesOnlyItsOutputs) {
  const Rig rig(GetParam(), {.flags = UF_RUNTIME_POISON_MEMORY});
  const auto model = rig.Load(R"(g (float[N] past, float[1] token) => (present, y) {
    present = Concat <axis = 0> (past, token)  scores = Mul(present, token)  size = Shape(present)
    flat = Reshape(scores, size)  a = Neg(flat)  b = Abs(a)  y = ReduceSum <keepdims = 0> (b) })");
  const uf::Device host = uf::Device::Open(rig.runtime, "cpu");
  const auto allocations = [&] {
    return rig.device.Memory().allocations + (rig.device.name() != "cpu" ? host.Memory().allocations : 0);
  };
  // The outputs are held and the cache is emptied of blocks, so any other call of an allocator would reach its memory
  // and leave a block there.
  std::vector<uf::Tensors> held;
  uint64_t arenas = 0;
  for (size_t length = 200; length < 260; ++length) {
    if (length == 203) std::ranges::for_each(std::array{&rig.device, &host}, &uf::Device::Trim);
    const uint64_t before = allocations();
    held.push_back(model.Run({Vector(Floats(length, 1)), Vector({2})}));
    EXPECT_THAT(held.back()[1].Download<float>(), ElementsAre(2 * length + 4));
    if (length < 203) continue;
    if (length == 203) arenas = allocations() - before - 2;
    EXPECT_LE(arenas, rig.device.name() == "probe" ? 2 : 1) << "one for each memory";
    EXPECT_EQ(allocations() - before, length == 203 ? 2 + arenas : 2) << length;
  }
}

TEST(Records, ShapesThatKeepComingBackOutlastThoseThatComeOnce) {
  Rig rig;
  const auto model = rig.Load(kChain);
  for (int round = 0; round < 2; ++round) {
    for (size_t count = 1; count <= 16; ++count) model.Run({Vector(Floats(count, 1))});
  }
  for (size_t count = 17; count < 32; ++count) model.Run({Vector(Floats(count, 1))});
  ExpectCalls(rig, {{"resize", 0}, {"replay", 16}}, [&] {
    for (size_t count = 1; count <= 16; ++count) EXPECT_THAT(First(model.Run({Vector(Floats(count, 1))})), Each(2));
  });
}

TEST(Records, ANewSetOfRecurringShapesDisplacesTheOld) {
  Rig rig;
  const auto model = rig.Load(kChain);
  const auto cycle = [&](size_t first, size_t last) {
    for (size_t count = first; count <= last; ++count) model.Run({Vector(Floats(count, 1))});
  };
  for (int round = 0; round < 2; ++round) cycle(1, 20);
  for (int round = 0; round < 3; ++round) cycle(21, 30);
  ExpectCalls(rig, {{"resize", 0}}, [&] { cycle(21, 30); });
}

TEST(Records, ATimeoutSpoilsNone) {
  Rig rig;
  const auto model = rig.Load(kChain);
  for (int run = 0; run < 2; ++run) model.Run({Vector({1})});
  EXPECT_THAT(ErrorOf([&] { model.Run({Vector({1})}, {.timeout_seconds = 1e-12}); }), HasSubstr("timeout"));
  ExpectCalls(rig, {{"launch", 0}, {"replay", 1}}, [&] { model.Run({Vector({1})}); });
}

TEST(Capture, IsReplayedWhereverTheInputsAndOutputsLie) {
  Rig rig;
  const auto model = rig.Load(kChain);
  std::vector<uf::Tensor> held;
  const auto run = [&](float value) {
    held.push_back(rig.OnDevice({value, -1}));
    held.push_back(model.Run({held.back()}, {.flags = UF_RUN_KEEP_ON_DEVICE})[0]);
    EXPECT_THAT(held.back().Download<float>(), ElementsAre(2 * value, 0));
  };
  for (int warm = 1; warm <= 3; ++warm) run(warm);
  ExpectCalls(rig, {{"launch", 0}, {"replay", 5}}, [&] {
    for (int value = 4; value < 9; ++value) run(value);
  });
}

TEST(Capture, NeedsNoCopyForOperandsThatStayWhereTheyAre) {
  Rig rig;
  const auto model = rig.Load(kChain);
  const uf::Tensor x = rig.OnDevice({3});
  const uf::Tensor y = rig.OnDevice({0});
  uf_tensor* const buffers[] = {y.get()};
  for (int run = 0; run < 2; ++run) model.Run({x}, {.output_buffers = buffers});
  ExpectCalls(rig, {{"launch", 0}, {"replay", 1}, {"copy", 0}}, [&] { model.Run({x}, {.output_buffers = buffers}); });
  EXPECT_THAT(y.Download<float>(), ElementsAre(6));
}

TEST(Segments, BothSidesOfADataDependentShapeAreReplayed) {
  Rig rig("probe", {.flags = UF_RUNTIME_POISON_MEMORY});
  const auto model = rig.Load(R"(g (float[N] x) => (y) <float[1] zero = {0}> {
    a = Neg(x)  b = Relu(a)  keep = Greater(b, zero)  kept = Compress(b, keep)  c = Add(kept, kept)  y = Mul(c, c) })");
  const auto expect = [&](const Floats& x, const Floats& y, const Counts& calls) {
    ExpectCalls(rig, calls, [&] { EXPECT_EQ(First(model.Run({Vector(x)})), y); });
  };
  for (int run = 0; run < 2; ++run) expect({-1, -2, 3}, {4, 16}, {});
  expect({-2, 1, -1}, {16, 4}, {{"replay", 2}, {"launch", 0}});
  expect({1, 1, -3}, {36}, {{"replay", 1}, {"launch", 2}, {"resize", 2}});
  expect({-1, 1, 1}, {4}, {{"replay", 2}, {"resize", 0}});
  expect({1, 1, 1}, {}, {{"replay", 1}, {"launch", 0}});
  for (int run = 0; run < 3; ++run) expect({-1, -1, -2}, {4, 4, 16}, {});
}

}  // namespace
}  // namespace upflow::testing
