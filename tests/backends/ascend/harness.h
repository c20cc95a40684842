#pragma once

// Runs small models through upflow.h on the emulator, and watches CANN's side through the emulator's control library.

#include <cstdint>
#include <string>
#include <string_view>
#include <upflow/upflow.hpp>
#include <vector>

#include "backends/ascend/emulator/control.h"

namespace upflow::testing {

// One root folder of the emulator. Making one resets it.
class Emulator {
 public:
  explicit Emulator(std::string chip = "910B4");
  ~Emulator();

  std::string root() const;
  void* Find(const char* symbol) const;
  upflow_emu_counters counters() const;
  uint64_t CallsOf(const char* function) const;
  std::string violations() const;

  uf::Device Open(const uf::Runtime& runtime, const std::vector<uf_option>& options = {}) const;

 private:
  std::string chip_;
  std::vector<void*> libraries_;
};

// Calls a function of the control library, or of CANN's runtime.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define EMULATED(emulator, function) reinterpret_cast<decltype(&(function))>((emulator).Find(#function))

// With no disk cache.
uf::Runtime QuietRuntime(uint32_t threads = 2);

// `text` is in ONNX's text syntax. Refuses any fallback.
uf::Model LoadText(const uf::Device& device, std::string_view text, uint32_t flags = 0);

// Seeded values, exact in every type, with `extent` for every unknown one. The first letter of an input's name picks:
// p positive, u inside (-1, 1), i indices from -2 to 1, e the extremes of the type, any other small and not zero.
uf::Tensors SampleInputs(const uf::Model& model, int64_t extent = 3, uint32_t seed = 1);

// "" if types and shapes are equal, integers too, and floats differ by at most `tolerance` of the largest expected
// magnitude. 0 stands for a few roundings of the type.
std::string Difference(const uf::Tensors& got, const uf::Tensors& expected, double tolerance = 0);

}  // namespace upflow::testing
