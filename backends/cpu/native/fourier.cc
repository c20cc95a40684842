// DFT and STFT of float32 and float64. Threads take whole signals.

#include <algorithm>
#include <cmath>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/fourier_plan.h"
#include "backends/cpu/native/kernel.h"
#include "graph/ops/axes.h"
#include "graph/ops/signal/signal.h"

namespace upflow::cpu {
namespace {

using Sample = FourierPlan::Sample;

// Where the signals lie in a tensor, as [outer][inner][sample], counted in real numbers.
struct SignalLayout {
  int64_t outer_stride;
  int64_t inner_stride;
  int64_t sample_stride;
  int64_t samples;
  bool is_complex;

  int64_t StartOf(int64_t signal, int64_t inners) const {
    return signal / inners * outer_stride + signal % inners * inner_stride;
  }
};

// Both operators are many transforms of one length.
struct Transforms {
  int64_t length;
  int64_t outers;
  int64_t inners;
  SignalLayout input;
  SignalLayout output;
  bool inverse = false;
  bool has_window = false;

  static Result<Transforms> OfDft(const ops::Dft& op, const Operands& operands) {
    const ExtentsView from = operands.dims(0);
    const ExtentsView to = operands.output_dims(0);
    const auto listed = operands.has_input(2) ? std::optional(operands.IntAt(2, 0)) : std::nullopt;
    UF_ASSIGN_OR_RETURN(const size_t axis, ops::Dft::AxisOf(from.size(), listed));
    const ops::AxisSplit split = ops::SplitAt(from.first(from.size() - 1), axis);
    const auto layout = [&](ExtentsView dims) {
      const int64_t step = split.inner * dims.back();
      return SignalLayout{dims[axis] * step, dims.back(), step, dims[axis], dims.back() == 2};
    };
    const int64_t length = operands.has_input(1) ? operands.IntAt(1, 0) : to.back() == 1 ? to[axis] : from[axis];
    return Transforms{length, split.outer, split.inner, layout(from), layout(to), op.inverse};
  }

  static Transforms OfStft(const Operands& operands) {
    const ExtentsView from = operands.dims(0);
    const ExtentsView to = operands.output_dims(0);
    const int64_t parts = from.size() == 3 ? from[2] : 1;
    const int64_t length = operands.has_input(2)   ? operands.count(2)
                           : operands.has_input(3) ? operands.IntAt(3, 0)
                                                   : from[1];
    return {.length = length,
            .outers = to[0],
            .inners = to[1],
            .input = {from[1] * parts, std::min(operands.IntAt(1, 0), from[1]) * parts, parts, length, parts == 2},
            .output = {to[1] * to[2] * 2, to[2] * 2, 2, to[2], true},
            .has_window = operands.has_input(2)};
  }
};

class FourierInstance final : public kit::Instance {
 public:
  FourierInstance(kit::Host host, const Node& node, const Transforms& transforms)
      : node_(node),
        transforms_(transforms),
        plan_(transforms.length),
        shares_(host, transforms.outers * transforms.inners, 10 + 0.3 * plan_.room() * std::log2(plan_.room()),
                FourierPlan::kSignals) {}

  size_t workspace_size() const override { return shares_.threads() * plan_.room() * sizeof(Sample); }

  Status Launch(const kit::LaunchArgs& args) override {
    const Operands operands(node_, args.tensors());
    shares_.ForEach([&](Interval share, uint32_t worker) {
      Sample* room = static_cast<Sample*>(args.workspace()) + worker * plan_.room();
      for (int64_t first = share.begin; first < share.end; first += FourierPlan::kSignals) {
        const Interval signals{first, std::min(first + FourierPlan::kSignals, share.end)};
        if (operands.dtype(0) == DType::kFloat32) {
          Transform<float>(operands, signals, room);
        } else {
          Transform<double>(operands, signals, room);
        }
      }
    });
    return Ok();
  }

 private:
  // An inverse transform is the conjugate of the transform of the conjugate.
  template <class Real>
  void Transform(const Operands& operands, Interval signals, Sample* room) const {
    const auto& [length, outers, inners, input, output, inverse, has_window] = transforms_;
    const double sign = inverse ? -1 : 1;
    const auto start = [&](const SignalLayout& layout, int lane) {
      return layout.StartOf(std::min(signals.begin + lane, signals.end - 1), transforms_.inners);
    };
    const Real* from[] = {operands.Input<Real>(0) + start(input, 0), operands.Input<Real>(0) + start(input, 1)};
    const Real* window = has_window ? operands.Input<Real>(2) : nullptr;
    const int64_t given = std::min(input.samples, length);
    for (int64_t k = 0, at = 0; k < given; ++k, at += input.sample_stride) {
      const double weight = has_window ? window[k] : 1;
      room[k] = Sample{FourierPlan::Lanes{from[0][at], from[1][at]} * weight, FourierPlan::Lanes{}};
      if (input.is_complex) room[k].imaginary = FourierPlan::Lanes{from[0][at + 1], from[1][at + 1]} * (sign * weight);
    }
    std::fill(room + given, room + length, Sample{});
    // The spectrum of a real signal mirrors itself.
    for (int64_t k = length / 2 + 1; !output.is_complex && k < length; ++k)
      room[k] = {room[length - k].real, -room[length - k].imaginary};

    const Sample* result = plan_.Forward(room);
    const double scale = inverse ? 1.0 / length : 1;
    for (int lane = 0; lane < signals.size(); ++lane) {
      Real* to = operands.Output<Real>(0) + start(output, lane);
      for (int64_t k = 0; k < output.samples; ++k, to += output.sample_stride) {
        to[0] = result[k].real[lane] * scale;
        if (output.is_complex) to[1] = result[k].imaginary[lane] * (sign * scale);
      }
    }
  }

  const Node& node_;
  Transforms transforms_;
  FourierPlan plan_;
  Shares shares_;
};

class Fourier final : public kit::Kernel {
 public:
  Fourier(kit::Host host, Node node) : host_(host), node_(std::move(node)) {}

  InstanceResult Resize(kit::Tensors tensors) const override {
    const Operands operands(node_, tensors);
    UF_ASSIGN_OR_RETURN(const Transforms transforms, node_.Is("DFT")
                                                         ? Transforms::OfDft(ops::As<ops::Dft>(node_), operands)
                                                         : Result<Transforms>(Transforms::OfStft(operands)));
    return std::make_unique<FourierInstance>(host_, node_, transforms);
  }

 private:
  kit::Host host_;
  Node node_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const DType dtype = planner.type(planner.node(id).inputs[0]).dtype;
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64) {
    return Unsupported("it transforms float32 and float64, not {}", dtype);
  }
  return ClaimAlone(planner, id);
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  return std::make_unique<Fourier>(codegen.host(), NodeOf(spec));
}

}  // namespace

const Family kFourier = {.name = "fourier", .ops = "DFT STFT", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
