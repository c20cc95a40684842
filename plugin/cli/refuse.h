#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "upflow/upflow.hpp"

namespace upflow::cli {

// Ends the command with exit status 1.
template <typename... Arguments>
[[noreturn]] void Refuse(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw uf::Error(UF_INVALID_ARGUMENT, fmt::format(message, std::forward<Arguments>(arguments)...));
}

// Calls `body`, and puts `where` in front of its error.
template <typename Body>
auto Within(std::string_view where, Body body) {
  try {
    return body();
  } catch (const uf::Error& error) {
    throw uf::Error(error.code(), fmt::format("{}: {}", where, error.what()));
  }
}

}  // namespace upflow::cli
