// The operators that put the elements of windows back into an image, MaxUnpool and Col2Im, and the MaxPool that says
// where its maxima were. Threads take planes.

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "graph/ops/image/sampling.h"

namespace upflow::cpu {
namespace {

using Axes = std::span<const ops::WindowAxis>;

// Outputs that are neighbours along the last axis, and what one tap of theirs reads. The offsets are within a plane.
struct Stretch {
  int64_t tap = 0;
  int64_t output = 0;
  int64_t input = 0;
  int64_t count = 0;
  int64_t stride = 0;  // Of the input.
};

// One plane can take any time, so this asks whether the run is stopped after each millisecond or so of work.
class StopPoll {
 public:
  void Count(int64_t work) {
    constexpr int64_t kWorkPerPoll = 1 << 20;
    work_ += work;
    if (work_ < kWorkPerPoll) return;
    work_ = 0;
    is_stopped_ = is_stopped_ || kit::ShouldStop();
  }
  bool is_stopped() const { return is_stopped_; }

 private:
  int64_t work_ = 0;
  bool is_stopped_ = false;
};

// Calls `visit` for all that is not padding. Each output meets its taps in row-major order.
void ForEachStretch(Axes axes, const Stretch& outer, StopPoll& poll, const auto& visit) {
  const ops::WindowAxis& axis = axes.front();
  // The other taps lie in the padding for every output.
  const int64_t first_tap = std::max<int64_t>(axis.pad_begin - (axis.output - 1) * axis.stride, 0) / axis.dilation;
  const int64_t end_tap = std::min(PiecesOf(axis.input + axis.pad_begin, axis.dilation), axis.kernel);
  for (int64_t tap = first_tap; tap < end_tap && !poll.is_stopped(); ++tap) {
    const int64_t shift = tap * axis.dilation - axis.pad_begin;
    const int64_t begin = PiecesOf(std::max<int64_t>(-shift, 0), axis.stride);
    const int64_t end = std::min(PiecesOf(std::max<int64_t>(axis.input - shift, 0), axis.stride), axis.output);
    Stretch stretch = {.tap = outer.tap * axis.kernel + tap,
                       .output = outer.output * axis.output + begin,
                       .input = outer.input * axis.input + begin * axis.stride + shift,
                       .count = end - begin,
                       .stride = axis.stride};
    poll.Count(1 + std::max<int64_t>(stretch.count, 0));
    if (axes.size() == 1) {
      visit(stretch);
      continue;
    }
    for (int64_t at = begin; at < end; ++at, ++stretch.output, stretch.input += axis.stride)
      ForEachStretch(axes.subspan(1), stretch, poll, visit);
  }
}

int64_t PlaneSize(ExtentsView dims) { return CountOf(dims.subspan(2)); }

// The first of equal maxima wins, and NaN beats them all. A window of padding alone has the index -1.
class MaxPoolWithIndices final : public NativeKernel {
 public:
  MaxPoolWithIndices(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), op_(ops::As<ops::Pool>(NodeOf(spec))) {}

  Status Run(const Call& call) const override {
    const ExtentsView dims = call.dims(0);
    const std::vector<ops::WindowAxis> axes = op_.window.Resolve(dims);
    const int64_t inputs = PlaneSize(dims);
    const int64_t outputs = PlaneSize(call.output_dims(0));
    if (outputs == 0) return Ok();
    const double nanoseconds = 2 * static_cast<double>(outputs) * static_cast<double>(CountOf(op_.window.kernel));
    Shares(host(), dims[0] * dims[1], nanoseconds).ForEach([&](Interval planes, uint32_t) {
      StopPoll poll;
      for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
        const float* image = call.Input<float>(0) + plane * inputs;
        float* maxima = call.Output<float>(0) + plane * outputs;
        int64_t* indices = call.Output<int64_t>(1) + plane * outputs;
        std::fill_n(maxima, outputs, -HUGE_VALF);
        std::fill_n(indices, outputs, -1);
        ForEachStretch(axes, {}, poll, [&](const Stretch& stretch) {
          for (int64_t step = 0, to = stretch.output; step < stretch.count; ++step, ++to) {
            const int64_t from = stretch.input + step * stretch.stride;
            const bool wins = indices[to] < 0 || (!(image[from] <= maxima[to]) && !std::isnan(maxima[to]));
            maxima[to] = wins ? image[from] : maxima[to];
            indices[to] = wins ? from : indices[to];
          }
        });
        for (int64_t& index : std::span(indices, outputs)) {
          if (index >= 0) index = plane * inputs + (op_.column_major_indices ? ColumnMajor(index, axes) : index);
        }
      }
    });
    return kit::CheckStop();
  }

