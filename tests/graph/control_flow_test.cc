// What ONNX's own cases leave out of If, Loop, Scan and sequences.

#include <gmock/gmock.h>

#include "graph/base/format.h"
#include "tests/support/onnx_text.h"
#include "upflow/upflow.hpp"

namespace upflow {
namespace {

using ::testing::HasSubstr;

// Runs a model whose inputs are the count n and the floats x = [1, 2, 3]. Gives "[extents] elements" for each output,
// or the error.
std::string Outcome(std::string_view graph, int64_t n, uint32_t flags, double timeout_seconds = 0) {
  try {
    const uf::Device device = uf::Device::Open(uf::Runtime::Create({.threads = 1, .cache_dir = ""}), "reference");
    const std::string text = "g (int64 n, float[N] x) => " + std::string(graph);
    const uf::Model model = uf::Model::FromMemory(device, testing::OnnxFromText(text), {.flags = flags});
    const uf::Tensors inputs = {uf::Tensor::From<int64_t>({}, {n}), uf::Tensor::From<float>({3}, {1, 2, 3})};
    std::vector<std::string> outputs;
    for (const uf::Tensor& output : model.Run(inputs, {.timeout_seconds = timeout_seconds})) {
      outputs.push_back(fmt::format("[{}] {}", Joined(output.dims()), Joined(output.Download<float>(), " ")));
    }
    return Joined(outputs, "; ");
  } catch (const uf::Error& error) {
    return error.what();
  }
}

constexpr std::string_view kGrowingLoop = R"((y, all) {
  y, all = Loop(n, "", x) <body = b (i, c, v) => (c, w, d) { w = Concat<axis = 0>(v, x)  d = Neg(x) }> })";

constexpr std::string_view kSqueezeIfSingle = R"((y) <int64 one = {1}, int64[1] first = {0}> {
  to = Unsqueeze(n, first)  part = Slice(x, first, to)  single = Equal(n, one)
  y = If(single) <then_branch = t () => (a) { a = Squeeze(part, first) }, else_branch = e () => (part) {}> })";

constexpr std::string_view kPieceAt = "(y) { s = SplitToSequence<keepdims = 0>(x)  y = SequenceAt(s, n) }";

TEST(ControlFlow, GivesTheSameWithAndWithoutThePasses) {
  const std::tuple<std::string_view, int64_t, std::string_view> kCases[] = {
      {kGrowingLoop, 2, "[9] 1 2 3 1 2 3 1 2 3; [2, 3] -1 -2 -3 -1 -2 -3"},
      {kGrowingLoop, 0, "[3] 1 2 3; [0, 3] "},
      {kGrowingLoop, -4, "[3] 1 2 3; [0, 3] "},
      {kSqueezeIfSingle, 1, "[] 1"},
      {kSqueezeIfSingle, 2, "[2] 1 2"},
      // The rank of the carried value grows.
      {R"((y) <int64[1] first = {0}> {
         y = Loop(n, "", x) <body = b (i, c, v) => (c, w) { u = Unsqueeze(v, first)  w = Add(u, u) }> })",
       2, "[1, 1, 3] 4 8 12"},
      // A condition ends the loop, and an inner body reads from two levels up.
      {R"((y) <bool yes = {1}> {
         y = Loop("", yes, x) <body = b (i, c, v) => (more, w) {
           more = Less(i, n)
           w = If(more) <then_branch = t () => (a) { a = Add(v, x) }, else_branch = e () => (d) { d = Neg(v) }> }> })",
       2, "[3] -3 -6 -9"},
      {R"((sum, sums) <float zero = {0}> {
         sum, sums = Scan(zero, x) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_directions = [1],
           body = b (s, e) => (t, t) { t = Add(s, e) }> })",
       0, "[] 6; [3] 6 5 3"},
      {R"((y) {
         none = SequenceEmpty()
         s = Loop(n, "", none) <body = b (i, c, items) => (c, more) { more = SequenceInsert(items, x) }>
         y = ConcatFromSequence<axis = -1, new_axis = 1>(s) })",
       2, "[3, 2] 1 1 2 2 3 3"},
      {kPieceAt, -1, "[] 3"},
  };
  for (const auto& [graph, n, expected] : kCases) {
    EXPECT_EQ(Outcome(graph, n, 0), expected) << graph;
    EXPECT_EQ(Outcome(graph, n, UF_MODEL_NO_OPTIMIZE), expected) << graph;
  }
}

TEST(ControlFlow, ReportsWhatGoesWrongInARun) {
  EXPECT_THAT(Outcome(kPieceAt, 3, 0), HasSubstr("position is 3, but a sequence of 3 accepts -3 to 2"));
  EXPECT_THAT(Outcome(R"((y, all) {
      y, all = Loop(n, "", x) <body = b (i, c, v) => (c, w, v) { w = Concat<axis = 0>(v, x) }> })",
                      2, 0),
              HasSubstr("cannot be joined"));
  EXPECT_THAT(Outcome(R"((y) {
      y = Loop(n, "", x) <body = b (i, c, v) => (c, w) { e = Gather(x, i)  w = Add(v, e) }> })",
                      5, 0),
              HasSubstr("turn 3"));
  EXPECT_THAT(Outcome("(y) { o = Optional<type = float[3]>()  y = OptionalGetElement(o) }", 0, 0),
              HasSubstr("the optional is empty"));
}

TEST(ControlFlow, ATimeoutEndsAnEndlessLoop) {
  EXPECT_THAT(Outcome(R"((y) { y = Loop("", "", x) <body = b (i, c, v) => (c, v) {}> })", 0, 0, 0.05),
              HasSubstr("time"));
}

}  // namespace
}  // namespace upflow
