#include "graph/onnx/tensor_proto.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace upflow::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "raw data is used as it lies in the file");

bool IsPacked(DType dtype) { return dtype != DType::kBool && dtype != DType::kString && BitsOf(dtype) < 8; }

size_t RawSize(DType dtype, int64_t count) {
  if (!IsPacked(dtype)) return count * SizeOf(dtype);
  const int per_byte = 8 / BitsOf(dtype);
  return count / per_byte + (count % per_byte != 0 ? 1 : 0);
}

Status CheckCount(size_t found, size_t needed) {
  return found == needed ? Ok() : InvalidModel("it has {} values, but its shape needs {}", found, needed);
}

// The low `width` bytes of each number of a typed field, which is the tensor's raw data.
Result<SharedBytes> Narrow(const void* numbers, size_t count, size_t stride, size_t width, size_t size) {
  UF_RETURN_IF_ERROR(CheckCount(count, size / width));
  UF_ASSIGN_OR_RETURN(const Tensor raw, Tensor::Allocate(DType::kUint8, {static_cast<int64_t>(size)}));
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(raw.mutable_data() + i * width, static_cast<const std::byte*>(numbers) + i * stride, width);
  }
  return SharedBytes{{raw.data(), size}, raw.owner()};
}

Result<SharedBytes> RawDataOfFields(const proto::TensorProto& message, DType dtype, size_t size) {
  const auto narrow = [&](const auto& field, size_t width) {
    return Narrow(field.data(), field.size(), sizeof(*field.data()), width, size);
  };
  switch (dtype) {
    case DType::kFloat32:
    case DType::kComplex64:
      return narrow(message.float_data(), sizeof(float));
    case DType::kFloat64:
    case DType::kComplex128:
      return narrow(message.double_data(), sizeof(double));
    case DType::kInt64:
      return narrow(message.int64_data(), sizeof(int64_t));
    case DType::kUint32:
    case DType::kUint64:
      return narrow(message.uint64_data(), SizeOf(dtype));
    default:
      return narrow(message.int32_data(), SizeOf(dtype));
  }
}

Result<Tensor> Unpack(DType dtype, Extents dims, const uint8_t* packed) {
  UF_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, std::move(dims)));
  const int bits = BitsOf(dtype);
  const int mask = (1 << bits) - 1;
  const int sign = IsSignedInteger(dtype) ? 1 << (bits - 1) : 0;
  auto* out = tensor.mutable_data<int8_t>();
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    const int field = packed[i * bits / 8] >> (i * bits % 8) & mask;
    out[i] = static_cast<int8_t>((field ^ sign) - sign);
  }
  return tensor;
}

std::string Pack(const Tensor& tensor) {
  const int bits = BitsOf(tensor.dtype());
  const int mask = (1 << bits) - 1;
  std::string packed(RawSize(tensor.dtype(), tensor.count()), '\0');
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    packed[i * bits / 8] |= static_cast<char>((tensor.data<uint8_t>()[i] & mask) << (i * bits % 8));
  }
  return packed;
}

Result<Tensor> NormalizeBools(Extents dims, const uint8_t* bytes) {
  UF_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(DType::kBool, std::move(dims)));
  std::transform(bytes, bytes + tensor.count(), tensor.mutable_data<uint8_t>(), [](uint8_t byte) { return byte != 0; });
  return tensor;
}

// The row-major position of a sparse tensor's value. `indices` holds either positions or coordinates.
Result<int64_t> SparsePosition(const Tensor& indices, int64_t value, const Extents& dims) {
  const Extents bounds = indices.rank() == 1 ? Extents{CountOf(dims)} : dims;
  int64_t position = 0;
  for (size_t axis = 0; axis < bounds.size(); ++axis) {
    const int64_t index = indices.IntAt(value * bounds.size() + axis);
    if (index < 0 || index >= bounds[axis]) {
      return InvalidModel("value {} has index {}, outside the shape {}", value, index, FormatExtents(dims));
    }
    position = position * bounds[axis] + index;
  }
  return position;
}

}  // namespace

Result<DType> ReadDType(int64_t number) {
  if (const std::optional<DType> dtype = DTypeFromOnnx(number)) return *dtype;
  if (number == 0) return InvalidModel("it has no element type");
  return Unsupported("element type {} is unknown to this runtime", number);
}

