#pragma once

// A large file is hashed once: the cache remembers its digest by its stamp, if the file was at rest.

#include "graph/base/input_file.h"
#include "scheduler/os/disk_cache.h"

namespace upflow {

// To look an entry up: of the file as it was opened, without reading it if its stamp is known.
Result<Digest> RecallDigest(InputFile& file, const DiskCache& cache);
// To write an entry: of the very bytes that were read.
Result<Digest> HashAndRemember(InputFile& file, const DiskCache& cache);

}  // namespace upflow
