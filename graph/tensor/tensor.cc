#include "graph/tensor/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "graph/base/machine_memory.h"

namespace upflow {
namespace {

// Far above any memory, and low enough that padding and offsets cannot overflow.
constexpr uint64_t kMaxByteSize = uint64_t{1} << 56;
// As in NumPy. A chain of nodes could otherwise double a rank at each step.
constexpr size_t kMaxRank = 64;

Tensor AllocateSmall(DType dtype, Extents dims) {
  Result<Tensor> tensor = Tensor::Allocate(dtype, std::move(dims));
  if (!tensor.ok()) throw std::bad_alloc();  // As the vectors around it would.
  return *std::move(tensor);
}

}  // namespace

int64_t CountOf(ExtentsView dims) {
  uint64_t count = 1;
  for (const int64_t extent : dims) count *= extent;
  return static_cast<int64_t>(count);
}

Result<size_t> ByteSize(DType dtype, ExtentsView dims) {
  if (dims.size() > kMaxRank) return Unsupported("a tensor has {} axes, but the limit is {}", dims.size(), kMaxRank);
  // Zeros are left out, so that every partial product of an accepted shape fits too.
  uint64_t size = SizeOf(dtype);
  for (const int64_t extent : dims) {
    if (extent < 0) return InvalidArgument("the shape {} has a negative extent", FormatExtents(dims));
    if (__builtin_mul_overflow(size, std::max<uint64_t>(extent, 1), &size) || size > kMaxByteSize) {
      return OutOfMemory("{}{} is larger than any memory", dtype, FormatExtents(dims));
    }
  }
  return CountOf(dims) == 0 ? 0 : size;
}

Extents RowMajorStrides(ExtentsView dims) {
  Extents strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * dims[axis - 1];
  return strides;
}

std::string FormatExtents(ExtentsView dims) { return fmt::format("[{}]", Joined(dims)); }

Tensor::Tensor(DType dtype, Extents dims, const void* data, std::shared_ptr<const void> owner)
    : dtype_(dtype), dims_(std::move(dims)), data_(data), owner_(std::move(owner)) {}

Result<Tensor> Tensor::Allocate(DType dtype, Extents dims) {
  UF_ASSIGN_OR_RETURN(const size_t size, ByteSize(dtype, dims));
  UF_RETURN_IF_ERROR(CheckRoomOnMachine(size).In("allocating {} bytes", size));
  void* data = dtype == DType::kString ? std::calloc(size + 1, 1) : std::malloc(size + 1);
  if (data == nullptr) return OutOfMemory("the host has no {} bytes for {}{}", size, dtype, FormatExtents(dims));
  return Tensor(dtype, std::move(dims), data, std::shared_ptr<void>(data, std::free));
}

Tensor Tensor::FromInts(DType dtype, Extents dims, std::span<const int64_t> values) {
  Tensor tensor = AllocateSmall(dtype, std::move(dims));
  for (int64_t i = 0; i < tensor.count(); ++i) StoreInt(dtype, tensor.mutable_data(), i, values[i]);
  return tensor;
}

Tensor Tensor::FromDoubles(DType dtype, Extents dims, std::span<const double> values) {
  Tensor tensor = AllocateSmall(dtype, std::move(dims));
  for (int64_t i = 0; i < tensor.count(); ++i) StoreDouble(dtype, tensor.mutable_data(), i, values[i]);
  return tensor;
}

Tensor Tensor::FromStrings(Extents dims, std::vector<std::string> values) {
  struct Strings {
    std::vector<std::string> texts;
    std::vector<StringRef> elements;
  };
  auto strings = std::make_shared<Strings>();
  strings->texts = std::move(values);
  for (const std::string& text : strings->texts) strings->elements.push_back({text.data(), text.size()});
  return {DType::kString, std::move(dims), strings->elements.data(), strings};
}

std::vector<int64_t> Tensor::ToInts() const {
  std::vector<int64_t> values(count());
  for (size_t i = 0; i < values.size(); ++i) values[i] = IntAt(i);
  return values;
}

Result<Tensor> Tensor::Clone() const {
  if (dtype_ == DType::kString) {
    std::vector<std::string> texts;
    for (const StringRef& element : std::span(data<StringRef>(), count())) texts.emplace_back(element.view());
    return FromStrings(dims_, std::move(texts));
  }
  UF_ASSIGN_OR_RETURN(Tensor copy, Allocate(dtype_, dims_));
  std::copy_n(data(), byte_size(), copy.mutable_data());
  return copy;
}

bool Identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.dims() != b.dims()) return false;
  if (a.data() == b.data() || a.count() == 0) return true;
  if (a.dtype() != DType::kString) return std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
  return std::equal(a.data<StringRef>(), a.data<StringRef>() + a.count(), b.data<StringRef>(),
                    [](const StringRef& x, const StringRef& y) { return x.view() == y.view(); });
}

}  // namespace upflow
