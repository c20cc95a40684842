#include "backends/ascend/emulator/math/movement.h"

#include <algorithm>
#include <numeric>

#include "backends/ascend/emulator/math/elementwise.h"
#include "backends/ascend/emulator/math/indexing.h"

namespace upflow::emulator {
namespace {

constexpr int64_t kFractal = 16;

Value Restride(const Value& x, const Dims& dims, std::function<void(View&)> change) {
  return {x.type(), dims, {x}, [dims, change = std::move(change)](Operands in) {
            View view = in[0];
            change(view);
            view.dims = dims;
            return view;
          }};
}

Dims Identity(int64_t count) {
  Dims order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

Result<Dims> BroadcastDims(const std::vector<Value>& values) {
  Dims dims;
  for (const Value& value : values) {
    UF_RETURN_IF_ERROR(value.status());
    if (value.dims().size() > dims.size()) dims.insert(dims.begin(), value.dims().size() - dims.size(), 1);
    for (int64_t axis = -value.rank(); axis < 0; ++axis) {
      int64_t& dim = dims.end()[axis];
      UF_EMU_REQUIRE(dim == 1 || value.dim(axis) == 1 || dim == value.dim(axis), "{} does not broadcast with {}", value,
                     Show(dims));
      if (dim == 1) dim = value.dim(axis);
    }
  }
  return dims;
}

Value Broadcast(const Value& x, const Dims& dims) {
  if (!x.status().ok() || x.dims() == dims) return x;
  for (int64_t axis = -std::max(x.rank(), std::ssize(dims)); axis < 0; ++axis) {
    UF_EMU_REQUIRE(
        -axis <= std::ssize(dims) && dims.end()[axis] >= 0 && (x.dim(axis) == 1 || x.dim(axis) == dims.end()[axis]),
        "{} does not broadcast to {}", x, Show(dims));
  }
  return Restride(x, dims, [rank = dims.size()](View& view) {
    for (size_t axis = 0; axis < view.dims.size(); ++axis) view.strides[axis] *= view.dims[axis] == 1 ? 0 : 1;
    view.strides.insert(view.strides.begin(), rank - view.dims.size(), 0);
  });
}

Value Reshape(const Value& x, const Dims& dims) {
  if (!x.status().ok() || x.dims() == dims) return x;
  UF_EMU_REQUIRE(CountOf(dims) == x.count(), "{} cannot take the shape {}", x, Show(dims));
  return Restride(x, dims, [dims](View& view) {
    if (!view.IsContiguous()) {
      View copy = View::New(view.storage, dims);
      view.Merged().Read(0, CountOf(dims), copy.owner.get());
      view = std::move(copy);
    }
    view.strides = ContiguousStrides(dims);
  });
}

Value OnAxis(const Value& x, int64_t axis, int64_t rank) {
  UF_EMU_REQUIRE(axis >= 0 && axis < rank, "a tensor of rank {} has no axis {}", rank, axis);
  Dims dims(rank, 1);
  dims[axis] = x.count();
  return Reshape(x, dims);
}

Value Permute(const Value& x, const Dims& order) {
  UF_RETURN_IF_ERROR(x.status());
  Dims axes = order;
  for (int64_t& axis : axes) axis += axis < 0 ? x.rank() : 0;
  UF_EMU_REQUIRE(std::ranges::is_permutation(axes, Identity(x.rank())), "{} is no order of the axes of {}", Show(order),
                 x);
  const auto reorder = [axes](const Dims& values) {
    Dims result;
    for (const int64_t axis : axes) result.push_back(values[axis]);
    return result;
  };
  return Restride(x, reorder(x.dims()), [reorder](View& view) { view.strides = reorder(view.strides); });
}

Value MoveAxis(const Value& x, int64_t from, int64_t to) {
  UF_ASSIGN_OR_RETURN(from, ResolveAxis(from, x));
  UF_ASSIGN_OR_RETURN(to, ResolveAxis(to, x));
  if (from == to) return x;
  Dims order = Identity(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return Permute(x, order);
}

Value Transpose(const Value& x) { return MoveAxis(x, -2, -1); }

Value Slice(const Value& x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  UF_RETURN_IF_ERROR(RequireRank("the tensor to slice", x, 1, 16));
  UF_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, x));
  UF_EMU_REQUIRE(step != 0, "the step is 0");
  const int64_t extent = x.dim(axis);
  const int64_t shift = step > 0 ? 0 : 1;
  start = std::clamp(start < 0 ? start + extent : start, -shift, extent - shift);
  end = std::clamp(end < 0 ? end + extent : end, -shift, extent - shift);
  step = std::clamp(step, -extent - 1, extent + 1);
  Dims dims = x.dims();
  dims[axis] = std::max<int64_t>(0, (end - start + step + (step > 0 ? -1 : 1)) / step);
  return Restride(x, dims, [axis, step, first = CountOf(dims) == 0 ? 0 : start](View& view) {
    view.data += first * view.strides[axis] * static_cast<int64_t>(SizeOf(view.storage));
    view.strides[axis] *= step;
  });
}

Value Flip(const Value& x, int64_t axis) { return x.rank() == 0 ? x : Slice(x, axis, -1, -x.dim(axis) - 1, -1); }

Value Concat(const std::vector<Value>& parts, int64_t axis) {
  UF_EMU_REQUIRE(!parts.empty(), "there is nothing to concatenate");
  UF_RETURN_IF_ERROR(RequireRank("the first part", parts[0], 1, 16));
  UF_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, parts[0]));
  Dims dims = parts[0].dims();
  int64_t extent = 0;
  for (const Value& part : parts) {
    dims[axis] = part.dim(axis);
    UF_RETURN_IF_ERROR(RequireLike("a part", part, parts[0].type(), dims));
    extent += part.dim(axis);
  }
  dims[axis] = extent;
  const int64_t rows = CountOf(Part(dims, 0, axis));
  return Compute(parts[0].type(), dims, parts, Value::kMovesData, [rows](Operands in, Cell* out) {
    for (int64_t row = 0; row < rows; ++row) {
      for (const View& part : in) {
        const int64_t length = CountOf(part.dims) / rows;
        part.Read(row * length, length, out);
        out += length;
      }
    }
    return Ok();
  });
}

