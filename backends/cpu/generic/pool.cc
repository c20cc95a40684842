// Pooling. The output is cut into regions in which padding clips every window alike. Each region is then a plain
// reduction over a view with extra axes for the taps, and the code checks no bounds.

#include <algorithm>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/site.h"
#include "graph/ops/window.h"

namespace upflow::cpu {
namespace {

struct Taps {
  int64_t first;
  int64_t count;
  bool operator==(const Taps&) const = default;
};

// Those of one output that read positions from `low` up to `high`.
Taps TapsWithin(const ops::WindowAxis& axis, int64_t output, int64_t low, int64_t high) {
  const auto first_from = [&](int64_t position) {
    const int64_t distance = std::max<int64_t>(position + axis.pad_begin - output * axis.stride, 0);
    return std::min((distance + axis.dilation - 1) / axis.dilation, axis.kernel);
  };
  return {first_from(low), first_from(high) - first_from(low)};
}

// Consecutive outputs along one axis.
struct Region {
  int64_t start;
  int64_t count;
  Taps taps;
  int64_t divisor;
};

std::vector<Region> Regions(const ops::WindowAxis& axis, bool counts_padding) {
  std::vector<Region> regions;
  for (int64_t output = 0; output < axis.output; ++output) {
    const Taps taps = TapsWithin(axis, output, 0, axis.input);
    const int64_t divisor =
        counts_padding ? TapsWithin(axis, output, -axis.pad_begin, axis.input + axis.pad_end).count : taps.count;
    if (!regions.empty() && regions.back().taps == taps && regions.back().divisor == divisor) {
      ++regions.back().count;
    } else {
      regions.push_back({output, 1, taps, divisor});
    }
  }
  return regions;
}

// The operands are the windows, the divisor of an average, and the result.
Routine PoolRoutine(Site& site, const ops::Pool& pool) {
  const Node& node = site.node();
  const DType dtype = site.input(0).dtype;
  FormulaBuilder f;
  Term x = f.Read(dtype, site.layout(node.inputs[0]) == Layout::kNhwc ? Access::kDense : Access::kAny).Widened();
  if (node.Is("LpPool")) x = Power(Apply("Abs", {x}), pool.p);
  Term result = f.Fold(node.Is("MaxPool") ? Combine::kMax : Combine::kSum, x, /*folds_columns=*/false);
  const Term divisor = f.Number();
  if (node.Is("AveragePool")) result = result / divisor.As(result.dtype);
  if (node.Is("LpPool")) result = Power(result, 1.0 / pool.p);
  f.Write(result.As(dtype), Access::kAny);
  return site.Compile(f);
}

void AddRegions(Schedule& s, const Routine& routine, const ops::Pool& pool) {
  const size_t rank = s.Input(0).rank();
  const std::vector<ops::WindowAxis> axes = pool.window.Resolve(s.Input(0).dims);
  std::vector<std::vector<Region>> regions;
  Extents region_counts;
  for (const ops::WindowAxis& axis : axes)
    region_counts.push_back(regions.emplace_back(Regions(axis, pool.count_include_pad)).size());

  Extents choice(axes.size());
  do {
    View windows = s.Input(0);
    View result = s.Output(0).Inserted(rank, axes.size());
    int64_t divisor = 1;
    for (size_t i = 0; i < axes.size(); ++i) {
      const ops::WindowAxis& axis = axes[i];
      const Region& region = regions[i][choice[i]];
      windows.dims.push_back(region.taps.count);
      windows.strides.push_back(windows.strides[2 + i] * axis.dilation);
      const int64_t first = region.start * axis.stride + region.taps.first * axis.dilation - axis.pad_begin;
      windows = windows.Narrowed(2 + i, first, region.count, axis.stride);
      result = result.Narrowed(2 + i, region.start, region.count);
      divisor *= region.divisor;
    }
    s.Add(routine, {windows, View::Number(divisor), result}, AxisRange(rank, rank + axes.size()));
  } while (Advance(choice, region_counts));
}

Result<Script> Lower(Site& site) {
  if (site.has_output(1)) return Unsupported("no code is generated for the indices of a MaxPool");
  UF_ASSIGN_OR_RETURN(const ops::Pool pool, ops::Pool::Parse(site.node().attributes));
  return [pool, routine = PoolRoutine(site, pool)](Schedule& s) {
    AddRegions(s, routine, pool);
    return Ok();
  };
}

}  // namespace

const Family kPool = LoweredFamily<Lower>("pool", "AveragePool LpPool MaxPool", FollowInputs);

}  // namespace upflow::cpu
