#pragma once

// A product of 16-bit floats is computed in float32, on copies in the workspace of all but its weights.

#include <vector>

#include "backends/cpu/compiler/tuned/staging.h"
#include "backends/cpu/family.h"
#include "backends/cpu/tuned/fusion.h"

namespace upflow::cpu {

// For float32, float16 and bfloat16.
Scalar FloatScalarOf(DType dtype);

// For float32 there are no copies, and every method does nothing.
class WideCopies {
 public:
  struct Code {
    EntryPoint widen = nullptr;
    EntryPoint narrow = nullptr;
  };
  static Code CodeFor(Codegen& codegen, DType dtype);

  WideCopies(kit::Host host, Code code, kit::Tensors tensors, ValueId a, const Fusion& fusion);

  // At the start of the workspace; whole cache lines.
  int64_t floats() const { return floats_; }
  // Gives the tensors to compute with.
  kit::Tensors Widen(kit::Tensors tensors, float* workspace);
  void Narrow(kit::Tensors tensors) const;

 private:
  struct Copy {
    ValueId id;
    int64_t offset;
    int64_t count;
  };

  void Convert(EntryPoint code, const CastArguments& arguments, int64_t count) const;

  kit::Host host_;
  Code code_;
  int64_t floats_ = 0;
  std::vector<Copy> copies_;  // The result is the last.
  std::vector<ufb_tensor> wide_;
};

}  // namespace upflow::cpu
