// The generic CPU kernels against the reference backend, on what ONNX's own cases leave out: symbolic extents, partial
// vectors, several threads, channels-last, fusion, special values and every target that this machine runs.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <random>
#include <upflow/upflow.hpp>

#include "tests/support/onnx_text.h"

namespace upflow {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

uf::Device Open(const char* name, const char* target = nullptr, uint32_t threads = 3) {
  const uf::Runtime runtime = uf::Runtime::Create({.threads = threads, .cache_dir = ""});
  return target != nullptr ? uf::Device::Open(runtime, name, {{"target", target}}) : uf::Device::Open(runtime, name);
}

uf::Model Load(const uf::Device& device, const std::string& text, uint32_t flags = UF_MODEL_NO_FALLBACK) {
  return uf::Model::FromMemory(device, testing::OnnxFromText(text), {.flags = flags});
}

// The name of an input says what it holds: i... indices, p... positive numbers, s... special values among others.
double Draw(const uf_port_info& port, std::mt19937& random) {
  constexpr double kSpecial[] = {0.0, -0.0, kInfinity, -kInfinity, NAN, 1e-30, -1e-6,
                                 0.5, 2.5,  -90,       448,        465, 7e4,   1e30};
  const bool is_float =
      port.dtype == UF_FLOAT32 || port.dtype == UF_FLOAT64 || port.dtype == UF_FLOAT16 || port.dtype == UF_BFLOAT16;
  if (port.dtype == UF_BOOL) return random() % 2;
  if (port.name[0] == 'i') return static_cast<int>(random() % 4) - 2;
  if (port.name[0] == 's' && is_float && random() % 2 == 0) return kSpecial[random() % std::size(kSpecial)];
  const double magnitude = is_float ? (1 + random() % 3000) / 1000.0 : 1 + random() % 100;
  return port.name[0] == 'p' || random() % 2 == 0 ? magnitude : -magnitude;
}

// `extents` are those of the symbols K, L, M and N.
uf::Tensors RandomInputs(const uf::Model& model, const uf::Dims& extents) {
  std::mt19937 random(7);
  uf::Tensors inputs;
  for (size_t index = 0; index < model.input_count(); ++index) {
    const uf_port_info port = model.Input(index);
    uf::Dims dims;
    size_t count = 1;
    for (int64_t axis = 0; axis < port.rank; ++axis) {
      count *= dims.emplace_back(port.dims[axis] >= 0 ? port.dims[axis] : extents[port.dim_names[axis][0] - 'K']);
    }
    std::vector<double> elements(count);
    for (double& element : elements) element = Draw(port, random);
    inputs.emplace_back(uf::Tensor::Zeros(port.dtype, dims)).Upload(elements);
  }
  return inputs;
}

void ExpectClose(const uf::Tensor& actual, const uf::Tensor& expected) {
  ASSERT_EQ(actual.dims(), expected.dims());
  const int32_t dtype = expected.Describe().dtype;
  const double tolerance = dtype == UF_FLOAT32    ? 1e-5
                           : dtype == UF_FLOAT16  ? 2e-3
                           : dtype == UF_BFLOAT16 ? 2e-2
                                                  : 1e-12;
  const std::vector<double> got = actual.Download<double>();
  const std::vector<double> wanted = expected.Download<double>();
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    ASSERT_TRUE(std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= tolerance * (1 + std::abs(wanted[i])))
        << "element " << i << " is " << got[i] << ", but should be " << wanted[i];
  }
}

// A model whose `x` is channels-last, because a convolution makes it. That one only copies its input.
std::string AfterConv(const std::string& inputs, const std::string& outputs, const std::string& constants,
                      const std::string& nodes) {
  return "g (float[K, 18, M, N] data" + inputs + ") => (" + outputs +
         ") <float[18, 1, 1, 1] ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}" + constants +
         "> { x = Conv <group = 18> (data, ones) " + nodes + " }";
}

std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

