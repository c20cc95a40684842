// The groups that become one operator, and near misses. On the reference backend each is decomposed again, which must
// give the results of the plain graph.

#include <gmock/gmock.h>

#include <random>
#include <string>
#include <vector>

#include "graph/onnx/loader.h"
#include "graph/passes/simplify.h"
#include "tests/support/onnx_text.h"
#include "tests/support/status_matchers.h"
#include "upflow/upflow.hpp"

namespace upflow {
namespace {

struct Case {
  const char* name;
  const char* ops;  // What must remain.
  const char* outputs;
  const char* nodes;
};

// `a` is the input as a quantised image, `m` the same as a matrix, and `da` and `dm` are their real numbers.
constexpr const char* kModel = R"(g (float[1, 2, 2, 2] x) => ({})
  <float s = {{0.02}}, uint8 z = {{121}}, float t = {{0.0313}}, int8 zero = {{0}}, float[2] each = {{0.011, 0.023}},
   int8[2] zeros = {{0, 3}}, int8[2, 2, 1, 1] filters = {{9, -70, 33, 41}}, int8[2, 2] w = {{9, -70, 33, 41}},
   float[2] row = {{0.5, -1}}, int32[2] sums = {{700, -90}}, int64[2] rows = {{4, 2}}, int64[3] picks = {{1, 0, -1}},
   float[4] twice = {{1, 1, 2, 2}}> {{
  a = QuantizeLinear(x, s, z)  m = Reshape(a, rows)  da = DequantizeLinear(a, s, z)  dm = DequantizeLinear(m, s, z)
  {} }})";

constexpr Case kCases[] = {
    {"Conv", "QuantizedConv", "y",
     "f = DequantizeLinear<axis = 0>(filters, each, zeros)  c = Conv(da, f, row)  y = QuantizeLinear(c, t, z)"},
    {"ConvWhoseRealResultIsRead", "QuantizedConv QuantizeLinear", "c, y",
     "f = DequantizeLinear(filters, s)  c = Conv(da, f)  y = QuantizeLinear(c, t, z)"},
    {"ConvWithScalesAlongItsInputs", "DequantizeLinear DequantizeLinear Conv", "y",
     "f = DequantizeLinear<axis = 1>(filters, each, zeros)  y = Conv(da, f)"},
    {"QLinearConv", "QuantizedConv", "y", "y = QLinearConv(a, s, z, filters, each, zeros, t, z, sums)"},
    {"MatMul", "QuantizedMatMul", "y",
     "b = DequantizeLinear(w, each, zeros)  p = MatMul(dm, b)  y = QuantizeLinear(p, t, z)"},
    {"MatMulWithScalesAlongItsSum", "DequantizeLinear DequantizeLinear MatMul", "y",
     "b = DequantizeLinear<axis = 0>(w, each, zeros)  y = MatMul(dm, b)"},
    {"Gemm", "Transpose QuantizedMatMul", "y",
     "b = DequantizeLinear<axis = 0>(w, each, zeros)  y = Gemm<transB = 1>(dm, b, row)"},
    {"ScaledGemm", "DequantizeLinear DequantizeLinear Gemm", "y",
     "b = DequantizeLinear(w, s)  y = Gemm<alpha = 2.0>(dm, b)"},
    {"QLinearMatMul", "QuantizedMatMul", "y", "y = QLinearMatMul(m, s, z, w, each, zeros, t, z)"},
    {"QLinearMatMulOfTwoActivations", "QuantizedMatMul", "y", "y = QLinearMatMul(a, s, z, a, s, z, t, z)"},
    {"ScaledIntegerProduct", "QuantizedMatMul", "y",
     "p = MatMulInteger(m, w, z, zeros)  c = Cast<to = 1>(p)  k = Mul(s, each)  y = Mul(c, k)"},
    {"Add", "QuantizedAdd", "y", "b = DequantizeLinear(w, t)  c = Add(da, b)  y = QuantizeLinear(c, t, z)"},
    {"AddOfAFloat", "DequantizeLinear Add QuantizeLinear", "y", "c = Add(da, x)  y = QuantizeLinear(c, t, z)"},
    {"Mul", "QuantizedMul", "y", "c = Mul(da, da)  y = QuantizeLinear(c, t, zero)"},
    {"AveragePool", "QuantizedPool", "y", "c = AveragePool<kernel_shape = [2, 1]>(da)  y = QuantizeLinear(c, t, z)"},
    {"MaxPool", "QuantizedPool", "y", "c = MaxPool<kernel_shape = [2, 1]>(da)  y = QuantizeLinear(c, t, z)"},
    {"PoolWithAScaleForEachChannel", "DequantizeLinear GlobalAveragePool QuantizeLinear", "y",
     "c = GlobalAveragePool(da)  y = QuantizeLinear(c, each, zeros)"},
    {"Concat", "QuantizedConcat", "y",
     "b = DequantizeLinear(w, t, zero)  c = Concat<axis = 0>(dm, b)  y = QuantizeLinear(c, t, z)"},
    {"Resize", "QuantizedResize", "y", R"(c = Resize<mode = "linear">(da, , twice)  y = QuantizeLinear(c, t, z))"},
    {"TransposedBetweenConversions", "Transpose", "y", "c = Transpose(dm)  y = QuantizeLinear(c, s, z)"},
    {"TransposedAndScaled", "DequantizeLinear Mul QuantizeLinear Transpose", "y",
     "c = Transpose(dm)  k = Mul(c, t)  y = QuantizeLinear(k, s, z)"},
    {"TransposedRealsThatAreRead", "DequantizeLinear Transpose QuantizeLinear", "c, y",
     "c = Transpose(dm)  y = QuantizeLinear(c, s, z)"},
    {"Split", "Split DequantizeLinear QuantizeLinear", "y, k",
     "b, c = Split<num_outputs = 2>(dm)  y = QuantizeLinear(b, s, z)  k = QuantizeLinear(c, t, z)"},
    {"GatherOfAConvertedTable", "QuantizedGather", "y", "b = DequantizeLinear(w, t)  y = Gather<axis = 1>(b, picks)"},
    {"ConvertedGather", "QuantizedGather", "y", "b = Gather(w, picks)  y = DequantizeLinear(b, t, zero)"},
    {"ResidualLayerNorm", "Relu ResidualNorm", "y", "r = Relu(x)  c = Add(x, r)  y = LayerNormalization(c, each, row)"},
    {"ResidualThatIsReadBeforeItsNorm", "Relu ResidualNorm Neg Mul", "y",
     "r = Relu(x)  c = Add(x, r)  n = Neg(c)  k = RMSNormalization(c, row)  y = Mul(n, k)"},
    {"BiasBeforeANorm", "Add RMSNormalization", "y", "c = Add(x, row)  y = RMSNormalization(c, row)"},
    {"ResidualNormOverTwoAxes", "Relu Add RMSNormalization", "y",
     "r = Relu(x)  c = Add(x, r)  y = RMSNormalization<axis = 2>(c, row)"},
};

// The operators after the nodes that all cases begin with.
std::string OwnOpsOf(const Graph& graph) {
  std::vector<std::string> ops;
  for (const Node& node : graph.nodes) {
    const std::string& result = graph.values[node.outputs[0]].name;
    if (result != "a" && result != "m") ops.push_back(node.op);
  }
  return Joined(ops, " ");
}

std::vector<std::vector<float>> ResultsOf(const std::string& bytes, uint32_t flags) {
  const uf::Device device = uf::Device::Open(uf::Runtime::Create({.threads = 1, .cache_dir = ""}), "reference");
  std::mt19937 random(1);
  std::vector<float> elements(8);
  for (float& element : elements) element = std::uniform_real_distribution<float>(-2, 2)(random);
  uf::Tensor input = uf::Tensor::Zeros(UF_FLOAT32, {1, 2, 2, 2});
  input.Upload(elements);
  std::vector<std::vector<float>> results;
  for (const uf::Tensor& output : uf::Model::FromMemory(device, bytes, {.flags = flags}).Run({input})) {
    if (output.Describe().dtype == UF_FLOAT32) {
      results.push_back(output.Download<float>());
    } else if (output.Describe().dtype == UF_UINT8) {
      const std::vector<uint8_t> integers = output.Download<uint8_t>();
      results.emplace_back(integers.begin(), integers.end());
    } else {
      const std::vector<int8_t> integers = output.Download<int8_t>();
      results.emplace_back(integers.begin(), integers.end());
    }
  }
  return results;
}

class Groups : public ::testing::TestWithParam<Case> {};

TEST_P(Groups, BecomeTheExpectedOperatorsWithTheSameResults) {
  const std::string model =
      testing::OnnxFromText(fmt::format(fmt::runtime(kModel), GetParam().outputs, GetParam().nodes));
  ASSERT_OK_AND_ASSIGN(Graph graph, LoadOnnxBytes(std::as_bytes(std::span(model))));
  const auto fold_nothing = [](const Node& node, std::span<const Tensor* const>) -> Result<std::vector<Tensor>> {
    return Unsupported("{}", node);
  };
  ASSERT_OK(Simplify(graph, fold_nothing));
  EXPECT_EQ(OwnOpsOf(graph), GetParam().ops);

  const auto expected = ResultsOf(model, UF_MODEL_NO_OPTIMIZE);
  const auto found = ResultsOf(model, 0);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_THAT(found[i], ::testing::Pointwise(::testing::FloatNear(2e-6F), expected[i]));
  }
}

INSTANTIATE_TEST_SUITE_P(Raise, Groups, ::testing::ValuesIn(kCases),
                         [](const ::testing::TestParamInfo<Case>& test) { return test.param.name; });

}  // namespace
}  // namespace upflow
