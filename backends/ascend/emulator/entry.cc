#include "backends/ascend/emulator/entry.h"

#include <array>
#include <map>
#include <string>
#include <utility>

#include "backends/ascend/cann/runtime.h"
#include "backends/ascend/emulator/monitor.h"

namespace upflow::emulator {
namespace {

using Text = std::array<char, 1024>;

// Trivially destructible, since an application may call CANN while its thread exits.
struct ThreadState {
  const char* call = "";
  aclError injected = cann::kSuccess;
  Text error_text{};
  Text returned_text{};
};

ThreadState& ThisThread() {
  thread_local ThreadState state;
  return state;
}

std::map<std::string_view, AnyFunction>& Exports() {
  static auto& exports = *new std::map<std::string_view, AnyFunction>;
  return exports;
}

}  // namespace

bool AddExports(std::initializer_list<Export> exports) {
  for (const Export& entry : exports) Exports().emplace(entry.name, entry.function);
  return true;
}

AnyFunction FindExport(const char* name) {
  const auto found = Exports().find(name);
  return found == Exports().end() ? nullptr : found->second;
}

aclError Reporter::Report(aclError code, fmt::string_view message, fmt::format_args args) const {
  ThreadState& thread = ThisThread();
  const std::string text = fmt::format("{}: {}", thread.call, fmt::vformat(message, args));
  thread.error_text[text.copy(thread.error_text.data(), thread.error_text.size() - 1)] = '\0';
  if (is_violation) RecordViolation(text);
  return code;
}

bool BeginCall(const char* name, WhenFailed when_failed) {
  CountCallOf(name);
  ThreadState& thread = ThisThread();
  thread.call = name;
  thread.injected = when_failed == WhenFailed::kNeverFails ? cann::kSuccess : FailureOfNextCall(name);
  return ThisCallMustFail();
}

bool ThisCallMustFail() { return ThisThread().injected != cann::kSuccess; }

aclError InjectedFailure() { return Refuse(ThisThread().injected, "failure injected by the emulator"); }

aclError ReportCurrentException() noexcept {
  try {
    return Refuse(cann::kInternalError, "{}", StatusOfCurrentException().message());
  } catch (...) {
    return cann::kInternalError;
  }
}

extern "C" const char* aclGetRecentErrMsg() {
  ThreadState& thread = ThisThread();
  thread.returned_text = std::exchange(thread.error_text, {});
  return thread.returned_text[0] == '\0' ? nullptr : thread.returned_text.data();
}

const bool kExported = AddExports({UF_EMU_EXPORT_AS(aclGetRecentErrMsg, kNeverFails)});

}  // namespace upflow::emulator
