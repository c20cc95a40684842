#include "graph/ops/movement/filter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <compare>
#include <map>

#include "backends/reference/elements.h"
#include "backends/reference/families.h"
#include "backends/reference/stop.h"
#include "graph/ops/axes.h"

namespace upflow::reference {
namespace {

// Input 0 as slices along the attribute "axis", or as single elements if there is none.
struct Slices {
  Tensor data;
  size_t axis;
  ops::AxisSplit split;

  static Result<Slices> Of(const Call& call, std::optional<ops::Axis> given) {
    const Tensor& input = call.input(0);
    const Tensor data = given ? input : input.Reshaped({input.count()});
    const size_t axis = given ? given->In(data.rank()) : 0;
    return Slices{data, axis, ops::SplitAt(data.dims(), axis)};
  }

  int64_t Offset(int64_t outer, int64_t slice) const { return (outer * split.extent + slice) * split.inner; }

  Status Keep(const Ints& kept, Call& call) const {
    Extents dims = data.dims();
    dims[axis] = std::ssize(kept);
    UF_RETURN_IF_ERROR(call.AllocateOutput(0, dims));
    if (!call.has_output(0) || CountOf(dims) == 0) return Ok();
    int64_t next = 0;
    for (int64_t outer = 0; outer < split.outer; ++outer) {
      for (const int64_t slice : kept)
        CopyElements(data, Offset(outer, slice), call.output(0), next++ * split.inner, split.inner);
    }
    return Ok();
  }
};

Status Compress(const ops::Compress& op, Call& call) {
  UF_ASSIGN_OR_RETURN(const Slices slices, Slices::Of(call, op.axis));
  Ints kept;
  for (int64_t index = 0; index < call.input(1).count(); ++index) {
    if (call.input(1).IntAt(index) == 0) continue;
    if (index >= slices.split.extent) {
      return OutOfRange("condition[{}] is true, but data {} has only {} slices", index,
                        FormatExtents(call.input(0).dims()), slices.split.extent);
    }
    kept.push_back(index);
  }
  return slices.Keep(kept, call);
}

// NaNs equal each other, and come last.
std::weak_ordering CompareElements(const Tensor& data, int64_t a, int64_t b) {
  if (data.dtype() == DType::kString) return data.data<StringRef>()[a].view() <=> data.data<StringRef>()[b].view();
  if (data.dtype() == DType::kUint64) return data.data<uint64_t>()[a] <=> data.data<uint64_t>()[b];
  if (!IsFloat(data.dtype())) return data.IntAt(a) <=> data.IntAt(b);
  const double x = data.DoubleAt(a);
  const double y = data.DoubleAt(b);
  return std::isnan(x) || std::isnan(y) ? std::isnan(x) <=> std::isnan(y) : std::weak_order(x, y);
}

Status Unique(const ops::Unique& op, Call& call) {
  UF_ASSIGN_OR_RETURN(const Slices slices, Slices::Of(call, op.axis));
  const auto precedes = [&](int64_t a, int64_t b) {
    CountWork(slices.split.outer * slices.split.inner);
    for (int64_t outer = 0; outer < slices.split.outer; ++outer) {
      for (int64_t inner = 0; inner < slices.split.inner; ++inner) {
        const auto order =
            CompareElements(slices.data, slices.Offset(outer, a) + inner, slices.Offset(outer, b) + inner);
        if (std::is_neq(order)) return std::is_lt(order);
      }
    }
    return false;
  };
  // By the first occurrence of each distinct slice, its position in the result.
  std::map<int64_t, int64_t, decltype(precedes), ScratchAllocator<std::pair<const int64_t, int64_t>>> positions(
      precedes);
  for (int64_t slice = 0; slice < slices.split.extent; ++slice) positions.emplace(slice, std::ssize(positions));
  Ints firsts(positions.size());
  int64_t rank = 0;
  for (auto& [first, position] : positions) {
    if (op.sorted) position = rank++;
    firsts[position] = first;
  }
  Ints inverse;
  Ints counts(firsts.size());
  for (int64_t slice = 0; slice < slices.split.extent; ++slice) ++counts[inverse.emplace_back(positions.at(slice))];

  size_t output = 1;
  for (const Ints* values : {&firsts, &inverse, &counts}) {
    UF_RETURN_IF_ERROR(call.AllocateOutput(output, {std::ssize(*values)}));
    call.StoreOutput(output++, *values);
  }
  return slices.Keep(firsts, call);
}

// In float32 like the thresholds, so that an overlap which equals one is not above it.
struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  static Box From(const float* numbers, bool is_centre_and_size) {
    Box box{};
    for (const size_t axis : {0, 1}) {
      const float first = numbers[axis];
      const float second = numbers[axis + 2];
      box.low[axis] = is_centre_and_size ? first - second / 2 : std::min(first, second);
      box.high[axis] = is_centre_and_size ? first + second / 2 : std::max(first, second);
    }
    return box;
  }

