// upflow_soak DEVICE [RUNS]: threads share two models through ever-changing shapes, cancellations, timeouts and bad
// indices. It fails if any result is wrong, or if the process keeps growing.

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>
#include <upflow/upflow.hpp>

#include "tests/support/onnx_text.h"

namespace upflow::testing {
namespace {

constexpr int kThreads = 8;
constexpr int kRounds = 10;
constexpr int kMostRows = 40;
constexpr int kMostDepth = 25;  // 40 times 25 shapes.
constexpr int kWidth = 24;
// Of the last round over the largest of the first three.
constexpr double kMostGrowth = 1.1;

// y = relu(a b)[rows] + 1. The second has control flow.
constexpr const char* kModels[] = {
    R"(g (float[N, K] a, float[K, 24] b, int64[N] rows) => (y) <float one = {1}> {
      p = MatMul(a, b)  r = Relu(p)  g = Gather(r, rows)  y = Add(g, one)
    })",
    R"(g (float[N, K] a, float[K, 24] b, int64[N] rows) => (y) <int64 turns = {2}, float half = {0.5}> {
      p = MatMul(a, b)  r = Relu(p)  g = Gather(r, rows)
      y = Loop(turns, "", g) <body = turn (i, go, v) => (go, w) { w = Add(v, half) }>
    })"};

// Small integers, so that the result is exact in any order of summation.
struct Problem {
  Problem(int count, int depth, std::mt19937& random) : a(count * depth), b(depth * kWidth), rows(count) {
    const auto small = [&] { return static_cast<float>(random() % 7) - 3; };
    std::ranges::generate(a, small);
    std::ranges::generate(b, small);
    std::ranges::generate(rows, [&] { return random() % count; });
    for (const int64_t row : rows) {
      for (int column = 0; column < kWidth; ++column) {
        float sum = 0;
        for (int k = 0; k < depth; ++k) sum += a[row * depth + k] * b[k * kWidth + column];
        expected.push_back(std::max(sum, 0.0F) + 1);
      }
    }
  }

  uf::Tensors Inputs() const {
    const int64_t count = std::ssize(rows);
    const int64_t depth = std::ssize(b) / kWidth;
    return {uf::Tensor::From({count, depth}, a), uf::Tensor::From({depth, kWidth}, b), uf::Tensor::From({count}, rows)};
  }

  std::vector<float> a, b;
  std::vector<int64_t> rows;
  std::vector<float> expected;
};

enum class Way : uint8_t { kRun, kStart, kCancel, kCancelMidway, kTimeOut, kBadIndex };

// The error that a way may end in. Only a bad index must.
int32_t ErrorOf(Way way) {
  constexpr int32_t kCodes[] = {UF_OK, UF_OK, UF_CANCELLED, UF_CANCELLED, UF_TIMED_OUT, UF_OUT_OF_RANGE};
  return kCodes[static_cast<int>(way)];
}

uf::Tensor RunThe(Way way, const uf::Model& model, Problem& problem, std::mt19937& random) {
  if (way == Way::kBadIndex) problem.rows.back() = std::ssize(problem.rows);
  if (way == Way::kStart || way == Way::kCancel) {
    const uf::Run run = model.Start(problem.Inputs());
    if (way == Way::kCancel) run.Cancel();
    return run.Output(0);
  }
  uf_run_options options{};
  std::atomic<int> checks_left = static_cast<int>(random() % 6);
  if (way == Way::kTimeOut) options.timeout_seconds = 1e-6 * static_cast<double>(1 + random() % 20);
  if (way == Way::kCancelMidway) {
    options.should_cancel = [](void* left) -> int32_t { return --*static_cast<std::atomic<int>*>(left) < 0 ? 1 : 0; };
    options.cancel_user_data = &checks_left;
  }
  return model.Run(problem.Inputs(), options)[0];
}

struct Tally {
  std::array<std::atomic<int>, UF_INTERNAL + 1> by_outcome;
  std::array<std::atomic<bool>, size_t{kMostRows} * kMostDepth> shapes;
  std::atomic<int> faults;
};

void Work(const std::vector<uf::Model>& models, uint32_t seed, int runs, Tally& tally) {
  std::mt19937 random(seed);
  size_t shape = 0;
  for (int run = 0; run < runs; ++run) {
    if (run == 0 || random() % 8 == 0) shape = random() % tally.shapes.size();
    tally.shapes[shape] = true;
    Problem problem(1 + static_cast<int>(shape % kMostRows), 1 + static_cast<int>(shape / kMostRows), random);
    const uint32_t draw = random() % 100;
    const Way way = draw < 12 ? static_cast<Way>(2 + draw % 4) : draw < 30 ? Way::kStart : Way::kRun;
    try {
      const uf::Tensor y = RunThe(way, models[random() % 4 == 0 ? 1 : 0], problem, random);
      const bool is_right = way != Way::kBadIndex && y.dims() == uf::Dims{std::ssize(problem.rows), kWidth} &&
                            y.Download<float>() == problem.expected;
      if (!is_right) throw uf::Error(UF_INTERNAL, "the result is wrong");
      ++tally.by_outcome[UF_OK];
    } catch (const uf::Error& error) {
      ++tally.by_outcome[error.code()];
      if (error.code() != ErrorOf(way) && ++tally.faults <= 10)
        fmt::print("seed {}, run {}: {}\n", seed, run, error.what());
    }
  }
}

