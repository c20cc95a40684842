// Inputs that break their declaration where only one answer is possible.

#include "tests/scheduler/rig.h"

namespace upflow::testing {
namespace {

class SloppyInputs : public ::testing::TestWithParam<std::tuple<const char*, uint32_t>> {
 protected:
  uf::Model Load(std::string_view text) const { return rig.Load(text, {.flags = std::get<1>(GetParam())}); }

  Rig rig{std::get<0>(GetParam())};
};
INSTANTIATE_TEST_SUITE_P(Devices, SloppyInputs,
                         ::testing::Combine(::testing::Values("reference", "cpu", "ascend-emu"),
                                            ::testing::Values(0, UF_MODEL_NO_OPTIMIZE)));

TEST_P(SloppyInputs, ShapeArithmeticTellsApartExtentsWithOneName) {
  const auto model = Load(R"(g (float[N] a, float[N] b) => (y, difference) <int64[1] zero = {0}> {
    joined = Concat <axis = 0> (a, b)  of_a = Shape(a)  of_b = Shape(b)
    y = Slice(joined, zero, of_b)  difference = Sub(of_a, of_b) })");
  for (int run = 0; run < 3; ++run) {
    const uf::Tensors outputs = model.Run({Vector({1, 2, 3}), Vector({4})});
    EXPECT_THAT(First(outputs), ElementsAre(1));
    EXPECT_THAT(outputs[1].Download<int64_t>(), ElementsAre(2));
    EXPECT_THAT(First(model.Run({Vector({1}), Vector({4, 5})})), ElementsAre(1, 4));
  }
}

TEST_P(SloppyInputs, UnrelatedExtentsNeedNoSecondPlan) {
  const auto model = Load(R"(g (float[N] keys, float[N] values, float[N] fresh) => (y) {
    k = Concat <axis = 0> (keys, fresh)  v = Concat <axis = 0> (values, fresh)  y = Mul(k, v) })");
  const uf_build_stats before = model.BuildStats();
  EXPECT_THAT(First(model.Run({Vector({1, 2}), Vector({3, 4}), Vector({5})})), ElementsAre(3, 8, 25));
  const uf_build_stats after = model.BuildStats();
  EXPECT_EQ(after.kernels_built + after.kernels_shared, before.kernels_built + before.kernels_shared);
}

TEST_P(SloppyInputs, AnExtentOfOneIsBroadcastWhateverItsName) {
  const auto model = Load("g (float[N] a, float[N] b) => (y, z) { y = Add(a, b)  z = Neg(b) }");
  for (int run = 0; run < 3; ++run) {
    const uf::Tensors outputs = model.Run({Vector({1, 2, 3}), Vector({10})});
    EXPECT_THAT(First(outputs), ElementsAre(11, 12, 13));
    EXPECT_THAT(outputs[1].Download<float>(), ElementsAre(-10));
    EXPECT_THAT(First(model.Run({Vector({1, 2}), Vector({3, 4})})), ElementsAre(4, 6));
  }
}

TEST_P(SloppyInputs, ABodyTellsApartExtentsWithOneName) {
  const auto model = Load(R"(g (bool c, float[N] a, float[N] b) => (y) {
    y = If(c) <then_branch = t () => (p) { p = Concat <axis = 0> (a, b) },
               else_branch = e () => (q) { n = Shape(b)  q = Cast <to = 1> (n) }> })");
  const auto run = [&](bool condition) {
    const auto flag = uf::Tensor::Zeros(UF_BOOL, {});
    flag.Upload<float>({condition ? 1.0F : 0.0F});
    return First(model.Run({flag, Vector({1, 2, 3}), Vector({4, 5})}));
  };
  EXPECT_THAT(run(true), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_THAT(run(false), ElementsAre(2));
}

TEST_P(SloppyInputs, OneElementIsAcceptedAsAScalarOrAsAVector) {
  const auto model = Load("g (float s, float[1] v) => (y, z) { y = Neg(s)  z = Neg(v) }");
  for (int run = 0; run < 3; ++run) {
    const uf::Tensors outputs = model.Run({Vector({2}), uf::Tensor::From<float>({}, {3})});
    EXPECT_THAT(outputs[0].dims(), ElementsAre());
    EXPECT_THAT(outputs[1].dims(), ElementsAre(1));
    EXPECT_THAT(First(outputs), ElementsAre(-2));
    EXPECT_THAT(outputs[1].Download<float>(), ElementsAre(-3));
  }
  EXPECT_THAT(ErrorOf([&] { model.Run({Vector({1, 2}), Vector({3})}); }), HasSubstr("\"s\" is float32[2]"));
}

}  // namespace
}  // namespace upflow::testing
