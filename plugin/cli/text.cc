#include "plugin/cli/text.h"

#include <bit>

namespace upflow::cli {

Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return {};
  char32_t code = lead & (0x7F >> length);
  for (const char tail : text.substr(1, length - 1)) {
    if ((tail & 0xC0) != 0x80) return {};
    code = code << 6 | (tail & 0x3F);
  }
  constexpr char32_t kLeast[] = {0x80, 0x800, 0x10000};
  if (code < kLeast[length - 2] || (code >= 0xD800 && code <= 0xDFFF) || code > 0x10FFFF) return {};
  return {code, length};
}

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const auto [code, length] = FirstCharacter(text);
    const bool is_control = (code < ' ' && code != '\n') || (code >= 0x7F && code < 0xA0);
    const bool is_shown = length > 0 && !is_control && code != 0xFFFE && code != 0xFFFF;
    printable += is_shown ? std::string(text.substr(0, length)) : fmt::format("\\x{:02x}", uint8_t(text[0]));
    text.remove_prefix(is_shown ? length : 1);
  }
  return printable;
}

std::string SizeText(uint64_t bytes) {
  constexpr const char* kUnits[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  const size_t power = (std::bit_width(bytes) - 1) / 10;
  return fmt::format("{:.1f} {}", static_cast<double>(bytes) / static_cast<double>(uint64_t{1} << (10 * power)),
                     kUnits[power - 1]);
}

}  // namespace upflow::cli
