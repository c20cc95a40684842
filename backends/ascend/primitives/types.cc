#include "backends/ascend/primitives/types.h"

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/primitives/movement.h"
#include "backends/ascend/program/builder.h"

namespace upflow::ascend {
namespace {

// The device is little-endian.
Array LowestBytes(Array x, DType dtype) {
  const auto size = static_cast<int64_t>(SizeOf(x.dtype));
  for (int64_t& stride : x.strides) stride *= size;
  x.offset *= size;
  x.dtype = dtype;
  return x;
}

}  // namespace

DType Carrier(DType dtype, TypeSet types) {
  if (Contains(types, dtype)) return dtype;
  for (const DType wider : {DType::kInt32, DType::kInt64, DType::kFloat32, DType::kFloat64}) {
    if (Contains(types, wider) && IsFloat(wider) == IsFloat(dtype) && SizeOf(wider) > SizeOf(dtype)) return wider;
  }
  return DType::kUndefined;
}

Array Cast(const Array& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (x.is_blocked()) x.builder->Fail(Unsupported("a tensor in a private format cannot be cast"));
  if (IsInteger(x.dtype) && IsInteger(dtype)) {
    if (SizeOf(x.dtype) == SizeOf(dtype)) return Bitcast(x, dtype);
    // CANN's conversion to one byte does not wrap reliably.
    if (SizeOf(dtype) == 1) return Dense(LowestBytes(x, dtype));
  }
  Builder& builder = *x.builder;
  Array y = builder.Temporary(dtype, x.dims);
  const int64_t code = AclTypeOf(dtype);
  if (builder.compiles()) {
    builder.Call({"Cast", {Dense(x)}, {y}, {{"dst_type", code}}});
  } else {
    builder.Call(UF_ACLNN(Cast), {x.dtype == DType::kBool ? Contiguous(x) : x, code, Out{y}});
  }
  return y;
}

Array CastInto(TypeSet types, const Array& x, const char* call) {
  const DType carrier = Carrier(x.dtype, types);
  if (carrier != DType::kUndefined) return Cast(x, carrier);
  x.builder->Fail(Unsupported("CANN's {} does not take {}", call, x.dtype));
  return x;
}

Array Widened(const Array& x) { return Contains(kF16 | kBf16, x.dtype) ? Cast(x, DType::kFloat32) : x; }

Array WidenedFactor(const Array& x) {
  const bool keeps_float32 = x.builder->chip().has_float32_cube && x.builder->precision() != Precision::kFp16;
  return keeps_float32 ? Widened(x) : x;
}

Array Bitcast(Array x, DType dtype) {
  x.dtype = dtype;
  return x;
}

Array AsSigned(const Array& x) {
  if (x.dtype == DType::kUint16) return Bitcast(x, DType::kInt16);
  if (x.dtype == DType::kUint32) return Bitcast(x, DType::kInt32);
  return x.dtype == DType::kUint64 ? Bitcast(x, DType::kInt64) : x;
}

}  // namespace upflow::ascend
