// Elementwise operators with several inputs, which broadcast to the result.

#include <algorithm>
#include <cmath>
#include <functional>

#include "backends/reference/arithmetic.h"
#include "backends/reference/families.h"
#include "graph/ops/elementwise/elementwise.h"

namespace upflow::reference {
namespace {

template <class T>
void Accumulate(T (*operation)(T, T), const Scratch<T>& operand, Scratch<T>& result) {
  for (size_t i = 0; i < result.size(); ++i) result[i] = operation(result[i], operand[i]);
}

Doubles FoldFloats(const Call& call, double (*operation)(double, double)) {
  const Extents& dims = call.output(0).dims();
  Doubles result = ToDoubles(call.input(0), dims);
  for (size_t input = 1; call.has_input(input); ++input)
    Accumulate(operation, ToDoubles(call.input(input), dims), result);
  return result;
}

Ints FoldInts(const Call& call, Arithmetic::OnInts operation) {
  const Extents& dims = call.output(0).dims();
  Ints result = ToInts(call.input(0), dims);
  for (size_t input = 1; call.has_input(input); ++input) Accumulate(operation, ToInts(call.input(input), dims), result);
  return result;
}

Status Fold(const Call& call, const Arithmetic& operation) {
  if (const DType dtype = call.input(0).dtype(); IsFloat(dtype)) {
    call.StoreOutput(0, FoldFloats(call, operation.on_floats));
  } else {
    call.StoreOutput(0, FoldInts(call, operation.For(dtype)));
  }
  return Ok();
}

template <const Arithmetic& kOperation>
Status FoldWith(Call& call) {
  return Fold(call, kOperation);
}

template <class Operation>
Status Bitwise(Call& call) {
  call.StoreOutput(0, FoldInts(call, [](int64_t a, int64_t b) { return Operation()(a, b); }));
  return Ok();
}

Status Mean(Call& call) {
  Doubles sums = FoldFloats(call, kAdd.on_floats);
  for (double& sum : sums) sum /= static_cast<double>(call.input_count());
  call.StoreOutput(0, sums);
  return Ok();
}

Status CheckedDivision(const Call& call, const Arithmetic& operation) {
  const Tensor& divisor = call.input(1);
  for (int64_t i = 0, count = IsFloat(divisor.dtype()) ? 0 : divisor.count(); i < count; ++i) {
    if (divisor.IntAt(i) == 0) return InvalidArgument("divisor[{}] is 0, and integers cannot be divided by 0", i);
  }
  return Fold(call, operation);
}

Status Div(Call& call) { return CheckedDivision(call, kDivide); }

Status Mod(const ops::Mod& op, Call& call) {
  return CheckedDivision(call, op.has_sign_of_dividend ? kRemainder : kFloorRemainder);
}

// A negative exponent gives the true power, rounded towards zero.
int64_t IntegerPower(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t power = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) power = kMultiply.on_ints(power, base);
    base = kMultiply.on_ints(base, base);
  }
  return power;
}

Status Pow(Call& call) {
  if (IsFloat(call.input(0).dtype()) || IsFloat(call.input(1).dtype())) {
    call.StoreOutput(0, FoldFloats(call, std::pow));
  } else {
    call.StoreOutput(0, FoldInts(call, IntegerPower));
  }
  return Ok();
}

constexpr Arithmetic kPRelu = {[](double x, double slope) { return x < 0 ? x * slope : x; },
                               [](int64_t x, int64_t slope) { return x < 0 ? kMultiply.on_ints(x, slope) : x; },
                               [](int64_t x, int64_t /*slope*/) { return x; }};

// Shifting by the type's width or more, or by a negative amount, shifts everything out.
bool KeepsBits(int64_t amount) { return amount >= 0 && amount < 64; }
int64_t ShiftLeft(int64_t x, int64_t amount) { return KeepsBits(amount) ? x << amount : 0; }
int64_t ShiftSignRight(int64_t x, int64_t amount) { return x >> (KeepsBits(amount) ? amount : 63); }
int64_t ShiftZeroRight(int64_t x, int64_t amount) { return KeepsBits(amount) ? static_cast<uint64_t>(x) >> amount : 0; }

