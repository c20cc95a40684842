#pragma once

// The small text files of /proc and /sys.

#include <fcntl.h>

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "graph/base/file.h"

namespace upflow {

// With a newline in front, so that every line follows one. A missing file has no lines.
inline std::string ReadSystemFile(const std::string& path) {
  std::string text = "\n";
  const File file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  char piece[4096];
  for (ssize_t size = 0; (size = read(file.descriptor(), piece, sizeof piece)) > 0;) text.append(piece, size);
  return text;
}

// Nothing for "max" or -1, which mean no limit.
inline std::optional<uint64_t> NumberAfter(std::string_view key, const std::string& text) {
  const size_t at = text.find(key);
  if (at == std::string::npos) return std::nullopt;
  const char* start = text.c_str() + at + key.size();
  char* end = nullptr;
  const int64_t number = std::strtoll(start, &end, 10);
  return end != start && number >= 0 ? std::optional<uint64_t>(number) : std::nullopt;
}

}  // namespace upflow
