// If, Loop and Scan with their values on a device.

#include <numeric>

#include "tests/scheduler/rig.h"

namespace upflow::testing {
namespace {

uf::Tensor Scalar(int32_t dtype, float value) {
  auto scalar = uf::Tensor::Zeros(dtype, {});
  scalar.Upload<float>({value});
  return scalar;
}

uf::Tensor Counting(const uf::Dims& dims) {
  Floats elements(std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies()));
  std::iota(elements.begin(), elements.end(), -5);
  return uf::Tensor::From(dims, elements);
}

class ControlFlow : public ::testing::TestWithParam<const char*> {
 protected:
  void ExpectAsOnReference(std::string_view text, const std::vector<uf::Tensors>& input_sets) const {
    const Rig reference("reference");
    const auto oracle = reference.Load(text);
    const auto model = rig.Load(text);
    for (const uint32_t flags : {0U, 0U, uint32_t{UF_RUN_KEEP_ON_DEVICE}}) {
      for (const uf::Tensors& inputs : input_sets) {
        const uf::Tensors expected = oracle.Run(inputs);
        const uf::Tensors got = model.Run(inputs, {.flags = flags});
        for (size_t index = 0; index < got.size(); ++index) {
          EXPECT_EQ(got[index].dims(), expected[index].dims());
          EXPECT_EQ(got[index].Download<float>(), expected[index].Download<float>()) << index;
        }
      }
    }
  }

  Rig rig{GetParam(), {.flags = UF_RUNTIME_POISON_MEMORY}};
};
INSTANTIATE_TEST_SUITE_P(Devices, ControlFlow, ::testing::Values("probe", "ascend-emu"));

TEST_P(ControlFlow, ALoopCarriesSwapsAndStacksForAnyNumberOfTurns) {
  std::vector<uf::Tensors> inputs;
  for (const int64_t length : {0, 3, 32}) {
    for (const float turns : {0, 1, 5}) inputs.push_back({Scalar(UF_INT64, turns), Counting({length})});
  }
  ExpectAsOnReference(R"(g (int64 n, float[N] x) => (p, q, all, outer) {
    step = Abs(x)
    p, q, all, outer = Loop(n, "", x, step) <body = b (i, go, u, v) => (go, v, w, w, step) {
      t = Neg(u)  w = Add(t, step) }> })",
                      inputs);
}

TEST_P(ControlFlow, AScanWalksAnyAxisInEitherDirection) {
  ExpectAsOnReference(R"(g (float[K] start, float[T, K] a, float[K, T] b) => (sum, rows, columns) {
    sum, rows, columns = Scan(start, a, b) <num_scan_inputs = 2, scan_input_axes = [0, 1], scan_input_directions = [0, 1],
        scan_output_axes = [0, 1], scan_output_directions = [1, 0], body = s (had, p, q) => (has, m, has) {
      m = Mul(p, q)  has = Add(had, m) }> })",
                      {{Counting({3}), Counting({4, 3}), Counting({3, 4})},
                       {Counting({32}), Counting({2, 32}), Counting({32, 2})},
                       {Counting({2}), Counting({0, 2}), Counting({2, 0})}});
}

TEST_P(ControlFlow, TheBranchesOfAnIfMayLeaveTheirResultsInDifferentMemories) {
  ExpectAsOnReference(R"(g (bool c, float[N] x) => (y, z) {
    a = Neg(x)  b = Abs(x)
    r, z = If(c) <then_branch = t () => (p, p) { p = Add(a, b) },
                  else_branch = e () => (q, b) { n = Shape(a)  q = ConstantOfShape(n) }>
    y = Mul(r, a) })",
                      {{Scalar(UF_BOOL, 1), Counting({7})}, {Scalar(UF_BOOL, 0), Counting({7})}});
}

TEST(Loop, ItsTurnsAreReplayedAndItsStateNeverVisitsTheHost) {
  Rig rig;
  const auto model = rig.Load(R"(g (int64 n, float[N] x) => (y) { step = Abs(x)
    last = Loop(n, "", x) <body = b (i, go, v) => (go, w) { t = Add(v, step)  w = Relu(t) }>  y = Neg(last) })");
  const uf::Tensors inputs{Scalar(UF_INT64, 10), Vector({1, 2})};
  for (int run = 0; run < 2; ++run) model.Run(inputs);
  const auto counts = [&] {
    std::vector<int> now;
    for (const char* call : {"copy Upload", "copy Download", "replay", "launch Add"})
      now.push_back(rig.director.Count(call));
    return now;
  };
  const std::vector<int> before = counts();
  EXPECT_THAT(First(model.Run(inputs)), ElementsAre(-11, -22));
  EXPECT_THAT(counts(), ElementsAre(before[0] + 1, before[1] + 1, before[2] + 10, before[3]));
}

TEST(Loop, ASequenceThatGrowsNeedsNoNewResize) {
  Rig rig;
  const auto model =
      rig.Load(R"(g (int64 n, float[2] x) => (y) <int64 front = {0}> { empty = SequenceEmpty <dtype = 1> ()
    items, last = Loop(n, "", empty, x) <body = b (i, go, had, v) => (go, has, w) {
      t = Add(v, x)  w = Abs(t)  has = SequenceInsert(had, w, front) }>
    y = ConcatFromSequence <axis = 0> (items) })");
  const Floats y = First(model.Run({Scalar(UF_INT64, 50), Vector({1, 0})}));
  ASSERT_EQ(y.size(), 100);
  for (size_t item = 0; item < 50; ++item) EXPECT_EQ(y[2 * item], 51 - item);
  EXPECT_EQ(rig.director.Count("resize Add"), 1);
  EXPECT_GE(rig.director.Count("replay"), 47);
}

}  // namespace
}  // namespace upflow::testing