Result<size_t> DeclaredSize(DType dtype, ExtentsView dims) {
  Result<size_t> size = ByteSize(dtype, dims);
  return size.ok() || size.status().code() == ErrorCode::kUnsupported ? size : InvalidModel("{}", size.status());
}

Result<Tensor> ReadTensor(const proto::TensorProto& message, RawDataSource& source) {
  UF_ASSIGN_OR_RETURN(const DType dtype, ReadDType(message.data_type()));
  if (message.has_segment()) return Unsupported("it is split into segments; save it whole");
  Extents dims(message.dims().begin(), message.dims().end());
  UF_RETURN_IF_ERROR(DeclaredSize(dtype, dims).status());
  if (dtype == DType::kString) {
    UF_RETURN_IF_ERROR(CheckCount(message.string_data_size(), CountOf(dims)));
    return Tensor::FromStrings(std::move(dims), {message.string_data().begin(), message.string_data().end()});
  }

  const size_t size = RawSize(dtype, CountOf(dims));
  UF_ASSIGN_OR_RETURN(SharedBytes raw, (RawDataSource::HasRawData(message) ? source.Get(message, size, SizeOf(dtype))
                                                                           : RawDataOfFields(message, dtype, size))
                                           .In("{}{}", dtype, FormatExtents(dims)));
  const auto* bytes = reinterpret_cast<const uint8_t*>(raw.bytes.data());
  if (dtype == DType::kBool) return NormalizeBools(std::move(dims), bytes);
  if (IsPacked(dtype)) return Unpack(dtype, std::move(dims), bytes);
  return Tensor(dtype, std::move(dims), bytes, std::move(raw.owner));
}

Result<Tensor> ReadSparseTensor(const proto::SparseTensorProto& message, RawDataSource& source) {
  UF_ASSIGN_OR_RETURN(const Tensor values, ReadTensor(message.values(), source).In("values"));
  UF_ASSIGN_OR_RETURN(const Tensor indices, ReadTensor(message.indices(), source).In("indices"));
  const Extents dims(message.dims().begin(), message.dims().end());
  UF_ASSIGN_OR_RETURN(const size_t size, DeclaredSize(values.dtype(), dims));
  UF_RETURN_IF_ERROR(source.budget().SpendDenseBytes(size));
  const int64_t count = values.count();
  const Extents coordinates = {count, static_cast<int64_t>(dims.size())};
  // ONNX Runtime saves them in the narrowest type that holds them.
  if (!IsSignedInteger(indices.dtype()) || (indices.dims() != Extents{count} && indices.dims() != coordinates)) {
    return InvalidModel("its indices are {}{}, but must be int64[{}] or int64{}", indices.dtype(),
                        FormatExtents(indices.dims()), count, FormatExtents(coordinates));
  }

  UF_ASSIGN_OR_RETURN(Tensor dense, Tensor::Allocate(values.dtype(), dims));
  std::fill_n(dense.mutable_data(), size, std::byte{0});
  const size_t width = SizeOf(values.dtype());
  for (int64_t i = 0; i < count; ++i) {
    UF_ASSIGN_OR_RETURN(const int64_t position, SparsePosition(indices, i, dims));
    std::copy_n(values.data() + i * width, width, dense.mutable_data() + position * width);
  }
  if (dense.dtype() == DType::kString) return dense.Clone();  // Its characters still belong to `values`.
  return dense;
}

void WriteTensor(const Tensor& tensor, proto::TensorProto& message) {
  message.set_data_type(static_cast<int>(tensor.dtype()));
  message.mutable_dims()->Assign(tensor.dims().begin(), tensor.dims().end());
  if (tensor.dtype() == DType::kString) {
    for (const StringRef& text : std::span(tensor.data<StringRef>(), tensor.count())) {
      message.add_string_data(std::string(text.view()));
    }
  } else if (IsPacked(tensor.dtype())) {
    message.set_raw_data(Pack(tensor));
  } else {
    message.mutable_raw_data()->assign(tensor.data<char>(), tensor.data<char>() + tensor.byte_size());
  }
}

}  // namespace upflow::onnx
