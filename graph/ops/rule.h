#pragma once

// What shape rules are written with. Each check passes for an absent input, and for whatever is not known yet.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/ops/axes.h"
#include "graph/ops/op.h"

namespace upflow::ops {

using Types = std::vector<Type>;

// One bit for each DType.
using DTypeSet = uint32_t;

template <class... Each>
constexpr DTypeSet DTypes(Each... dtype) {
  return ((DTypeSet{1} << static_cast<int>(dtype)) | ...);
}
constexpr bool Contains(DTypeSet set, DType dtype) { return (set & DTypes(dtype)) != 0; }

inline constexpr DTypeSet kBools = DTypes(DType::kBool);
inline constexpr DTypeSet kIndices = DTypes(DType::kInt32, DType::kInt64);
inline constexpr DTypeSet kUnsigned = DTypes(DType::kUint8, DType::kUint16, DType::kUint32, DType::kUint64);
inline constexpr DTypeSet kIntegers = kUnsigned | kIndices | DTypes(DType::kInt8, DType::kInt16);
inline constexpr DTypeSet kFloats = DTypes(DType::kFloat16, DType::kBfloat16, DType::kFloat32, DType::kFloat64);
inline constexpr DTypeSet kFloat8s =
    DTypes(DType::kFloat8E4M3Fn, DType::kFloat8E4M3Fnuz, DType::kFloat8E5M2, DType::kFloat8E5M2Fnuz);
inline constexpr DTypeSet kNumbers = kIntegers | kFloats;
// All that LoadDouble() reads.
inline constexpr DTypeSet kReals = ~DTypes(DType::kUndefined, DType::kString, DType::kComplex64, DType::kComplex128);

inline constexpr size_t kAnyRank = SIZE_MAX;

Status RequireDType(const InferContext& context, size_t input, DTypeSet allowed);
// The listed inputs, or all, share one type from `allowed`.
Status RequireSameDType(const InferContext& context, std::initializer_list<size_t> inputs, DTypeSet allowed = ~0U);
Status RequireAllSameDType(const InferContext& context, DTypeSet allowed = ~0U);

Status RequireRank(const InferContext& context, size_t input, size_t lowest, size_t highest);
inline Status RequireRank(const InferContext& context, size_t input, size_t rank) {
  return RequireRank(context, input, rank, rank);
}
Status RequireShape(const InferContext& context, size_t input, const Shape& shape);
// Exactly one element: exporters write [1] as often as [].
Status RequireScalar(const InferContext& context, size_t input);
// int32 or int64, of rank 0 or 1.
Status RequireIndexList(const InferContext& context, size_t input);

// Whether the rank of each present input is known.
bool AllRanked(const InferContext& context);
// The number of elements of an input.
std::optional<int64_t> StaticCount(const InferContext& context, size_t input);
// A new symbol for each axis.
Shape UnknownShape(const InferContext& context, size_t rank);
// The elements of a list of extents; new symbols if only its length is known.
std::optional<Shape> ShapeOperand(const InferContext& context, size_t input);

// The elements of an optional list of integers: none if it is absent, and nothing while they are unknown.
Result<std::optional<std::vector<Dim>>> ListOperand(const InferContext& context, size_t input);
// The same for a kernel, which has the input's value or null.
inline Extents ListOf(const Tensor* input) { return input != nullptr ? input->ToInts() : Extents(); }

// The result of a rule with one output.
Types Single(DType dtype, std::optional<Shape> shape = {}, std::optional<std::vector<Dim>> contents = {});
// One output with the type and shape of input 0.
Types LikeInput(const InferContext& context);
// The whole rule of an operator whose one input is of a type in `kAllowed`, and whose result is like it.
template <DTypeSet kAllowed>
Result<Types> InferLikeInput(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kAllowed));
  return LikeInput(context);
}

}  // namespace upflow::ops