// NOLINTBEGIN(bugprone-suspicious-missing-comma): a model takes several lines.
std::vector<std::string> Models() {
  std::vector<std::string> models = {
      "g (float[K, M, N] x, float[N] row, float[M, 1] column, float[L] maybe_one) => (y) {"
      "  a = Add(x, row)  b = Sigmoid(a)  c = Mul(a, b)  d = Sub(c, column)  y = Mul(d, maybe_one) }",
      "g (float[M, N] x, bool[N] keep, int64[M, 1] n) => (y, z) {"
      "  f = Cast <to = 1> (n)  l = Less(x, f)  z = Xor(l, keep)  y = Where(z, x, f) }",
      "g (float[N] s, float[N] s2) => (a, b, c, d, e, f, g, h, i, j, k, l) {"
      "  a = Elu(s)  b = Softplus(s)  c = Max(s, s2)  d = Sign(s)  e = Round(s)  f = Sin(s)  g = Pow(s, s2)"
      "  h = Mod <fmod = 1> (s, s2)  i = IsInf <detect_positive = 0> (s)  j = HardSigmoid(s)  k = Celu(s)  l = Relu(s) "
      "}",
      "g (float[M, N] s) => (a, b, c, d, e, f, g) {"
      "  a = Cast <to = 17> (s)  b = Cast <to = 18, saturate = 0> (s)  c = Cast <to = 19, saturate = 0> (s)"
      "  d = Cast <to = 23> (s)  e = Cast <to = 3> (s)  f = Cast <to = 10> (c)  g = Cast <to = 11> (b) }",
      "g (int32[M, N] x, int32[N] y, int32[M, N] i) => (a, b, c, d) {"
      "  a = Div(x, y)  b = Mod(x, y)  c = Mod <fmod = 1> (x, y)  d = Pow(x, i) }",
      "g (float[K, M, N] x, float[K, M, N] r, float[N] w, float[N] b) => (y, mean, z, soft, logs) {"
      "  t = Add(x, r)  y, mean = LayerNormalization(t, w, b)  z = RMSNormalization(x, w)"
      "  soft = Softmax(x)  logs = LogSoftmax <axis = 1> (x) }",
      "g (float[4, M, N] x, int64[K, 2] i, int32[3, M, N] i2, float[M, 3] u, int64[K, 1] i3) => (a, b, c, d, e) {"
      "  a = Gather(x, i)  b = Gather <axis = 1> (u, i)  c = GatherElements(x, i2)  d = GatherND(x, i3)"
      "  e = ScatterElements <reduction = \"add\"> (x, i2, c) }",
      "g (float[K, M, N] s) => (a, b, c, d) <int64[2] axes = {0, 2}> {"
      "  a = ReduceMax(s, axes)  b = ArgMin <axis = 1, keepdims = 0> (s)  c = ArgMax <axis = 2, select_last_index = 1> "
      "(s)"
      "  d = Hardmax <axis = 1> (s) }",
      "g (float[K, M, N] x, float[M] p, int8[M] zero) => (q, y, d, step, offset) {"
      "  q = QuantizeLinear(x, p, zero)  y = DequantizeLinear(q, p, zero)  d, step, offset = DynamicQuantizeLinear(x) "
      "}",
      "g (uint8[K, M, 7] p, int8[7, N] w, uint8 p0, int8[N] zero, double[M, N] x, double[K, N] v) => (a, b, c) {"
      "  a = MatMulInteger(p, w, p0, zero)  b = Gemm <transB = 1, alpha = 0.5> (x, v)"
      "  c = Einsum <equation = \"mn,kn->km\"> (x, v) }",
      "g (uint8[K, 6, M, N] p, int8[4, 3, 3, 2] w, uint8 p0, int8[4] w0, int8[12, 1, 3, 3] depthwise, int32[12] bias) "
      "=> (a, b)"
      "  <float scale = {0.0625}, float coarse = {0.75}, int8 zero = {3}> {"
      "  a = ConvInteger <group = 2, pads = [2, 1, 1, 1], strides = [1, 2]> (p, w, p0, w0)"
      "  b = QLinearConv <group = 6, pads = [2, 2, 2, 2], dilations = [2, 1]> (p, scale, p0, depthwise, scale, zero, "
      "coarse, p0, bias) }",
      "g (float16[K, 2, M, N] x, float16[5, 2, 3, 3] w, float16[K, 2, L, N] keys) => (a, b, c) {"
      "  a = Conv <pads = [1, 1, 1, 1]> (x, w)  b = upflow.Attention <scale = 0.25> (x, keys, keys)"
      "  c = LpNormalization <axis = 2> (x) }",
      "g (float[K, M, N] x, float[K, M, N] s) => (a, b, c) <int64 axis = {1}> {"
      "  a = CumSum <reverse = 1, exclusive = 1> (x, axis)  b = LRN <size = 4, alpha = 0.5> (x)"
      "  c = MaxPool <kernel_shape = [3], pads = [1, 1]> (s) }",
      AfterConv(", float[18, 1, 1] gain", "y, z", ", int64[2] axes = {2, 3}",
                "m = ReduceMean(x, axes)  e = Sigmoid(m)  t = Mul(x, e)  y = Add(t, gain)"
                "z = ReduceSum <keepdims = 0> (x, axes)"),
      AfterConv("", "a, b, c", "",
                "a = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)"
                "b = AveragePool <kernel_shape = [3, 2], pads = [2, 1, 1, 1], strides = [2, 3], ceil_mode = 1, "
                "count_include_pad = 1> (x)"
                "c = Softmax <axis = 1> (x)"),
      AfterConv("", "a, b, c, d, e", ", int64[8] pads = {0, 1, 2, 0, 0, -1, 1, 3}, int64[2] sizes = {5, 13}",
                "a = Concat <axis = 1> (x, data)  b, c = Split <axis = 1> (x, sizes)"
                "d = Pad <mode = \"edge\"> (x, pads)  e = Transpose <perm = [0, 3, 1, 2]> (x)"),
      AfterConv("", "a, b", ", float[4] scales = {1, 1, 2, 1.5}",
                "a = Resize(x, , scales)  b = Resize <mode = \"cubic\"> (data, , scales)"),
      AfterConv(", float[18] w, float[18] p", "a, b, c", "",
                "a = InstanceNormalization(x, w, p)  b = GroupNormalization <num_groups = 3> (x, w, p)"
                "r = Relu(x)  c = BatchNormalization(r, w, p, w, p)"),
  };
  for (const char* type : {"float", "float16", "int8", "int64"}) {
    models.push_back(
        Replaced("g (TYPE[K, M, N] x, TYPE[N] y) => (a, b, c, d, e)"
                 "  <int64[1] from = {-1}, int64[1] to = {-99}, int64[1] last = {2}, int64[1] step = {-2}, int64[3] "
                 "times = {2, 1, 3}> {"
                 "  a = Transpose <perm = [2, 0, 1]> (x)  b = Slice(x, from, to, last, step)  c = Tile(x, times)"
                 "  t = Mul(x, y)  d = Trilu(t)  e = ReduceMin(x, last) }",
                 "TYPE", type));
    models.push_back(
        Replaced("g (TYPE[K, M, N] s) => (a, b, c, d) <int64[1] one = {1}, int64[1] eight = {8}> {"
                 "  n = Shape <start = 2> (s)  part = Div(n, eight)  k = Add(part, one)  a, b = TopK(s, k)"
                 "  c, d = TopK <axis = 1, largest = 0> (s, one) }",
                 "TYPE", type));
  }
  return models;
}
// NOLINTEND(bugprone-suspicious-missing-comma)

