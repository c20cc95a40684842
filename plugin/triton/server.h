// Triton's errors, log and element types in Upflow's terms. As with upflow.hpp, a failure is thrown as a uf::Error.
#pragma once

#include <fmt/format.h>

#include <memory>
#include <string_view>
#include <utility>

#include "plugin/triton/server_api.h"
#include "upflow/upflow.hpp"

namespace upflow::triton {

template <auto Delete>
struct Deleter {
  void operator()(auto* owned) const { Delete(owned); }
};

// Null for success.
using Failure = std::unique_ptr<handle::Error, Deleter<TRITONSERVER_ErrorDelete>>;

void Check(handle::Error* error);
// For a call whose failure nobody could be told of.
void LogFailure(handle::Error* error) noexcept;
void Log(LogLevel level, const char* message) noexcept;

// The result of a function that returns it through its last argument.
template <class T, class Function, class... Arguments>
T Ask(Function function, Arguments... arguments) {
  T answer{};
  Check(function(arguments..., &answer));
  return answer;
}

template <class... Arguments>
[[noreturn]] void Refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw uf::Error(UF_INVALID_ARGUMENT, fmt::format(format, std::forward<Arguments>(arguments)...));
}

// The exception that is being handled.
Failure CurrentFailure() noexcept;

Failure Attempt(auto work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return CurrentFailure();
  }
}

struct ElementType {
  int32_t dtype;
  DataType served;
  std::string_view name;  // In a configuration.
};

// Null for a type that Triton lacks.
const ElementType* FindElementType(int32_t dtype);

int64_t ElementCount(const uf::Dims& dims);
std::string FormatDims(const uf::Dims& dims);

}  // namespace upflow::triton
