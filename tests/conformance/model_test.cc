// Runs small models on the device through the real runtime, beside the reference backend. A backend may leave any node
// to the fallbacks; what it claims must be right.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <thread>

#include "tests/conformance/subject.h"
#include "tests/support/onnx_text.h"
#include "tests/support/precision.h"
#include "upflow/upflow.hpp"

namespace upflow::conformance {
namespace {

struct Problem {
  const char* name;
  const char* text;  // N and M vary from run to run.
};

constexpr Problem kProblems[] = {
    {"Relu", "(float[N, M] x) => (y) { y = Relu(x) }"},
    {"Broadcast", "(float[N, 1, M] a, float[3, 1] b) => (y) { y = Add(a, b) }"},
    {"Scalars", "(float a, float b) => (y) { y = Mul(a, b) }"},
    {"OneValueTwice", "(float[N, M] x) => (y) { y = Mul(x, x) }"},
    {"EqualKernelsWithOtherConstants",
     "(float[N, 2] x) => (y) <float[2] p = {1, 2}, float[2] q = {-3, 5}> { t = Mul(x, p) s = Softmax(t) y = Mul(s, q) "
     "}"},
    {"InnerValueIsAnOutput", "(float[N, M] a, float[M] b) => (t, y) { t = Add(a, b) y = Relu(t) }"},
    {"Diamond", "(float[N, M] x) => (y) { r = Relu(x) a = Tanh(r) b = Sigmoid(r) y = Add(a, b) }"},
    {"Integers", "(int64[N, M] a, int32[M] b) => (y) { c = Cast<to = 7>(b) y = Add(a, c) }"},
    {"Select", "(float[N, M] a, float[M] b) => (y) { c = Less(a, b) y = Where(c, a, b) }"},
    {"MatMul", "(float[N, M] a, float[M, 19] b) => (y) { y = MatMul(a, b) }"},
    {"Dense",
     "(float[N, 2] x) => (y) <float[3, 2] w = {1, -2, 3, 4, -5, 6}, float[3] b = {1, 0, -1}>"
     "{ t = Gemm<transB = 1>(x, w, b) y = Relu(t) }"},
    {"Convolution",
     "(float[2, 2, 7, 6] x) => (y) <float[2, 2, 1, 2] w = {1, -2, 3, 4, -5, 6, 7, -8}>"
     "{ c = Conv<pads = [0, 1, 0, 0]>(x, w) r = Relu(c) y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r) }"},
    {"Normalization", "(float[N, 24] x, float[24] g) => (y) { n = LayerNormalization(x, g) y = Softmax(n) }"},
    {"Reduction", "(float[N, M] x) => (y) <int64[1] axes = {1}> { y = ReduceSum<keepdims = 0>(x, axes) }"},
    {"Rearrangement",
     "(float[N, M] x) => (y) { t = Transpose(x) c = Concat<axis = 0>(t, t) y = Flatten<axis = 0>(c) }"},
    {"Lookup", "(float[4, M] table, int64[N] rows) => (y) { y = Gather(table, rows) }"},
    {"ShapeFromData", "(float[N, M] x) => (y) { r = Relu(x) i = NonZero(r) f = Cast<to = 1>(i) y = Add(f, f) }"},
};

struct Extents {
  int64_t n, m;
};

// Shapes repeat, shrink, reach zero, and grow past one thread's share.
constexpr Extents kExtents[] = {{3, 17}, {3, 17}, {1, 1}, {0, 5}, {130, 129}, {3, 17}, {3, 17}};

uf::Tensors RandomInputs(const uf::Model& model, Extents extents, uint32_t seed) {
  std::mt19937 random(seed);
  uf::Tensors inputs;
  for (size_t i = 0; i < model.input_count(); ++i) {
    const uf_port_info port = model.Input(i);
    uf::Dims dims(port.dims, port.dims + port.rank);
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis] < 0) dims[axis] = port.dim_names[axis][0] == 'N' ? extents.n : extents.m;
    }
    const uf::Tensor& tensor = inputs.emplace_back(uf::Tensor::Zeros(port.dtype, dims));
    std::vector<float> values(tensor.Describe().size / uf_dtype_size(port.dtype));
    for (float& value : values) value = port.dtype == UF_FLOAT32 ? (random() % 2001) / 1000.0F - 1 : random() % 4;
    tensor.Upload(values);
  }
  return inputs;
}

::testing::AssertionResult Agree(const uf::Tensors& got, const uf::Tensors& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (got[i].dims() != expected[i].dims() || got[i].Describe().dtype != expected[i].Describe().dtype) {
      return ::testing::AssertionFailure() << "output " << i << " has the wrong type or shape";
    }
    const std::vector<double> have = got[i].Download<double>(), want = expected[i].Download<double>();
    double largest = 0;
    for (const double value : want) largest = std::max(largest, std::abs(value));
    const double asked_for = upflow::testing::ToleranceAskedFor(TheSubject().options) * largest;
    for (size_t at = 0; at < want.size(); ++at) {
      if (std::abs(have[at] - want[at]) <= 1e-5 + 1e-3 * std::abs(want[at]) + asked_for) continue;
      return ::testing::AssertionFailure()
             << "output " << i << '[' << at << "] is " << have[at] << ", not " << want[at];
    }
  }
  return ::testing::AssertionSuccess();
}

uf::Device OpenSubject(const std::string& cache) {
  const Subject& subject = TheSubject();
  const char* path = subject.path.c_str();
  std::vector<uf_option> options;
  options.reserve(subject.options.size());
  for (const auto& [key, value] : subject.options) options.push_back({key, value});
  const uf::Runtime runtime = uf::Runtime::Create({.threads = 2,
                                                   .flags = UF_RUNTIME_POISON_MEMORY,
                                                   .cache_dir = cache.c_str(),
                                                   .backend_paths = &path,
                                                   .backend_path_count = 1});
  return uf::Device::Open(runtime, subject.device, options);
}

