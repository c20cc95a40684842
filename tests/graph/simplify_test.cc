#include "graph/passes/simplify.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "graph/onnx/loader.h"
#include "tests/support/onnx_text.h"
#include "tests/support/status_matchers.h"
#include "upflow/upflow.hpp"

namespace upflow {
namespace {

// Knows only Neg, so that most constants stay as they are written.
Result<std::vector<Tensor>> Negate(const Node& node, std::span<const Tensor* const> inputs) {
  if (!node.Is("Neg")) return Unsupported("{}", node);
  UF_ASSIGN_OR_RETURN(const Tensor result, inputs[0]->Clone());
  for (int64_t i = 0; i < result.count(); ++i)
    StoreDouble(result.dtype(), result.mutable_data(), i, -result.DoubleAt(i));
  return std::vector{result};
}

Result<Graph> Simplified(const std::string& model, const Evaluator& evaluate = Negate) {
  UF_ASSIGN_OR_RETURN(Graph graph, LoadOnnxBytes(std::as_bytes(std::span(model))));
  UF_RETURN_IF_ERROR(Simplify(graph, evaluate));
  return graph;
}

std::string OpsOf(const Graph& graph) {
  std::vector<std::string> ops;
  ops.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) ops.push_back(node.op);
  return Joined(ops, " ");
}

// Runs a model on the reference backend, with seeded inputs in which each varying extent is 3.
uf::Tensors RunModel(const std::string& bytes, uint32_t flags) {
  const uf::Device device = uf::Device::Open(uf::Runtime::Create({.threads = 1, .cache_dir = ""}), "reference");
  const uf::Model model = uf::Model::FromMemory(device, bytes, {.flags = flags});
  std::mt19937 random(1);
  uf::Tensors inputs;
  for (size_t i = 0; i < model.input_count(); ++i) {
    const uf_port_info port = model.Input(i);
    uf::Dims dims(port.dims, port.dims + port.rank);
    std::ranges::replace(dims, -1, 3);
    std::vector<float> elements(CountOf(dims));
    for (float& element : elements) {
      element = port.dtype == UF_BOOL ? random() % 2 : std::uniform_real_distribution<float>(-2, 2)(random);
    }
    inputs.emplace_back(uf::Tensor::Zeros(port.dtype, dims)).Upload(elements);
  }
  return model.Run(inputs);
}

struct Case {
  const char* name;
  const char* ops;  // What must remain.
  std::string model;
};

// An initialiser with small, uneven numbers.
std::string Weights(std::string_view name, const Extents& dims) {
  std::vector<double> numbers(CountOf(dims));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = (double(i * i % 61) - 30) / 256;
  return fmt::format("float[{}] {} = {{{}}}", Joined(dims, ", "), name, Joined(numbers, ", "));
}

// The start of a model's initialisers, for a pointwise Conv of 24 filters.
std::string Pointwise(int64_t channels) {
  return fmt::format("<{}, {}, ", Weights("w", {24, channels, 1, 1}), Weights("b", {24}));
}

const Case kCases[] = {
    {"DeadAndRepeatedNodes", "Relu Add", R"(g (float[2] x) => (y) {
       dead = Exp(x)  a = Relu(x)  same = Identity(x)  b = Relu(same)  y = Add(a, b) })"},
    {"AttributesTellNodesApart", "Softmax Softmax Add", R"(g (float[2, 2] x) => (y) {
       a = Softmax<axis = 0>(x)  b = Softmax<axis = 1>(x)  y = Add(a, b) })"},
    {"Constants", "Add", "g (float[2] x) => (y) <float[2] c = {1, 2}> { a = Neg(c)  y = Add(x, a) }"},
    {"ADefaultIsNoConstant", "Neg Mul", "g (float[2] x, float c = {-1}) => (y) { a = Neg(c)  y = Mul(x, a) }"},
    {"AnEinsumOfMatrices", "Transpose MatMul", R"(g (float[N, 3, 4] a, float[N, 5, 4] b) => (y) {
       y = Einsum<equation = "nij,nkj->nik">(a, b) })"},
    {"AnEinsumThatMayBroadcastItsSum", "Einsum", R"(g (float[2, J] a, float[K, 5] b) => (y) {
       y = Einsum<equation = "ij,jk->ik">(a, b) })"},
    {"NoOps", "Relu",
     R"(g (float[N, 2] x) => (y) <float one = {1}, int64[1] zero = {0}, int64[1] end = {9223372036854775807}> {
       a = Mul(one, x)  b = Cast<to = 1>(a)  c, mask = Dropout(b)  d = Slice(c, zero, end)  y = Relu(d) })"},
    {"OnesThatBroadcast", "Mul", "g (float[1] x) => (y) <float[2] ones = {1, 1}> { y = Mul(x, ones) }"},
    {"AReversalKeepsItsShape", "Slice",
     R"(g (float[4] x) => (y) <int64[1] last = {-1}, int64[1] far = {-9}, int64[1] zero = {0}> {
       y = Slice(x, last, far, zero, last) })"},
    {"ShapeArithmetic", "Relu Dims Reshape",
     R"(g (float[N, M, 4] x) => (y) <int64[1] zero = {0}, int64[1] two = {2}, int64[1] rest = {-1}> {
       a = Relu(x)  s = Shape(a)  n = Gather(s, zero)  m = Mul(n, two)  t = Concat<axis = 0>(m, rest)  y = Reshape(a, t) })"},
    {"ShapeOfDataDependentValue", "NonZero Dims", R"(g (bool[5] x) => (y) {
       a = NonZero(x)  b = Neg(a)  y = Shape(b) })"},
    {"ViewChain", "Reshape", R"(g (float[2, 6] x) => (y) <int64[1] zero = {0}, int64[2] to = {4, 3}> {
       a = Unsqueeze(x, zero)  b = Transpose<perm = [1, 0, 2]>(a)  y = Reshape(b, to) })"},
    {"TransposeChain", "Transpose", R"(g (float[2, 3, 4] x) => (y) {
       a = Transpose<perm = [1, 2, 0]>(x)  y = Transpose<perm = [0, 2, 1]>(a) })"},
    {"ReshapesThatReallyRegroup", "Reshape Transpose Reshape",
     R"(g (float[2, 3, 4, 4] x) => (y) <int64[3] m = {6, 2, 8}, int64[4] s = {2, 3, 4, 4}> {
       a = Reshape(x, m)  b = Transpose<perm = [0, 2, 1]>(a)  y = Reshape(b, s) })"},
    {"TransposesBeforeGemm", "Gemm", R"(g (float[3, 3] a, float[3, 3] b) => (y) {
       at = Transpose<perm = [0, 1]>(a)  bt = Transpose(b)  y = Gemm<transB = 1>(at, bt) })"},
    {"FlattenedGemm", "MatMul Add",
     R"(g (float[N, 2, 3] x, float[3, 4] w, float[4] b) => (y) <int64[2] m = {-1, 3}, int64[3] s = {-1, 2, 4}> {
       rows = Reshape(x, m)  p = Gemm(rows, w, b)  y = Reshape(p, s) })"},
    {"PartsOfOneProjection", "MatMul Add Dims Reshape Transpose MatMul Add Reshape Transpose",
     R"(g (float[N, 2] x) => (y, z) <float[2, 8] w = {1, 2, 3, 4, 5, 6, 7, 8, 8, 6, 4, 2, 7, 5, 3, 1},
         float[8] b = {1, 2, 3, 4, 5, 6, 7, 8}, int64[4] s = {-1, 2, 2, 2}, int64[1] zero = {0}, int64[1] one = {1},
         int64 last = {1}> {
       p = MatMul(x, w)  a = Add(b, p)  r = Reshape(a, s)  t = Transpose<perm = [2, 1, 0, 3]>(r)
       c = Slice(t, zero, one, zero)  y = Squeeze(c, zero)  z = Gather(t, last) })"},
    {"SplitOfOneProjection", "MatMul Reshape Transpose",
     R"(g (float[3, 1] x) => (y) <float[1, 8] w = {1, 2, 3, 4, 5, 6, 7, 8}, int64[4] s = {3, 2, 2, 2}, int64[1] zero = {0}> {
       p = MatMul(x, w)  r = Reshape(p, s)  t = Transpose<perm = [1, 2, 0, 3]>(r)
       c, d = Split<num_outputs = 2>(t)  y = Squeeze(d, zero) })"},
    {"APartOfTheRowsIsNoProjection", "MatMul Reshape Transpose Gather",
     R"(g (float[2, 1] x) => (y) <float[1, 4] w = {1, 2, 3, 4}, int64[3] s = {2, 2, 2}, int64 last = {1}> {
       p = MatMul(x, w)  r = Reshape(p, s)  t = Transpose<perm = [0, 2, 1]>(r)  y = Gather(t, last) })"},
    {"ATiledFactor", "Reshape Transpose MatMul Reshape",
     R"(g (float[6, 2, 4] x, float[3, 5, 4] w) => (y) <int64[3] r = {2, 1, 1}> {
       c = Tile(w, r)  t = Transpose<perm = [0, 2, 1]>(c)  y = MatMul(x, t) })"},
    {"AMaskForEachWindow", "Expand Reshape Add Softmax",
     R"(g (float[6, 2, 4, 4] x, float[1, 3, 1, 4, 4] m) => (y) <int64[5] s = {2, 3, 2, 4, 4}, int64[4] t = {6, 2, 4, 4}> {
       a = Reshape(x, s)  b = Add(a, m)  c = Reshape(b, t)  y = Softmax(c) })"},
    {"BatchNormOnSharedWeights", "Conv Conv", R"(g (float[1, 1, 4] x) => (y, z)
         <float[2, 1, 2] w = {1, 2, 3, 4}, float[2] p = {2, 3}, float[2] q = {0.5, 4}, float[2, 1] k = {3, 5}> {
       a = Conv(x, w, q)  b = BatchNormalization(a, p, q, p, q)  c = Mul(b, k)  y = Add(k, c)  z = Conv(x, w) })"},
    {"ScaleAlongAnotherAxis", "Conv Mul",
     R"(g (float[1, 1, 3] x) => (y) <float[2, 1, 2] w = {1, 2, 3, 4}, float[2] k = {3, 5}> {
       a = Conv(x, w)  y = Mul(a, k) })"},
    {"ZeroPadIntoConvOnly", "Pad Conv MaxPool",
     R"(g (float[1, 1, 4] x, float[2, 1, 2] w) => (y, z) <int64[6] p = {0, 0, 1, 0, 0, 2}> {
       a = Pad(x, p)  y = Conv<pads = [1, 0]>(a, w)  z = MaxPool<kernel_shape = [2]>(a) })"},
    {"OtherPadStays", "Pad Conv",
     R"(g (float[1, 1, 4] x, float[2, 1, 2] w) => (y) <int64[6] p = {0, 0, 1, 0, 0, 2}, float v = {1}> {
       a = Pad(x, p, v)  y = Conv(a, w) })"},
    {"MixBeforeEnlarging", "Conv Resize Concat Conv Add",
     "g (float[N, 64, 3, 2] x, float[N, 3, 6, 4] f) => (y) " + Pointwise(70) + R"(float[4] k = {1, 1, 2, 2}> {
       r = Resize<mode = "linear">(x, , k)  c = Concat<axis = 1>(f, r, f)  y = Conv(c, w, b) })"},
    {"OnlyCoarseMapsWithSizes", "Conv Resize Conv Resize Add",
     "g (float[2, 64, 2, 3] x, float[2, 64, 1, 2] z) => (y) " + Pointwise(128) +
         R"(int64[4] s = {2, 64, 5, 7}, int64[2] t = {5, 7}> {
       p = Resize<mode = "cubic">(x, , , s)  q = Resize<axes = [2, -1]>(z, , , t)  c = Concat<axis = 1>(p, q)  y = Conv(c, w, b) })"},
    {"ResampledChannelsStay", "Resize Conv",
     "g (float[1, 64, 2, 2] x) => (y) " + Pointwise(64) + R"(float[4] k = {1, 1.01, 2, 2}> {
       r = Resize<mode = "linear">(x, , k)  y = Conv(r, w, b) })"},
    {"ResizeThatCopies", "Resize", R"(g (float[1, 4] x) => (y) <int64[2] s = {1, 4}, float[2] k = {1, 1.2}> {
       r = Resize<mode = "linear">(x, , , s)  y = Resize<mode = "linear">(r, , k) })"},
    {"LinearLayerAndPointwiseConv", "MatMul Add Transpose Reshape",
     "g (float[2, 6, 5] x) => (y) " + Pointwise(8) + Weights("m", {5, 8}) + ", " + Weights("a", {8}) +
         R"(, int64[4] s = {2, 8, 2, 3}> {
       p = MatMul(x, m)  q = Add(a, p)  t = Transpose<perm = [0, 2, 1]>(q)  r = Reshape(t, s)  y = Conv(r, w, b) })"},
    {"ABottleneckStays", "MatMul Transpose Conv",
     "g (float[1, 2, 3, 9] x) => (y) " + Pointwise(2) + Weights("m", {9, 2}) + R"(> {
       p = MatMul(x, m)  t = Transpose<perm = [0, 3, 1, 2]>(p)  y = Conv(t, w, b) })"},
    {"LayerNorm", "LayerNormalization", R"(<ir_version: 7, opset_import: ["" : 11]>
       g (float[N, 4] x, float[4] w, float[4] b) => (y) <float two = {2}, float eps = {0.01}> {
       m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)  s = Pow(d, two)  v = ReduceMean<axes = [1]>(s)
       e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)  k = Mul(w, n)  y = Add(k, b) })"},
    {"RmsNormAndResidual", "RMSNormalization Add",
     R"(g (float[N, 4] x, float[4] w) => (y) <int64[1] last = {-1}, float eps = {0.01}> {
       s = Mul(x, x)  v = ReduceMean(s, last)  e = Add(eps, v)  r = Sqrt(e)  i = Reciprocal(r)
       n = Mul(x, i)  k = Mul(n, w)  y = Add(k, x) })"},
    {"NormOverALeadingAxis", "Mul ReduceMean Add Sqrt Div",
     R"(g (float[4, 4] x) => (y) <int64[1] first = {0}, float eps = {0.01}> {
       s = Mul(x, x)  v = ReduceMean(s, first)  e = Add(v, eps)  r = Sqrt(e)  y = Div(x, r) })"},
    {"ErfGelu", "Gelu", R"(g (float[8] x) => (y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
       a = Div(x, root)  e = Erf(a)  s = Add(e, one)  p = Mul(x, s)  y = Mul(p, half) })"},
    {"TanhGelu", "Gelu",
     R"(g (float[8] x) => (y) <float k = {0.044715}, float c = {0.7978846}, float one = {1}, float half = {0.5}, float three = {3}> {
       h = Mul(x, half)  p = Pow(x, three)  q = Mul(p, k)  u = Add(x, q)  a = Mul(u, c)  t = Tanh(a)
       s = Add(t, one)  y = Mul(h, s) })"},
    {"NearlyGelu", "Div Erf Add Mul Mul",
     R"(g (float[8] x) => (y) <float root = {1.41}, float one = {1}, float half = {0.5}> {
       a = Div(x, root)  e = Erf(a)  s = Add(e, one)  p = Mul(x, s)  y = Mul(p, half) })"},
    {"TorchScriptAttention", "Attention",
     R"(g (float[B, S, 2, 4] q, float[B, T, 2, 4] k, float[B, T, 2, 5] v, float[B, 1, 1, T] mask) => (y) <float two = {2}> {
       qt = Transpose<perm = [0, 2, 1, 3]>(q)  kt = Transpose<perm = [0, 2, 3, 1]>(k)
       vt = Transpose<perm = [0, 2, 1, 3]>(v)  s = MatMul(qt, kt)  d = Div(s, two)  m = Add(d, mask)
       p = Softmax<axis = 3>(m)  o = MatMul(p, vt)  y = Transpose<perm = [0, 2, 1, 3]>(o) })"},
    {"DynamoAttention", "Where Attention",
     R"(g (float[2, 2, 3, 4] q, float[2, 2, 2, 4] k, float[2, 2, 2, 4] v, bool[2, 1, 3, 2] keep) => (y)
         <float c = {0.7}, float zero = {0}, float never = {-inf}, int64[3] merged = {-1, 2, 4}, int64[4] split = {2, 2, 4, 2}> {
       k3 = Reshape(k, merged)  t3 = Transpose<perm = [0, 2, 1]>(k3)  kt = Reshape(t3, split)
       qs = Mul(q, c)  ks = Mul(kt, c)  mask = Where(keep, zero, never)  s = MatMul(qs, ks)  m = Add(s, mask)
       p = Softmax(m)  bad = IsNaN(p)  r = Where(bad, zero, p)  y = MatMul(r, v) })"},
    {"Rank3AttentionWithSelection", "Reshape Reshape Reshape Attention Squeeze",
     R"(g (float[2, 3, 4] q, float[2, 5, 4] k, float[2, 5, 4] v, bool[3, 5] keep) => (y) <float low = {-3.4e38}> {
       kt = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, kt)  m = Where(keep, s, low)  p = Softmax(m)  y = MatMul(p, v) })"},
    {"ProbabilitiesAreAnOutput", "MatMul Softmax MatMul", R"(g (float[1, 2, 3, 3] q, float[1, 2, 3, 3] k) => (y, p) {
       s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, q) })"},
    {"SoftmaxOverQueries", "MatMul Softmax MatMul", R"(g (float[1, 2, 3, 3] q, float[1, 2, 3, 3] k) => (y) {
       s = MatMul(q, k)  p = Softmax<axis = 2>(s)  y = MatMul(p, q) })"},
    {"MaskWidensTheBatch", "Transpose Dims Expand Attention",
     R"(g (float[1, 2, 3, 3] q, float[B, 1, 1, 3] mask) => (y) {
       s = MatMul(q, q)  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, q) })"},
    {"MaskFromOneRow", "Where Attention", R"(g (float[1, 2, S, 4] q, bool[1, 1, 1, S] keep) => (y)
         <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[3] axes = {0, 1, 3}, float open = {0}, float shut = {-9}> {
       shape = Shape(q)  n = Gather(shape, two)  at = Range(zero, n, one)  rows = Unsqueeze(at, axes)
       all = GreaterOrEqual(rows, zero)  both = And(all, keep)  mask = Where(both, open, shut)
       kt = Transpose<perm = [0, 1, 3, 2]>(q)  s = MatMul(q, kt)  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, q) })"},
    {"RowsThatAreZeroed", "Attention Where",
     R"(g (float[1, 2, 3, 4] q, float[3, 3] mask, bool[3, 1] empty) => (y) <float zero = {0}> {
       kt = Transpose<perm = [0, 1, 3, 2]>(q)  s = MatMul(q, kt)  m = Add(s, mask)  p = Softmax(m)
       r = Where(empty, zero, p)  y = MatMul(r, q) })"},
    {"CachesWithLengthsNamedApart", "Reshape Attention",
     R"(g (float[1, 8] x, float[1, 2, K, 4] k, float[1, 2, V, 4] v, float[M] mask) => (y)
         <float c = {0.5}, int64[4] heads = {1, 2, 1, 4}> {
       xs = Mul(x, c)  q = Reshape(xs, heads)  kt = Transpose<perm = [0, 1, 3, 2]>(k)
       s = MatMul(q, kt)  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, v) })"},
    {"BiasAndMask", "Add Attention", R"(g (float[1, 2, 3, 4] q, float[2, 3, 3] bias, float[3] mask) => (y) {
       kt = Transpose<perm = [0, 1, 3, 2]>(q)  s = MatMul(q, kt)  b = Add(bias, s)  m = Add(b, mask)
       p = Softmax(m)  y = MatMul(p, q) })"},
    {"DecidedBranch", "Exp", R"(g (float[2] x) => (y) <float one = {1}, float minus = {-1}> {
       n = Neg(minus)  a = Mul(x, n)  s = Shape(a)  k = Neg(s)  c = Less(k, s)
       y = If(c) <then_branch = t () => (e) { e = Exp(a) }, else_branch = f () => (r) { r = Relu(a) }> })"},
};

