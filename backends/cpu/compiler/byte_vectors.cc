#include "backends/cpu/compiler/byte_vectors.h"

#include <numeric>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/llvm_module.h"

namespace upflow::cpu {
namespace {

using enum Scalar;

// Repeats the last lane up to `lanes`.
Value Lengthened(const Value& vector, int lanes) {
  std::vector<int> picks(lanes, vector.lanes() - 1);
  std::iota(picks.begin(), picks.begin() + vector.lanes(), 0);
  return Shuffle(vector, vector, picks);
}

// What is out of range, or NaN, gives the lowest int32.
Value NearestIntegers(const Value& x) {
  const LlvmModule& llvm = x.builder().llvm();
  const Type type{kI32, x.lanes()};
  if (x.lanes() < 16) {
    const char* name = x.lanes() == 8 ? "llvm.x86.avx.cvt.ps2dq.256" : "llvm.x86.sse2.cvtps2dq";
    return {x.builder(), type, llvm.Intrinsic(name, {}, {x.handle()})};
  }
  constexpr int kCurrentRounding = 4;
  return {x.builder(), type,
          llvm.Intrinsic("llvm.x86.avx512.mask.cvtps2dq.512", {},
                         {x.handle(), x.builder().Constant(type, 0).handle(), x.builder().Constant({kI16}, -1).handle(),
                          llvm.Int32(kCurrentRounding)})};
}

// Halves the elements with saturation. Each 16 bytes of the result are made of those of `a` and then those of `b`.
Value Pack(const Value& a, const Value& b, Scalar to) {
  const int bytes = a.lanes() * SizeOf(a.scalar());
  const char* instruction = to == kI16 ? "packssdw" : to == kI8 ? "packsswb" : "packuswb";
  const std::string name =
      bytes == 32 ? fmt::format("llvm.x86.avx2.{}", instruction)
                  : fmt::format("llvm.x86.{}.{}.{}", bytes == 64 ? "avx512" : "sse2", instruction, 8 * bytes);
  return {a.builder(), {to, 2 * a.lanes()}, a.builder().llvm().Intrinsic(name, {}, {a.handle(), b.handle()})};
}

Value RoundByPacking(std::span<const Value> reals, const Value& zero_point, Scalar to) {
  Builder& b = zero_point.builder();
  const int lanes = reals[0].lanes();
  const auto shifted_pair = [&](size_t first) {
    const auto integers = [&](size_t i) {
      return NearestIntegers(Min(reals[std::min(i, reals.size() - 1)], INT16_MAX));
    };
    const Value pair = Pack(integers(first), integers(first + 1), kI16);
    const Value shift = Broadcast(Cast(zero_point, kI16), pair.lanes());
    return Value(b, pair.type(),
                 b.llvm().Intrinsic("llvm.sadd.sat", {b.llvm().TypeOf(pair.type())}, {pair.handle(), shift.handle()}));
  };
  const Value low = shifted_pair(0);
  const Value words = Bitcast(Pack(low, reals.size() > 2 ? shifted_pair(2) : low, to), kI32);
  std::vector<int> picks(lanes);
  for (int i = 0; i < lanes; ++i) picks[i] = i % (lanes / 4) * 4 + i / (lanes / 4);
  return Slice(Bitcast(Shuffle(words, words, picks), to), 0, reals.size() * lanes);
}

}  // namespace

Value Concat(std::span<const Value> parts) {
  if (parts.size() == 1) return parts[0];
  const Value front = Concat(parts.first((parts.size() + 1) / 2));
  const Value back = Concat(parts.last(parts.size() / 2));
  std::vector<int> picks(front.lanes() + back.lanes());
  std::iota(picks.begin(), picks.end(), 0);
  return Shuffle(front, Lengthened(back, front.lanes()), picks);
}

Value RoundToBytes(std::span<const Value> reals, const Value& zero_point, Scalar to) {
  if (zero_point.builder().target().isa != Isa::kNeon) return RoundByPacking(reals, zero_point, to);
  const int lowest = to == kI8 ? INT8_MIN : 0;
  const Value shifted = RoundToEven(Concat(reals)) + Cast(zero_point, kF32);
  return Cast(Min(Select(shifted > lowest, shifted, lowest), lowest + UINT8_MAX), to);
}

Value MaskBits(const Value& mask) {
  const LlvmModule& llvm = mask.builder().llvm();
  return {mask.builder(), {kU16}, LLVMBuildBitCast(llvm.code, mask.handle(), llvm.TypeOf({kU16}), "")};
}

Value LookUpBytes(std::span<const Value> table, const Value& indices) {
  Builder& b = indices.builder();
  const Value all = Bitcast(Lengthened(indices, table[0].lanes()), kI8);
  const auto from_half = [&](size_t first) {
    return Value(b, table[0].type(),
                 b.llvm().Intrinsic("llvm.x86.avx512.vpermi2var.qi.512", {},
                                    {table[first].handle(), all.handle(), table[first + 1].handle()}));
  };
  return Slice(Select(all < 0, from_half(2), from_half(0)), 0, indices.lanes());
}

}  // namespace upflow::cpu
