#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/base/status.h"
#include "graph/tensor/dtype.h"
#include "graph/tensor/element.h"

namespace upflow {

// The extents of a real tensor. Shape is the symbolic counterpart.
using Extents = std::vector<int64_t>;
using ExtentsView = std::span<const int64_t>;

// For extents that ByteSize() has accepted.
int64_t CountOf(ExtentsView dims);
// Refuses negative extents and sizes that overflow.
Result<size_t> ByteSize(DType dtype, ExtentsView dims);
Extents RowMajorStrides(ExtentsView dims);
std::string FormatExtents(ExtentsView dims);  // "[2, 3]"

// Row-major elements in host memory, aligned to their size. Copies share the elements.
class Tensor {
 public:
  Tensor() = default;
  // `owner` keeps `data` alive; without one, the caller does.
  Tensor(DType dtype, Extents dims, const void* data, std::shared_ptr<const void> owner = nullptr);

  // Uninitialised, except that strings are empty.
  static Result<Tensor> Allocate(DType dtype, Extents dims);
  // For the few numbers of an attribute or a shape. `values` has CountOf(dims) entries.
  static Tensor FromInts(DType dtype, Extents dims, std::span<const int64_t> values);
  static Tensor FromDoubles(DType dtype, Extents dims, std::span<const double> values);
  static Tensor FromStrings(Extents dims, std::vector<std::string> values);

  DType dtype() const { return dtype_; }
  const Extents& dims() const { return dims_; }
  size_t rank() const { return dims_.size(); }
  int64_t count() const { return CountOf(dims_); }
  size_t byte_size() const { return count() * SizeOf(dtype_); }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  template <class T = std::byte>
  const T* data() const {
    return static_cast<const T*>(data_);
  }
  // Only for the one who is filling a fresh tensor: constants are shared, and may be mapped read-only.
  template <class T = std::byte>
  T* mutable_data() const {
    return static_cast<T*>(const_cast<void*>(data_));
  }

  double DoubleAt(int64_t index) const { return LoadDouble(dtype_, data_, index); }
  int64_t IntAt(int64_t index) const { return LoadInt(dtype_, data_, index); }
  std::vector<int64_t> ToInts() const;

  Tensor Reshaped(Extents dims) const { return {dtype_, std::move(dims), data_, owner_}; }
  // Owns its elements, and the characters of its strings.
  Result<Tensor> Clone() const;

 private:
  DType dtype_ = DType::kUndefined;
  Extents dims_;
  const void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

// Same type, extents and bits.
bool Identical(const Tensor& a, const Tensor& b);

}  // namespace upflow