class Rewrites : public ::testing::TestWithParam<Case> {};

TEST_P(Rewrites, LeaveTheExpectedNodesAndTheSameResults) {
  const std::string model = testing::OnnxFromText(GetParam().model);
  ASSERT_OK_AND_ASSIGN(const Graph graph, Simplified(model));
  EXPECT_EQ(OpsOf(graph), GetParam().ops);

  const uf::Tensors expected = RunModel(model, UF_MODEL_NO_OPTIMIZE);
  const uf::Tensors found = RunModel(model, 0);
  for (size_t i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(found[i].dims(), expected[i].dims());
    EXPECT_THAT(found[i].Download<float>(),
                ::testing::Pointwise(::testing::FloatNear(2e-5F), expected[i].Download<float>()));
  }
}

INSTANTIATE_TEST_SUITE_P(Simplify, Rewrites, ::testing::ValuesIn(kCases),
                         [](const ::testing::TestParamInfo<Case>& test) { return test.param.name; });

TEST(Simplify, UnifiesOnlyTheExtentsThatMustBeEqual) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Simplified(testing::OnnxFromText(R"(
      g (float[A, B] a, float[C, D] b, float[4, 2] c, float[E, 2] d) => (y) {
        p = MatMul(a, b)  q = MatMul(p, c)  y = Add(q, d) })")));
  std::vector<Type> types;
  types.reserve(graph.inputs.size());
  for (const Port& input : graph.inputs) types.push_back(graph.type(input.value));
  EXPECT_EQ(Joined(types, " "), "float32[s0, s1] float32[s1, 4] float32[4, 2] float32[s4, 2]");
}

