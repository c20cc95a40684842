#include "backends/cpu/compiler/dot_products.h"

#include <string>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/llvm_module.h"

namespace upflow::cpu {
namespace {

using enum Scalar;

Value EveryOther(const Value& vector, int first) {
  std::vector<int> picks;
  for (int lane = first; lane < vector.lanes(); lane += 2) picks.push_back(lane);
  return Shuffle(vector, vector, picks);
}

// Calls an x86 intrinsic that takes its factors as vectors of the sum's own type.
Value AddVnniDots(const char* instruction, const Value& sum, const Value& a, const Value& b) {
  const std::string name = fmt::format("llvm.x86.avx512.{}.{}", instruction, 32 * sum.lanes());
  return {
      sum.builder(), sum.type(),
      sum.builder().llvm().Intrinsic(name, {}, {sum.handle(), Bitcast(a, kI32).handle(), Bitcast(b, kI32).handle()})};
}

}  // namespace

Value AddByteDots(const Value& sum, const Value& a, const Value& b) {
  Builder& builder = sum.builder();
  if (builder.target().isa != Isa::kNeon) return AddVnniDots("vpdpbusd", sum, a, b);
  const LlvmModule& llvm = builder.llvm();
  const Value bytes = Bitcast(a, kI8);
  return {builder, sum.type(),
          llvm.Intrinsic("llvm.aarch64.neon.sdot", {llvm.TypeOf(sum.type()), llvm.TypeOf(bytes.type())},
                         {sum.handle(), bytes.handle(), Bitcast(b, kI8).handle()})};
}

Value AddPairDots(const Value& sum, const Value& a, const Value& b) {
  Builder& builder = sum.builder();
  const Value left = Bitcast(a, kI16);
  const Value right = Bitcast(b, kI16);
  if (builder.target().isa == Isa::kNeon) {
    const Value products = Cast(left, kI32) * Cast(right, kI32);
    return sum + (EveryOther(products, 0) + EveryOther(products, 1));
  }
  if (builder.target().has_byte_dot) return AddVnniDots("vpdpwssd", sum, a, b);
  const char* name = sum.lanes() == 16  ? "llvm.x86.avx512.pmaddw.d.512"
                     : sum.lanes() == 8 ? "llvm.x86.avx2.pmadd.wd"
                                        : "llvm.x86.sse2.pmadd.wd";
  return sum + Value(builder, sum.type(), builder.llvm().Intrinsic(name, {}, {left.handle(), right.handle()}));
}

Value AddBf16Dots(const Value& sum, const Value& a, const Value& b) {
  const LlvmModule& llvm = sum.builder().llvm();
  LLVMTypeRef pairs = llvm.VectorOf(LLVMBFloatTypeInContext(llvm.context), 2 * sum.lanes());
  const auto native = [&](const Value& factor) { return LLVMBuildBitCast(llvm.code, factor.handle(), pairs, ""); };
  const std::string name = fmt::format("llvm.x86.avx512bf16.dpbf16ps.{}", 32 * sum.lanes());
  return {sum.builder(), sum.type(), llvm.Intrinsic(name, {}, {sum.handle(), native(a), native(b)})};
}

// An empty instruction after it still needs both factors.
Value AddProductInPlace(const Value& sum, const Value& a, const Value& b) {
  constexpr std::string_view kConstraints = "=x,0,x,x";
  const LlvmModule& llvm = sum.builder().llvm();
  LLVMTypeRef vector = llvm.TypeOf(sum.type());
  LLVMTypeRef parameters[] = {vector, vector, vector};
  LLVMTypeRef signature = LLVMFunctionType(vector, parameters, std::size(parameters), 0);
  LLVMValueRef nothing = LLVMGetInlineAsm(signature, "", 0, kConstraints.data(), kConstraints.size(),
                                          /*HasSideEffects=*/0, /*IsAlignStack=*/0, LLVMInlineAsmDialectATT,
                                          /*CanThrow=*/0);
  LLVMValueRef operands[] = {MulAdd(a, b, sum).handle(), a.handle(), b.handle()};
  LLVMValueRef call = LLVMBuildCall2(llvm.code, signature, nothing, operands, std::size(operands), "");
  llvm.MarkAsPure(call);
  return {sum.builder(), sum.type(), call};
}

Value MultiplyBytePairs(const Value& a, const Value& b) {
  Builder& builder = a.builder();
  const Isa isa = builder.target().isa;
  if (isa != Isa::kAvx2 && isa != Isa::kAvx512) {
    const Value left = Bitcast(a, kU16);
    const Value right = Bitcast(b, kI16);
    return Bitcast(left & 0xff, kI16) * (right << 8 >> 8) + Bitcast(left >> 8, kI16) * (right >> 8);
  }
  const Value bytes = Bitcast(a, kU8);
  const char* name = bytes.lanes() == 64 ? "llvm.x86.avx512.pmaddubs.w.512" : "llvm.x86.avx2.pmadd.ub.sw";
  return {builder,
          {kI16, bytes.lanes() / 2},
          builder.llvm().Intrinsic(name, {}, {bytes.handle(), Bitcast(b, kI8).handle()})};
}

Value RoundToBf16(const Value& low, const Value& high) {
  const LlvmModule& llvm = low.builder().llvm();
  const Type type{kBF16, 2 * low.lanes()};
  const std::string name = fmt::format("llvm.x86.avx512bf16.cvtne2ps2bf16.{}", 32 * low.lanes());
  LLVMValueRef native = llvm.Intrinsic(name, {}, {high.handle(), low.handle()});
  return {low.builder(), type, LLVMBuildBitCast(llvm.code, native, llvm.TypeOf(type), "")};
}

Pointer ConfigureTiles(Builder& b, std::span<const TileShape> shapes) {
  // The operand of LDTILECFG.
  constexpr int kBytes = 64;
  constexpr int kFirstRowBytes = 16;
  constexpr int kFirstRows = 48;
  constexpr int kPalette = 1;
  const Pointer former = b.StackArray(kU8, kBytes);
  b.llvm().Intrinsic("llvm.x86.sttilecfg", {}, {former.handle()});
  const Pointer configuration = b.StackArray(kU8, kBytes);
  configuration.Store(WithLane(b.Constant({kU8, kBytes}, 0), 0, kPalette));
  for (int tile = 0; tile < kTileRegisters; ++tile) {
    const TileShape shape = tile < std::ssize(shapes) ? shapes[tile] : TileShape{};
    ((configuration + kFirstRowBytes).As(kU16) + tile).Store(Cast(b.Constant({kI64}, shape.row_bytes), kU16));
    (configuration + (kFirstRows + tile)).Store(Cast(b.Constant({kI64}, shape.rows), kU8));
  }
  b.llvm().Intrinsic("llvm.x86.ldtilecfg", {}, {configuration.handle()});
  return former;
}

void RestoreTiles(Builder& b, const Pointer& former) {
  b.llvm().Intrinsic("llvm.x86.ldtilecfg", {}, {former.handle()});
}

void TileRegister::Zero() const { builder_->llvm().Intrinsic("llvm.x86.tilezero", {}, {Operand()}); }

void TileRegister::Load(const Pointer& first_row, const Value& stride) const {
  Transfer("llvm.x86.tileloadd64", first_row, stride);
}

void TileRegister::Stream(const Pointer& first_row, const Value& stride) const {
  Transfer("llvm.x86.tileloaddt164", first_row, stride);
}

void TileRegister::Store(const Pointer& first_row, const Value& stride) const {
  Transfer("llvm.x86.tilestored64", first_row, stride);
}

void TileRegister::AddProduct(const TileRegister& a, Scalar a_element, const TileRegister& b, Scalar b_element) const {
  const auto sign = [](Scalar element) { return IsSigned(element) ? 's' : 'u'; };
  const std::string name =
      a_element == kBF16 ? "llvm.x86.tdpbf16ps" : fmt::format("llvm.x86.tdpb{}{}d", sign(a_element), sign(b_element));
  builder_->llvm().Intrinsic(name, {}, {Operand(), a.Operand(), b.Operand()});
}

void TileRegister::Transfer(const char* intrinsic, const Pointer& first_row, const Value& stride) const {
  const Value stride_bytes = builder_->Constant({kI64}, stride) * SizeOf(first_row.element());
  builder_->llvm().Intrinsic(intrinsic, {}, {Operand(), first_row.handle(), stride_bytes.handle()});
}

LLVMOpaqueValue* TileRegister::Operand() const { return builder_->Constant({kU8}, number_).handle(); }

}  // namespace upflow::cpu
