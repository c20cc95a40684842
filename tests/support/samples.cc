#include "tests/support/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <span>
#include <string_view>
#include <vector>

namespace upflow::testing {
namespace {

bool IsFloat(int32_t dtype) {
  return dtype == UF_FLOAT16 || dtype == UF_BFLOAT16 || dtype == UF_FLOAT32 || dtype == UF_FLOAT64;
}

bool IsUnsigned(int32_t dtype) {
  return dtype == UF_UINT8 || dtype == UF_UINT16 || dtype == UF_UINT32 || dtype == UF_UINT64;
}

double Sample(std::string_view name, int32_t dtype, std::mt19937& random) {
  const char kind = name.front();
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  if (dtype == UF_BOOL) return between(0, 1);
  if (name.starts_with("step")) return between(41, 123) / 4096.0;
  if (kind == 'i') return between(-2, 1);
  if (kind == 'u') return between(-31, 31) / 32.0;
  if (kind == 'e') {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    constexpr double kExtremes[] = {std::numeric_limits<double>::quiet_NaN(), kInfinity, -kInfinity, 0, 0.5, 1.5, -2.5};
    return kExtremes[between(0, 6)];
  }
  const double magnitude = IsFloat(dtype) ? between(1, 24) / 8.0 : between(1, 5);
  return kind == 'p' || IsUnsigned(dtype) || between(0, 1) == 0 ? magnitude : -magnitude;
}

std::string Difference(const uf::Tensor& got, const uf::Tensor& expected, double tolerance, Relative relative) {
  const int32_t dtype = expected.Describe().dtype;
  if (got.Describe().dtype != dtype || got.dims() != expected.dims()) return "the type or shape differs";
  if (Bytes(got) == Bytes(expected)) return "";
  if (dtype == UF_STRING) return "the strings differ";
  if (tolerance == 0) {
    tolerance = dtype == UF_BFLOAT16 ? 0x1p-6 : dtype == UF_FLOAT16 ? 0x1p-9 : dtype == UF_FLOAT32 ? 1e-5 : 1e-12;
  }
  const std::vector<double> actual = got.Download<double>();
  const std::vector<double> wanted = expected.Download<double>();
  double largest = 0;
  for (const double value : wanted) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (actual[i] == wanted[i] || (std::isnan(actual[i]) && std::isnan(wanted[i]))) continue;
    const double allowed = relative == Relative::kToEach ? tolerance * std::abs(wanted[i]) + 1e-7 : tolerance * largest;
    if (IsFloat(dtype) && std::isfinite(wanted[i]) && std::abs(actual[i] - wanted[i]) <= allowed) continue;
    return fmt::format("element {} is {}, not {}", i, actual[i], wanted[i]);
  }
  return IsFloat(dtype) ? "" : "the low bits differ";
}

}  // namespace

std::string Bytes(const uf::Tensor& tensor) {
  const uf_tensor_info info = tensor.Describe();
  if (info.dtype == UF_STRING) {
    std::string joined;
    for (const uf_string& each :
         std::span(static_cast<const uf_string*>(info.host_data), info.size / sizeof(uf_string))) {
      joined.append(each.data, each.size).push_back('\0');
    }
    return joined;
  }
  std::string bytes(info.size, '\0');
  uf::Check(uf_tensor_download(tensor.get(), info.dtype, bytes.data(), bytes.size()));
  return bytes;
}

uf::Tensors SampleInputs(const uf::Model& model, int64_t extent, uint32_t seed) {
  std::mt19937 random(seed);
  uf::Tensors inputs;
  for (size_t i = 0; i < model.input_count(); ++i) {
    const uf_port_info port = model.Input(i);
    if (port.has_default != 0) {
      inputs.emplace_back();
      continue;
    }
    uf::Dims dims(port.dims, port.dims + port.rank);
    std::replace(dims.begin(), dims.end(), int64_t{-1}, extent);
    const uf::Tensor& tensor = inputs.emplace_back(uf::Tensor::Zeros(port.dtype, dims));
    const uf_tensor_info info = tensor.Describe();
    if (port.name[0] == 'e' && !IsFloat(port.dtype) && port.dtype != UF_BOOL) {
      std::generate_n(static_cast<uint8_t*>(info.host_data), info.size, [&] { return random() % 256; });
      continue;
    }
    std::vector<double> values(info.size / uf_dtype_size(port.dtype));
    for (double& value : values) value = Sample(port.name, port.dtype, random);
    tensor.Upload(values);
  }
  return inputs;
}

std::string Difference(const uf::Tensors& got, const uf::Tensors& expected, double tolerance, Relative relative) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string difference = Difference(got[i], expected[i], tolerance, relative);
    if (!difference.empty()) return fmt::format("output {}: {}", i, difference);
  }
  return "";
}

}  // namespace upflow::testing
