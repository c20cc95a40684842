// Depthwise convolution, alone or fed by a pointwise one. Channels do not meet in it, so a task can expand one panel of
// channels over one band of rows and filter them at once: the expanded tensor, a model's largest, is never written.

#include <algorithm>
#include <optional>

#include "backends/cpu/compiler/tuned/depthwise.h"
#include "backends/cpu/tuned/conv_method.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

struct Depthwise final : public ConvMethod {
  Depthwise(Toolbox& toolbox, const Convolution* expansion, const Convolution& conv)
      : host(toolbox.host()), conv(conv), lanes(toolbox.target().float_lanes()) {
    const ops::Window& window = conv.op.window;
    filter = toolbox.Code(DepthwiseCode{.kernel_x = static_cast<int>(window.kernel.back()),
                                        .stride_x = static_cast<int>(window.strides.back()),
                                        .dilation_x = static_cast<int>(window.dilations.back()),
                                        .ragged = channels() % lanes != 0,
                                        .activation = conv.fusion.activation});
    if (expansion == nullptr) return;
    expansion_depth = expansion->input_channels();
    expand.emplace(toolbox, Product::VectorsFor(toolbox.target(), channels()), expansion->fusion.activation);
  }

  int64_t channels() const { return conv.output_channels(); }
  bool is_expansion(size_t stage) const { return expand && stage == 0; }

  int64_t PackedFloats(size_t stage) const override {
    if (is_expansion(stage)) return expand->PackedFloats(expansion_depth, channels());
    return RoundedUp(channels(), lanes) * conv.taps();
  }

  void Pack(size_t stage, const float* weights, float* packed) const override {
    if (is_expansion(stage)) {
      return expand->Pack({.data = weights,
                           .depth = expansion_depth,
                           .depth_stride = 1,
                           .columns = channels(),
                           .column_stride = expansion_depth},
                          packed);
    }
    const int64_t taps = conv.taps();
    for (int64_t first = 0; first < channels(); first += lanes) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t channel = first; channel < first + lanes; ++channel) {
          *packed++ = channel < channels() ? weights[channel * taps + tap] : 0;
        }
      }
    }
  }

  std::unique_ptr<ConvPlan> Plan(ExtentsView input) const override;

  kit::Host host;
  const Convolution& conv;
  int64_t lanes;
  EntryPoint filter;
  std::optional<Product> expand;
  int64_t expansion_depth = 0;
};

class DepthwisePlan final : public ConvPlan {
 public:
  DepthwisePlan(const Depthwise& method, ExtentsView input) : method_(method), images_(input[0]) {
    const std::vector<ops::WindowAxis> axes = method.conv.op.window.Resolve(input);
    x_ = axes.back();
    if (axes.size() > 1) y_ = axes.front();
    const double work =
        double(images_) * method.channels() *
        (y_.output * x_.output * (method.conv.taps() + 8) + y_.input * x_.input * method.expansion_depth);
    threads_ = ThreadsFor(method.host, work);
    panel_width_ = method.expand ? method.expand->width() : method.channels();
    panels_ = PiecesOf(method.channels(), panel_width_);

    // Neighbouring bands expand the rows between them twice, so there are as few as fit the cache and keep all busy.
    const int64_t fewest =
        method.expand ? PiecesOf(y_.input * x_.input * panel_width_, kCachedFloats / 2) : 8 * threads_;
    const int64_t tasks = images_ * panels_ * fewest;
    const bool balanced = tasks % threads_ == 0 || tasks >= 8 * threads_;
    bands_ = std::clamp<int64_t>(balanced ? fewest : RoundedUp(fewest, threads_), 1, y_.output);
    if (method.expand) {
      const int64_t rows = std::min(InputRowsFor(PiecesOf(y_.output, bands_)), y_.input);
      scratch_floats_ = rows * x_.input * panel_width_;
    }
  }

  int64_t workspace_floats() const override { return threads_ * scratch_floats_; }

