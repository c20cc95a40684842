#include "backends/ascend/program/program.h"

#include <algorithm>
#include <type_traits>

namespace upflow::ascend {
namespace {

std::string Describe(const Array& array) {
  return fmt::format("{}{}@{}", array.dtype, FormatExtents(array.dims), static_cast<int>(array.format));
}

std::string Describe(const Tensor& constant) {
  return fmt::format("{}{}={}", constant.dtype(), FormatExtents(constant.dims()), FormatExtents(constant.ToInts()));
}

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

}  // namespace upflow::ascend
