#include "backends/cpu/tuned/wide_copies.h"

#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {

Scalar FloatScalarOf(DType dtype) {
  if (dtype == DType::kFloat32) return Scalar::kF32;
  return dtype == DType::kFloat16 ? Scalar::kF16 : Scalar::kBF16;
}

WideCopies::Code WideCopies::CodeFor(Codegen& codegen, DType dtype) {
  if (dtype == DType::kFloat32) return {};
  return {.widen = codegen.Code(CastCode{FloatScalarOf(dtype), Scalar::kF32}),
          .narrow = codegen.Code(CastCode{Scalar::kF32, FloatScalarOf(dtype)})};
}

WideCopies::WideCopies(kit::Host host, Code code, kit::Tensors tensors, ValueId a, const Fusion& fusion)
    : host_(host), code_(code) {
  if (code.widen == nullptr) return;
  for (const ValueId id : {a, fusion.bias, fusion.addend, fusion.result}) {
    if (id == kNoValue) continue;
    copies_.push_back({.id = id, .offset = floats_, .count = CountOf(kit::DimsOf(tensors[id]))});
    floats_ += RoundedUp(copies_.back().count, kLineFloats);
  }
  wide_.resize(tensors.size());
}

kit::Tensors WideCopies::Widen(kit::Tensors tensors, float* workspace) {
  if (copies_.empty()) return tensors;
  for (const Copy& copy : copies_) {
    wide_[copy.id].data = workspace + copy.offset;
    if (&copy != &copies_.back()) Convert(code_.widen, {tensors[copy.id].data, wide_[copy.id].data}, copy.count);
  }
  return wide_;
}

void WideCopies::Narrow(kit::Tensors tensors) const {
  if (copies_.empty()) return;
  const Copy& result = copies_.back();
  Convert(code_.narrow, {wide_[result.id].data, tensors[result.id].data}, result.count);
}

void WideCopies::Convert(EntryPoint code, const CastArguments& arguments, int64_t count) const {
  const int64_t threads = ThreadsFor(host_, 8.0 * count);
  ForEachTask(host_, threads, threads, [&](int64_t task, uint32_t) {
    const Interval share = ShareOf(count, task, threads, kLineFloats);
    code(&arguments, share.begin, share.end);
  });
}

}  // namespace upflow::cpu
