#pragma once

#include <algorithm>
#include <bit>
#include <string>
#include <string_view>

#include "graph/base/status.h"

namespace upflow::ops {

inline bool IsAscii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

inline bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

// Past the end if `at` is the end.
inline size_t NextCharacter(std::string_view text, size_t at) {
  ++at;
  while (at < text.size() && !StartsCharacter(text[at])) ++at;
  return at;
}

inline Result<std::u32string> DecodeUtf8(std::string_view text) {
  std::u32string decoded;
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at]);
    const size_t ones = std::countl_one(lead);
    const std::string_view rest = text.substr(at + 1, std::max<size_t>(ones, 1) - 1);
    const auto continues = [](char byte) { return (byte & 0xC0) == 0x80; };
    if (ones == 1 || ones > 4 || rest.size() + 1 < ones || !std::all_of(rest.begin(), rest.end(), continues)) {
      return InvalidArgument("a string must be UTF-8, but is not from byte {} on", at);
    }
    char32_t code = lead & 0x7F >> ones;
    for (const char byte : rest) code = code << 6 | (byte & 0x3F);
    decoded.push_back(code);
    at += 1 + rest.size();
  }
  return decoded;
}

inline std::string EncodeUtf8(std::u32string_view codes) {
  std::string text;
  for (const char32_t code : codes) {
    int more = static_cast<int>(code >= 0x80) + static_cast<int>(code >= 0x800) + static_cast<int>(code >= 0x10000);
    text.push_back(static_cast<char>(more == 0 ? code : 0xFF80 >> more | code >> 6 * more));
    while (more-- > 0) text.push_back(static_cast<char>(0x80 | (code >> 6 * more & 0x3F)));
  }
  return text;
}

}  // namespace upflow::ops