  void Run(const float* input, std::span<const ConvOperands> stages, float* workspace) const override {
    ForEachTask(method_.host, threads_, images_ * bands_ * panels_, [&](int64_t task, uint32_t worker) {
      const int64_t image = task / panels_ / bands_;
      const Interval band = ShareOf(y_.output, task / panels_ % bands_, bands_);
      const Interval channels = ShareOf(method_.channels(), task % panels_, panels_, panel_width_);
      const int64_t depth = method_.expand ? method_.expansion_depth : method_.channels();
      DepthwiseArguments arguments{
          .input = input + image * y_.input * x_.input * depth,
          .pixel_stride = panel_width_,
          .height = y_.input,
          .width = x_.input,
          .channels = channels.size(),
          .weights = stages.back().weights + channels.begin * method_.conv.taps(),
          .kernel_y = y_.kernel,
          .stride_y = y_.stride,
          .dilation_y = y_.dilation,
          .pad_top = y_.pad_begin,
          .pad_left = x_.pad_begin,
          .output_width = x_.output,
          .epilogue = stages.back().epilogue.From(image * y_.output * x_.output, channels.begin)};
      if (method_.expand) Expand(stages.front(), band, channels, workspace + worker * scratch_floats_, arguments);
      method_.filter(&arguments, band.begin, band.end);
    });
  }

 private:
  int64_t InputRowsFor(int64_t output_rows) const {
    return (output_rows - 1) * y_.stride + (y_.kernel - 1) * y_.dilation + 1;
  }

  // Expands the rows that `band` reads into `scratch`, and makes that the filter's input.
  void Expand(const ConvOperands& operands, Interval band, Interval channels, float* scratch,
              DepthwiseArguments& filter) const {
    const int64_t top = band.begin * y_.stride - y_.pad_begin;
    const Interval rows{std::clamp<int64_t>(top, 0, y_.input),
                        std::clamp<int64_t>(top + InputRowsFor(band.size()), 0, y_.input)};
    const int64_t depth = method_.expansion_depth;
    MatrixArguments arguments{.a = filter.input + rows.begin * x_.input * depth,
                              .a_stride = depth,
                              .depth = depth,
                              .b = operands.weights + channels.begin * depth,
                              .columns = channels.size(),
                              .epilogue = operands.epilogue};
    arguments.epilogue.result = scratch;
    arguments.epilogue.result_stride = panel_width_;
    if (arguments.epilogue.bias != nullptr) arguments.epilogue.bias += channels.begin;
    method_.expand->Run(arguments, {0, rows.size() * x_.input});
    filter.input = scratch;
    filter.height = rows.size();
    filter.pad_top += rows.begin;
  }

  const Depthwise& method_;
  int64_t images_;
  ops::WindowAxis y_ = {.input = 1, .output = 1, .kernel = 1, .stride = 1, .dilation = 1};
  ops::WindowAxis x_;
  int64_t threads_;
  int64_t panel_width_;
  int64_t panels_;
  int64_t bands_;
  int64_t scratch_floats_ = 0;
};

std::unique_ptr<ConvPlan> Depthwise::Plan(ExtentsView input) const {
  return std::make_unique<DepthwisePlan>(*this, input);
}

}  // namespace

bool IsDepthwise(const Convolution& conv) {
  // A row of the window is unrolled, and its offsets are ints.
  constexpr int64_t kWidest = 64;
  constexpr int64_t kFarthest = 1 << 20;
  const ops::Window& window = conv.op.window;
  return conv.op.group > 1 && conv.weight_dims[1] == 1 && conv.output_channels() == conv.op.group &&
         window.rank() <= 2 && window.kernel.back() <= kWidest && window.strides.back() <= kFarthest &&
         window.dilations.back() <= kFarthest;
}

bool IsPointwise(const Convolution& conv) {
  const ops::Window& window = conv.op.window;
  const auto all_are = [](const Extents& list, int64_t value) {
    return std::count(list.begin(), list.end(), value) == std::ssize(list);
  };
  return conv.op.group == 1 && all_are(window.kernel, 1) && all_are(window.strides, 1) &&
         all_are(window.pads_begin, 0) && all_are(window.pads_end, 0);
}

std::unique_ptr<ConvMethod> DepthwiseMethod(Toolbox& toolbox, const Convolution* expansion, const Convolution& conv) {
  return std::make_unique<Depthwise>(toolbox, expansion, conv);
}

}  // namespace upflow::cpu