 private:
  static int64_t ColumnMajor(int64_t offset, Axes axes) {
    int64_t transposed = 0;
    for (size_t axis = axes.size(); axis-- > 0; offset /= axes[axis].input)
      transposed = transposed * axes[axis].input + offset % axes[axis].input;
    return transposed;
  }

  ops::Pool op_;
};

// Indices may repeat and point anywhere, so one thread stores them in order.
class MaxUnpool final : public NativeKernel {
 public:
  using NativeKernel::NativeKernel;

  Status Run(const Call& call) const override {
    const int64_t size = CountOf(call.output_dims(0));
    auto* result = call.Output<float>(0);
    const auto* values = call.Input<float>(0);
    const auto* indices = call.Input<int64_t>(1);
    Shares(host(), size, 0.2).ForEach([&](Interval share, uint32_t) {
      std::fill(result + share.begin, result + share.end, 0);
    });
    for (int64_t at = 0, count = call.count(1); at < count; ++at) {
      if (indices[at] < 0 || indices[at] >= size) {
        return OutOfRange("indices[{}] is {}, but a result of {} accepts 0 to {}", at, indices[at],
                          FormatExtents(call.output_dims(0)), size - 1);
      }
      result[indices[at]] = values[at];
    }
    return kit::CheckStop();
  }
};

class Col2Im final : public NativeKernel {
 public:
  Col2Im(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), op_(ops::As<ops::Col2Im>(NodeOf(spec))) {}

  Status Run(const Call& call) const override {
    const ExtentsView dims = call.output_dims(0);
    if (CountOf(dims) == 0) return Ok();
    Extents kernel(call.count(2));
    for (int64_t axis = 0; axis < std::ssize(kernel); ++axis) kernel[axis] = call.IntAt(2, axis);
    UF_ASSIGN_OR_RETURN(const ops::Window window, op_.window.Completed(kernel));
    const std::vector<ops::WindowAxis> axes = window.Resolve(dims);
    const int64_t pixels = PlaneSize(dims);
    const int64_t blocks = call.dims(0)[2];
    const int64_t terms = CountOf(kernel) * blocks;
    Shares(host(), dims[0] * dims[1], 0.5 * static_cast<double>(pixels + terms))
        .ForEach([&](Interval planes, uint32_t) {
          StopPoll poll;
          for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
            float* image = call.Output<float>(0) + plane * pixels;
            const float* columns = call.Input<float>(0) + plane * terms;
            std::fill_n(image, pixels, 0);
            if (terms == 0) continue;
            ForEachStretch(axes, {}, poll, [&](const Stretch& stretch) {
              for (int64_t step = 0; step < stretch.count; ++step)
                image[stretch.input + step * stretch.stride] += columns[stretch.tap * blocks + stretch.output + step];
            });
          }
        });
    return kit::CheckStop();
  }

 private:
  ops::Col2Im op_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  const Type& data = planner.type(node.inputs[0]);
  if (data.dtype != DType::kFloat32) return Unsupported("it takes float32, not {}", data.dtype);
  if (node.Is("MaxPool") && node.output(1) == kNoValue) return Unsupported("it has no indices");
  if (node.Is("MaxUnpool") && planner.type(node.inputs[1]).dtype != DType::kInt64)
    return Unsupported("its indices are not int64");
  if (node.Is("Col2Im") && planner.type(node.outputs[0]).rank() < 3) return Unsupported("its image has no axis");
  return ClaimAlone(planner, id);
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Node& node = NodeOf(spec);
  if (node.Is("MaxPool")) return std::make_unique<MaxPoolWithIndices>(spec, codegen);
  if (node.Is("MaxUnpool")) return std::make_unique<MaxUnpool>(spec, codegen);
  return std::make_unique<Col2Im>(spec, codegen);
}

}  // namespace

const Family kUnpooling = {.name = "unpooling", .ops = "Col2Im MaxPool MaxUnpool", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
