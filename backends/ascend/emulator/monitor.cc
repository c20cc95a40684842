#include "backends/ascend/emulator/monitor.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <string>

#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/entry.h"

namespace upflow::emulator {
namespace {

constexpr size_t kMaxViolationText = 1 << 16;

struct Observations {
  Counters counters{};
  upflow_emu_conversions conversions{};
  std::map<std::string_view, uint64_t> calls;  // The names are literals.
  std::string violations;
  const char* failed_call = nullptr;

  std::map<std::string, int32_t, std::less<>> refusals;
  uint64_t calls_until_failure = 0;
  uint64_t launches_until_fault = 0;
  uint64_t repeatable_period = 7;
  uint64_t repeatable_requests = 0;
  uint64_t random_state = 0;
  uint64_t device_memory = 0;
  void (*compile_hook)(const char*, void*) = nullptr;
  void* compile_hook_data = nullptr;
};

// Holds the lock while it lives. The state is never destroyed, since applications call CANN from their own destructors.
class Monitor {
 public:
  Observations* operator->() const { return &Shared().observations; }
  Observations& operator*() const { return Shared().observations; }

 private:
  struct State {
    std::mutex mutex;
    Observations observations;
  };
  static State& Shared() {
    static State& state = *new State;
    return state;
  }

  std::lock_guard<std::mutex> lock_{Shared().mutex};
};

bool CountDown(uint64_t& remaining) {
  if (remaining == 0) return false;
  return --remaining == 0;
}

}  // namespace

void Count(uint64_t Counters::* counter, int64_t amount) {
  const Monitor monitor;
  Counters& counters = monitor->counters;
  counters.*counter += amount;
  counters.peak_device_bytes = std::max(counters.peak_device_bytes, counters.live_device_bytes);
}

void CountConversions(const upflow_emu_conversions& conversions) {
  const Monitor monitor;
  monitor->conversions.layouts += conversions.layouts;
  monitor->conversions.casts += conversions.casts;
  monitor->conversions.of_weights += conversions.of_weights;
}

void CountCallOf(std::string_view function) { ++Monitor()->calls[function]; }

void RecordViolation(std::string_view text) {
  const Monitor monitor;
  ++monitor->counters.violations;
  if (monitor->violations.size() < kMaxViolationText) monitor->violations.append(text).push_back('\n');
}

int32_t FailureOfNextCall(const char* function) {
  const Monitor monitor;
  ++monitor->counters.calls;
  if (CountDown(monitor->calls_until_failure)) {
    monitor->failed_call = function;
    return cann::kDriverError;
  }
  const auto refusal = monitor->refusals.find(function);
  return refusal == monitor->refusals.end() ? cann::kSuccess : refusal->second;
}

bool NextLaunchFaults() { return CountDown(Monitor()->launches_until_fault); }

bool NextRepeatableIsRefused() {
  const Monitor monitor;
  return monitor->repeatable_period != 0 && ++monitor->repeatable_requests % monitor->repeatable_period == 0;
}

uint64_t NextRandom() {
  const Monitor monitor;
  monitor->random_state = monitor->random_state * 6364136223846793005 + 1442695040888963407;
  return monitor->random_state >> 33;
}

void RunCompileHook(const char* op_type) {
  const auto [hook, data] = [] {
    const Monitor monitor;
    return std::pair(monitor->compile_hook, monitor->compile_hook_data);
  }();
  if (hook != nullptr) hook(op_type, data);
}

uint64_t DeviceMemoryBytes() {
  if (const uint64_t chosen = Monitor()->device_memory; chosen != 0) return chosen;
  // Device memory is host memory, and an error is kinder than the kernel's out-of-memory killer.
  const uint64_t host_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(TheChip().memory_bytes, host_bytes / 2);
}

extern "C" {

void upflow_emu_read_counters(Counters* counters) { *counters = Monitor()->counters; }

void upflow_emu_read_conversions(upflow_emu_conversions* conversions) { *conversions = Monitor()->conversions; }

uint64_t upflow_emu_calls_of(const char* function) {
  const Monitor monitor;
  const auto found = monitor->calls.find(function);
  return found == monitor->calls.end() ? 0 : found->second;
}

const char* upflow_emu_violations() {
  thread_local std::string text;
  text = Monitor()->violations;
  return text.c_str();
}

void upflow_emu_reset() {
  const Monitor monitor;
  const Counters before = monitor->counters;
  *monitor = {.counters = {.peak_device_bytes = before.live_device_bytes,
                           .live_device_bytes = before.live_device_bytes,
                           .live_pinned_bytes = before.live_pinned_bytes,
                           .live_handles = before.live_handles}};
}

void upflow_emu_fail_call(uint64_t nth) {
  const Monitor monitor;
  monitor->calls_until_failure = nth;
  monitor->failed_call = nullptr;
}

void upflow_emu_set_compile_hook(void (*hook)(const char*, void*), void* user_data) {
  const Monitor monitor;
  monitor->compile_hook = hook;
  monitor->compile_hook_data = user_data;
}

const char* upflow_emu_failed_call() { return Monitor()->failed_call; }
void upflow_emu_refuse(const char* function, int32_t code) { Monitor()->refusals[function] = code; }
void upflow_emu_fault_launch(uint64_t nth) { Monitor()->launches_until_fault = nth; }
void upflow_emu_refuse_repeatable_every(uint64_t nth) { Monitor()->repeatable_period = nth; }
void upflow_emu_set_seed(uint64_t seed) { Monitor()->random_state = seed; }
void upflow_emu_set_device_memory(uint64_t bytes) { Monitor()->device_memory = bytes; }

}  // extern "C"

const bool kExported = AddExports({
    UF_EMU_EXPORT_AS(upflow_emu_read_counters, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_read_conversions, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_calls_of, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_violations, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_reset, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_fail_call, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_failed_call, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_refuse, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_fault_launch, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_set_compile_hook, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_refuse_repeatable_every, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_set_seed, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_set_device_memory, kNeverFails),
});

}  // namespace upflow::emulator
