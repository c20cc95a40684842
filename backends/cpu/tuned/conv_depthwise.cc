// Depthwise convolution, with the pointwise ones that expand its input and project its result, if any. Channels do not
// meet in it, so a task can expand one panel of channels over one band of rows and filter them at once: the expanded
// tensor, a model's largest, is never written. A task that filters all of a band's channels can project them too, and
// then only the narrow tensors at either end pass between cores.

#include <algorithm>
#include <optional>

#include "backends/cpu/compiler/tuned/depthwise.h"
#include "backends/cpu/tuned/conv_method.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

struct Depthwise final : public ConvMethod {
  Depthwise(Codegen& codegen, const Convolution* expansion, const Convolution& conv, const Convolution* projection)
      : host(codegen.host()), conv(conv), lanes(codegen.target().float_lanes()) {
    const ops::Window& window = conv.op.window;
    filter = codegen.Code(DepthwiseCode{.kernel_x = static_cast<int>(window.kernel.back()),
                                        .stride_x = static_cast<int>(window.strides.back()),
                                        .dilation_x = static_cast<int>(window.dilations.back()),
                                        .ragged = channels() % lanes != 0,
                                        .activation = conv.fusion.activation});
    if (projection != nullptr) {
      projected_channels = projection->output_channels();
      project.emplace(codegen, Product::VectorsFor(codegen.target(), projected_channels),
                      projection->fusion.activation);
    }
    if (expansion == nullptr) return;
    expansion_depth = expansion->input_channels();
    expand.emplace(codegen, Product::VectorsFor(codegen.target(), channels()), expansion->fusion.activation);
  }

  int64_t channels() const { return conv.output_channels(); }
  size_t filter_stage() const { return expand ? 1 : 0; }

  int64_t PackedFloats(size_t stage) const override {
    if (stage < filter_stage()) return expand->PackedFloats(expansion_depth, channels());
    if (stage > filter_stage()) return project->PackedFloats(channels(), projected_channels);
    return RoundedUp(channels(), lanes) * conv.taps();
  }

  void Pack(size_t stage, const float* weights, float* packed) const override {
    const auto pack_pointwise = [&](const Product& product, int64_t depth, int64_t columns) {
      product.Pack({.data = weights, .depth = depth, .depth_stride = 1, .columns = columns, .column_stride = depth},
                   packed);
    };
    if (stage < filter_stage()) return pack_pointwise(*expand, expansion_depth, channels());
    if (stage > filter_stage()) return pack_pointwise(*project, channels(), projected_channels);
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
  std::optional<Product> project;
  int64_t projected_channels = 0;
};

class DepthwisePlan final : public ConvPlan {
 public:
  DepthwisePlan(const Depthwise& method, ExtentsView input) : method_(method), images_(input[0]) {
    const std::vector<ops::WindowAxis> axes = method.conv.op.window.Resolve(input);
    x_ = axes.back();
    if (axes.size() > 1) y_ = axes.front();
    const int64_t per_output = method.conv.taps() + 8 + method.projected_channels;
    const double work = double(images_) * method.channels() *
                        (y_.output * x_.output * per_output + y_.input * x_.input * method.expansion_depth);
    threads_ = ThreadsFor(method.host, work);
    panel_width_ = method.expand ? method.expand->width() : method.channels();
    panels_ = PiecesOf(method.channels(), panel_width_);

    bands_ = method.project ? BandsThatProject() : 0;
    bands_project_ = bands_ > 0;
    if (!bands_project_) bands_ = BandsOfPanels();
    constexpr double kMostTaskWork = 1e9;  // So that the kernel can be stopped.
    bands_ = std::max<int64_t>(
        bands_, std::min<double>(work / kMostTaskWork / std::max<int64_t>(images_ * panels_, 1), y_.output));
    const int64_t rows = PiecesOf(y_.output, bands_);
    expanded_floats_ = ExpandedFloats(rows);
    scratch_floats_ = expanded_floats_ + (bands_project_ ? RoundedUp(FilteredFloats(rows), kLineFloats) : 0);
    if (!method.project || bands_project_) return;
    whole_filtered_floats_ = images_ * FilteredFloats(y_.output);
    projection_tiling_ = method.project->Tile(method.host, 1, images_ * y_.output * x_.output, method.channels(),
                                              method.projected_channels);
  }

  int64_t workspace_floats() const override { return threads_ * scratch_floats_ + whole_filtered_floats_; }

  void Run(const float* input, std::span<const ConvOperands> stages, float* workspace) const override {
    if (bands_project_) return RunWholeBands(input, stages, workspace);
    EpilogueArguments filtered = stages[method_.filter_stage()].epilogue;
    if (method_.project) filtered.result = workspace + threads_ * scratch_floats_;
    ForEachTask(method_.host, threads_, images_ * bands_ * panels_, [&](int64_t task, uint32_t worker) {
      const Band band = BandAt(task / panels_);
      Filter(input, stages, band, task % panels_, filtered.From(band.first_pixel, 0),
             workspace + worker * scratch_floats_);
    });
    if (!method_.project) return;
    method_.project->Run(method_.host, projection_tiling_,
                         [&](int64_t) { return Projection(filtered.result, stages.back(), 0); });
  }

