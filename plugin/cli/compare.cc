#include "plugin/cli/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "plugin/cli/values.h"

namespace upflow::cli {
namespace {

double RelativeTolerance(int32_t dtype) {
  if (dtype == UF_FLOAT16) return 0x1p-9;
  return dtype == UF_BFLOAT16 ? 0x1p-6 : 1e-3;
}

std::string FloatDifference(const std::vector<double>& got, const std::vector<double>& expected, double relative,
                            bool scaled) {
  double largest = 0;
  for (const double value : expected) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const double absolute = scaled ? relative * largest : 1e-5;
  size_t wrong = 0, first = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const bool close = std::isfinite(expected[i])
                           ? std::abs(got[i] - expected[i]) <= absolute + relative * std::abs(expected[i])
                           : got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]));
    if (!close && wrong++ == 0) first = i;
  }
  if (wrong == 0) return "";
  return fmt::format("{} of {} values differ; element {} is {:g}, expected {:g}", wrong, got.size(), first, got[first],
                     expected[first]);
}

}  // namespace

std::string Difference(const uf::Tensor& got, const uf::Tensor& expected, bool scaled) {
  if (TypeText(got) != TypeText(expected)) return fmt::format("{}, expected {}", TypeText(got), TypeText(expected));
  if (!expected) return "";
  if (IsSequence(expected)) {
    for (int64_t i = 0; i < expected.dims()[0]; ++i) {
      const std::string fault = Difference(got.SequenceAt(i), expected.SequenceAt(i), scaled);
      if (!fault.empty()) return fmt::format("item {}: {}", i, fault);
    }
    return "";
  }
  const int32_t dtype = expected.Describe().dtype;
  if (IsFloat(dtype)) {
    return FloatDifference(got.Download<double>(), expected.Download<double>(), RelativeTolerance(dtype), scaled);
  }
  const bool equal = dtype == UF_STRING ? Strings(got) == Strings(expected) : RawBytes(got) == RawBytes(expected);
  return equal ? "" : "the values differ";
}

}  // namespace upflow::cli
