#pragma once

// What all kernels that end in a Chain share: its code, its arguments, and the loop over blocks of the result.

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "backends/cpu/compiler/quantized/byte_kernels.h"
#include "backends/cpu/family.h"
#include "backends/cpu/quantized/chain.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {

inline std::optional<int64_t> FixedExtent(const Dim& extent) {
  return extent.is_static() ? std::optional(extent.value()) : std::nullopt;
}

// The code for whole panels of columns, and that for the narrower one at the end.
class PanelCode {
 public:
  PanelCode(const Target& target, int most_vectors, std::optional<int64_t> columns,
            const std::function<EntryPoint(PanelShape)>& code_for);
  static PanelCode ForMap(Codegen& codegen, const Program& program, std::optional<int64_t> columns = {});

  int64_t width() const { return width_; }
  // Calls run(code, part) for the whole panels of `columns`, and for the rest.
  void ForParts(Interval columns, const auto& run) const {
    const int64_t cut = columns.end - columns.size() % width_;
    if (cut > columns.begin) run(whole_, Interval{columns.begin, cut});
    if (cut < columns.end) run(last_, Interval{cut, columns.end});
  }
  // For code whose arguments begin with `program`.
  void Run(ProgramArguments& program, Interval rows, Interval columns) const;

 private:
  int64_t width_;
  EntryPoint whole_ = nullptr;
  EntryPoint last_ = nullptr;
};

class ChainKernel : public kit::Kernel {
 public:
  ChainKernel(Codegen& codegen, Chain chain);

  kit::Host host() const { return host_; }
  const Target& target() const { return target_; }
  const Chain& chain() const { return chain_; }
  const Program& program() const { return chain_.program.code; }

 private:
  friend class ChainInstance;
  struct Table {
    BoundProgram program;
    PanelCode code;
  };

  kit::Host host_;
  Target target_;
  Chain chain_;
  std::vector<Table> tables_;
  std::optional<PanelCode> quantize_;  // For a dynamic quantiser.
};

class ChainInstance : public kit::Instance {
 public:
  size_t workspace_size() const final;
  Status Launch(const kit::LaunchArgs& args) final;

 protected:
  struct Block {
    Interval rows;
    Interval columns;
  };

  ChainInstance(const ChainKernel& kernel, kit::Tensors tensors);

  // The part of the result that a task computes.
  virtual Block BlockOf(int64_t task) const = 0;
  // Before the tasks of a launch. `scratch` is aligned to a cache line.
  virtual void Start(kit::Tensors /*tensors*/, uint8_t* /*scratch*/, ProgramArguments& /*program*/) {}
  virtual void Compute(int64_t task, uint32_t worker, const ProgramArguments& program) const = 0;

  // For the constructor of a subclass to set.
  int64_t threads_ = 1;
  int64_t tasks_ = 0;
  int64_t row_length_ = 0;
  int64_t scratch_bytes_ = 0;

 private:
  struct alignas(128) Range {
    float bounds[2];
  };

  void QuantizeDynamically(kit::Tensors tensors, const void* reals) const;

  const ChainKernel& kernel_;
  int64_t held_floats_;  // Of a dynamic quantiser's input.
  std::vector<StepArguments> steps_;
  std::vector<std::array<uint8_t, 256>> tables_;
  std::vector<Range> ranges_;  // By worker.
};

inline constexpr int64_t kLineBytes = 64;

}  // namespace upflow::cpu