  float Area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  float IntersectionOverUnion(const Box& other) const {
    float shared = 1;
    for (const size_t axis : {0, 1}) {
      shared *= std::max(0.0F, std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]));
    }
    return shared > 0 ? shared / (Area() + other.Area() - shared) : 0;
  }
};

// The best first. NaN scores are left out.
Ints Candidates(std::span<const float> scores, std::optional<double> threshold) {
  Ints candidates;
  for (int64_t box = 0; box < std::ssize(scores); ++box) {
    if (threshold ? scores[box] > *threshold : !std::isnan(scores[box])) candidates.push_back(box);
  }
  std::ranges::sort(candidates,
                    [&](int64_t a, int64_t b) { return std::pair(-scores[a], a) < std::pair(-scores[b], b); });
  return candidates;
}

Status NonMaxSuppression(const ops::NonMaxSuppression& op, Call& call) {
  const auto setting = [&](size_t input) {
    const bool is_given = call.has_input(input) && call.input(input).count() != 0;
    return is_given ? std::optional(call.input(input).DoubleAt(0)) : std::nullopt;
  };
  const double most_per_class = setting(2).value_or(0);
  const double most_overlap = setting(3).value_or(0);
  if (most_overlap < 0 || most_overlap > 1) return OutOfRange("iou_threshold is {}, but must be 0 to 1", most_overlap);

  const Tensor& scores = call.input(1);
  const auto [batches, classes, boxes] = ops::SplitAt(scores.dims(), 1);
  Ints selected;
  for (int64_t batch = 0; batch < batches && boxes != 0; ++batch) {
    for (int64_t category = 0; category < classes; ++category) {
      const std::span row(scores.data<float>() + (batch * classes + category) * boxes, boxes);
      Scratch<Box> kept;
      for (const int64_t index : Candidates(row, setting(4))) {
        if (static_cast<double>(kept.size()) >= most_per_class) break;
        const Box box = Box::From(call.input(0).data<float>() + (batch * boxes + index) * 4, op.has_centres_and_sizes);
        const auto hides_it = [&](const Box& better) { return box.IntersectionOverUnion(better) > most_overlap; };
        CountWork(std::ssize(kept));
        if (std::ranges::any_of(kept, hides_it)) continue;
        kept.push_back(box);
        selected.insert(selected.end(), {batch, category, index});
      }
    }
  }
  UF_RETURN_IF_ERROR(call.AllocateOutput(0, {std::ssize(selected) / 3, 3}));
  call.StoreOutput(0, selected);
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"Compress", Parsed<Compress>}, {"Unique", Parsed<Unique>}, {"NonMaxSuppression", Parsed<NonMaxSuppression>}};

}  // namespace

std::span<const KernelDef> FilterKernels() { return kKernels; }

}  // namespace upflow::reference
