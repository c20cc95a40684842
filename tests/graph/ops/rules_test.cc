#include <gtest/gtest.h>

#include <string>

#include "graph/onnx/loader.h"
#include "graph/ops/op.h"
#include "tests/support/onnx_text.h"
#include "tests/support/status_matchers.h"

namespace upflow {
namespace {

using testing::FailsWith;

struct Case {
  std::string_view inputs;  // `#` stands for an extent that is symbolic, or each of a few numbers in turn.
  std::string_view nodes;   // They define y.
  std::string_view expected;
};

Result<Type> TypeOfResult(const Case& each, std::string_view extent) {
  std::string inputs;
  for (const char letter : each.inputs) inputs += letter == '#' ? std::string(extent) : std::string(1, letter);
  const std::string model = testing::OnnxFromText(fmt::format(
      "g ({}) => (y) <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64[1] front = {{0}}, "
      "int64[1] second = {{1}}, int64[1] back = {{-1}}, int64[1] three = {{3}}, int64[1] minus_two = {{-2}}, "
      "int64[1] highest = {{9223372036854775807}}, int64[1] lowest = {{-9223372036854775808}}> {{ {} }}",
      inputs, each.nodes));
  UF_ASSIGN_OR_RETURN(const Graph graph, LoadOnnxBytes(std::as_bytes(std::span(model))));
  return graph.type(graph.outputs[0].value);
}

std::string Spell(const Type& type) { return ToString(type) + (type.contents ? " = " + ToString(*type.contents) : ""); }

constexpr Case kAccepted[] = {
    {"float[#, 1, 3] a, float[4, 1] b", "y = Add(a, b)", "float32[s0, 4, 3]"},
    {"float[2, 1, #, 3] a, float[5, 3, 4] b", "y = MatMul(a, b)", "float32[2, 5, s0, 4]"},
    {"float[3] a, float[#, 3, 4] b", "y = MatMul(a, b)", "float32[s0, 4]"},
    {"float[1, 2, #] x, float[4, 2, 3] w", "y = Conv<pads = [1, 1]>(x, w)", "float32[1, 4, s0]"},
    {"float[1, 2, #] x, float[4, 2, 3] w", "y = Conv<auto_pad = \"SAME_LOWER\", strides = [2]>(x, w)",
     "float32[1, 4, floordiv(s0 + 1, 2)]"},
    {"float[1, 2, #] x, float[2, 3, 4] w", "y = ConvTranspose<strides = [2], pads = [1, 1], group = 2>(x, w)",
     "float32[1, 6, 2*s0]"},
    {"float[#, 1, 4] x", "y = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x)", "float32[s0, 1, 2]"},
    {"float[#, 6] x", "s = Concat<axis = 0>(front, back, three) y = Reshape(x, s)", "float32[s0, 2, 3]"},
    {"float[#, 6] x", "s = Concat<axis = 0>(back, three) y = Reshape(x, s)", "float32[2*s0, 3]"},
    {"float[#] x", "y = Slice(x, front, highest)", "float32[s0]"},
    {"float[#] x", "y = Slice(x, front, three)", "float32[min(s0, 3)]"},
    {"float[#, 7] x", "y = Slice(x, back, lowest, second, minus_two)", "float32[s0, 4]"},
    {"float[#, 7] x", "y = Slice(x, highest, lowest, second, lowest)", "float32[s0, 1]"},
    {"float[#, 7] x", "a, b, y = Split<axis = 1, num_outputs = 3>(x)", "float32[s0, 1]"},
    {"float[#, 2] x", "p = Concat<axis = 0>(three, back) y = Pad(x, p, , front)", "float32[s0 + 2, 2]"},
    {"float[#, 3] x", "y = ReduceSum<noop_with_empty_axes = 1>(x)", "float32[s0, 3]"},
    {"float[#, 3] x", "s = Shape(x) n = Gather(s, zero) y = Range(zero, n, one)", "int64[s0]"},
    {"float[#, 3] x", "s = Shape(x) y = ReduceProd<keepdims = 0>(s)", "int64[] = [3*s0]"},
    {"float[#, 4] x", "n = Size(x) h = Div(n, two) y = Cast<to = 6>(h)", "int32[] = [2*s0]"},
    {"float[#, 3] x", "s = Shape(x) y = Slice(s, back, lowest, front, back)", "int64[2] = [3, s0]"},
    // How exporters spell expand(n, -1).
    {"float[#] n, float[1, 5] x",
     "a = Shape(n) s = Concat<axis = 0>(a, back) e = Equal(s, back) t = Where(e, second, s) y = Expand(x, t)",
     "float32[s0, 5]"},
    {"float[#] x", "a = Constant<value_ints = [-7, 7]>() y = Div(a, two)", "int64[2] = [-3, 3]"},
    {"float[#] x", "a = Constant<value_ints = [-7, 7]>() y = Mod(a, minus_two)", "int64[2] = [-1, -1]"},
    {"float[#] x", "a = Constant<value_ints = [4294967298]>() y = Cast<to = 6>(a)", "int32[1] = [2]"},
};

// Their symbolic results are too long to spell, or are rightly unknown.
constexpr Case kOthers[] = {
    {"float[#] x", "y = Slice(x, minus_two, highest)"},
    {"float[#] x", "y = Slice(x, second, back, front, three)"},
    {"float[#] x", "y = Slice(x, three, lowest, front, minus_two)"},
    {"float[1, 1, #] x", "y = AveragePool<kernel_shape = [3], strides = [3], pads = [1, 1], ceil_mode = 1>(x)"},
    {"float[#] x", "n = Size(x) y = Range(n, zero, minus_two)"},
    {"float[#] x", "n = Shape(x) m = Sub(n, three) y = Div(m, two)"},
    {"float[#] x", "n = Shape(x) m = Sub(n, three) y = Mod(m, minus_two)"},
    {"float[#] x", "n = Shape(x) m = Sub(n, three) y = Abs(m)"},
    {"float[#] x", "n = Shape(x) y = Less(n, three)"},
    {"float[#] x", "n = Shape(x) y = Cast<to = 9>(n)"},
};

constexpr Case kRefused[] = {
    {"float[2, 3] a, float[4] b", "y = Add(a, b)", "shapes [2, 3] and [4] do not broadcast"},
    {"float[2] a, int64[2] b", "y = Mul(a, b)", "input 1 is int64, but must be float32"},
    {"int32[2] x", "y = Sqrt(x)", "input 0 is int32, but must be one of float32"},
    {"float[2] x", "y = Relu(x, x)", "it has 2 inputs, but takes at most 1"},
    {"float[2] x", "y = Concat<axis = 0>(x, , x)", "input 1 is missing"},
    {"float[2, 3] x", "y = MatMul(x, x)", "the inner extents: 3 and 2 differ"},
    {"float[2, 2] x, float[3] c", "y = Gemm(x, x, c)", "C has shape [3], which does not broadcast to [2, 2]"},
    {"float[1, 3, 5] x, float[4, 2, 1] w", "y = Conv(x, w)", "need 2 channels"},
    {"float[1, 2, 5] x, float[4, 2, 1] w", "y = Conv<strides = [0]>(x, w)", "strides is [0]"},
    {"float[1, 2, 2] x, float[4, 2, 5] w", "y = Conv(x, w)", "too short for this window"},
    {"float[1, 1, 4] x", "y = MaxPool<kernel_shape = [2], auto_pad = \"SAME\">(x)", "must be one of NOTSET"},
    {"float[2, 4] x", "s = Concat<axis = 0>(three, back) y = Reshape(x, s)", "8 elements, which do not fit"},
    {"float[2, 4] x", "s = Concat<axis = 0>(back, back) y = Reshape(x, s)", "only one extent may be -1"},
    {"float[2, 4] x", "y = Squeeze(x, front)", "only 1 can be squeezed"},
    {"float[2, 4] x", "y = Transpose<perm = [0, 0]>(x)", "must name each of the 2 axes once"},
    {"float[2, 4] x", "y = Softmax<axis = 2>(x)", "a tensor of rank 2 accepts -2 to 1"},
    {"float[4] x", "y = Slice(x, front, three, front, front)", "a step cannot be 0"},
    {"float[4] x", "s = Concat<axis = 0>(three, three) y, z = Split(x, s)", "must split an extent of 4"},
    {"float[0] x", "p = Concat<axis = 0>(three, three) y = Pad<mode = \"edge\">(x, p)", "no elements to repeat"},
    {"float[4] x", "y = Tile(x, highest)", "cannot be repeated"},
    {"float[2] x", "y, i = TopK(x, three)", "k is 3"},
    {"float[2, 0] x", "y = ArgMax<axis = 1>(x)", "no element to choose"},
    {"float[2, 2] x, int64[3, 1] i", "y = GatherElements<axis = 1>(x, i)", "may exceed the data"},
    {"float[2] x", "y = Range(zero, two, zero)", "has no end"},
    {"float[2] x", "y = ConstantOfShape(back)", "extents cannot be negative"},
    {"float[2] x", "y = ConstantOfShape(highest)", "larger than any memory"},
};

TEST(ShapeRules, KeepExtentsAndShapeArithmeticSymbolic) {
  for (const Case& each : kAccepted) {
    const Result<Type> type = TypeOfResult(each, "N");
    EXPECT_EQ(type.ok() ? Spell(*type) : ToString(type.status()), each.expected) << each.nodes;
  }
}

void ExpectSound(const Case& each) {
  SCOPED_TRACE(each.nodes);
  ASSERT_OK_AND_ASSIGN(const Type symbolic, TypeOfResult(each, "N"));
  for (int64_t extent = 0; extent < 9; ++extent) {
    ASSERT_OK_AND_ASSIGN(Type real, TypeOfResult(each, std::to_string(extent)));
    Type predicted = symbolic;
    const auto bind = [&](std::vector<Dim>& dims) {
      for (Dim& dim : dims) dim = dim.Substitute([&](SymbolId /*id*/) { return extent; });
    };
    bind(*predicted.shape);
    if (predicted.contents) {
      bind(*predicted.contents);
    } else {
      real.contents.reset();
    }
    EXPECT_EQ(Spell(predicted), Spell(real));
  }
}

TEST(ShapeRules, PredictWhatRealExtentsGive) {
  for (const Case& each : kAccepted) ExpectSound(each);
  for (const Case& each : kOthers) ExpectSound(each);
}

TEST(ShapeRules, SayWhatIsWrongWithANode) {
  for (const Case& each : kRefused) {
    EXPECT_THAT(TypeOfResult(each, ""), FailsWith(std::string(each.expected))) << each.nodes;
  }
}

TEST(Registry, HasOneDefinitionOfEachOperatorFromItsFirstOpsetOn) {
  EXPECT_EQ(FindOp("", "Slice", 9), FindOp("", "Slice", 10));
  EXPECT_EQ(FindOp("", "Gelu", 19), nullptr);
  EXPECT_EQ(FindOp("other", "Slice", 10), nullptr);
  for (const OpDef* op : AllOps()) EXPECT_EQ(FindOp(op->domain, op->name, op->since_opset), op) << op->name;
}

}  // namespace
}  // namespace upflow
