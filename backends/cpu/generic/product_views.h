#pragma once

#include <utility>

#include "backends/cpu/generic/view.h"

namespace upflow::cpu {

inline View Transposed(View matrices) {
  std::swap(matrices.dims.end()[-1], matrices.dims.end()[-2]);
  std::swap(matrices.strides.end()[-1], matrices.strides.end()[-2]);
  return matrices;
}

// The operands of a MatMul, seen along the axes [batch..., m, n, k].
struct ProductViews {
  ProductViews(View a, View b, View c) {
    if (b.rank() == 1) {
      b = b.Inserted(1);
      c = c.Inserted(c.rank());
    }
    if (a.rank() == 1) {
      a = a.Inserted(0);
      c = c.Inserted(c.rank() - 1);
    }
    left = a.Inserted(a.rank() - 1);
    right = Transposed(b).Inserted(b.rank() - 2);
    result = LikeResult(c);
  }

  // For what broadcasts to [batch..., m, n].
  static View LikeResult(const View& view) { return view.Inserted(view.rank()); }
  Extents summed_axes() const { return AxisRange(result.rank() - 1, result.rank()); }

  View left;
  View right;
  View result;
};

}  // namespace upflow::cpu