class EachTarget : public ::testing::TestWithParam<const char*> {};

TEST_P(EachTarget, AgreesWithTheReferenceAtEveryShapeAndCompilesOnce) {
  uf::Device cpu;
  try {
    cpu = Open("cpu", GetParam());
  } catch (const uf::Error& error) {
    GTEST_SKIP() << error.what();
  }
  const uf::Device reference = Open("reference");
  for (const std::string& text : Models()) {
    SCOPED_TRACE(text);
    const uf::Model model = Load(cpu, text);
    const uf::Model oracle = Load(reference, text, UF_MODEL_NO_OPTIMIZE);
    const uint64_t built = model.BuildStats().kernels_built;
    for (const uf::Dims& extents : {uf::Dims{1, 1, 1, 1}, {2, 5, 3, 5}, {1, 1, 9, 16}, {3, 71, 37, 71}}) {
      SCOPED_TRACE(::testing::PrintToString(extents));
      const uf::Tensors inputs = RandomInputs(model, extents);
      const uf::Tensors actual = model.Run(inputs);
      const uf::Tensors expected = oracle.Run(inputs);
      for (size_t i = 0; i < actual.size(); ++i) {
        SCOPED_TRACE(model.Output(i).name);
        ExpectClose(actual[i], expected[i]);
      }
    }
    EXPECT_EQ(model.BuildStats().kernels_built, built);
  }
}

INSTANTIATE_TEST_SUITE_P(CpuKernels, EachTarget, ::testing::Values("avx512", "avx2", "baseline", "neon"),
                         [](const auto& info) { return std::string(info.param); });

