#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

namespace upflow::cli {

struct Character {
  char32_t code = 0;
  size_t length = 0;  // In bytes; 0 if they are not UTF-8.
};

// `text` must not be empty.
Character FirstCharacter(std::string_view text);

// Valid UTF-8 with no control character but the line break: the others are spelled as \x1b. Names come from model
// files, and could otherwise steer a terminal or break an XML file.
std::string Printable(std::string_view text);

template <typename... Arguments>
void Print(std::FILE* stream, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  std::fputs(Printable(fmt::format(format, std::forward<Arguments>(arguments)...)).c_str(), stream);
}

template <typename... Arguments>
void Print(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  Print(stdout, format, std::forward<Arguments>(arguments)...);
}

// Such as "1.5 MiB".
std::string SizeText(uint64_t bytes);

}  // namespace upflow::cli