TEST(Simplify, NeitherFoldsNorMergesRandomNodesAndKeepsLargeResultsForTheRun) {
  int evaluations = 0;
  const auto count = [&](const Node& node, std::span<const Tensor* const> inputs) {
    ++evaluations;
    return Negate(node, inputs);
  };
  ASSERT_OK_AND_ASSIGN(const Graph graph, Simplified(testing::OnnxFromText(R"(
      g () => (a, b, c) <float[1] x = {1}, int64[2] huge = {4096, 4096}> {
        a = RandomUniformLike(x)  b = RandomUniformLike(x)  c = Expand(x, huge) })"),
                                                     count));
  EXPECT_EQ(OpsOf(graph), "RandomUniformLike RandomUniformLike Expand");
  EXPECT_EQ(evaluations, 0);
}

TEST(Simplify, ReachesIntoBodies) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Simplified(testing::OnnxFromText(R"(
      g (int64 n, float[2] x) => (y) <float minus = {-1}> {
        y = Loop(n, "", x) <body = b (i, c, v) => (c, w) { one = Neg(minus)  u = Mul(v, one)  w = Exp(u) }> })")));
  EXPECT_EQ(OpsOf(**graph.nodes.at(0).attributes.Body("body")), "Exp");
}

}  // namespace
}  // namespace upflow
