#include "plugin/cli/peak.h"

#include <sched.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <thread>
#include <vector>

#include "plugin/cli/stopwatch.h"

namespace upflow::cli {
namespace {

constexpr int kTrials = 5;
constexpr size_t kMemoryFloats = size_t{64} << 20;  // Larger than the caches.

// Each returns the work that it did: operations, or bytes.
struct Loops {
  double (*multiply_add)();
  double (*read)(const float* data, size_t count);
};

// Enough to hide the latency of every port, and few enough for the registers.
#ifdef __aarch64__
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif

template <typename Vector>
[[gnu::always_inline]] inline double MultiplyAdd() {
  constexpr int kSteps = 4'000'000;
  volatile float opaque = 1e-9F;
  const Vector factor = Vector{} + opaque;
  Vector chains[kChains];
#pragma GCC unroll 24
  for (Vector& chain : chains) chain = Vector{} + opaque;
  for (int step = 0; step < kSteps; ++step) {
    // NEON's multiply-add overwrites its addend, so any other addend would cost a copy.
#pragma GCC unroll 24
    for (Vector& chain : chains) chain += chain * factor;
  }
#pragma GCC unroll 24
  for (const Vector& chain : chains) opaque = chain[0];
  return 2.0 * kSteps * kChains * sizeof(Vector) / sizeof(float);
}

// Several streams at once keep more misses in flight than one does.
template <typename Vector>
[[gnu::always_inline]] inline double Read(const float* data, size_t count) {
  constexpr size_t kStreams = 4, kLanes = sizeof(Vector) / sizeof(float);
  const size_t length = count / kStreams / kLanes * kLanes;
  Vector sums[kStreams] = {};
  for (size_t at = 0; at < length; at += kLanes) {
#pragma GCC unroll 4
    for (size_t stream = 0; stream < kStreams; ++stream) {
      Vector next;
      std::memcpy(&next, data + stream * length + at, sizeof next);
      sums[stream] += next;
    }
  }
  [[maybe_unused]] volatile float sink = 0;
  for (const Vector& sum : sums) sink = sum[0];
  return static_cast<double>(kStreams * length * sizeof(float));
}

using Float4 [[gnu::vector_size(16)]] = float;
double MultiplyAdd128() { return MultiplyAdd<Float4>(); }
double Read128(const float* data, size_t count) { return Read<Float4>(data, count); }

#ifdef __x86_64__
using Float8 [[gnu::vector_size(32)]] = float;
[[gnu::target("avx2,fma")]] double MultiplyAdd256() { return MultiplyAdd<Float8>(); }
[[gnu::target("avx2,fma")]] double Read256(const float* data, size_t count) { return Read<Float8>(data, count); }

using Float16 [[gnu::vector_size(64)]] = float;
[[gnu::target("avx512f")]] double MultiplyAdd512() { return MultiplyAdd<Float16>(); }
#endif

Loops WidestLoops() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return {MultiplyAdd512, Read256};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return {MultiplyAdd256, Read256};
#endif
  return {MultiplyAdd128, Read128};
}

// Billions of units a second, from all threads together.
template <typename Work>
double BestRate(uint32_t threads, Work work) {
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<double> done(threads);
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    const Stopwatch stopwatch;
    for (uint32_t i = 0; i < threads; ++i) workers.emplace_back([&, i] { done[i] = work(i); });
    workers.clear();
    best = std::max(best, done[0] * threads / stopwatch.seconds() / 1e9);
  }
  return best;
}

uint32_t UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : std::thread::hardware_concurrency();
}

}  // namespace

Peak MeasureHostPeak(uint32_t threads) {
  if (threads == 0) threads = UsableCores();
  const Loops loops = WidestLoops();
  const std::vector<float> memory(kMemoryFloats, 1);
  const size_t share = memory.size() / threads;
  return {threads, BestRate(threads, [&](uint32_t) { return loops.multiply_add(); }),
          BestRate(threads, [&](uint32_t i) { return loops.read(&memory[i * share], share); })};
}

}  // namespace upflow::cli
