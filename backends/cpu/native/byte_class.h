#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace upflow::cpu {

// Whether each byte belongs to a set of characters. The characters beyond ASCII are all inside it or all outside.
using ByteClass = std::array<bool, 256>;

// Reads a regular expression in RE2's syntax that matches one character of such a set: `x`, `\.`, `\w` or `[^a-z\s]`,
// for example. It gives nothing for any other, or for a spelling that it does not know.
std::optional<ByteClass> ParseByteClass(std::string_view pattern);

}  // namespace upflow::cpu
