#pragma once

// What a decoder does around attention: it rotates queries and keys, and writes into a cache.

#include <cstdint>
#include <utility>

#include "backends/ascend/program/program.h"

namespace upflow::ascend {

// Tables of rank 4 with an entry for each element that is turned, which is the start of each head.
struct Rotation {
  Array cos, sin;
  bool interleaved;
};

Array Rotate(const Array& x, const Rotation& rotation);
// For operands of [B, S, heads, D] and tables of [B, S, 1, ...]. `both` is optional: a view that has the heads of the
// queries, and then those of the keys.
std::pair<Array, Array> Rotate(const Array& query, const Array& key, const Array& both, const Rotation& rotation);

// `cache`, lengthened with zeros to `capacity` on `axis`, with each item of `update` written from its start. The starts
// must be in range. If this becomes an output that a run puts in the memory of `cache`, nothing else is written.
Array Append(const Array& cache, const Array& update, const Array& starts, int64_t axis, int64_t capacity);
// The same for starts that may lie anywhere from 0 on, as the axis wraps around.
Array AppendCircularly(const Array& cache, const Array& update, const Array& starts, int64_t axis);

}  // namespace upflow::ascend
