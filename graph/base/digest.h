#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace upflow {

// 128-bit XXH3. It guards against accidents, not against someone who can write to the cache.
struct Digest {
  uint64_t high = 0;
  uint64_t low = 0;
  void Fields(auto& visit) { visit(high, low); }
  auto operator<=>(const Digest&) const = default;
};

Digest DigestOf(std::span<const std::byte> bytes);
inline Digest DigestOf(std::string_view text) { return DigestOf(std::as_bytes(std::span(text))); }

// 32 hexadecimal digits.
std::string ToString(const Digest& digest);

}  // namespace upflow
