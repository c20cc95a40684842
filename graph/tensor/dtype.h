#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace upflow {

// The numbers are ONNX's. Types narrower than a byte take one byte each: floats and unsigned integers in its low bits,
// signed integers as an int8_t. A bool is 0 or 1, and a string is a StringRef.
enum class DType : uint8_t {
  kUndefined = 0,
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kComplex64 = 14,
  kComplex128 = 15,
  kBfloat16 = 16,
  kFloat8E4M3Fn = 17,
  kFloat8E4M3Fnuz = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2Fnuz = 20,
  kUint4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUint2 = 25,
  kInt2 = 26,
};

// Trivially copyable, so that operators which only move elements need not know about strings.
struct StringRef {
  const char* data = nullptr;
  size_t size = 0;
  std::string_view view() const { return {data, size}; }
};

// Nothing for 0 and for numbers that we do not know.
std::optional<DType> DTypeFromOnnx(int64_t number);

std::string_view ToString(DType dtype);
size_t SizeOf(DType dtype);  // Bytes per element in memory.
int BitsOf(DType dtype);     // Bits per element in an ONNX file.
bool IsFloat(DType dtype);
bool IsSignedInteger(DType dtype);
bool IsUnsignedInteger(DType dtype);  // Not bool.
inline bool IsInteger(DType dtype) { return IsSignedInteger(dtype) || IsUnsignedInteger(dtype); }

}  // namespace upflow
