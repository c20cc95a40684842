#pragma once

// Runs small models through upflow.h on the emulator, and watches CANN's side through the emulator's control library.

#include <cstdint>
#include <string>
#include <string_view>
#include <upflow/upflow.hpp>
#include <vector>

#include "backends/ascend/emulator/control.h"
#include "tests/support/samples.h"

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

}  // namespace upflow::testing
