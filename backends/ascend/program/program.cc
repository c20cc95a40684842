#include "backends/ascend/program/program.h"

#include <algorithm>
#include <numeric>
#include <type_traits>

#include "graph/tensor/layout.h"

namespace upflow::ascend {
namespace {

std::string Describe(const Array& array) {
  return fmt::format("{}{}@{}", array.dtype, FormatExtents(array.dims), static_cast<int>(array.format));
}

std::string Describe(const Tensor& constant) {
  return fmt::format("{}{}={}", constant.dtype(), FormatExtents(constant.dims()), FormatExtents(constant.ToInts()));
}

std::string DescribeView(const Array& array) {
  return fmt::format("{}{}+{}", Describe(array), FormatExtents(array.strides), array.offset);
}

struct ArgumentDescriber {
  std::string operator()(const Array& input) const { return DescribeView(input); }
  std::string operator()(const Out& output) const { return "out " + DescribeView(output.array); }
  std::string operator()(const std::vector<Array>& inputs) const {
    std::string text;
    for (const Array& input : inputs) text += DescribeView(input);
    return text;
  }
  std::string operator()(const Extents& integers) const { return FormatExtents(integers); }
  std::string operator()(const Number& number) const { return std::visit(*this, number); }
  std::string operator()(int64_t integer) const { return std::to_string(integer); }
  std::string operator()(double real) const { return fmt::format("{}", real); }
  std::string operator()(const std::vector<float>& reals) const { return Joined(reals); }
  std::string operator()(const NextSeed& /*seed*/) const { return "seed"; }
  std::string operator()(const char* text) const { return text; }
};

}  // namespace

aclDataType AclTypeOf(DType dtype) {
  switch (dtype) {
      // clang-format off
    case DType::kFloat16: return ACL_FLOAT16;
    case DType::kBfloat16: return ACL_BF16;
    case DType::kFloat32: return ACL_FLOAT;
    case DType::kFloat64: return ACL_DOUBLE;
    case DType::kInt8: return ACL_INT8;
    case DType::kInt16: return ACL_INT16;
    case DType::kInt32: return ACL_INT32;
    case DType::kInt64: return ACL_INT64;
    case DType::kUint8: return ACL_UINT8;
    case DType::kUint16: return ACL_UINT16;
    case DType::kUint32: return ACL_UINT32;
    case DType::kUint64: return ACL_UINT64;
    case DType::kBool: return ACL_BOOL;
    default: return ACL_DT_UNDEFINED;
      // clang-format on
  }
}

bool Array::is_contiguous() const {
  if (count() == 0) return true;
  int64_t expected = 1;
  for (int64_t axis = rank() - 1; axis >= 0; --axis) {
    if (dims[axis] != 1 && strides[axis] != expected) return false;
    expected *= dims[axis];
  }
  return true;
}

Extents Array::stored_dims() const {
  if (!is_blocked()) return dims;
  if (format == ACL_FORMAT_NC1HWC0) return *StoredExtents(Layout::kNc1hwc0, dtype, dims);
  if (format == ACL_FORMAT_FRACTAL_Z) return *StoredExtents(Layout::kFractalZ, dtype, FilterBlocks(dims, groups).dims);
  return *StoredExtents(Layout::kFractalNz, dtype, is_contiguous() ? dims : Extents{dims[1], dims[0]});
}

FilterBlocks::FilterBlocks(const Extents& filters, int64_t groups) {
  constexpr int64_t kCube = 16;
  const auto round_up = [](int64_t extent) { return (extent + kCube - 1) / kCube * kCube; };
  const int64_t per_group = filters[0] / groups;
  together = std::min(kCube / std::gcd(std::gcd(per_group, filters[1]), kCube), groups);
  columns = round_up(together * filters[1]);
  dims = {round_up(together * per_group), (groups + together - 1) / together * columns, filters[2], filters[3]};
}

bool AclnnCall::IsRandom() const {
  return std::ranges::any_of(arguments, [](const auto& each) { return std::holds_alternative<NextSeed>(each); });
}

bool Program::HasCompiledCall() const {
  return std::ranges::any_of(calls, [](const auto& call) { return std::holds_alternative<CompiledCall>(call); });
}

std::string ToString(const CompiledCall& call) {
  std::vector<std::string> parts;
  parts.reserve(call.inputs.size() + call.attributes.size() + call.outputs.size());
  for (const CompiledInput& input : call.inputs) {
    parts.push_back(std::visit([](const auto& operand) { return Describe(operand); }, input));
  }
  for (const CompiledAttribute& attribute : call.attributes) {
    const auto describe = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, Extents>) {
        return fmt::format("{}={}", attribute.name, FormatExtents(value));
      } else {
        return fmt::format("{}={}", attribute.name, value);
      }
    };
    parts.push_back(std::visit(describe, attribute.value));
  }
  for (const Array& output : call.outputs) parts.push_back("out " + Describe(output));
  return fmt::format("{}({})", call.type, Joined(parts));
}

std::string_view NameOf(const AnyCall& call) {
  const auto* prebuilt = std::get_if<AclnnCall>(&call);
  return prebuilt != nullptr ? prebuilt->function.name : std::get<CompiledCall>(call).type;
}

std::string SignatureOf(const AnyCall& call) {
  if (const auto* compiled = std::get_if<CompiledCall>(&call)) return ToString(*compiled);
  std::vector<std::string> parts;
  for (const AclnnArgument& argument : std::get<AclnnCall>(call).arguments) {
    parts.push_back(std::visit(ArgumentDescriber{}, argument));
  }
  return fmt::format("{}({})", NameOf(call), Joined(parts));
}

}  // namespace upflow::ascend
