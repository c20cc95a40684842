#pragma once

#include <optional>
#include <string>

#include "graph/base/file.h"
#include "scheduler/cache/disk_cache.h"

namespace upflow {

// The digest of a regular file's contents. It is hashed only if its device, inode, size, mtime or ctime are new to the
// cache, or if it changed so lately that it could change again without moving those.
std::optional<Digest> DigestOfFile(const File& file, const DiskCache& cache);
std::optional<Digest> DigestOfFile(const std::string& path, const DiskCache& cache);

}  // namespace upflow
