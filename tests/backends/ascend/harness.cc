#include "tests/backends/ascend/harness.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "tests/support/onnx_text.h"

namespace upflow::testing {

Emulator::Emulator(std::string chip) : chip_(std::move(chip)) {
  for (const char* name :
       {"libupflow_emulator_control.so", "libascendcl.so", "libacl_rt.so", "libacl_op_compiler.so"}) {
    void* library = dlopen(fmt::format("{}/lib64/{}", root(), name).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library != nullptr) libraries_.push_back(library);
  }
  EMULATED(*this, upflow_emu_reset)();
  EMULATED(*this, upflow_emu_restart_compiler)();
}

Emulator::~Emulator() { EMULATED(*this, upflow_emu_reset)(); }

std::string Emulator::root() const { return UPFLOW_BACKEND_DIR "/ascend-emu/" + chip_; }

void* Emulator::Find(const char* symbol) const {
  for (void* library : libraries_) {
    if (void* address = dlsym(library, symbol)) return address;
  }
  throw std::runtime_error(fmt::format("no library in {} has {}", root(), symbol));
}

upflow_emu_counters Emulator::counters() const {
  upflow_emu_counters counters{};
  EMULATED(*this, upflow_emu_read_counters)(&counters);
  return counters;
}

uint64_t Emulator::CallsOf(const char* function) const { return EMULATED(*this, upflow_emu_calls_of)(function); }

std::string Emulator::violations() const { return EMULATED(*this, upflow_emu_violations)(); }

uf::Device Emulator::Open(const uf::Runtime& runtime, const std::vector<uf_option>& options) const {
  return uf::Device::Open(runtime, "ascend-emu:" + chip_, options);
}

uf::Runtime QuietRuntime(uint32_t threads) { return uf::Runtime::Create({.threads = threads, .cache_dir = ""}); }

uf::Model LoadText(const uf::Device& device, std::string_view text, uint32_t flags) {
  return uf::Model::FromMemory(device, OnnxFromText(text), {.flags = flags | UF_MODEL_NO_FALLBACK});
}

}  // namespace upflow::testing
