#pragma once

// fmt's light header, taught to print any of our types that has a ToString() beside it.

#include <fmt/format.h>

#include <concepts>
#include <string>
#include <string_view>
#include <type_traits>

namespace upflow {

template <class T>
concept Printable = (std::is_class_v<T> || std::is_enum_v<T>) && requires(const T& value) {
  { ToString(value) } -> std::convertible_to<std::string_view>;
};

// "a, b, c".
template <class Range>
std::string Joined(const Range& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += fmt::format("{}{}", before, item);
    before = separator;
  }
  return text;
}

}  // namespace upflow

template <upflow::Printable T>
struct fmt::formatter<T> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }
  auto format(const T& value, format_context& context) const {
    return fmt::format_to(context.out(), "{}", ToString(value));
  }
};
