#include "graph/ops/elementwise/cast.h"

#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

#include "backends/reference/elements.h"
#include "backends/reference/families.h"

namespace upflow::reference {
namespace {

std::string Spell(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kUint64) return std::to_string(static_cast<uint64_t>(tensor.IntAt(index)));
  if (!IsFloat(tensor.dtype())) return std::to_string(tensor.IntAt(index));
  const double value = tensor.DoubleAt(index);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-INF" : "INF";
  // The fewest digits that read back as the same number.
  return tensor.dtype() == DType::kFloat64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
}

template <class T>
std::optional<T> Read(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  T value;
  const char* const end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);  // NOLINT(*-stringview-data-usage)
  return result.ec == std::errc() && result.ptr == end ? std::optional(value) : std::nullopt;
}

// Stores a double as the attributes of a Cast ask.
void StoreRounded(const ops::Cast& op, const Tensor& out, int64_t index, double value) {
  if (op.infinity_is_nan && std::isinf(value)) value = std::numeric_limits<double>::quiet_NaN();
  if (out.dtype() == DType::kFloat8E8M0 && op.rounding != ops::Cast::Rounding::kNearest) {
    const double below = std::exp2(std::logb(value));
    value = op.rounding == ops::Cast::Rounding::kUp && below < std::abs(value) ? 2 * below : below;
  }
  StoreDouble(out.dtype(), out.mutable_data(), index, value, op.saturate);
}

Status ReadNumbers(const ops::Cast& op, const Tensor& strings, const Tensor& out) {
  for (int64_t i = 0, count = out.count(); i < count; ++i) {
    const std::string_view text = strings.data<StringRef>()[i].view();
    std::optional<int64_t> integer = Read<int64_t>(text);
    if (!integer) integer = Read<uint64_t>(text);
    if (integer && IsInteger(out.dtype())) {
      StoreInt(out.dtype(), out.mutable_data(), i, *integer);
    } else if (const std::optional<double> real = Read<double>(text)) {
      StoreRounded(op, out, i, *real);
    } else {
      return InvalidArgument("element {} is \"{}\", but must be a number such as -12, 3.5e-2, INF or NaN", i, text);
    }
  }
  return Ok();
}

Status Cast(const ops::Cast& op, Call& call) {
  const Tensor& in = call.input(0);
  const Tensor& out = call.output(0);
  const int64_t count = out.count();
  const bool may_saturate = IsFloat(out.dtype()) && SizeOf(out.dtype()) == 1;
  if (in.dtype() == out.dtype() && !may_saturate) {
    CopyElements(in, 0, out, 0, count);
  } else if (in.dtype() == DType::kString) {
    return ReadNumbers(op, in, out);
  } else if (out.dtype() == DType::kString) {
    for (int64_t i = 0; i < count; ++i) out.mutable_data<StringRef>()[i] = call.Keep(Spell(in, i));
  } else if (IsInteger(in.dtype()) &&
             (IsInteger(out.dtype()) || (out.dtype() == DType::kFloat32 && in.dtype() != DType::kUint64))) {
    // A detour through double would round.
    for (int64_t i = 0; i < count; ++i) StoreInt(out.dtype(), out.mutable_data(), i, in.IntAt(i));
  } else {
    for (int64_t i = 0; i < count; ++i) StoreRounded(op, out, i, in.DoubleAt(i));
  }
  return Ok();
}

Status BitCast(Call& call) {
  const Tensor& out = call.output(0);
  CopyElements(call.input(0), 0, out, 0, out.count());
  const int bits = BitsOf(out.dtype());
  if (bits >= 8 && out.dtype() != DType::kBool) return Ok();
  // These types leave part of their byte unused, and each has its own rule for what is there.
  auto* bytes = out.mutable_data<uint8_t>();
  for (int64_t i = 0, count = out.count(); i < count; ++i) {
    if (IsFloat(out.dtype())) {
      bytes[i] &= (1U << bits) - 1;
    } else {
      StoreInt(out.dtype(), bytes, i, bytes[i]);
    }
  }
  return Ok();
}

constexpr KernelDef kKernels[] = {{"BitCast", BitCast}, {"Cast", Parsed<Cast>}, {"CastLike", Parsed<Cast>}};

}  // namespace

std::span<const KernelDef> CastKernels() { return kKernels; }

}  // namespace upflow::reference
