#include "backends/cpu/native/byte_class.h"

#include <algorithm>

namespace upflow::cpu {
namespace {

constexpr std::string_view kPunctuation = R"( !"#$%&'()*+,-./:;<=>?@[\]^_`{|}~)";

bool Has(std::string_view list, char character) { return list.find(character) != std::string_view::npos; }

// Takes one literal ASCII character from the front of `text`. The `special` ones need a backslash.
std::optional<char> TakeLiteral(std::string_view& text, std::string_view special) {
  if (text.empty() || static_cast<unsigned char>(text[0]) > 127 || Has(special, text[0])) return std::nullopt;
  const std::string_view taken = text.substr(0, text[0] == '\\' ? 2 : 1);
  text.remove_prefix(taken.size());
  if (taken[0] != '\\') return taken[0];
  if (taken.size() == 1) return std::nullopt;
  if (const size_t control = std::string_view("fnrtv").find(taken[1]); control != std::string_view::npos) {
    return "\f\n\r\t\v"[control];
  }
  return Has(kPunctuation, taken[1]) ? std::optional(taken[1]) : std::nullopt;
}

// Takes \d, \s or \w, or its opposite, from the front of `text`, and adds it to `bytes`.
bool TakeNamedClass(std::string_view& text, ByteClass& bytes) {
  if (text.size() < 2 || text[0] != '\\' || !Has("dswDSW", text[1])) return false;
  const bool is_opposite = Has("DSW", text[1]);
  const ByteClass named = *ParseByteClass(Has("dD", text[1])   ? "[0-9]"
                                          : Has("sS", text[1]) ? "[\t\n\f\r ]"
                                                               : "[0-9A-Za-z_]");
  for (size_t byte = 0; byte < bytes.size(); ++byte) bytes[byte] = bytes[byte] || named[byte] != is_opposite;
  text.remove_prefix(2);
  return true;
}

std::optional<ByteClass> ParseBracketed(std::string_view items) {
  const bool is_negated = items.starts_with('^');
  items.remove_prefix(is_negated ? 1 : 0);
  if (items.empty()) return std::nullopt;
  ByteClass bytes{};
  while (!items.empty()) {
    if (TakeNamedClass(items, bytes)) continue;
    const std::optional<char> first = TakeLiteral(items, "[]");
    std::optional<char> last = first;
    if (items.size() > 1 && items[0] == '-') {
      items.remove_prefix(1);
      last = TakeLiteral(items, "[]");
    }
    if (!first || !last || *last < *first) return std::nullopt;
    std::fill(bytes.begin() + *first, bytes.begin() + *last + 1, true);
  }
  for (bool& is_in : bytes) is_in = is_in != is_negated;
  return bytes;
}

}  // namespace

std::optional<ByteClass> ParseByteClass(std::string_view pattern) {
  if (pattern.starts_with('[') && pattern.ends_with(']')) return ParseBracketed(pattern.substr(1, pattern.size() - 2));
  ByteClass bytes{};
  if (!TakeNamedClass(pattern, bytes)) {
    const std::optional<char> literal = TakeLiteral(pattern, "$()*+.?[]^{|}");
    if (!literal) return std::nullopt;
    bytes[static_cast<unsigned char>(*literal)] = true;
  }
  return pattern.empty() ? std::optional(bytes) : std::nullopt;
}

}  // namespace upflow::cpu
