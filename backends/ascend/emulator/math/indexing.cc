#include "backends/ascend/emulator/math/indexing.h"

#include <algorithm>

#include "backends/ascend/emulator/math/movement.h"

namespace upflow::emulator {
namespace {

Result<int64_t> Position(Cell index, int64_t extent, bool allow_negative) {
  const int64_t lowest = allow_negative ? -extent : 0;
  if (index.whole < lowest || index.whole >= extent) {
    return OutOfRange("index {} is outside {} to {}", index.whole, lowest, extent - 1);
  }
  return index.whole < 0 ? index.whole + extent : index.whole;
}

// For each element of `indices`, the flat position in `x` that it picks along `axis`.
Value ElementPositions(const Value& x, int64_t axis, const Value& indices, bool allow_negative) {
  UF_RETURN_IF_ERROR(RequireType("index", indices, kIndices));
  UF_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, x));
  UF_EMU_REQUIRE(indices.rank() == x.rank(), "index {} needs the rank of {}", indices, x);
  for (int64_t other = 0; other < x.rank(); ++other) {
    UF_EMU_REQUIRE(other == axis || indices.dim(other) <= x.dim(other), "index {} is larger than {}", indices, x);
  }
  const Dims& dims = indices.dims();
  const Dims strides = ContiguousStrides(x.dims());
  const int64_t extent = x.dim(axis);
  return Compute(ACL_INT64, dims, {indices}, Value::kNeedsWorkspace, [=](Operands in, Cell* out) {
    const int64_t count = CountOf(dims);
    in[0].Read(0, count, out);
    for (int64_t i = 0; i < count; ++i) {
      UF_ASSIGN_OR_RETURN(const int64_t picked, Position(out[i], extent, allow_negative));
      out[i].whole = 0;
      for (int64_t at = std::ssize(dims) - 1, rest = i; at >= 0; rest /= dims[at--]) {
        out[i].whole += (at == axis ? picked : rest % dims[at]) * strides[at];
      }
    }
    return Ok();
  });
}

// For each tuple along the last axis of `indices`, the number of the slice of `x` that it names.
Value SlicePositions(const Value& x, const Value& indices, bool allow_negative) {
  UF_RETURN_IF_ERROR(RequireType("indices", indices, kIndices));
  UF_EMU_REQUIRE(indices.rank() >= 1 && indices.dim(-1) <= x.rank(), "indices {} name too many axes of {}", indices, x);
  const Dims extents = Part(x.dims(), 0, indices.dim(-1));
  const Dims dims = Part(indices.dims(), 0, indices.rank() - 1);
  return Compute(ACL_INT64, dims, {indices}, Value::kNeedsWorkspace, [=](Operands in, Cell* out) {
    const Cells cells = in[0].ReadAll();
    const Cell* index = cells.data();
    for (int64_t i = 0; i < CountOf(dims); ++i) {
      out[i].whole = 0;
      for (const int64_t extent : extents) {
        UF_ASSIGN_OR_RETURN(const int64_t position, Position(*index++, extent, allow_negative));
        out[i].whole = out[i].whole * extent + position;
      }
    }
    return Ok();
  });
}

// Writes one run of `updates` at each position, which counts runs.
Value ScatterRuns(const Value& x, const Value& positions, const Value& updates, int64_t run,
                  std::optional<Binary> reduction) {
  return Compute(x.type(), x.dims(), {x, positions, updates}, reduction ? Value::kArithmetic : Value::kMovesData,
                 [type = x.type(), count = x.count(), run, reduction](Operands in, Cell* out) {
                   in[0].Read(0, count, out);
                   const Cells cells = in[2].ReadAll();
                   const Cell* update = cells.data();
                   for (const Cell position : in[1].ReadAll()) {
                     if (reduction) {
                       ApplyInPlace(*reduction, type, out + position.whole * run, 1, update, run);
                     } else {
                       std::copy_n(update, run, out + position.whole * run);
                     }
                     update += run;
                   }
                   return Ok();
                 });
}

}  // namespace

Value GatherSlices(const Value& x, int64_t axis, const Value& indices, bool allow_negative) {
  UF_RETURN_IF_ERROR(RequireType("index", indices, kIndices));
  UF_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, x));
  const Dims before = Part(x.dims(), 0, axis);
  const Dims after = Part(x.dims(), axis + 1, x.rank());
  return Compute(
      x.type(), Join(Join(before, indices.dims()), after), {x, indices}, Value::kNeedsWorkspace,
      [rows = CountOf(before), extent = x.dim(axis), run = CountOf(after), allow_negative](Operands in, Cell* out) {
        const Cells cells = in[1].ReadAll();
        for (int64_t row = 0; row < rows; ++row) {
          for (const Cell index : cells) {
            UF_ASSIGN_OR_RETURN(const int64_t position, Position(index, extent, allow_negative));
            in[0].Read((row * extent + position) * run, run, out);
            out += run;
          }
        }
        return Ok();
      });
}

Value GatherElements(const Value& x, int64_t axis, const Value& indices, bool allow_negative) {
  return GatherSlices(Reshape(x, {x.count()}), 0, ElementPositions(x, axis, indices, allow_negative), false);
}

Value GatherNd(const Value& x, const Value& indices, bool allow_negative) {
  const Value positions = SlicePositions(x, indices, allow_negative);
  const int64_t depth = indices.dim(-1);
  const Value slices = Reshape(x, Join({CountOf(Part(x.dims(), 0, depth))}, Part(x.dims(), depth, x.rank())));
  return GatherSlices(slices, 0, positions, false);
}

Value ScatterElements(const Value& x, int64_t axis, const Value& indices, const Value& updates,
                      std::optional<Binary> reduction) {
  const Value positions = ElementPositions(x, axis, indices, /*allow_negative=*/false);
  Value used = updates;
  for (int64_t at = 0; at < updates.rank(); ++at) used = Slice(used, at, 0, indices.dim(at));
  UF_RETURN_IF_ERROR(RequireLike("src", used, x.type(), indices.dims()));
  return ScatterRuns(x, positions, used, 1, reduction);
}

Value ScatterNd(const Value& x, const Value& indices, const Value& updates) {
  const Value positions = SlicePositions(x, indices, /*allow_negative=*/false);
  UF_RETURN_IF_ERROR(positions.status());
  const Dims slice = Part(x.dims(), indices.dim(-1), x.rank());
  UF_RETURN_IF_ERROR(RequireLike("updates", updates, x.type(), Join(positions.dims(), slice)));
  return ScatterRuns(x, positions, updates, CountOf(slice), std::nullopt);
}

Value NonZero(const Value& x, bool transposed) {
  const Dims& dims = x.dims();
  const int64_t rank = x.rank();
  const auto rule = [=](Operands in) {
    const Cells flags = in[0].ReadAll();
    const Dims strides = ContiguousStrides(dims);
    View result = View::New(ACL_INT64, {std::ranges::count(flags, 1, &Cell::whole), rank});
    Cell* out = result.owner.get();
    for (int64_t i = 0; i < std::ssize(flags); ++i) {
      for (int64_t axis = 0; axis < rank && flags[i].whole != 0; ++axis) out++->whole = i / strides[axis] % dims[axis];
    }
    if (!transposed) {
      std::ranges::reverse(result.dims);
      std::ranges::reverse(result.strides);
    }
    return result;
  };
  return {ACL_INT64,
          transposed ? Dims{x.count(), rank} : Dims{rank, x.count()},
          {Cast(x, ACL_BOOL)},
          rule,
          Value::kNeedsWorkspace};
}

}  // namespace upflow::emulator