uf::Model Load(const uf::Device& device, const Problem& problem, uint32_t flags = 0) {
  return uf::Model::FromMemory(device, testing::OnnxFromText(std::string("g ") + problem.text), {.flags = flags});
}

// The tests share a cache, so that each kernel is built once.
class Models : public ::testing::TestWithParam<Problem> {
 protected:
  static void SetUpTestSuite() {
    cache = ::testing::TempDir() + "upflow-conformance-XXXXXX";
    ASSERT_NE(mkdtemp(cache.data()), nullptr);
  }
  static void TearDownTestSuite() { std::filesystem::remove_all(cache); }

  static inline std::string cache;
  const uf::Device device = OpenSubject(cache);
  const uf::Model oracle =
      Load(uf::Device::Open(uf::Runtime::Create({.cache_dir = ""}), "reference"), GetParam(), UF_MODEL_NO_OPTIMIZE);
};

TEST_P(Models, MatchTheReferenceAsShapesChange) {
  for (const uint32_t flags : {0U, uint32_t{UF_MODEL_NO_OPTIMIZE}}) {
    const uf::Model model = Load(device, GetParam(), flags);
    uint32_t seed = 0;
    for (const Extents extents : kExtents) {
      const uf::Tensors inputs = RandomInputs(model, extents, ++seed);
      const uf::Tensors got = model.Run(inputs);
      EXPECT_TRUE(Agree(got, oracle.Run(inputs))) << "N " << extents.n << ", M " << extents.m << ", flags " << flags;
      EXPECT_TRUE(Agree(inputs, RandomInputs(model, extents, seed))) << "the run changed its inputs";
    }
  }
}

TEST_P(Models, StayInsideTheCallersOutputBuffers) {
  constexpr size_t kGuard = 68;  // Also takes away any alignment beyond four bytes.
  const uf::Model model = Load(device, GetParam());
  const uf::Tensors inputs = RandomInputs(model, {5, 7}, 1), expected = oracle.Run(inputs);
  const uf_tensor_info first = expected[0].Describe();
  const size_t before = kGuard + kGuard % uf_dtype_size(first.dtype);
  std::string memory(before + first.size + kGuard, '#');
  const uf::Tensor buffer = uf::Tensor::Wrap(first.dtype, expected[0].dims(), &memory[before], first.size);
  std::vector<uf_tensor*> buffers(expected.size());
  buffers[0] = buffer.get();
  model.Run(inputs, {.output_buffers = buffers.data()});
  EXPECT_TRUE(Agree({buffer}, {expected[0]}));
  EXPECT_EQ(memory.substr(0, before) + memory.substr(before + first.size), std::string(before + kGuard, '#'));
}

TEST_P(Models, RunFromSeveralThreadsAtOnce) {
  const uf::Model model = Load(device, GetParam());
  const auto run_repeatedly = [&](int64_t thread) {
    for (uint32_t turn = 0; turn < 6; ++turn) {
      const uf::Tensors inputs = RandomInputs(model, {2 + turn % 2, 9 + thread % 2}, thread * 10 + turn);
      EXPECT_TRUE(Agree(model.Run(inputs, {.flags = UF_RUN_KEEP_ON_DEVICE}), oracle.Run(inputs)));
    }
  };
  std::vector<std::jthread> threads(3);
  for (size_t i = 0; i < threads.size(); ++i) threads[i] = std::jthread([&, i] { EXPECT_NO_THROW(run_repeatedly(i)); });
}

TEST_P(Models, LoadFromTheCacheInAnotherRuntime) {
  Load(device, GetParam());
  const uf::Model model = Load(OpenSubject(cache), GetParam());
  EXPECT_EQ(model.BuildStats().kernels_built, 0U);
  const uf::Tensors inputs = RandomInputs(model, {4, 6}, 1);
  EXPECT_TRUE(Agree(model.Run(inputs), oracle.Run(inputs)));
}

INSTANTIATE_TEST_SUITE_P(, Models, ::testing::ValuesIn(kProblems), [](const auto& test) { return test.param.name; });

// Otherwise the tests above would have tried only the fallbacks.
TEST(Coverage, TheDeviceRunsSomeModelAlone) {
  const uf::Device device = OpenSubject("");
  for (const Problem& problem : kProblems) {
    try {
      Load(device, problem, UF_MODEL_NO_FALLBACK);
      return;
    } catch (const uf::Error& error) {
      EXPECT_EQ(error.code(), UF_UNSUPPORTED) << error.what();
    }
  }
  FAIL() << "every model needed a fallback";
}

TEST(SingleOperators, ChainOnTheDeviceAndFreeTheirMemory) {
  const uf::Device device = OpenSubject("");
  const uf::Op multiply = uf::Op::Create(device, {.name = "Mul"});
  const uf::Tensor two = uf::Tensor::From<float>({}, {2}, device);
  const auto double_ten_times = [&] {
    const uf::Queue queue = uf::Queue::Create(device);
    uf::Tensor value = uf::Tensor::From<float>({3}, {1, -2, 3}, device);
    for (int turn = 0; turn < 10; ++turn) value = queue.RunOp(multiply, {value, two})[0];
    return value.Download<float>();
  };
  EXPECT_EQ(double_ten_times(), (std::vector<float>{1024, -2048, 3072}));
  const uint64_t live_bytes = device.Memory().live_bytes;
  double_ten_times();
  EXPECT_EQ(device.Memory().live_bytes, live_bytes);
}

}  // namespace
}  // namespace upflow::conformance
