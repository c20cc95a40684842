#pragma once

// What happens around every CANN call: it is counted, it may be failed on request, and no exception leaves it.

#include <initializer_list>
#include <type_traits>

#include "backends/ascend/cann/types.h"
#include "graph/base/status.h"

namespace upflow::emulator {

using AnyFunction = void (*)();

struct Export {
  const char* name;
  AnyFunction function;
};

// Call while the library loads. Returns true, to initialise a constant with.
bool AddExports(std::initializer_list<Export> exports);
AnyFunction FindExport(const char* name);

// Callable as Refuse(code, "format", ...). Leaves the text for aclGetRecentErrMsg and returns the code.
struct Reporter {
  bool is_violation;
  template <class... Args>
  aclError operator()(aclError code, fmt::format_string<const Args&...> message, const Args&... args) const {
    return Report(code, message, fmt::make_format_args(args...));
  }
  aclError Report(aclError code, fmt::string_view message, fmt::format_args args) const;
};

// NOLINTBEGIN(readability-identifier-naming): they are called like functions.
inline constexpr Reporter Refuse{false};    // An answer that a correct program may get, such as an unsupported type.
inline constexpr Reporter Violation{true};  // A broken rule, which hardware might not notice. It is also recorded.
// NOLINTEND(readability-identifier-naming)

// What a call still does when a test has asked for it to fail.
enum class WhenFailed { kDoesNothing, kDoesItsWork, kDecides, kNeverFails };

// Names the call in this thread's error texts and counts it. Returns whether it is the one to fail.
bool BeginCall(const char* name, WhenFailed when_failed);
bool ThisCallMustFail();
aclError InjectedFailure();
aclError ReportCurrentException() noexcept;

template <class R, class Body>
R Call(const char* name, WhenFailed when_failed, const Body& body) noexcept {
  [[maybe_unused]] aclError error = cann::kSuccess;
  try {
    if (!BeginCall(name, when_failed) || when_failed == WhenFailed::kDecides) return body();
    if (when_failed == WhenFailed::kDoesItsWork) body();
    error = InjectedFailure();
  } catch (...) {
    error = ReportCurrentException();
  }
  if constexpr (std::is_same_v<R, aclError>) {
    return error;
  } else {
    return R();
  }
}

template <auto Function, WhenFailed kWhenFailed, class R, class... Args>
Export Wrap(const char* name, R (*)(Args...)) {
  static const char* const kName = name;
  R (*entry)(Args...) = [](Args... args) { return Call<R>(kName, kWhenFailed, [&] { return Function(args...); }); };
  return {name, reinterpret_cast<AnyFunction>(entry)};
}

}  // namespace upflow::emulator

#define UF_EMU_EXPORT_AS(function, when_failed) Wrap<function, WhenFailed::when_failed>(#function, function)
#define UF_EMU_EXPORT(function) UF_EMU_EXPORT_AS(function, kDoesNothing)

#define UF_CANN_TRY(...)                                                                      \
  do {                                                                                        \
    if (const aclError uf_error = (__VA_ARGS__); uf_error != cann::kSuccess) return uf_error; \
  } while (false)
