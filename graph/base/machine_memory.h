#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "graph/base/status.h"

namespace upflow {

// Linux grants memory that it does not have, and kills a process when the pages are touched. So ask this before an
// allocation whose size a model or an input decides. It looks at the machine and the container once every few MiB.
//
// `untouched` gives the bytes that the caller was granted earlier, and that the system does not count yet.
Status CheckRoomOnMachine(size_t size, const std::function<uint64_t()>& untouched = nullptr);

}  // namespace upflow