// What a model keeps depends on how many runs have lately overlapped, and on their shapes. After enough runs of one
// thread it has one execution left, with the same records each time.
void Settle(const uf::Model& model) {
  constexpr int kOneOffShapes = 4;
  constexpr int kRecurringShapes = 16;
  constexpr int kRuns = 540;
  std::mt19937 random;
  for (int run = 0; run < kRuns; ++run) {
    const int rows = run < kOneOffShapes ? kMostRows + 1 + run : 1 + run % kRecurringShapes;
    model.Run(Problem(rows, 1, random).Inputs());
  }
}

// In KiB, with the heap's free pages given back: which of them malloc keeps depends on how the threads met.
// glibc counts the chunks in each thread's cache as in use, and the runtime's threads take thousands of runs to fill
// theirs with about a megabyte. So `make soak` turns those caches off.
struct Footprint {
  Footprint() {
    malloc_trim(0);
    // mallinfo2() is younger than the oldest glibc that we build for, and this heap is far below 2 GiB.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    const struct mallinfo facts = mallinfo();
#pragma GCC diagnostic pop
    heap = (facts.uordblks + facts.hblkhd) >> 10;
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word && word != "VmRSS:";) {
    }
    status >> resident;
    descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  }

  size_t resident = 0;
  size_t heap;
  size_t descriptors;
};

bool IsFlat(const std::vector<Footprint>& rounds, size_t Footprint::* figure) {
  const size_t early = std::max({rounds[0].*figure, rounds[1].*figure, rounds[2].*figure});
  return static_cast<double>(rounds.back().*figure) <= kMostGrowth * static_cast<double>(early);
}

int Soak(const std::string& device_name, int runs) {
  // Else glibc raises it, and keeps freed staging blocks at the tops of other threads' heaps, which no trim reaches.
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
  const uf::Device device = uf::Device::Open(uf::Runtime::Create({.cache_dir = ""}), device_name);
  std::vector<uf::Model> models;
  for (const char* text : kModels) {
    models.push_back(uf::Model::FromMemory(device, OnnxFromText(text), {.flags = UF_MODEL_NO_FALLBACK}));
  }
  const auto start = std::chrono::steady_clock::now();
  const int runs_each = runs / kRounds / kThreads;
  Tally tally;
  std::vector<Footprint> rounds;
  fmt::print("{:>8} {:>14} {:>10} {:>12}\n", "runs", "resident KiB", "heap KiB", "descriptors");
  for (int round = 0; round < kRounds; ++round) {
    std::vector<std::jthread> threads(kThreads);
    for (int index = 0; index < kThreads; ++index) {
      threads[index] = std::jthread([&, index] { Work(models, round * kThreads + index, runs_each, tally); });
    }
    threads.clear();
    std::ranges::for_each(models, Settle);
    device.Trim();
    const Footprint& now = rounds.emplace_back();
    fmt::print("{:8} {:14} {:10} {:12}\n", (round + 1) * runs_each * kThreads, now.resident, now.heap, now.descriptors);
  }
  const bool is_flat = IsFlat(rounds, &Footprint::resident) && IsFlat(rounds, &Footprint::heap) &&
                       IsFlat(rounds, &Footprint::descriptors);
  const auto count = [&](int32_t code) { return tally.by_outcome[code].load(); };
  fmt::print(
      "{}: {} shapes in {:.1f} s; {} right, {} cancelled, {} timed out, {} bad indices refused, {} faults; memory {}\n",
      device_name, std::count(tally.shapes.begin(), tally.shapes.end(), true),
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), count(UF_OK),
      count(UF_CANCELLED), count(UF_TIMED_OUT), count(UF_OUT_OF_RANGE), tally.faults.load(),
      is_flat ? "is flat" : "GROWS");
  return tally.faults == 0 && is_flat ? 0 : 1;
}

}  // namespace
}  // namespace upflow::testing

int main(int argc, char** argv) {
  try {
    if (argc == 2 || argc == 3) return upflow::testing::Soak(argv[1], argc == 3 ? std::stoi(argv[2]) : 100'000);
    std::fputs("usage: upflow_soak DEVICE [RUNS]\n", stderr);
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "upflow_soak: %s\n", error.what());
    return 1;
  }
}