Value Tile(const Value& x, const Dims& repeats) {
  UF_EMU_REQUIRE(std::ssize(repeats) >= x.rank(), "the repeats {} are too few for {}", Show(repeats), x);
  Dims spaced, spread, dims;
  for (int64_t axis = -std::ssize(repeats); axis < 0; ++axis) {
    spaced = Join(spaced, {1, x.dim(axis)});
    spread = Join(spread, {repeats.end()[axis], x.dim(axis)});
    dims.push_back(repeats.end()[axis] * x.dim(axis));
  }
  return Reshape(Broadcast(Reshape(x, spaced), spread), dims);
}

Value Take(const Value& x, int64_t axis, const Dims& positions) {
  Cells cells;
  for (const int64_t position : positions) cells.push_back({.whole = position});
  return GatherSlices(x, axis, Value::Constant(ACL_INT64, {std::ssize(positions)}, cells), /*allow_negative=*/false);
}

Value Pad(const Value& x, int64_t axis, int64_t before, int64_t after, PadMode mode, const Value& fill) {
  UF_RETURN_IF_ERROR(RequireRank("the tensor to pad", x, 1, 16));
  UF_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, x));
  if (before == 0 && after == 0) return x;
  const int64_t extent = x.dim(axis);
  const int64_t widest = std::max(before, after);
  UF_EMU_REQUIRE(extent + before + after >= 0 && (extent > 0 || mode == PadMode::kConstant) &&
                     (mode != PadMode::kReflect || widest < extent) && (mode != PadMode::kWrap || widest <= extent),
                 "this mode cannot pad axis {} of {} by {} and {}", axis, x, before, after);
  Dims positions;
  for (int64_t i = -before; i < extent + after; ++i) {
    switch (mode) {
      case PadMode::kConstant:
        positions.push_back(i >= 0 && i < extent ? i : extent);
        break;
      case PadMode::kReflect:
        positions.push_back(i < extent ? std::abs(i) : 2 * extent - 2 - i);
        break;
      case PadMode::kEdge:
        positions.push_back(std::clamp<int64_t>(i, 0, extent - 1));
        break;
      case PadMode::kWrap:
        positions.push_back((i + extent) % extent);
        break;
    }
  }
  if (mode != PadMode::kConstant) return Take(x, axis, positions);
  Dims slice = x.dims();
  slice[axis] = 1;
  return Take(Concat({x, Broadcast(Cast(Reshape(fill, {}), x.type()), slice)}, axis), axis, positions);
}

Value Iota(int64_t count) {
  return Compute(ACL_INT64, {count}, {}, Value::kMovesData, [count](Operands, Cell* out) {
    for (int64_t i = 0; i < count; ++i) out[i].whole = i;
    return Ok();
  });
}

Dims FractalDims(const Dims& matrix, aclDataType type) {
  const int64_t width = SizeOf(type) == 1 ? 2 * kFractal : kFractal;
  return {(matrix[1] + width - 1) / width, (matrix[0] + kFractal - 1) / kFractal, kFractal, width};
}

Value ToFractal(const Value& matrix) {
  const Dims stored = FractalDims(matrix.dims(), matrix.type());
  Value padded = Pad(matrix, 0, 0, stored[1] * kFractal - matrix.dim(0), PadMode::kConstant, Whole(0));
  padded = Pad(padded, 1, 0, stored[0] * stored[3] - matrix.dim(1), PadMode::kConstant, Whole(0));
  return Permute(Reshape(padded, {stored[1], kFractal, stored[0], stored[3]}), {2, 0, 1, 3});
}

Value FromFractal(const Value& stored, const Dims& matrix) {
  const Value padded =
      Reshape(Permute(stored, {1, 2, 0, 3}), {stored.dim(1) * kFractal, stored.dim(0) * stored.dim(3)});
  return Slice(Slice(padded, 0, 0, matrix[0]), 1, 0, matrix[1]);
}

}  // namespace upflow::emulator
