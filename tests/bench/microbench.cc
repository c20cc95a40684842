// The measurements of ratios.py that are too short to make from Python. Each prints microseconds.

#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <ctime>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "plugin/cli/stopwatch.h"
#include "upflow/upflow.hpp"

namespace {

using upflow::cli::Stopwatch;

constexpr uint32_t kThreads = 2;
constexpr int64_t kWidth = 64;  // Of the models in workloads.py.
constexpr int kCalls = 100'000;

// `finish` waits for the calls, and is timed with them.
template <typename Call, typename Finish = void (*)()>
double MicrosecondsPerCall(Call call, Finish finish = [] {}) {
  for (int i = 0; i < kCalls / 10; ++i) call();
  finish();
  const Stopwatch stopwatch;
  for (int i = 0; i < kCalls; ++i) call();
  finish();
  return stopwatch.seconds() / kCalls * 1e6;
}

uf::Device Open(const std::string& name, uint32_t flags = 0) {
  return uf::Device::Open(uf::Runtime::Create({.threads = kThreads, .flags = flags}), name);
}

uf::Tensor Rows(int64_t count) { return uf::Tensor::From({count, kWidth}, std::vector<float>(count * kWidth, 0.5F)); }

double RunUpflow(const std::string& path) {
  const uf::Model model = uf::Model::Load(Open("cpu"), path);
  const uf::Tensor row = Rows(1);
  uf_tensor* input = row.get();
  return MicrosecondsPerCall([&] { uf::Check(uf_model_run(model.get(), &input, 1, nullptr, uf::Tensor().put(), 1)); });
}

// ONNX Runtime's wheel has the library but not its header. Its C API is an append-only table of functions, so the
// positions of the few that we call are stable.
class OnnxRuntime {
 public:
  enum Slot {
    kGetErrorMessage = 2,
    kCreateEnv = 3,
    kCreateSession = 7,
    kRun = 9,
    kCreateSessionOptions = 10,
    kSetIntraOpNumThreads = 24,
    kCreateTensorWithDataAsOrtValue = 49,
    kCreateCpuMemoryInfo = 69,
    kReleaseValue = 96
  };

  explicit OnnxRuntime(const std::string& path) {
    struct Base {
      void* const* (*get_api)(uint32_t version);
    };
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* get_base = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
    if (get_base == nullptr) throw std::runtime_error(dlerror());
    table_ = reinterpret_cast<const Base* (*)()>(get_base)()->get_api(/*version=*/17);
  }

  template <typename Returned, typename... Arguments>
  Returned Call(Slot slot, Arguments... arguments) const {
    return reinterpret_cast<Returned (*)(Arguments...)>(table_[slot])(arguments...);
  }
  template <typename... Arguments>
  void Check(Slot slot, Arguments... arguments) const {
    if (void* status = Call<void*>(slot, arguments...))
      throw std::runtime_error(Call<const char*>(kGetErrorMessage, status));
  }

