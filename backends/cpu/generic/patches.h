#pragma once

// Cuts the output of a sliding window into patches in which padding clips every window alike. A patch is then a plain
// fold over a view with extra axes for the taps, and the code checks no bounds.

#include <span>
#include <vector>

#include "backends/cpu/generic/view.h"
#include "graph/base/checked_allocator.h"
#include "graph/ops/image/window.h"

namespace upflow::cpu {

class Patch {
 public:
  // With `counts_padding`, taps in the padding count towards divisor().
  static CheckedVector<Patch> Cover(std::span<const ops::WindowAxis> axes, bool counts_padding = false);

  // In each view, the window slides along the axes from `first_axis` on.
  View Windows(View input, size_t first_axis) const;   // The taps are new last axes.
  View Outputs(View output, size_t first_axis) const;  // Likewise, with extents of 1.
  View Taps(View weights, size_t first_axis) const;
  int64_t divisor() const;

 private:
  struct Range {
    int64_t first;
    int64_t count;
    bool operator==(const Range&) const = default;
  };
  struct Side {
    ops::WindowAxis axis;
    Range outputs;
    Range taps;
    int64_t divisor;
  };
  static CheckedVector<Side> SidesAlong(const ops::WindowAxis& axis, bool counts_padding);

  std::vector<Side> sides_;
};

}  // namespace upflow::cpu