 private:
  struct Band {
    int64_t image;
    Interval rows;
    int64_t first_pixel;  // Of the whole batch's result.
  };

  Band BandAt(int64_t index) const {
    const Interval rows = ShareOf(y_.output, index % bands_, bands_);
    return {index / bands_, rows, (index / bands_ * y_.output + rows.begin) * x_.output};
  }

  int64_t ExpandedFloats(int64_t rows) const {
    return method_.expand ? std::min(InputRowsFor(rows), y_.input) * x_.input * panel_width_ : 0;
  }
  int64_t FilteredFloats(int64_t rows) const { return rows * x_.output * method_.channels(); }

  // Neighbouring bands expand the rows between them twice, so there are as few as fit the cache and keep all busy.
  int64_t BandsOfPanels() const {
    const int64_t fewest =
        method_.expand ? PiecesOf(y_.input * x_.input * panel_width_, kCachedFloats / 2) : 8 * threads_;
    const int64_t tasks = images_ * panels_ * fewest;
    const bool balanced = tasks % threads_ == 0 || tasks >= 8 * threads_;
    return std::clamp<int64_t>(balanced ? fewest : RoundedUp(fewest, threads_), 1, y_.output);
  }

  // Zero if bands of all channels would be so thin that their shared rows, or reading all the weights for each, cost
  // more than projecting afterwards. The sums are the same either way.
  int64_t BandsThatProject() const {
    constexpr int64_t kLeastPixels = 64;
    const int64_t least_rows = std::max(method_.expand ? y_.kernel : 1, PiecesOf(kLeastPixels, x_.output));
    for (int64_t bands = 1; bands * least_rows <= y_.output; ++bands) {
      const int64_t rows = PiecesOf(y_.output, bands);
      const bool balanced = images_ * bands % threads_ == 0 || images_ * bands >= 8 * threads_;
      if (balanced && ExpandedFloats(rows) + FilteredFloats(rows) <= kCachedFloats) return bands;
    }
    return 0;
  }

  void RunWholeBands(const float* input, std::span<const ConvOperands> stages, float* workspace) const {
    ForEachTask(method_.host, threads_, images_ * bands_, [&](int64_t task, uint32_t worker) {
      const Band band = BandAt(task);
      float* scratch = workspace + worker * scratch_floats_;
      EpilogueArguments filtered = stages[method_.filter_stage()].epilogue;
      filtered.result = scratch + expanded_floats_;
      for (int64_t panel = 0; panel < panels_; ++panel) Filter(input, stages, band, panel, filtered, scratch);
      method_.project->Run(Projection(filtered.result, stages.back(), band.first_pixel),
                           {0, band.rows.size() * x_.output});
    });
  }

  // `epilogue` starts at the band's first pixel.
  void Filter(const float* input, std::span<const ConvOperands> stages, const Band& band, int64_t panel,
              const EpilogueArguments& epilogue, float* scratch) const {
    const Interval channels = ShareOf(method_.channels(), panel, panels_, panel_width_);
    const int64_t depth = method_.expand ? method_.expansion_depth : method_.channels();
    DepthwiseArguments arguments{
        .input = input + band.image * y_.input * x_.input * depth,
        .pixel_stride = panel_width_,
        .height = y_.input,
        .width = x_.input,
        .channels = channels.size(),
        .weights = stages[method_.filter_stage()].weights + channels.begin * method_.conv.taps(),
        .kernel_y = y_.kernel,
        .stride_y = y_.stride,
        .dilation_y = y_.dilation,
        .pad_top = y_.pad_begin - band.rows.begin * y_.stride,
        .pad_left = x_.pad_begin,
        .output_width = x_.output,
        .epilogue = epilogue.From(0, channels.begin)};
    if (method_.expand) Expand(stages.front(), band.rows, channels, scratch, arguments);
    method_.filter(&arguments, 0, band.rows.size());
  }

  MatrixArguments Projection(const float* filtered, const ConvOperands& operands, int64_t first_pixel) const {
    return {.a = filtered,
            .a_stride = method_.channels(),
            .depth = method_.channels(),
            .b = operands.weights,
            .columns = method_.projected_channels,
            .epilogue = operands.epilogue.From(first_pixel, 0)};
  }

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
  bool bands_project_;
  // A thread's scratch holds the expanded rows, and then the filtered ones if its bands project them. Otherwise all
  // that is to be projected follows the threads' scratch.
  int64_t expanded_floats_;
  int64_t scratch_floats_;
  int64_t whole_filtered_floats_ = 0;
  Tiling projection_tiling_{};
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

std::unique_ptr<ConvMethod> DepthwiseMethod(Codegen& codegen, std::span<const Convolution> stages) {
  const bool expands = !IsDepthwise(stages.front());
  const bool projects = !IsDepthwise(stages.back());
  return std::make_unique<Depthwise>(codegen, expands ? &stages.front() : nullptr, stages[expands ? 1 : 0],
                                     projects ? &stages.back() : nullptr);
}

}  // namespace upflow::cpu