 private:
  void* const* table_;
};

double RunOnnxRuntime(const std::string& path, const std::string& library) {
  using enum OnnxRuntime::Slot;
  constexpr int kLogErrors = 3, kDeviceAllocator = 0, kDefaultMemory = 0;
  const OnnxRuntime api(library);
  void *environment = nullptr, *options = nullptr, *session = nullptr, *memory = nullptr, *input = nullptr;
  std::vector<float> row(kWidth, 0.5F);
  const int64_t dims[] = {1, kWidth};
  api.Check(kCreateEnv, kLogErrors, "microbench", &environment);
  api.Check(kCreateSessionOptions, &options);
  api.Check(kSetIntraOpNumThreads, options, int{kThreads});
  api.Check(kCreateSession, environment, path.c_str(), options, &session);
  api.Check(kCreateCpuMemoryInfo, kDeviceAllocator, kDefaultMemory, &memory);
  api.Check(kCreateTensorWithDataAsOrtValue, memory, row.data(), kWidth * sizeof(float), dims, size_t{2},
            int{UF_FLOAT32}, &input);
  const char *input_name = "x", *output_name = "y";
  return MicrosecondsPerCall([&] {
    void *defaults = nullptr, *output = nullptr;
    api.Check(kRun, session, defaults, &input_name, &input, size_t{1}, &output_name, size_t{1}, &output);
    api.Call<void>(kReleaseValue, output);
  });
}

double EagerMultiply() {
  const uf::Device device = Open("cpu");
  const uf::Op multiply = uf::Op::Create(device, {.name = "Mul"});
  const uf::Queue queue = uf::Queue::Create(device);
  const uf::Tensor values = uf::Tensor::From({1024}, std::vector<float>(1024, 1), device);
  const uf::Tensor scale = uf::Tensor::From<float>({}, {0.25F}, device);
  uf_tensor* const operands[] = {values.get(), scale.get()};
  uf::Tensor product;
  return MicrosecondsPerCall(
      [&] { uf::Check(uf_queue_run_op(queue.get(), multiply.get(), operands, 2, product.put(), 1, nullptr)); },
      [&] { product.Describe(); });
}

double NewShapes(const std::string& path, const std::string& device, bool pipelined) {
  constexpr int kShapes = 64;
  const uf::Model model =
      uf::Model::Load(Open(device, pipelined ? UF_RUNTIME_PIPELINED_STAGES : UF_RUNTIME_SERIAL_STAGES), path);
  model.Run({Rows(kShapes + 1)});
  const Stopwatch stopwatch;
  for (int rows = 1; rows <= kShapes; ++rows) model.Run({Rows(rows)});
  return stopwatch.seconds() / kShapes * 1e6;
}

// Open extents are 1 for the first axis, and 128 for the others.
uf::Tensors ZerosFor(const uf::Model& model) {
  uf::Tensors inputs;
  for (size_t index = 0; index < model.input_count(); ++index) {
    const uf_port_info port = model.Input(index);
    uf::Dims dims(port.dims, port.dims + port.rank);
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis] < 0) dims[axis] = axis == 0 ? 1 : 128;
    }
    inputs.push_back(uf::Tensor::Zeros(port.dtype, dims));
  }
  return inputs;
}

double RunFromThreads(const std::string& path, int callers) {
  const uf::Model model = uf::Model::Load(Open("cpu"), path);
  const uf::Tensors inputs = ZerosFor(model);
  const auto run_for = [&](double seconds) {
    const Stopwatch stopwatch;
    std::atomic<int> runs = 0;
    std::vector<std::future<void>> threads(callers);
    for (std::future<void>& thread : threads) {
      thread = std::async(std::launch::async, [&] {
        for (; stopwatch.seconds() < seconds; ++runs) model.Run(inputs);
      });
    }
    for (std::future<void>& thread : threads) thread.get();
    return stopwatch.seconds() / runs * 1e6;
  };
  run_for(0.1);
  return run_for(0.7);
}

double ProcessorTimeWhileIdle(const std::string& path) {
  const uf::Model model = uf::Model::Load(Open("cpu"), path);
  const uf::Tensors inputs = ZerosFor(model);
  model.Run(inputs);
  model.Start(inputs).Wait();
  std::this_thread::sleep_for(std::chrono::milliseconds(600));  // Compiler processes end within half a second.
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::seconds(2));
  return 1e6 * (std::clock() - before) / CLOCKS_PER_SEC;
}

double Measure(const std::vector<std::string>& words) {
  const auto is = [&](const char* name, size_t operands) { return words.size() == operands + 1 && words[0] == name; };
  if (is("run", 1)) return RunUpflow(words[1]);
  if (is("onnxruntime", 2)) return RunOnnxRuntime(words[1], words[2]);
  if (is("eager", 0)) return EagerMultiply();
  if (is("shapes", 3)) return NewShapes(words[1], words[2], words[3] == "pipelined");
  if (is("callers", 2)) return RunFromThreads(words[1], std::stoi(words[2]));
  if (is("idle", 1)) return ProcessorTimeWhileIdle(words[1]);
  throw std::invalid_argument(
      "expected: run MODEL | onnxruntime MODEL LIBRARY | eager | shapes MODEL DEVICE serial|pipelined | "
      "callers MODEL COUNT | idle MODEL");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    std::printf("%.4f\n", Measure({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "upflow-microbench: %s\n", error.what());
    return 1;
  }
}
