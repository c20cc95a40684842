// Quantisation, and products of integers or with integer weights.

#include <bit>
#include <cmath>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/handles.h"
#include "backends/ascend/emulator/math/cube.h"
#include "backends/ascend/emulator/math/elementwise.h"
#include "backends/ascend/emulator/math/movement.h"

namespace upflow::emulator {
namespace {

constexpr int64_t kLongestAxis = 65535;

std::shared_ptr<Tensor> Descriptor(const Output& out, size_t index) {
  return Find<Tensor>(out.plan->bindings[index].handle);
}

bool IsFractal(const Output& out, size_t index) { return Descriptor(out, index)->format == ACL_FORMAT_FRACTAL_NZ; }

// These operators copy no view: they read it as it lies, or with its last two axes swapped.
Status RequirePlainOrTransposed(const Output& out, size_t index) {
  Layout layout = Descriptor(out, index)->layout;
  if (layout.IsContiguous()) return Ok();
  const size_t rank = layout.dims.size();
  if (rank >= 2) {
    std::swap(layout.dims[rank - 2], layout.dims[rank - 1]);
    std::swap(layout.strides[rank - 2], layout.strides[rank - 1]);
  }
  UF_EMU_REQUIRE(layout.IsContiguous(), "tensor {} is neither contiguous nor transposed", index);
  return Ok();
}

// Floats are quicker here, and float32 holds the sum of this many products of bytes.
Value SumsOfBytes(const Value& a, const Value& b) {
  constexpr int64_t kExactDepth = 1024;
  Value sums;
  for (int64_t k = 0; k < a.dim(-1); k += kExactDepth) {
    const auto part = [&](const Value& x, int64_t axis) { return Cast(Slice(x, axis, k, k + kExactDepth), ACL_FLOAT); };
    const Value partial = Cast(MatMul(part(a, -1), part(b, -2)), ACL_INT32);
    sums = sums ? sums + partial : partial;
  }
  return sums;
}

// The form of aclnnTransQuantParamV2: the top 19 bits of a float32 in the low word, and bit 46 set.
Value DecodeScales(const Value& codes) {
  const int64_t count = codes.count();
  return Compute(ACL_FLOAT, codes.dims(), {codes}, Value::kArithmetic, [count](Operands in, Cell* out) {
    in[0].Read(0, count, out);
    for (Cell* cell = out; cell != out + count; ++cell) {
      UF_EMU_REQUIRE((cell->whole >> 46 & 1) != 0, "a scale is not in the form of aclnnTransQuantParamV2");
      cell->real = std::bit_cast<float>(static_cast<uint32_t>(cell->whole & 0xFFFFE000));
    }
    return Ok();
  });
}

UF_ACLNN(aclnnQuantMatmulV3, "i8",
         [](In a, Weight b, DenseIn scale, OptionalIn offset, OptionalDenseIn bias, bool transpose_a, bool transpose_b,
            DenseOut out) {
           UF_RETURN_IF_ERROR(RequireType("x2", b, "i8"));
           UF_RETURN_IF_ERROR(RequireRank("x1", a, 2, 6));
           UF_RETURN_IF_ERROR(RequireRank("x2", b, 2, 6));
           for (const size_t index : {0, 1}) UF_RETURN_IF_ERROR(RequirePlainOrTransposed(out, index));
           UF_EMU_REQUIRE(a.count() > 0 && b.count() > 0 && std::max(a.dim(-1), b.dim(-1)) <= kLongestAxis,
                          "the operands need elements, and last axes of at most {}", kLongestAxis);
           UF_EMU_REQUIRE(transpose_b || !IsFractal(out, 1), "FRACTAL_NZ needs transposeX2");
           const Value left = transpose_a ? Transpose(a) : Value(a);
           const Value right = transpose_b ? Transpose(b) : Value(b);
           UF_EMU_REQUIRE(left.dim(-1) == right.dim(-2), "the depths of {} and {} differ", left, right);
           Value sums = SumsOfBytes(left, right);
           UF_RETURN_IF_ERROR(sums.status());
           const int64_t columns = sums.dim(-1);
           const bool is_batched = bias.rank() == 3 && sums.rank() == 3;
           UF_RETURN_IF_ERROR(
               RequireLike("bias", bias, ACL_INT32, is_batched ? Dims{sums.dim(0), 1, columns} : Dims{columns}));
           if (bias) sums = sums + bias;
           UF_EMU_REQUIRE(scale.rank() == 1 && (scale.count() == 1 || scale.count() == columns),
                          "scale must have one element, or one for each column");
           if (offset || !TypeSet("i32 f16").Has(out.type()))
             return Unsupported("the emulator computes only i32 and f16 outputs");
           if (out.type() == ACL_FLOAT16) {
             UF_RETURN_IF_ERROR(RequireType("scale", scale, "i64 u64"));
             return out.Is(Cast(Cast(sums, ACL_FLOAT) * DecodeScales(scale), ACL_FLOAT16));
           }
           UF_EMU_REQUIRE(!ChipIs(k310P), "the 310P has no i32 output");
           UF_RETURN_IF_ERROR(RequireType("scale", scale, "f32 bf16"));  // It is not applied.
           return out.Is(sums);
         });

// Each i32 holds eight signed numbers along the last axis, from the low bits up.
Value UnpackInt4(const Value& words) {
  return Compute(ACL_INT8, {words.dim(0), words.dim(1) * 8}, {words}, Value::kMovesData, [](Operands in, Cell* out) {
    for (const Cell word : in[0].ReadAll()) {
      for (int shift = 0; shift < 32; shift += 4) (out++)->whole = ((word.whole >> shift & 15) ^ 8) - 8;
    }
    return Ok();
  });
}

// (weights + offset) * scale as [k, n], for parameters of [groups, n].
Value Dequantize(const Value& weights, const Value& scale, const Value& offset, int64_t group) {
  const int64_t depth = weights.dim(0);
  const int64_t columns = weights.dim(1);
  const Value offsets = offset ? offset : Broadcast(Real(0), scale.dims());
  return Compute(scale.type(), weights.dims(), {weights, scale, offsets}, Value::kArithmetic,
                 [=, type = scale.type()](Operands in, Cell* out) {
                   const Cells scales = in[1].ReadAll();
                   const Cells shifts = in[2].ReadAll();
                   in[0].Read(0, depth * columns, out);
                   for (int64_t k = 0; k < depth; ++k) {
                     Cell* row = out + k * columns;
                     const Cell* factor = &scales[k / group * columns];
                     const Cell* shift = &shifts[k / group * columns];
                     for (int64_t n = 0; n < columns; ++n)
                       row[n].real = (row[n].whole + shift[n].real) * factor[n].real;
                   }
                   Convert(type, type, out, depth * columns);
                   return Ok();
                 });
}

UF_ACLNN(aclnnWeightQuantBatchMatmulV2, "f16 bf16",
         [](In x, Weight stored, DenseIn scale, OptionalDenseIn offset, OptionalIn out_scale, OptionalIn out_offset,
            OptionalDenseIn bias, int group, DenseOut out) {
           if (out_scale || out_offset) return Unsupported("the emulator does not quantise this result");
           UF_RETURN_IF_ERROR(RequireType("weight", stored, ChipIs(k310P) ? TypeSet("i8") : TypeSet("i8 i32")));
           UF_EMU_REQUIRE(x.rank() == 2 && stored.rank() == 2 && x.count() > 0, "x and weight must be matrices");
           for (const size_t index : {0, 1}) UF_RETURN_IF_ERROR(RequirePlainOrTransposed(out, index));
           // On the 310P a blocked weight is [n, k], and its parameters are transposed likewise.
           const bool is_fractal = IsFractal(out, 1);
           if (is_fractal && !ChipIs(k310P)) return Unsupported("the emulator has this FRACTAL_NZ only on the 310P");
           Value weights = is_fractal ? Transpose(stored) : Value(stored);
           if (stored.type() == ACL_INT32) {
             const Layout& layout = Descriptor(out, 1)->layout;
             UF_EMU_REQUIRE(layout.offset == 0, "CANN would count the offset of a packed weight in halves of bytes");
             weights = layout.IsContiguous() ? UnpackInt4(stored) : Transpose(UnpackInt4(Transpose(stored)));
           }
           const int64_t depth = weights.dim(0);
           const int64_t columns = weights.dim(1);
           UF_EMU_REQUIRE(columns > 0 && (ChipIs(k950) || std::max(depth, columns) <= kLongestAxis),
                          "k and n must be 1 to {}", kLongestAxis);
           UF_EMU_REQUIRE(group == 0 || (group > 0 && group % 32 == 0 && group < depth),
                          "antiquantGroupSize is {}, but must be 0, or a multiple of 32 below {}", group, depth);
           const int64_t span = group == 0 ? depth : group;
           const int64_t groups = (depth + span - 1) / span;
           const Dims dims = is_fractal ? Dims{columns, groups} : Dims{groups, columns};
           const bool is_list = group == 0 && scale.dims() == Dims{columns};
           const bool is_single = group == 0 && scale.count() == 1;
           UF_RETURN_IF_ERROR(
               RequireLike("antiquantScale", scale, x.type(), is_list || is_single ? scale.dims() : dims));
           UF_RETURN_IF_ERROR(RequireLike("antiquantOffset", offset, x.type(), scale.dims()));
           UF_RETURN_IF_ERROR(RequireLike("bias", bias, x.type() == ACL_BF16 ? ACL_FLOAT : x.type(), {columns}));
           const auto by_group = [&](const Value& parameter) {
             if (!parameter) return parameter;
             return Broadcast(is_fractal && parameter.rank() == 2 ? Transpose(parameter) : parameter,
                              {groups, columns});
           };
           const Value product = MatMul(x, Dequantize(weights, by_group(scale), by_group(offset), span));
           return out.Is(bias ? Cast(product + bias, x.type()) : product);
         });

UF_ACLNN(aclnnQuantize, kCubeFloats,
         [](In x, In scales, OptionalIn zero_points, aclDataType type, int32_t given_axis, Out out) {
           UF_EMU_REQUIRE(!ChipIs(k310P) || x.type() == ACL_FLOAT16, "the 310P quantises only f16");
           UF_RETURN_IF_ERROR(RequireType("out", out, "i8 u8 i32"));
           UF_RETURN_IF_ERROR(RequireRank("x", x, 1, 8));
           UF_RETURN_IF_ERROR(RequireRank("scales", scales, 1, 1));
           if (zero_points) UF_RETURN_IF_ERROR(RequireType("zeroPoints", zero_points, "i8 u8 i32"));
           UF_EMU_REQUIRE(!zero_points || zero_points.dims() == scales.dims(), "zeroPoints and scales differ in shape");
           const auto along_axis = [&](const Value& parameter) -> Value {
             const Value reals = Cast(parameter, ACL_FLOAT);
             if (parameter.count() == 1) return Reshape(reals, {});
             UF_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(given_axis, x));
             return OnAxis(reals, axis, x.rank());
           };
           Value scaled = Cast(x / along_axis(scales), ACL_FLOAT);
           if (zero_points) scaled = Cast(scaled + along_axis(zero_points), ACL_FLOAT);
           UF_EMU_REQUIRE(type == out.type(), "dtype differs from the type of out");
           return out.Is(Cast(Map(scaled, ::nearbyint), type));
         });

}  // namespace
}  // namespace upflow::emulator
