#pragma once

// The private formats of images and filters, as the graph engine's converters define them.

#include "backends/ascend/emulator/math/value.h"

namespace upflow::emulator {

inline bool IsPrivate(aclFormat format) {
  return format == ACL_FORMAT_NC1HWC0 || format == ACL_FORMAT_FRACTAL_Z || format == ACL_FORMAT_FRACTAL_NZ;
}

// The tensor of extents `dims` that `stored` holds. Fails unless that has the format's extents.
Value FromFormat(const Value& stored, aclFormat format, const Dims& dims, int64_t groups = 1);
// Only to NC1HWC0 and FRACTAL_NZ.
Value ToFormat(const Value& x, aclFormat format);

}  // namespace upflow::emulator
