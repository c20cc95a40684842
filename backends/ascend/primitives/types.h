#pragma once

#include <cstdint>

#include "backends/ascend/program/program.h"

namespace upflow::ascend {

// A bit for each DType.
using TypeSet = uint32_t;

constexpr TypeSet Only(DType dtype) { return TypeSet{1} << static_cast<int>(dtype); }
constexpr bool Contains(TypeSet types, DType dtype) { return (types & Only(dtype)) != 0; }

inline constexpr TypeSet kF16 = Only(DType::kFloat16);
inline constexpr TypeSet kBf16 = Only(DType::kBfloat16);
inline constexpr TypeSet kF32 = Only(DType::kFloat32);
inline constexpr TypeSet kF64 = Only(DType::kFloat64);
inline constexpr TypeSet kI8 = Only(DType::kInt8);
inline constexpr TypeSet kI16 = Only(DType::kInt16);
inline constexpr TypeSet kI32 = Only(DType::kInt32);
inline constexpr TypeSet kI64 = Only(DType::kInt64);
inline constexpr TypeSet kU8 = Only(DType::kUint8);
inline constexpr TypeSet kU64 = Only(DType::kUint64);
inline constexpr TypeSet kBool = Only(DType::kBool);

inline constexpr TypeSet kCubeFloats = kF16 | kBf16 | kF32;
inline constexpr TypeSet kFloats = kCubeFloats | kF64;
inline constexpr TypeSet kCommonIntegers = kI8 | kI16 | kI32 | kI64 | kU8;
inline constexpr TypeSet kWideUnsigned = Only(DType::kUint16) | Only(DType::kUint32) | kU64;
inline constexpr TypeSet kCommonNumbers = kFloats | kCommonIntegers;
inline constexpr TypeSet kAllNumbers = kCommonNumbers | kWideUnsigned;
inline constexpr TypeSet kAllTypes = kAllNumbers | kBool;

// `dtype` if it is among `types`, else the first of them that holds all its values, else kUndefined.
DType Carrier(DType dtype, TypeSet types);

// Integers wrap, as in ONNX.
Array Cast(const Array& x, DType dtype);
// Casts to the Carrier(), and fails the program in the name of `call` if there is none.
Array CastInto(TypeSet types, const Array& x, const char* call);
// 16-bit floats as float32, for formulas of several steps, which must round only once.
Array Widened(const Array& x);
// The same for an operand of the matrix unit, if that keeps float32.
Array WidenedFactor(const Array& x);

// The same bytes as another type of the same size.
Array Bitcast(Array x, DType dtype);
// Few calls take the unsigned types above uint8, but many results do not depend on the sign.
Array AsSigned(const Array& x);

}  // namespace upflow::ascend