Status BitShift(const ops::BitShift& op, Call& call) {
  const Arithmetic::OnInts right = IsSignedInteger(call.input(0).dtype()) ? ShiftSignRight : ShiftZeroRight;
  call.StoreOutput(0, FoldInts(call, op.to_left ? ShiftLeft : right));
  return Ok();
}

template <class Relation>
Status Compare(Call& call) {
  Ints left = OrderKeys(call.input(0), call.output(0).dims());
  const Ints right = OrderKeys(call.input(1), call.output(0).dims());
  const bool has_nan = IsFloat(call.input(0).dtype());
  for (size_t i = 0; i < left.size(); ++i) {
    const bool unordered = has_nan && (left[i] == kNanKey || right[i] == kNanKey);
    left[i] = !unordered && Relation()(left[i], right[i]) ? 1 : 0;
  }
  call.StoreOutput(0, left);
  return Ok();
}

Status Equal(Call& call) {
  if (call.input(0).dtype() != DType::kString) return Compare<std::equal_to<>>(call);
  const Ints left = BroadcastOffsets(call.input(0).dims(), call.output(0).dims());
  const Ints right = BroadcastOffsets(call.input(1).dims(), call.output(0).dims());
  auto* equal = call.output(0).mutable_data<bool>();
  for (size_t i = 0; i < left.size(); ++i) {
    equal[i] = call.input(0).data<StringRef>()[left[i]].view() == call.input(1).data<StringRef>()[right[i]].view();
  }
  return Ok();
}

Status Where(Call& call) {
  const Tensor& out = call.output(0);
  const Ints condition = ToInts(call.input(0), out.dims());
  const Ints if_true = BroadcastOffsets(call.input(1).dims(), out.dims());
  const Ints if_false = BroadcastOffsets(call.input(2).dims(), out.dims());
  for (size_t i = 0; i < condition.size(); ++i) {
    const bool holds = condition[i] != 0;
    CopyElements(call.input(holds ? 1 : 2), holds ? if_true[i] : if_false[i], out, i);
  }
  return Ok();
}

Status Clip(Call& call) {
  const Tensor& data = call.input(0);
  const Tensor* low = call.optional_input(1);
  const Tensor* high = call.optional_input(2);
  if (IsFloat(data.dtype())) {
    Doubles values = ToDoubles(data);
    if (low != nullptr) Accumulate(kMaximum.on_floats, Doubles(values.size(), low->DoubleAt(0)), values);
    if (high != nullptr) Accumulate(kMinimum.on_floats, Doubles(values.size(), high->DoubleAt(0)), values);
    call.StoreOutput(0, values);
  } else {
    Ints values = ToInts(data);
    if (low != nullptr) Accumulate(kMaximum.For(data.dtype()), Ints(values.size(), low->IntAt(0)), values);
    if (high != nullptr) Accumulate(kMinimum.For(data.dtype()), Ints(values.size(), high->IntAt(0)), values);
    call.StoreOutput(0, values);
  }
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"Add", FoldWith<kAdd>},
    {"And", Bitwise<std::bit_and<>>},
    {"BitShift", Parsed<BitShift>},
    {"BitwiseAnd", Bitwise<std::bit_and<>>},
    {"BitwiseOr", Bitwise<std::bit_or<>>},
    {"BitwiseXor", Bitwise<std::bit_xor<>>},
    {"Clip", Clip},
    {"Div", Div},
    {"Equal", Equal},
    {"Greater", Compare<std::greater<>>},
    {"GreaterOrEqual", Compare<std::greater_equal<>>},
    {"Less", Compare<std::less<>>},
    {"LessOrEqual", Compare<std::less_equal<>>},
    {"Max", FoldWith<kMaximum>},
    {"Mean", Mean},
    {"Min", FoldWith<kMinimum>},
    {"Mod", Parsed<Mod>},
    {"Mul", FoldWith<kMultiply>},
    {"Or", Bitwise<std::bit_or<>>},
    {"PRelu", FoldWith<kPRelu>},
    {"Pow", Pow},
    {"Sub", FoldWith<kSubtract>},
    {"Sum", FoldWith<kAdd>},
    {"Where", Where},
    {"Xor", Bitwise<std::bit_xor<>>},
};

}  // namespace

std::span<const KernelDef> BinaryKernels() { return kKernels; }

}  // namespace upflow::reference
