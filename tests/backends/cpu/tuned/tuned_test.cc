// The tuned kernels against the reference backend, on every target that this machine runs.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <string>
#include <tuple>
#include <upflow/upflow.hpp>
#include <vector>

#include "graph/base/format.h"
#include "tests/support/cpu_targets.h"
#include "tests/support/onnx_text.h"

namespace upflow::cpu {
namespace {

struct Operand {
  std::string name;
  uf::Dims dims;
};

struct Case {
  std::string name;
  std::vector<Operand> inputs;
  std::vector<Operand> constants;
  std::string nodes;        // They compute y, and may use the constants `zero` and `six`.
  size_t dynamic_axes = 0;  // This many leading extents of each input are symbols.
  bool fuses = false;       // One tuned kernel takes all nodes.
};

std::vector<float> RandomFloats(const uf::Dims& dims, std::mt19937& random) {
  size_t count = 1;
  for (const int64_t extent : dims) count *= extent;
  std::vector<float> numbers(count);
  for (float& number : numbers) number = float(int(random() % 2001) - 1000) / 1000;
  return numbers;
}

std::string ModelOf(const Case& test, std::mt19937& random) {
  std::vector<std::string> inputs;
  for (const auto& [name, dims] : test.inputs) {
    std::vector<std::string> extents(dims.size());
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      extents[axis] = axis < test.dynamic_axes ? fmt::format("n{}_{}", axis, dims[axis]) : std::to_string(dims[axis]);
    }
    inputs.push_back(fmt::format("float[{}] {}", Joined(extents), name));
  }
  std::vector<std::string> constants = {"float zero = {0}", "float six = {6}"};
  for (const auto& [name, dims] : test.constants) {
    constants.push_back(fmt::format("float[{}] {} = {{{}}}", Joined(dims), name, Joined(RandomFloats(dims, random))));
  }
  return testing::OnnxFromText(
      fmt::format("g ({}) => (y) <{}> {{ {} }}", Joined(inputs), Joined(constants), test.nodes));
}

std::string Attention(std::string_view heads_inner, bool masked, std::string_view more = "") {
  return fmt::format("y = upflow.Attention<scale = 0.7, heads_inner = [{}]{}>(q, k, v{})", heads_inner, more,
                     masked ? ", mask" : "");
}

// x w + b in the ONNX type `to`, on -1, 0 and 1 alone, with which 16-bit floats are exact.
std::string Narrowed(int to) {
  std::string nodes;
  for (const char name : {'x', 'w', 'b'})
    nodes += fmt::format("{0}1 = Round({0}) {0}2 = Cast<to = {1}>({0}1) ", name, to);
  return nodes + "p = MatMul(x2, w2) s = Add(p, b2) y = Cast<to = 1>(s)";
}

// q, from the floats w: bytes of the ONNX type `to`, over their whole range.
std::string Bytes(int to) {
  return fmt::format(
      "big = Constant<value_float = 1000.0>() w1 = Mul(w, big) w2 = Cast<to = 6>(w1) "
      "q = Cast<to = {}>(w2) ",
      to);
}

// p = x times the weights q with the scales s, and perhaps the zero points z.
std::string Blocks(int depth, int columns, int bits, int block_size, bool has_zero_points) {
  return Bytes(2) +
         fmt::format("p = upflow.BlockQuantizedMatMul<K = {}, N = {}, bits = {}, block_size = {}>(x, q, s{}) ", depth,
                     columns, bits, block_size, has_zero_points ? ", z" : "");
}

// y, likewise, at the accuracy level that lets x be rounded. Every operand is first made a multiple of a power of two,
// by at most 1 for x, so that bytes and bfloat16 hold it exactly. Each element of `m` sets the magnitude of a row.
std::string RoundedBlocks(int depth, int columns, int bits, int block_size, bool has_zero_points) {
  return Bytes(2) + (has_zero_points ? "z1 = Round(z) z2 = Abs(z1) " : "") +
         fmt::format(
             "x1 = Round(x) m1 = Round(m) two = Constant<value_float = 2.0>() m2 = Pow(two, m1) x2 = Mul(x1, m2) "
             "s1 = Round(s) s2 = Pow(two, s1) y = upflow.BlockQuantizedMatMul<K = {}, N = {}, bits = {}, "
             "block_size = {}, accuracy_level = 4>(x2, q, s2{})",
             depth, columns, bits, block_size, has_zero_points ? ", z2" : "");
}

std::vector<Case> Cases() {
  std::vector<Case> cases = {
      {"MatMulWithBiasResidualAndGelu",
       {{"x", {2, 23, 70}}, {"r", {2, 23, 101}}},
       {{"w", {70, 101}}, {"b", {101}}},
       "p = MatMul(x, w) s = Add(b, p) t = Add(s, r) y = Gelu(t)",
       2,
       true},
      {"MatMulInSeveralPasses",
       {{"x", {15, 1601}}, {"r", {15, 20}}},
       {{"w", {1601, 20}}},
       "p = MatMul(x, w) s = Add(p, r) y = Relu(s)",
       1,
       true},
      {"MatMulOfOneRow",
       {{"x", {1, 1, 90}}},
       {{"w", {90, 443}}, {"b", {443}}},
       "p = MatMul(x, w) s = Add(p, b) y = Gelu<approximate = \"tanh\">(s)",
       2,
       true},
      {"MatMulWithQuickGelu",
       {{"x", {37, 40}}},
       {{"w", {40, 50}}},
       "a = Constant<value_float = 1.702>() p = MatMul(x, w) s = Mul(p, a) g = Sigmoid(s) y = Mul(p, g)",
       1,
       true},
      {"MatMulOfManyRows", {{"x", {1003, 24}}}, {{"w", {24, 16}}}, "p = MatMul(x, w) y = Tanh(p)", 0, true},
      {"MatMulBroadcastsBatches", {{"x", {3, 1, 19, 40}}, {"z", {4, 40, 35}}}, {}, "y = MatMul(x, z)"},
      {"MatMulOfABatchOfWeights", {{"x", {9, 8}}}, {{"w", {3, 8, 5}}}, "y = MatMul(x, w)"},
      {"MatMulOfVectors", {{"x", {33}}, {"z", {33}}}, {}, "y = MatMul(x, z)"},
      {"MatMulByAVector", {{"x", {2, 7, 33}}}, {{"w", {33}}, {"b", {7}}}, "p = MatMul(x, w) y = Add(p, b)"},
      {"MatMulWhoseThreadsOwnRows", {{"x", {151, 40}}}, {{"w", {40, 170}}}, "p = MatMul(x, w) y = Relu(p)", 0, true},
      {"MatMulWithoutRows", {{"x", {0, 8}}}, {{"w", {8, 5}}}, "y = MatMul(x, w)", 1},
      {"MatMulWithoutDepth", {{"x", {3, 0}}, {"z", {0, 5}}}, {{"b", {5}}}, "p = MatMul(x, z) y = Add(p, b)", 2},
      {"GemmTransposedAndScaled",
       {{"x", {5, 800}}},
       {{"w", {37, 800}}, {"b", {1, 37}}},
       "p = Gemm<transB = 1, alpha = 0.01>(x, w, b) y = Sigmoid(p)",
       0,
       true},

      {"MatMulOfBalancedTerms",
       {{"x", {2, 19, 808}}, {"r", {2, 19, 101}}},
       {{"w", {808, 101}}, {"b", {101}}},
       "p = MatMul(x, w) s = Add(b, p) t = Add(s, r) y = Gelu(t)",
       2,
       true},
      {"MatMulOfOneBalancedRow", {{"x", {1, 104}}}, {{"w", {104, 150}}}, "y = MatMul(x, w)", 1, true},
      {"MatMulOfABatchOfBalancedWeights", {{"x", {9, 96}}}, {{"w", {2, 96, 97}}}, "y = MatMul(x, w)"},
      {"ConvOfBalancedGroups",
       {{"x", {2, 32, 9, 8}}},
       {{"w", {200, 16, 3, 2}}},
       "y = Conv<group = 2, pads = [1, 0, 1, 1], strides = [2, 1]>(x, w)"},
      {"ConvOfBalancedTermsInRuns", {{"x", {1, 72, 45}}}, {{"w", {96, 72, 3}}}, "y = Conv<strides = [2]>(x, w)"},
      {"ConvOfBalancedTermsAfterAGate",
       {{"x", {2, 96, 5, 7}}, {"g", {2, 96, 1, 1}}},
       {{"w", {100, 96, 1, 1}}},
       "m = Mul(g, x) y = Conv(m, w)",
       1,
       true},

      {"MatMulInFloat16", {{"x", {11, 21}}}, {{"w", {21, 70}}, {"b", {70}}}, Narrowed(10)},
      {"MatMulOfOneRowInBfloat16", {{"x", {1, 21}}}, {{"w", {21, 250}}, {"b", {250}}}, Narrowed(16), 1},
      {"MatMulInteger",
       {{"x", {2, 7, 301}}},
       {{"w", {301, 75}}, {"z", {75}}},
       "s = Constant<value_float = 127.0>() v = Mul(w, s) q = Cast<to = 3>(v) u = Mul(z, s) o = Cast<to = 3>(u) "
       "a, scale, point = DynamicQuantizeLinear(x) p = MatMulInteger(a, q, point, o) y = Cast<to = 1>(p)",
       2},
      {"MatMulIntegerOfSignedRowsAndUnsignedWeights",
       {{"x", {17, 42}}},
       {{"w", {42, 130}}},
       Bytes(2) + "x1 = Mul(x, big) x2 = Cast<to = 6>(x1) a = Cast<to = 3>(x2) p = MatMulInteger(a, q) "
                  "y = Cast<to = 1>(p)"},
      {"MatMulIntegerScaledByColumn",
       {{"x", {3, 45, 130}}, {"r", {3, 45, 70}}},
       {{"w", {130, 70}}, {"s", {70}}, {"b", {70}}},
       Bytes(3) + "a, scale, point = DynamicQuantizeLinear(x) p = MatMulInteger(a, q, point) f = Cast<to = 1>(p) "
                  "both = Mul(scale, s) m = Mul(f, both) t = Add(b, m) u = Add(t, r) y = Relu(u)",
       2},
      {"MatMulIntegerOfOneRowScaledAtOnce",
       {{"x", {1, 67}}},
       {{"w", {67, 200}}},
       Bytes(2) + "a, scale, point = DynamicQuantizeLinear(x) p = MatMulInteger(a, q, point, point) "
                  "f = Cast<to = 1>(p) y = Mul(scale, f)"},

      {"FourBitWeightsAndOneRow",
       {{"x", {1, 1, 300}}, {"r", {1, 1, 203}}},
       {{"w", {203, 10, 16}}, {"s", {203, 10}}, {"b", {203}}},
       Blocks(300, 203, 4, 32, false) + "t = Add(p, b) u = Add(t, r) y = Gelu(u)",
       2,
       true},
      {"FourBitWeightsInSeveralPasses",
       {{"x", {29, 1100}}, {"r", {29, 50}}},
       {{"w", {50, 23, 24}}, {"s", {50, 23}}, {"z", {50, 23}}},
       Blocks(1100, 50, 4, 48, true) + "t = Add(p, r) y = Relu(t)",
       1,
       true},
      {"EightBitWeightsAndFewRows",
       {{"x", {3, 257}}},
       {{"w", {70, 3, 128}}, {"s", {70, 3}}},
       Blocks(257, 70, 8, 128, false) + "y = Identity(p)"},
      {"TwoBitWeightsAsInputs",
       {{"x", {64}}, {"w", {21, 4, 4}}, {"s", {21, 4}}, {"z", {21, 4}}},
       {},
       Blocks(64, 21, 2, 16, true) + "y = Identity(p)"},
      {"FourBitWeightsAndOneRoundedRow",
       {{"x", {1, 300}}, {"m", {1, 1}}},
       {{"w", {203, 10, 16}}, {"s", {203, 10}}},
       RoundedBlocks(300, 203, 4, 32, false)},
      {"FourBitWeightsAndManyRoundedRows",
       {{"x", {71, 650}}, {"m", {71, 1}}},
       {{"w", {50, 11, 32}}, {"s", {50, 11}}, {"z", {50, 11}}},
       RoundedBlocks(650, 50, 4, 64, true)},
      {"EightBitWeightsAndFewRoundedRows",
       {{"x", {7, 257}}, {"m", {7, 1}}},
       {{"w", {70, 3, 128}}, {"s", {70, 3}}},
       RoundedBlocks(257, 70, 8, 128, false)},
      {"EightBitWeightsAsInputsAndOneRoundedRow",
       {{"x", {1, 90}}, {"m", {1, 1}}, {"w", {21, 2, 48}}, {"s", {21, 2}}, {"z", {21, 2}}},
       {},
       RoundedBlocks(90, 21, 8, 48, true)},

      {"ConvTransposeThatUpsamples",
       {{"x", {2, 20, 9, 11}}},
       {{"w", {20, 18, 4, 4}}, {"b", {18}}},
       "c = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w, b) y = Relu(c)",
       1,
       true},
      {"ConvTransposeWithGaps",
       {{"x", {1, 6, 5, 7}}},
       {{"w", {6, 5, 2, 3}}, {"b", {10}}},
       "y = ConvTranspose<group = 2, strides = [3, 2], dilations = [1, 2], output_padding = [2, 1], pads = [0, 5, 1, "
       "0]>(x, w, b)"},
      {"ConvTransposeOfALongLine",
       {{"x", {1, 32, 200}}},
       {{"w", {32, 16, 7}}},
       "y = ConvTranspose<strides = [3], output_shape = [606]>(x, w)"},
      {"ConvOfAnImage",
       {{"x", {2, 3, 37, 41}}},
       {{"w", {20, 3, 7, 7}}, {"b", {20}}},
       "c = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(x, w, b) y = Clip(c, zero, six)",
       1,
       true},
      {"ConvGroupedAndDilated",
       {{"x", {1, 12, 11, 14}}},
       {{"w", {15, 4, 3, 2}}},
       "c = Conv<group = 3, dilations = [2, 3], strides = [1, 2], pads = [0, 4, 2, 1]>(x, w) y = LeakyRelu(c)"},
      {"ConvStridedPointwise",
       {{"x", {2, 24, 9, 8}}, {"r", {2, 40, 5, 4}}},
       {{"w", {40, 24, 1, 1}}},
       "c = Conv<strides = [2, 2]>(x, w) s = Add(r, c) y = Relu(s)",
       0,
       true},
      {"ConvInSeveralPasses",
       {{"x", {1, 100, 7, 7}}},
       {{"w", {8, 100, 3, 3}}, {"b", {8}}},
       "c = Conv<strides = [2, 2], auto_pad = \"SAME_UPPER\">(x, w, b) y = HardSwish(c)"},
      {"ConvOfAGatedInput",
       {{"x", {2, 50, 13, 11}}, {"g", {2, 50, 1, 1}}, {"r", {2, 24, 13, 11}}},
       {{"w", {24, 50, 1, 1}}},
       "m = Mul(g, x) c = Conv(m, w) y = Add(c, r)",
       1,
       true},
      {"ConvOfJoinedAndNormalisedInputs",
       {{"x", {2, 37, 9, 7}}, {"z", {2, 16, 9, 7}}, {"v", {53}}},
       {{"w", {40, 53, 1, 1}}, {"s", {53}}, {"b", {53}}, {"m", {53}}},
       "j = Concat<axis = 1>(x, z) n = BatchNormalization<epsilon = 1.5>(j, s, b, m, v) r = Relu(n) y = Conv(r, w)",
       1,
       true},
      {"ConvOfFewJoinedPixelsToManyChannels",
       {{"x", {1, 20, 11}}, {"z", {1, 9, 11}}},
       {{"w", {700, 49, 1}}},
       "j = Concat<axis = -2>(x, z, x) y = Conv(j, w)",
       0,
       true},
      {"ConvWithWeightsAsInput", {{"x", {2, 6, 30}}, {"w", {7, 6, 5}}}, {}, "y = Conv<pads = [2, 1]>(x, w)"},
      {"ConvOfAVolume",
       {{"x", {1, 5, 6, 7, 8}}},
       {{"w", {9, 5, 2, 3, 3}}},
       "y = Conv<pads = [1, 0, 1, 0, 2, 1], strides = [2, 1, 2]>(x, w)"},
      {"ConvWithoutImages", {{"x", {0, 8, 5, 5}}}, {{"w", {4, 8, 3, 3}}}, "y = Conv(x, w)", 1},
      {"ConvWithAChannelMultiplier", {{"x", {1, 5, 8, 8}}}, {{"w", {10, 1, 3, 3}}}, "y = Conv<group = 5>(x, w)"},

      {"WinogradOfManyTiles",
       {{"x", {2, 35, 33, 30}}, {"r", {2, 41, 33, 30}}},
       {{"w", {41, 35, 3, 3}}, {"b", {41}}},
       "c = Conv<pads = [1, 1, 1, 1]>(x, w, b) s = Add(c, r) y = Relu(s)",
       0,
       true},
      {"WinogradOfFewTiles", {{"x", {1, 64, 15, 18}}}, {{"w", {48, 64, 3, 3}}}, "y = Conv<pads = [0, 2, 1, 0]>(x, w)"},
      {"WinogradOfSmallTiles", {{"x", {1, 96, 5, 6}}}, {{"w", {96, 96, 3, 3}}}, "y = Conv<pads = [1, 1, 1, 1]>(x, w)"},

      {"Depthwise",
       {{"x", {2, 37, 19, 17}}},
       {{"w", {37, 1, 3, 3}}, {"b", {37}}},
       "c = Conv<group = 37, pads = [1, 1, 1, 1]>(x, w, b) g = Sigmoid(c) y = Mul(c, g)",
       1,
       true},
      {"DepthwiseDilatedAlongALine",
       {{"x", {1, 16, 50}}},
       {{"w", {16, 1, 4}}},
       "y = Conv<group = 16, pads = [9, 0], dilations = [3]>(x, w)"},
      {"DepthwiseAfterAnExpansion",
       {{"x", {2, 8, 61, 58}}},
       {{"e", {100, 8, 1, 1}}, {"a", {100}}, {"w", {100, 1, 5, 5}}, {"b", {100}}},
       "p = Conv(x, e, a) r = Clip(p, zero, six) c = Conv<group = 100, strides = [2, 2], pads = [2, 2, 2, 2]>(r, w, b) "
       "g = HardSigmoid(c) y = Mul(g, c)",
       1,
       true},
      {"DepthwiseBetweenAnExpansionAndAProjection",
       {{"x", {1, 12, 41, 37}}},
       {{"e", {70, 12, 1, 1}}, {"w", {70, 1, 3, 3}}, {"b", {70}}, {"p", {12, 70, 1, 1}}, {"a", {12}}},
       "c = Conv(x, e) r = Relu(c) d = Conv<group = 70, pads = [1, 1, 1, 1]>(r, w, b) s = Clip(d, zero, six) "
       "t = Conv(s, p, a) y = Add(t, x)",
       1,
       true},
      {"DepthwiseProjectedInBandsByOneThreadButNotByThree",
       {{"x", {2, 40, 23, 21}}},
       {{"w", {40, 1, 3, 3}}, {"p", {50, 40, 1, 1}}},
       "d = Conv<group = 40, strides = [2, 2]>(x, w) t = Conv(d, p) y = Tanh(t)",
       4,
       true},
      {"DepthwiseOfAnImageInManyBands",
       {{"x", {2, 3, 90, 71}}},
       {{"e", {24, 3, 3, 3}}, {"w", {24, 1, 3, 3}}, {"p", {16, 24, 1, 1}}},
       "c = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, e) d = Conv<group = 24, pads = [4, 1, 1, 1]>(c, w) "
       "y = Conv(d, p)",
       1,
       true},
      {"GroupsOfFourWithSqueezeAndExcitation",
       {{"x", {3, 30, 9, 16}}},
       {{"e", {52, 30, 1, 1}}, {"w", {52, 4, 3, 3}}, {"p", {20, 52, 1, 1}}},
       "c = Conv(x, e) d = Conv<group = 13, pads = [1, 1, 1, 1]>(c, w) r = Relu(d) axes = Constant<value_ints = [3, "
       "2]>() "
       "g = ReduceMean(r, axes) m = Mul(r, g) y = Conv(m, p)",
       1},
      {"GroupsOfSixteenAlongALineAndTheirMean",
       {{"x", {2, 48, 150}}},
       {{"w", {48, 16, 3}}},
       "d = Conv<group = 3, strides = [2], pads = [2, 1]>(x, w) g = GlobalAveragePool(d) y = Mul(d, g)"},
      {"GroupsOfSixteenAfterAnExpansion",
       {{"x", {2, 10, 11, 9}}},
       {{"e", {48, 10, 1, 1}}, {"w", {48, 16, 3, 3}}},
       "c = Conv(x, e) y = Conv<group = 3, strides = [2, 2], pads = [1, 1, 1, 1]>(c, w)"},
      {"GroupsOfEight",
       {{"x", {1, 24, 6, 9}}},
       {{"w", {24, 8, 2, 3}}},
       "y = Conv<group = 3, pads = [1, 1, 0, 1]>(x, w)"},

      {"TokensBetweenConvolutions",
       {{"x", {2, 3, 6, 5}}},
       {{"e", {24, 3, 1, 1}}, {"w", {24, 24}}, {"p", {3, 24, 2, 2}}},
       "c = Conv(x, e) flat = Constant<value_ints = [0, 0, 30]>() f = Reshape(c, flat) t = Transpose<perm = [0, 2, "
       "1]>(f) "
       "m = MatMul(t, w) u = Transpose<perm = [0, 2, 1]>(m) image = Constant<value_ints = [0, 0, 6, 5]>() "
       "v = Reshape(u, image) s = Add(v, c) y = Conv(s, p)",
       1},
      {"ChannelShuffle",
       {{"x", {2, 3, 5, 4}}},
       {{"e", {22, 3, 1, 1}}, {"p", {3, 22, 2, 2}}},
       "c = Conv(x, e) groups = Constant<value_ints = [0, 2, 11, 5, 4]>() g = Reshape(c, groups) "
       "t = Transpose<perm = [0, 2, 1, 3, 4]>(g) image = Constant<value_ints = [0, 22, 5, 4]>() v = Reshape(t, image) "
       "y = Conv(v, p)",
       1},
      {"PatchesOfAnImage",
       {{"x", {2, 3, 4, 6}}},
       {{"e", {10, 3, 1, 1}}},
       "c = Conv(x, e) cut = Constant<value_ints = [40, 2, 3, 2]>() g = Reshape(c, cut) t = Transpose<perm = [0, 2, 1, "
       "3]>(g) "
       "patches = Constant<value_ints = [2, 10, 6, 4]>() v = Reshape(t, patches) y = Transpose<perm = [0, 3, 2, "
       "1]>(v)"},
      {"RearrangementsThatNoStridesDescribe",
       {{"x", {2, 3, 4, 6}}},
       {{"e", {10, 3, 1, 1}}, {"p", {2, 8, 2}}},
       "c = Conv(x, e) cut = Constant<value_ints = [3, 32, 5]>() g = Reshape(c, cut) t = Transpose<perm = [2, 0, "
       "1]>(g) "
       "line = Constant<value_ints = [4, 8, 15]>() v = Reshape(t, line) y = Conv(v, p)"},

      {"LstmBothWaysOverUnevenSequences",
       {{"x", {7, 3, 11}}},
       {{"w", {2, 148, 11}}, {"r", {2, 148, 37}}, {"b", {2, 296}}, {"h", {2, 3, 37}}, {"c", {2, 3, 37}}},
       "n = Constant<value = int32[3] {7, 0, 4}>() all, last, cell = LSTM<direction = \"bidirectional\">(x, w, r, b, "
       "n, "
       "h, c) y = Sum(all, last, cell)",
       1},
      {"LstmOfOneWideItem",
       {{"x", {2, 1, 9}}},
       {{"w", {1, 400, 9}}, {"r", {1, 400, 100}}},
       "all, y = LSTM(x, w, r)",
       2},
      {"GruBothWaysWithTheBatchFirst",
       {{"x", {9, 4, 6}}, {"w", {2, 63, 6}}, {"r", {2, 63, 21}}},
       {{"b", {2, 126}}, {"h", {9, 2, 21}}},
       R"(y = GRU<direction = "bidirectional", layout = 1>(x, w, r, b, , h))"},
      {"GruLinearBeforeResetInReverse",
       {{"x", {5, 2, 6}}},
       {{"w", {1, 63, 6}}, {"r", {1, 63, 21}}, {"b", {1, 126}}},
       R"(y = GRU<direction = "reverse", linear_before_reset = 1>(x, w, r, b))"},
      {"RnnWithRelu", {{"x", {4, 2, 18}}}, {{"w", {1, 18, 18}}}, R"(y = RNN<activations = ["Relu"]>(x, w, w))"},

      {"AttentionWithHeadsInner",
       {{"q", {2, 45, 3, 20}}, {"k", {2, 53, 3, 20}}, {"v", {2, 53, 3, 36}}, {"mask", {2, 1, 45, 53}}},
       {},
       Attention("1, 1, 1, 1", true),
       2},
      {"AttentionOfOneQuery",
       {{"q", {2, 4, 1, 32}}, {"k", {1, 4, 900, 32}}, {"v", {1, 4, 900, 32}}, {"mask", {900}}},
       {},
       Attention("0, 0, 0, 0", true)},
      {"AttentionOfFewQueriesToPartsOfTheKeys",
       {{"q", {1, 7, 3, 24}}, {"k", {1, 1, 1100, 24}}, {"v", {1, 1, 1100, 84}}, {"m", {1100}}, {"sinks", {7}}},
       {},
       "r = Relu(m) shown = Cast<to = 9>(r) starts = Constant<value_ints = [1050]>() "
       "y = upflow.Attention<left_window = 1030, right_window = 0>(q, k, v, , shown, starts, , sinks)"},
      {"AttentionWithPartsOfTheKeysMaskedWholly",
       {{"q", {1, 3, 1, 8}}, {"k", {1, 1, 60, 8}}, {"v", {1, 1, 60, 8}}},
       {},
       "first = Constant<value_float = -40.0>() last = Constant<value_float = 20.0>() "
       "one = Constant<value_float = 1.0>() m = Range(first, last, one) r = Relu(m) mask = Log(r) " +
           Attention("0, 0, 0, 0", true)},
      {"AttentionOfGroupsOfWideHeadsWithABiasForEach",
       {{"q", {1, 4, 101, 64}}, {"k", {1, 2, 70, 64}}, {"v", {1, 2, 70, 64}}, {"mask", {4, 101, 70}}},
       {},
       Attention("0, 0, 0, 0", true)},
      {"AttentionOfOneHead",
       {{"q", {1, 1, 130, 8}}, {"k", {1, 1, 130, 8}}, {"v", {1, 1, 130, 8}}},
       {},
       Attention("0, 0, 0, 0", false)},
      {"AttentionWithQueriesMaskedWholly",
       {{"q", {1, 2, 20, 8}}, {"k", {1, 2, 9, 8}}, {"v", {1, 2, 9, 8}}, {"m", {20, 1}}},
       {},
       "r = Relu(m) mask = Log(r) " + Attention("0, 0, 0, 1", true, ", zeroes = \"all_nans\"")},
      {"AttentionWithoutKeys",
       {{"q", {1, 2, 3, 8}}, {"k", {1, 2, 0, 8}}, {"v", {1, 2, 0, 8}}},
       {},
       Attention("0, 0, 0, 0", false),
       3},
  };
  return cases;
}

// A CPU device for a target, or the reference. Cases share them, and so the code that they have compiled.
const uf::Device& SharedDevice(const std::string& target, uint32_t threads, const std::string& precision = "fp32") {
  static std::map<std::tuple<std::string, uint32_t, std::string>, uf::Device> devices;
  uf::Device& device = devices[{target, threads, precision}];
  if (device) return device;
  const auto runtime = uf::Runtime::Create({.threads = threads, .cache_dir = ""});
  device = target == "reference"
               ? uf::Device::Open(runtime, target)
               : uf::Device::Open(runtime, "cpu", {{"target", target.c_str()}, {"precision", precision.c_str()}});
  return device;
}

bool HasBfloat16(const std::string& target) { return target == "avx512-amx" || target == "avx512-bf16"; }

// Conversions between layouts, which have no recipe, do not count.
int KernelCount(const uf::Model& model) {
  const std::string description = model.Describe();
  const auto occurrences = [&](std::string_view text) {
    int count = 0;
    for (size_t at = 0; (at = description.find(text, at)) != std::string::npos; at += text.size()) ++count;
    return count;
  };
  return occurrences(R"("recipe":)") - occurrences(R"("recipe":"")");
}

class Tuned : public ::testing::TestWithParam<Case> {};

TEST_P(Tuned, MatchesTheReferenceWhateverTheThreadCount) {
  const Case& test = GetParam();
  std::mt19937 random(1);
  const std::string model = ModelOf(test, random);
  uf::Tensors inputs;
  for (const Operand& input : test.inputs)
    inputs.push_back(uf::Tensor::From(input.dims, RandomFloats(input.dims, random)));
  const auto load = [&](const std::string& target, uint32_t threads, const std::string& precision = "fp32") {
    return uf::Model::FromMemory(SharedDevice(target, threads, precision), model, {.flags = UF_MODEL_NO_FALLBACK});
  };

  const uf::Tensor wanted = load("reference", 1).Run(inputs)[0];
  const std::vector<float> expected = wanted.Download<float>();
  float largest = 0;
  for (const float number : expected) largest = std::max(largest, std::abs(number));
  const auto mentions = [&](const char* word) { return test.nodes.find(word) != std::string::npos; };
  const std::vector<std::string>& targets = testing::CpuTargets(mentions("Integer") || mentions("accuracy_level"));
  ASSERT_FALSE(targets.empty());
  const auto check = [&](const std::string& target, const std::string& precision, double tolerance) {
    SCOPED_TRACE(target + " " + precision);
    const uf::Model loaded = load(target, 1, precision);
    EXPECT_TRUE(!test.fuses || KernelCount(loaded) == 1) << loaded.Describe();
    const uf::Tensor result = loaded.Run(inputs)[0];
    ASSERT_EQ(result.dims(), wanted.dims());
    const std::vector<float> actual = result.Download<float>();
    for (size_t i = 0; i < actual.size(); ++i)
      ASSERT_NEAR(actual[i], expected[i], tolerance * largest) << "element " << i;
    EXPECT_TRUE(load(target, 3, precision).Run(inputs)[0].Download<float>() == actual);
  };
  for (const std::string& target : targets) check(target, "fp32", 2e-5);
  for (const std::string& target : testing::CpuTargets(/*with_extensions=*/true)) {
    // A function that saturates leaves the largest result small beside the errors of its argument.
    const double tolerance = mentions("Tanh") ? 5e-2 : 1e-2;
    if (HasBfloat16(target) && (mentions("Conv(") || mentions("Conv<") || mentions("= MatMul(") || mentions("Gemm"))) {
      check(target, "bf16", tolerance);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Tuned, ::testing::ValuesIn(Cases()), [](const auto& info) { return info.param.name; });

TEST(Precision, RoundsOperandsOnlyOnRequestAndWhereTheTargetHasTheInstructions) {
  constexpr int kDepth = 64;
  constexpr float kBetweenBfloats = 1 + 0x1p-8F + 0x1p-10F;
  const std::string model = testing::OnnxFromText(
      fmt::format("g (float[2, {0}] x) => (y) <float[{0}, 16] w = {{{1}}}> {{ y = MatMul(x, w) }}", kDepth,
                  Joined(std::vector(kDepth * 16, 1))));
  const uf::Tensor x = uf::Tensor::From({2, kDepth}, std::vector(2 * kDepth, kBetweenBfloats));
  for (const std::string& target : testing::CpuTargets(/*with_extensions=*/true)) {
    for (const std::string precision : {"fp32", "bf16"}) {
      const float operand = precision == "bf16" && HasBfloat16(target) ? 1 + 0x1p-7F : kBetweenBfloats;
      EXPECT_THAT(uf::Model::FromMemory(SharedDevice(target, 1, precision), model).Run({x})[0].Download<float>(),
                  ::testing::Each(kDepth * operand))
          << target << " " << precision;
    }
  }
}

TEST(Layouts, ATransposeThatChannelsLastMakesUpForNeedsNoKernel) {
  const std::vector<Case> cases = Cases();
  std::mt19937 random(1);
  const std::string model = ModelOf(*std::ranges::find(cases, "TokensBetweenConvolutions", &Case::name), random);
  // The two convolutions, the product and the sum.
  EXPECT_EQ(KernelCount(uf::Model::FromMemory(SharedDevice("auto", 1), model)), 4);
}

}  // namespace
}  // namespace upflow::cpu
