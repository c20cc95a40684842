#include "graph/tensor/dtype.h"

#include <iterator>

namespace upflow {
namespace {

enum Class : uint8_t { kOther, kFloat, kSigned, kUnsigned };

struct Facts {
  std::string_view name;
  int bits;
  Class number_class;
};

// In the order of DType's numbers.
constexpr Facts kFacts[] = {
    {"undefined", 0, kOther},      {"float32", 32, kFloat},   {"uint8", 8, kUnsigned},
    {"int8", 8, kSigned},          {"uint16", 16, kUnsigned}, {"int16", 16, kSigned},
    {"int32", 32, kSigned},        {"int64", 64, kSigned},    {"string", 8 * sizeof(StringRef), kOther},
    {"bool", 8, kOther},           {"float16", 16, kFloat},   {"float64", 64, kFloat},
    {"uint32", 32, kUnsigned},     {"uint64", 64, kUnsigned}, {"complex64", 64, kOther},
    {"complex128", 128, kOther},   {"bfloat16", 16, kFloat},  {"float8e4m3fn", 8, kFloat},
    {"float8e4m3fnuz", 8, kFloat}, {"float8e5m2", 8, kFloat}, {"float8e5m2fnuz", 8, kFloat},
    {"uint4", 4, kUnsigned},       {"int4", 4, kSigned},      {"float4e2m1", 4, kFloat},
    {"float8e8m0", 8, kFloat},     {"uint2", 2, kUnsigned},   {"int2", 2, kSigned},
};
static_assert(std::size(kFacts) == static_cast<size_t>(DType::kInt2) + 1);

const Facts& FactsOf(DType dtype) {
  const auto number = static_cast<size_t>(dtype);
  return kFacts[number < std::size(kFacts) ? number : 0];
}

}  // namespace

std::optional<DType> DTypeFromOnnx(int64_t number) {
  return number > 0 && number < std::ssize(kFacts) ? std::optional(static_cast<DType>(number)) : std::nullopt;
}

std::string_view ToString(DType dtype) { return FactsOf(dtype).name; }
size_t SizeOf(DType dtype) { return (FactsOf(dtype).bits + 7) / 8; }
int BitsOf(DType dtype) { return FactsOf(dtype).bits; }
bool IsFloat(DType dtype) { return FactsOf(dtype).number_class == kFloat; }
bool IsSignedInteger(DType dtype) { return FactsOf(dtype).number_class == kSigned; }
bool IsUnsignedInteger(DType dtype) { return FactsOf(dtype).number_class == kUnsigned; }

}  // namespace upflow
