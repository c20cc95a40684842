// Copies, views, padding, indexing and generated tensors.

#include <algorithm>
#include <cmath>

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/math/indexing.h"
#include "backends/ascend/emulator/math/movement.h"

namespace upflow::emulator {
namespace {

constexpr TypeSet kSliceable = kStandard - "f64 i16";

Status Fill(const Output& out, const Value& value) { return out.Is(Broadcast(Cast(value, out.type()), out.dims())); }

UF_ACLNN(aclnnInplaceFillScalar, kAllTypes, [](InOut self, Scalar value) { return Fill(self, value); });
UF_ACLNN(aclnnInplaceZero, kStandard + "u16", [](InOut self) { return Fill(self, Whole(0)); });

UF_ACLNN(aclnnInplaceCopy, kAllTypes, [](InOut self, In source) {
  self.plan->copies = true;
  return Fill(self, source);
});

UF_ACLNN(aclnnPermute, kAllTypes, [](In self, Ints order, Out out) { return out.Is(Permute(self, order)); });

UF_ACLNN(aclnnExpand, kSliceable, [](In self, Ints size, Out out) {
  Dims dims = size;
  for (int64_t axis = -std::min(self.rank(), std::ssize(dims)); axis < 0; ++axis) {
    if (dims.end()[axis] == -1) dims.end()[axis] = self.dim(axis);
  }
  return out.Is(Broadcast(self, dims));
});

UF_ACLNN(aclnnRepeat, kAllTypes, [](In self, Ints repeats, Out out) {
  const int64_t repeated = std::ranges::count_if(repeats, [](int64_t count) { return count > 1; });
  UF_EMU_REQUIRE(repeated <= 3 || (repeated == 4 && repeats[0] > 1), "{} repeats too many axes at once", Show(repeats));
  return out.Is(Tile(self, repeats));
});

UF_ACLNN(aclnnFlip, kStandard, [](In self, Ints axes, Out out) {
  Value flipped = self;
  for (const int64_t axis : axes) flipped = Flip(flipped, axis);
  return out.Is(flipped);
});

Value SliceForwards(const Value& x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  UF_EMU_REQUIRE(step > 0, "the step is {}, but must be positive", step);
  return Slice(x, axis, start, end, step);
}

UF_ACLNN(aclnnSlice, kSliceable, [](In self, int64_t axis, int64_t start, int64_t end, int64_t step, Out out) {
  return out.Is(SliceForwards(self, axis, start, end, step));
});

UF_ACLNN(aclnnSliceV2, kSliceable, [](In self, Ints starts, Ints ends, Ints axes, Ints steps, Out out) {
  UF_EMU_REQUIRE(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
                 "the four arrays differ in length");
  Value slice = self;
  Dims seen;
  for (size_t i = 0; i < axes.size(); ++i) {
    UF_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(axes[i], self));
    UF_EMU_REQUIRE(std::ranges::count(seen, axis) == 0, "the axes {} repeat one", Show(axes));
    seen.push_back(axis);
    slice = SliceForwards(slice, axis, starts[i], ends[i], steps[i]);
  }
  return out.Is(slice);
});

UF_ACLNN(aclnnCat, kStandard, [](InList parts, int64_t axis, DenseOut out) { return out.Takes(Concat(parts, axis)); });

Status Split(const Value& x, const Dims& sizes, int64_t axis, const std::vector<Output>& parts) {
  UF_EMU_REQUIRE(sizes.size() == parts.size(), "there are {} outputs for {} parts", parts.size(), sizes.size());
  UF_EMU_REQUIRE(x.type() != ACL_DOUBLE || parts.size() <= 32, "f64 splits into at most 32 parts");
  int64_t start = 0;
  for (size_t i = 0; i < parts.size(); start += sizes[i++]) {
    UF_RETURN_IF_ERROR(parts[i].Is(Slice(x, axis, start, start + sizes[i])));
  }
  UF_EMU_REQUIRE(start == x.dim(axis), "the sizes {} do not add up to axis {} of {}", Show(sizes), axis, x);
  return Ok();
}

UF_ACLNN(aclnnSplitWithSize, kAllTypes,
         [](In self, Ints sizes, int64_t axis, OutList parts) { return Split(self, sizes, axis, parts); });

UF_ACLNN(aclnnSplitTensor, kAllTypes, [](In self, uint64_t size, int64_t axis, OutList parts) {
  UF_EMU_REQUIRE(size > 0, "splitSections is 0");
  const uint64_t extent = self.dim(axis);
  Dims sizes(extent / size, size);
  if (extent % size != 0) sizes.push_back(extent % size);
  return Split(self, sizes, axis, parts);
});

// `pairs` starts at the last axis.
Value PadLastAxes(Value x, const Dims& pairs, PadMode mode, const Value& fill) {
  UF_EMU_REQUIRE(pairs.size() % 2 == 0 && std::ssize(pairs) <= 2 * x.rank(), "{} are not pairs for axes of {}",
                 Show(pairs), x);
  for (int64_t i = 0; i < std::ssize(pairs); i += 2) x = Pad(x, -1 - i / 2, pairs[i], pairs[i + 1], mode, fill);
  return x;
}

template <PadMode kMode, int kAxes>
Status PadImage(In self, Ints pairs, Out out) {
  UF_RETURN_IF_ERROR(RequireRank("self", self, kAxes + 1, kAxes + 2));
  UF_EMU_REQUIRE(std::ssize(pairs) == 2 * kAxes, "padding is {}, but needs {} values", Show(pairs), 2 * kAxes);
  return out.Is(PadLastAxes(self, pairs, kMode, {}));
}

UF_ACLNN(aclnnConstantPadNd, kAllTypes, [](In self, Ints pairs, Scalar fill, Out out) {
  return out.Is(PadLastAxes(self, pairs, PadMode::kConstant, fill));
});
UF_ACLNN(aclnnReflectionPad1d, kAllTypes, PadImage<PadMode::kReflect, 1>);
UF_ACLNN(aclnnReflectionPad2d, kAllTypes, PadImage<PadMode::kReflect, 2>);
UF_ACLNN(aclnnReplicationPad1d, kAllTypes, PadImage<PadMode::kEdge, 1>);
UF_ACLNN(aclnnReplicationPad2d, kAllTypes, PadImage<PadMode::kEdge, 2>);
UF_ACLNN(aclnnCircularPad2d, kCubeFloats + "i8 i32", PadImage<PadMode::kWrap, 2>);

// For each element of a matrix: column - row.
Value Diagonals(int64_t rows, int64_t columns) { return Iota(columns) - OnAxis(Iota(rows), 0, 2); }

template <int kKept>
Status Triangle(In self, int64_t diagonal, Out out) {
  UF_RETURN_IF_ERROR(RequireRank("self", self, 2, 8));
  const Value kept = Compare(kKept, Diagonals(self.dim(-2), self.dim(-1)), Whole(diagonal));
  return out.Is(Select(kept, self, Cast(Whole(0), self.type())));
}

UF_ACLNN(aclnnTril, kAllTypes, Triangle<kLess | kEqual>);
UF_ACLNN(aclnnTriu, kAllTypes, Triangle<kGreater | kEqual>);

UF_ACLNN(aclnnEye, kStandard - "f64", [](int64_t rows, int64_t columns, Out out) {
  UF_EMU_REQUIRE(rows >= 0 && columns >= 0, "n and m must not be negative");
  return out.Takes(Compare(kEqual, Diagonals(rows, columns), Whole(0)));
});

Status Sequence(Scalar start, Scalar end, Scalar step, Out out) {
  const double steps = (end.AsReal() - start.AsReal()) / step.AsReal();
  UF_EMU_REQUIRE(steps >= 0 && steps < 0x1p62, "a step of {} does not lead from {} to {}", step.AsReal(),
                 start.AsReal(), end.AsReal());
  const aclDataType wide = IsFloat(out.type()) ? ACL_DOUBLE : ACL_INT64;
  return out.Takes(Cast(start, wide) + Iota(static_cast<int64_t>(std::ceil(steps))) * Cast(step, wide));
}

UF_ACLNN(aclnnArange, kFloats + kIndices, Sequence);
UF_ACLNN(aclnnRange, kFloats + kIndices, Sequence);

UF_ACLNN(aclnnOneHot, kIndices, [](In self, int classes, In on, In off, int64_t axis, Out out) {
  UF_RETURN_IF_ERROR(RequireType("onValue", on, "f16 f32 i32 i64"));
  UF_EMU_REQUIRE(classes >= 0 && axis >= -1, "numClasses is {} and axis {}; the least are 0 and -1", classes, axis);
  const Value hot = Compare(kEqual, Reshape(self, Join(self.dims(), {1})), Iota(classes));
  return out.Is(Select(MoveAxis(hot, -1, axis), Reshape(on, {}), Reshape(off, {})));
});

// Release 9.1 is the first whose page allows negative indices here, so the stricter rule holds.
UF_ACLNN(aclnnGather, kAllTypes, [](In self, int64_t axis, In index, DenseOut out) {
  return out.Is(GatherElements(self, axis, index, /*allow_negative=*/false));
});
UF_ACLNN(aclnnGatherV2, kStandard, [](In self, int64_t axis, In index, DenseOut out) {
  UF_RETURN_IF_ERROR(RequireRank("index", index, 1, 8));
  return out.Is(GatherSlices(self, axis, index, /*allow_negative=*/false));
});
UF_ACLNN(aclnnGatherNd, kSliceable, [](In self, In indices, bool allow_negative, DenseOut out) {
  return out.Is(GatherNd(self, indices, allow_negative));
});

UF_ACLNN(aclnnIndexSelect, kAllTypes, [](In self, int64_t axis, In index, DenseOut out) {
  UF_RETURN_IF_ERROR(RequireRank("index", index, 0, 1));
  return out.Is(GatherSlices(self, axis, Reshape(index, {index.count()}), /*allow_negative=*/false));
});

UF_ACLNN(aclnnEmbedding, kStandard, [](In table, In indices, DenseOut out) {
  UF_RETURN_IF_ERROR(RequireRank("weight", table, 2, 2));
  return out.Is(GatherSlices(table, 0, indices, /*allow_negative=*/false));
});

UF_ACLNN(aclnnScatter, kStandard, [](In self, int64_t axis, In index, In source, int64_t reduce, Out out) {
  constexpr std::optional<Binary> kReductions[] = {std::nullopt, Binary::kAdd, Binary::kMultiply};
  UF_EMU_REQUIRE(reduce >= 0 && reduce <= 2, "reduce is {}, but must be 0 to 2", reduce);
  return out.Is(ScatterElements(self, axis, index, source, kReductions[reduce]));
});

UF_ACLNN(aclnnScatterNd, kCubeFloats + "bool",
         [](In data, In indices, In updates, Out out) { return out.Is(ScatterNd(data, indices, updates)); });
UF_ACLNN(aclnnScatterNdUpdate, kCubeFloats + "i8 i64 bool",
         [](InOut data, In indices, In updates) { return data.Is(ScatterNd(data, indices, updates)); });
UF_ACLNN(aclnnNonzero, kAllTypes,
         [](In self, DenseOut out) { return out.TakesAndReshapes(NonZero(self, /*transposed=*/true)); });
UF_ACLNN(aclnnNonzeroV2, kAllTypes,
         [](In self, DenseOut out) { return out.TakesAndReshapes(NonZero(self, /*transposed=*/false)); });

}  // namespace
}  // namespace upflow::emulator
