#pragma once

// The numbers that the host draws, which are the same on every platform.

#include <atomic>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <random>

namespace upflow::ops {

// Gives each launch a seed for its generator: the node's own, with a count of launches above it.
class Seeds {
 public:
  explicit Seeds(std::optional<uint32_t> seed) : seed_(seed) {}

  uint64_t Next() {
    if (seed_) return launches_.fetch_add(1, std::memory_order_relaxed) << 32 | *seed_;
    // Asked each time, so that the children of a fork differ.
    std::random_device entropy;
    return uint64_t{entropy()} << 32 | entropy();
  }

 private:
  const std::optional<uint32_t> seed_;
  std::atomic<uint64_t> launches_ = 0;
};

// The standard fixes the sequence of its engines, but not of its distributions.
class Generator {
 public:
  explicit Generator(uint64_t seed) : engine_(seed) {}

  // In [0, 1).
  double Uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  double Normal() {
    const double first = Uniform();
    return NormalFrom(first, Uniform());
  }
  // Box and Muller's, from two uniform numbers.
  static double NormalFrom(double first, double second) {
    return std::sqrt(-2 * std::log(1 - first)) * std::cos(2 * std::numbers::pi * second);
  }

 private:
  std::mt19937_64 engine_;
};

// A first launch draws what NumPy's RandomState does for its seed, as ONNX's test cases expect.
class DropoutGenerator {
 public:
  explicit DropoutGenerator(uint64_t seed) : engine_(static_cast<uint32_t>(seed)) {
    if (seed >> 32 == 0) return;
    std::seed_seq halves{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
    engine_.seed(halves);
  }

  double Uniform() {
    const uint64_t high = engine_() >> 5;
    const uint64_t low = engine_() >> 6;
    return static_cast<double>(high << 26 | low) * 0x1p-53;
  }

 private:
  std::mt19937 engine_;
};

}  // namespace upflow::ops
