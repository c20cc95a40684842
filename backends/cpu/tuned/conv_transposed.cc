// ConvTranspose without multiplying by zeros. Outputs whose positions leave the same remainders by the strides form a
// phase. They all use the same few taps on consecutive inputs, which is an ordinary convolution.

#include <algorithm>

#include "backends/cpu/tuned/conv_method.h"
#include "backends/cpu/tuned/padded_input.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

int64_t FloorOf(int64_t dividend, int64_t divisor) { return dividend / divisor - (dividend % divisor < 0 ? 1 : 0); }

// Output o has the remainder (o + pad_begin) % stride, and tap k serves the remainder k * dilation % stride.
struct Phase {
  std::vector<int64_t> taps;  // Their numbers in the whole window.
  int64_t taps_before = 0;    // In earlier phases.
};

// Phases are numbered by their remainders, in row-major order.
CheckedVector<Phase> PhasesOf(const ops::Window& window) {
  CheckedVector<Phase> phases(CountOf(window.strides));
  for (int64_t tap = 0; tap < CountOf(window.kernel); ++tap) {
    int64_t phase = 0;
    int64_t weight = 1;
    int64_t rest = tap;
    for (size_t axis = window.rank(); axis-- > 0; rest /= window.kernel[axis], weight *= window.strides[axis]) {
      phase += rest % window.kernel[axis] * window.dilations[axis] % window.strides[axis] * weight;
    }
    phases[phase].taps.push_back(tap);
  }
  for (size_t i = 1; i < phases.size(); ++i)
    phases[i].taps_before = phases[i - 1].taps_before + phases[i - 1].taps.size();
  return phases;
}

struct Transposed final : public ConvMethod {
  Transposed(Codegen& codegen, const Convolution& conv)
      : host(codegen.host()),
        conv(conv),
        depth(conv.input_channels() / conv.op.group),
        columns(conv.weight_dims[1]),
        phases(PhasesOf(conv.op.window)),
        product(codegen, {.vectors = Product::VectorsFor(codegen.target(), columns),
                          .activation = conv.fusion.activation,
                          .has_runs = conv.sums_in_runs()}) {}

  int64_t WeightsAt(int64_t group, const Phase& phase) const {
    return product.PackedFloats((group * conv.taps() + phase.taps_before) * depth, columns);
  }
  int64_t PackedFloats(size_t /*stage*/) const override { return WeightsAt(conv.op.group, {}); }

  void Pack(size_t /*stage*/, const float* weights, float* packed) const override {
    const int64_t taps = conv.taps();
    CheckedVector<float> matrix;
    for (int64_t group = 0; group < conv.op.group; ++group) {
      for (const Phase& phase : phases) {
        matrix.clear();
        for (const int64_t tap : phase.taps) {
          for (int64_t i = 0; i < depth * columns; ++i)
            matrix.push_back(weights[(group * depth * columns + i) * taps + tap]);
        }
        product.Pack({.data = matrix.data(),
                      .depth = std::ssize(phase.taps) * depth,
                      .depth_stride = columns,
                      .columns = columns,
                      .column_stride = 1},
                     packed + WeightsAt(group, phase));
      }
    }
  }

  std::unique_ptr<ConvPlan> Plan(ExtentsView input) const override;

  kit::Host host;
  const Convolution& conv;
  int64_t depth;    // Of one tap in one group.
  int64_t columns;  // Of one group.
  CheckedVector<Phase> phases;
  Product product;
};

// Tap k of output o reads the input (o + pad_begin) / stride - k * dilation / stride, each rounded down.
std::vector<ops::WindowAxis> InputPadding(std::vector<ops::WindowAxis> axes) {
  for (ops::WindowAxis& axis : axes) {
    const int64_t lowest = FloorOf(axis.pad_begin, axis.stride) - (axis.kernel - 1) * axis.dilation / axis.stride;
    const int64_t highest = FloorOf(axis.output - 1 + axis.pad_begin, axis.stride);
    axis.pad_begin = std::max<int64_t>(-lowest, 0);
    axis.pad_end = std::max<int64_t>(highest + 1 - axis.input, 0);
  }
  return axes;
}

