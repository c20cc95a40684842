#pragma once

#include <span>
#include <string>
#include <string_view>

#include "graph/base/status.h"
#include "scheduler/os/write_behind.h"

namespace upflow {

// In the name of a file that is being written, or whose writer was killed.
inline constexpr std::string_view kUnfinished = ".partial.";

enum class FileUse : uint8_t {
  kCacheEntry,  // For its owner alone. A power cut may damage it.
  kKept,        // With the usual permissions, and on the disk before it replaces anything.
};

// The file appears by a rename, so readers see all of it or none. An error gives only the system's reason.
Status WriteWholeFile(const std::string& path, std::span<const std::string_view> parts, FileUse use,
                      const Pause& pause = nullptr);

}  // namespace upflow
