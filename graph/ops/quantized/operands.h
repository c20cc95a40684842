#pragma once

// What the quantised operators share. A quantised operand is three inputs in a row: the integers, their scale and,
// optionally, their zero point. A quantised result is described by two: its scale and its zero point.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/ops/attribute_reader.h"
#include "graph/ops/builder.h"
#include "graph/ops/rule.h"

namespace upflow::ops {

inline constexpr DTypeSet kBytes = DTypes(DType::kInt8, DType::kUint8);
inline constexpr DTypeSet kNarrowIntegers =
    kBytes | DTypes(DType::kInt16, DType::kUint16, DType::kInt4, DType::kUint4, DType::kInt2, DType::kUint2);
inline constexpr DTypeSet kQuantizedTypes = kNarrowIntegers | kFloat8s | DTypes(DType::kFloat4E2M1);
inline constexpr DTypeSet kScaleTypes = DTypes(DType::kFloat32, DType::kFloat16, DType::kBfloat16);

// A tie goes to the even integer, so with an odd zero point it matters which comes first.
enum class Rounding : uint8_t {
  kThenShift,   // round(x / scale) + zero_point, as in QuantizeLinear.
  kAfterShift,  // round(x / scale + zero_point), as in some of ONNX Runtime's kernels.
};
inline constexpr std::string_view kRoundsAfterShift = "rounds_after_shift";
Rounding ReadRounding(AttributeReader& read);

// Those of these attributes that the node has, for the float operator that checks them.
Builder::Settings ReadSettings(AttributeReader& read, std::initializer_list<std::string_view> names);

// The element types of an operand.
Status CheckOperand(const InferContext& context, size_t first);
// The same, and that it has one scale and one zero point.
Status CheckPerTensorOperand(const InferContext& context, size_t first);
// Without a scale of its own, the result is real and has the type `real`.
Result<DType> ResultType(const InferContext& context, size_t scale, DType real = DType::kFloat32);
// What ONNX's `op` gives for these inputs, if those that are narrow integers were float32.
Result<Types> InferOnReals(const InferContext& context, std::string_view op, const Builder::Settings& settings,
                           const std::vector<size_t>& inputs);
// The same for an operator with one result, whose scale is input `scale`.
Result<Types> InferRequantized(const InferContext& context, std::string_view op, const Builder::Settings& settings,
                               const std::vector<size_t>& inputs, size_t scale);

// `axis` is the one along which several scales run.
Expr Dequantized(Builder& b, size_t first, std::optional<int64_t> axis = {});
// `real` itself if the node lacks the input `scale`.
Expr Requantized(Builder& b, Expr real, size_t scale, Rounding rounding = Rounding::kThenShift);
// The first `count` fields of the bytes along the last axis, low bits first. No step gives more elements than it is
// given, so constant folding takes them all.
Expr UnpackFields(Builder& b, Expr bytes, int64_t bits, int64_t count);

}  // namespace upflow::ops