class TransposedPlan final : public ConvPlan {
 public:
  TransposedPlan(const Transposed& method, ExtentsView input)
      : method_(method),
        axes_(method.conv.transposed->Resolve(input)),
        padding_(InputPadding(axes_)),
        input_(input, Layout::kNhwc, padding_),
        lines_(input[0]) {
    CheckedVector<int64_t> offsets = {0};
    for (size_t i = 0; i < axes_.size(); ++i) {
      const ops::WindowAxis& axis = axes_[i];
      Spread(offsets, axis.kernel, 0);
      for (int64_t tap = 0; tap < std::ssize(offsets); ++tap) {
        offsets[tap] += (padding_[i].pad_begin - tap % axis.kernel * axis.dilation / axis.stride) * input_.stride(i);
      }
      if (i + 1 < axes_.size()) lines_ *= axis.output;
    }
    for (const Phase& phase : method.phases) {
      for (const int64_t tap : phase.taps) tap_offsets_.push_back(offsets[tap]);
    }
    threads_ = ThreadsFor(method.host, double(CountOf(input)) * method.conv.taps() * method.columns);
    line_parts_ = PiecesOf(threads_, lines_);
  }

  int64_t workspace_floats() const override { return input_.workspace_floats(); }

  void Run(const float* input, std::span<const ConvOperands> stages, float* workspace) const override {
    const float* padded = input_.Prepare(method_.host, threads_, input, workspace);
    ForEachTask(method_.host, threads_, lines_ * line_parts_, [&](int64_t task, uint32_t) {
      RunLine(padded, stages[0], task / line_parts_, ShareOf(axes_.back().output, task % line_parts_, line_parts_));
    });
  }

 private:
  // Computes some pixels of one line of the output, which runs along the last axis.
  void RunLine(const float* input, const ConvOperands& operands, int64_t line, Interval pixels) const {
    const ops::WindowAxis& last = axes_.back();
    for (int64_t x = pixels.begin; x < std::min(pixels.begin + last.stride, pixels.end); ++x) {
      const int64_t first_pixel = line * last.output + x;
      int64_t rest = first_pixel;
      int64_t offset = 0;
      int64_t phase_number = 0;
      int64_t weight = 1;
      for (size_t i = axes_.size(); i-- > 0; rest /= axes_[i].output, weight *= axes_[i].stride) {
        const int64_t position = rest % axes_[i].output + axes_[i].pad_begin;
        const int64_t source = FloorOf(position, axes_[i].stride);
        offset += source * input_.stride(i);
        phase_number += (position - source * axes_[i].stride) * weight;
      }
      const Phase& phase = method_.phases[phase_number];
      for (int64_t group = 0; group < method_.conv.op.group; ++group) {
        MatrixArguments arguments{.a = input + rest * input_.image_stride() + offset + group * method_.depth,
                                  .a_stride = method_.conv.input_channels(),
                                  .tap_offsets = tap_offsets_.data() + phase.taps_before,
                                  .taps = std::ssize(phase.taps),
                                  .depth = method_.depth,
                                  .b = operands.weights + method_.WeightsAt(group, phase),
                                  .columns = method_.columns,
                                  .epilogue = operands.epilogue.From(first_pixel, group * method_.columns)};
        arguments.epilogue.result_stride *= last.stride;
        arguments.epilogue.addend_stride *= last.stride;
        method_.product.Run(arguments, {0, PiecesOf(pixels.end - x, last.stride)});
      }
    }
  }

  const Transposed& method_;
  std::vector<ops::WindowAxis> axes_;
  std::vector<ops::WindowAxis> padding_;
  PaddedInput input_;
  int64_t lines_;
  CheckedVector<int64_t> tap_offsets_;  // Phase after phase.
  int64_t threads_;
  int64_t line_parts_;
};

std::unique_ptr<ConvPlan> Transposed::Plan(ExtentsView input) const {
  return std::make_unique<TransposedPlan>(*this, input);
}

}  // namespace

std::unique_ptr<ConvMethod> TransposedMethod(Codegen& codegen, const Convolution& conv) {
  return std::make_unique<Transposed>(codegen, conv);
}

}  // namespace upflow::cpu