TEST(CpuKernels, ResultsDoNotDependOnTheThreadCount) {
  const std::string text =
      "g (float[M, N] x) => (a, b, c) <int64[1] down = {0}> { a = ReduceSum(x, down)  b = Softmax(x)  c = Tanh(x) }";
  const uf::Model alone = Load(Open("cpu", nullptr, 1), text);
  const uf::Model shared = Load(Open("cpu", nullptr, 5), text);
  const uf::Tensors inputs = RandomInputs(alone, {0, 0, 301, 1003});
  const uf::Tensors expected = alone.Run(inputs);
  const uf::Tensors actual = shared.Run(inputs);
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(actual[i].Download<float>() == expected[i].Download<float>()) << i;
  }
}

TEST(CpuKernels, ChannelsLastFlowsThroughABlockWithoutConversions) {
  const uf::Model model =
      Load(Open("cpu"), AfterConv("", "y", ", float[4] scales = {1, 1, 2, 2}",
                                  "p = MaxPool <kernel_shape = [2, 2]> (x)  m = GlobalAveragePool(p)"
                                  "e = Mul(p, m)  c = Concat <axis = 1> (e, p)  r = Resize(c, , scales)"
                                  "y = GlobalMaxPool(r)"));
  const std::string plan = model.Describe();
  EXPECT_THAT(plan.substr(plan.find("Conv")), Not(HasSubstr("Identity")));
}

TEST(CpuKernels, AnIndexOutOfRangeIsAnErrorThatShowsItAndTheRange) {
  const uf::Model model = Load(Open("cpu"), "g (float[3] x, int64[N] i) => (y) { y = Gather(x, i) }");
  const auto run = [&](int64_t index) {
    std::vector<int64_t> indices(100'000);
    indices[77'777] = index;
    return model.Run({uf::Tensor::From<float>({3}, {1, 2, 3}), uf::Tensor::From({100'000}, indices)})[0]
        .Download<float>();
  };
  for (const int64_t index : {int64_t{3}, int64_t{-4}, INT64_MIN, INT64_MAX}) {
    EXPECT_THAT([&] { run(index); },
                ThrowsMessage<uf::Error>(
                    HasSubstr(std::to_string(index) + ", but the axis that it selects from accepts -3 to 2")));
  }
  EXPECT_EQ(run(-1)[77'777], 3);
}

TEST(CpuKernels, ASequenceLengthOutOfRangeIsAnError) {
  const uf::Model model = Load(Open("cpu"), "g (float[1, 1, 1] x, int32[1] n) => (y) { y = RNN(x, x, x, , n) }");
  const uf::Tensors inputs = {uf::Tensor::From<float>({1, 1, 1}, {1}), uf::Tensor::From<int32_t>({1}, {2})};
  EXPECT_THAT([&] { model.Run(inputs); }, ThrowsMessage<uf::Error>(HasSubstr("is 2, but must be 0 to 1")));
}

TEST(CpuKernels, IntegerDivisionReportsZeroAndWrapsAround) {
  const uf::Model model = Load(Open("cpu"), "g (int32[1] x, int32[1] y) => (z) { z = Div(x, y) }");
  const auto divide = [&](int32_t x, int32_t y) {
    return model.Run({uf::Tensor::From<int32_t>({1}, {x}), uf::Tensor::From<int32_t>({1}, {y})})[0]
        .Download<int32_t>()[0];
  };
  EXPECT_THAT([&] { divide(1, 0); }, ThrowsMessage<uf::Error>(HasSubstr("division by zero")));
  EXPECT_EQ(divide(INT32_MIN, -1), INT32_MIN);
}

TEST(CpuKernels, UpdateOneTensorThatIsGivenAsInputAndOutput) {
  const uf::Model model = Load(Open("cpu"),
                               R"(<ir_version: 10, opset_import: ["" : 24]>
      g (float[1, 3] past, float[1, 1] token, int64[1] at) => (present, twice) {
        present = TensorScatter <axis = 1> (past, token, at)  twice = Add(token, token) })");
  const uf::Tensor cache = uf::Tensor::From({1, 3}, std::vector<float>{1, 2, 3});
  const uf::Tensors inputs = {cache, uf::Tensor::From({1, 1}, std::vector<float>{7}),
                              uf::Tensor::From({1}, std::vector<int64_t>{1})};
  EXPECT_THAT(model.RunInto(inputs, {cache, {}})[1].Download<float>(), ::testing::ElementsAre(14));
  EXPECT_THAT(cache.Download<float>(), ::testing::ElementsAre(1, 7, 3));
  EXPECT_THAT([&] { model.RunInto(inputs, {cache}); }, ThrowsMessage<uf::Error>(HasSubstr("each output")));
}

}  // namespace
}  // namespace upflow
