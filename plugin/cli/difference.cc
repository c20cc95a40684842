#include "plugin/cli/difference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "plugin/cli/values.h"

namespace upflow::cli {
namespace {

double RelativeTolerance(int32_t dtype) {
  if (dtype == UF_FLOAT16) return 0x1p-9;
  return dtype == UF_BFLOAT16 ? 0x1p-6 : 1e-3;
}

double LargestFinite(const std::vector<double>& values) {
  double largest = 0;
  for (const double value : values) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

// Equal infinities, and two NaNs, are no distance apart.
double Distance(double got, double expected) {
  if (got == expected || (std::isnan(got) && std::isnan(expected))) return 0;
  return std::isnan(got - expected) ? INFINITY : std::abs(got - expected);
}

std::string FloatDifference(const std::vector<double>& got, const std::vector<double>& expected, double relative,
                            bool scaled) {
  const double absolute = scaled ? relative * LargestFinite(expected) : 1e-5;
  size_t wrong = 0, first = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const double allowed = std::isfinite(expected[i]) ? absolute + relative * std::abs(expected[i]) : 0;
    if (Distance(got[i], expected[i]) > allowed && wrong++ == 0) first = i;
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

std::string OverflowOfFloat16(const uf::Tensor& expected) {
  constexpr double kLargestHalf = 65504;
  if (!expected || IsSequence(expected) || expected.Describe().dtype != UF_FLOAT32) return "";
  const double largest = LargestFinite(expected.Download<double>());
  if (largest <= kLargestHalf) return "";
  return fmt::format("its values reach {:g}, but it is computed in float16, which ends at {:g}", largest, kLargestHalf);
}

Drift DriftOf(const uf::Tensor& got, const uf::Tensor& expected, std::optional<double> tolerance) {
  const auto unmeasured = [&] {
    const std::string fault = Difference(got, expected, /*scaled=*/true);
    return fault.empty() ? Drift() : Drift{INFINITY, INFINITY, fault};
  };
  if (!expected || IsSequence(expected) || TypeText(got) != TypeText(expected)) return unmeasured();
  const int32_t dtype = expected.Describe().dtype;
  if (dtype == UF_STRING || dtype == UF_COMPLEX64 || dtype == UF_COMPLEX128) return unmeasured();

  const std::vector<double> actual = got.Download<double>(), wanted = expected.Download<double>();
  Drift drift;
  size_t worst = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (Distance(actual[i], wanted[i]) > drift.error) drift.error = Distance(actual[worst = i], wanted[i]);
  }
  if (drift.error > 0) drift.relative_error = drift.error / LargestFinite(wanted);
  const double allowed = IsFloat(dtype) ? tolerance.value_or(RelativeTolerance(dtype)) : 0;
  // A double hides differences between large integers.
  if (drift.relative_error <= allowed) return IsFloat(dtype) ? drift : unmeasured();
  drift.fault = fmt::format(
      "element {} is {:g}, expected {:g}: an error of {:.3g}, or {:.3g} of the largest value, where {:g} is allowed",
      worst, actual[worst], wanted[worst], drift.error, drift.relative_error, allowed);
  return drift;
}

}  // namespace upflow::cli
