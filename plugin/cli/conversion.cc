#include "plugin/cli/conversion.h"

#include <algorithm>
#include <cmath>

#include "plugin/cli/refuse.h"
#include "plugin/cli/values.h"

namespace upflow::cli {
namespace {

// The library lets a float overflow. Types without an infinity then give NaN, or their largest value.
void RefuseOverflow(const std::vector<double>& given, const uf::Tensor& converted, size_t parts_in_element) {
  const int32_t dtype = converted.Describe().dtype;
  const std::vector<double> stored = converted.Download<double>();
  // No type rounds further: float8e8m0 has only powers of two, and float4 has steps of 0.5, and from 4 to 6.
  const double divisor = dtype == UF_FLOAT8_E8M0 ? 3 : 5, least = 0.25;
  for (size_t i = 0; i < given.size(); ++i) {
    if (stored[i] == given[i] || (std::isnan(stored[i]) && std::isnan(given[i]))) continue;
    const double rounding = std::max(std::abs(given[i]) / divisor, least);
    if (std::isfinite(given[i]) && std::abs(stored[i] - given[i]) <= rounding) continue;
    Refuse("element {} is {}, which {} cannot hold", i / parts_in_element, given[i], uf_dtype_name(dtype));
  }
}

uf::Tensor AsComplex(const uf::Tensor& value, int32_t dtype) {
  std::vector<double> parts;
  if (IsComplex(value.Describe().dtype)) {
    for (const auto& [real, imaginary] : ComplexParts(value)) parts.insert(parts.end(), {real, imaginary});
  } else {
    for (const double real : value.Download<double>()) parts.insert(parts.end(), {real, 0.0});
  }
  const uf::Tensor stored = uf::Tensor::Zeros(dtype == UF_COMPLEX64 ? UF_FLOAT32 : UF_FLOAT64, {std::ssize(parts)});
  stored.Upload(parts);
  RefuseOverflow(parts, stored, 2);
  uf::Tensor converted = uf::Tensor::Zeros(dtype, value.dims());
  uf::Check(uf_tensor_upload(converted.get(), dtype, stored.Describe().host_data, stored.Describe().size));
  return converted;
}

}  // namespace

uf::Tensor Converted(const uf::Tensor& value, int32_t dtype) {
  if (IsSequence(value)) {
    uf::Tensors items(value.dims()[0]);
    for (size_t i = 0; i < items.size(); ++i) {
      items[i] = Within(fmt::format("item {}", i), [&] { return Converted(value.SequenceAt(i), dtype); });
    }
    return uf::MakeSequence(dtype, items);
  }
  if (IsComplex(dtype)) return AsComplex(value, dtype);
  uf::Tensor converted = uf::Tensor::Zeros(dtype, value.dims());
  const uf_tensor_info result = converted.Describe();
  uf::Check(uf_tensor_download(value.get(), dtype, result.host_data, result.size));
  if (IsFloat(dtype) && result.size > 0) RefuseOverflow(value.Download<double>(), converted, 1);
  return converted;
}

}  // namespace upflow::cli
