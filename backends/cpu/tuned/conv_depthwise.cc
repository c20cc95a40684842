// Depthwise and narrowly grouped convolution, with the ones that expand its input and project its result, if any.
// Vectors of channels do not meet in it, so a task can expand one panel of channels over one band of rows and filter
// them at once: the expanded tensor, a model's largest, is never written. A task that filters all of a band's channels
// can project them too, and then only the narrow tensors at either end pass between cores.

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "backends/cpu/compiler/tuned/depthwise.h"
#include "backends/cpu/tuned/conv_method.h"
#include "backends/cpu/tuned/padded_input.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

// Groups have so much to sum that a strip which wastes less of a row is worth code of its own.
int StripFor(const Convolution& conv) {
  int best = DepthwiseCode().strip;
  if (conv.weight_dims[1] == 1 || !conv.result_width.is_static()) return best;
  const auto cost = [&](int strip) { return PiecesOf(conv.result_width.value(), strip) * (strip + 1); };
  for (const int strip : {6, 8, 10}) {
    if (cost(strip) < cost(best)) best = strip;
  }
  return best;
}

struct Depthwise final : public ConvMethod {
  Depthwise(Codegen& codegen, const Convolution* expansion, const Convolution& conv, const Convolution* projection,
            Layout layout)
      : host(codegen.host()),
        expansion(expansion),
        conv(conv),
        layout(layout),
        lanes(codegen.target().float_lanes()),
        strip(StripFor(conv)) {
    const ops::Window& window = conv.op.window;
    filter = codegen.Code(DepthwiseCode{.kernel_x = static_cast<int>(window.kernel.back()),
                                        .stride_x = static_cast<int>(window.strides.back()),
                                        .dilation_x = static_cast<int>(window.dilations.back()),
                                        .ragged = channels() % lanes != 0,
                                        .activation = conv.fusion.activation,
                                        .group = static_cast<int>(conv.weight_dims[1]),
                                        .strip = strip});
    if (conv.mean != kNoValue) average = codegen.Code(AverageLinesCode{});
    if (projection != nullptr) {
      projected_channels = projection->output_channels();
      project = Product::ForWeights(codegen, projection->AsWeights());
    }
    if (expansion == nullptr) return;
    expansion_depth = expansion->input_channels() * expansion->taps();
    expand = Product::ForWeights(codegen, expansion->AsWeights());
  }

  int64_t channels() const { return conv.output_channels(); }
  int64_t terms() const { return conv.weight_dims[1] * conv.taps(); }  // Of one sum.
  size_t filter_stage() const { return expand ? 1 : 0; }

  int64_t PackedFloats(size_t stage) const override {
    if (stage < filter_stage()) return expand->PackedFloats(expansion_depth, channels());
    if (stage > filter_stage()) return project->PackedFloats(channels(), projected_channels);
    return RoundedUp(channels(), lanes) * terms();
  }

  void Pack(size_t stage, const float* weights, float* packed) const override {
    if (stage < filter_stage()) {
      return expand->Pack(FiltersAsMatrix(weights, channels(), expansion->input_channels(), expansion->taps()), packed);
    }
    if (stage > filter_stage())
      return project->Pack(FiltersAsMatrix(weights, projected_channels, channels(), 1), packed);
    const int64_t group = conv.weight_dims[1];
    const int64_t width = conv.op.window.kernel.back();
    for (int64_t first = 0; first < channels(); first += lanes) {
      for (int64_t term = 0; term < terms(); ++term) {
        const int64_t own = term / width % group * conv.taps() + term / width / group * width + term % width;
        for (int64_t channel = first; channel < first + lanes; ++channel) {
          *packed++ = channel < channels() ? weights[channel * terms() + own] : 0;
        }
      }
    }
  }

  std::unique_ptr<ConvPlan> Plan(ExtentsView input) const override;

  kit::Host host;
  const Convolution* expansion;
  const Convolution& conv;
  Layout layout;
  int64_t lanes;
  int strip;
  EntryPoint filter;
  EntryPoint average = nullptr;
  std::optional<Product> expand;
  int64_t expansion_depth = 0;
  std::optional<Product> project;
  int64_t projected_channels = 0;
};

class DepthwisePlan final : public ConvPlan {
 public:
  DepthwisePlan(const Depthwise& method, ExtentsView input) : method_(method), images_(input[0]) {
    if (method.expand) windows_.emplace(method.expansion->op, input, method.layout);
    const std::vector<ops::WindowAxis> axes = method.conv.op.window.Resolve(windows_ ? windows_->result_dims() : input);
    x_ = axes.back();
    if (axes.size() > 1) y_ = axes.front();
    const int64_t per_output = method.terms() + 8 + method.projected_channels;
    const double work = double(images_) * method.channels() *
                        (y_.output * x_.output * per_output + y_.input * x_.input * method.expansion_depth);
    threads_ = ThreadsFor(method.host, work);
    panel_width_ = method.expand ? method.expand->width() : method.channels();
    panels_ = PiecesOf(method.channels(), panel_width_);
    // All threads read the whole of one operand of the expansion, so let that be the smaller.
    threads_own_panels_ = method.channels() > images_ * y_.input * x_.input;

    bands_ = method.project ? BandsThatProject() : 0;
    bands_project_ = bands_ > 0;
    if (!bands_project_) bands_ = BandsOfPanels();
    constexpr double kMostTaskWork = 1e9;  // So that the kernel can be stopped.
    bands_ = std::max<int64_t>(
        bands_, std::min<double>(work / kMostTaskWork / std::max<int64_t>(images_ * panels_, 1), y_.output));
    DivideWorkspace(PiecesOf(y_.output, bands_));
  }

  int64_t workspace_floats() const override { return padded_at_ + (windows_ ? windows_->workspace_floats() : 0); }

  void Run(const float* input, std::span<const ConvOperands> stages, float* workspace) const override {
    if (windows_) input = windows_->Prepare(method_.host, threads_, input, workspace + padded_at_);
    const ScratchPool pool(workspace, threads_, scratch_floats_);
    if (bands_project_) return RunWholeBands(input, stages, pool);
    const ConvOperands& operands = stages[method_.filter_stage()];
    EpilogueArguments filtered = operands.epilogue;
    float* shared = workspace + shared_at_;
    if (method_.project) filtered.result = shared;
    const int64_t all_bands = images_ * bands_;
    ForEachTask(method_.host, threads_, all_bands * panels_, [&](int64_t task, uint32_t worker) {
      const int64_t index = threads_own_panels_ ? task % all_bands : task / panels_;
      const Band band = BandAt(index);
      const Interval channels = ChannelsOf(threads_own_panels_ ? task / all_bands : task % panels_);
      float* scratch = pool.Of(worker);
      if (windows_ && pool.Replace(worker, index) != index) CopyInput(input, band, band.input_rows, scratch);
      if (windows_) Expand(input, stages[0], band, band.input_rows, channels, scratch, scratch + expanded_at_);
      const EpilogueArguments own = filtered.From(band.first_line * x_.output, channels.begin);
      float* strip_sums = method_.average != nullptr ? scratch + expanded_at_ + panel_floats_ : nullptr;
      Filter(input, operands, band, channels, own, scratch + expanded_at_, strip_sums);
      if (strip_sums == nullptr) return;
      Average({.lines = strip_sums,
               .length = strips(),
               .channels = channels.size(),
               .pixel_stride = panel_width_,
               .count = x_.output,
               .means = shared + band.first_line * method_.channels() + channels.begin},
              band.rows.size());
    });
    if (method_.average != nullptr) {
      Average({.lines = shared,
               .length = y_.output,
               .channels = method_.channels(),
               .pixel_stride = method_.channels(),
               .count = y_.output,
               .means = FloatsOf(operands.tensors[method_.conv.mean])},
              images_);
    }
    if (!method_.project) return;
    const auto whole = [&](int64_t) { return Projection(shared, stages.back(), 0); };
    method_.project->Run(method_.host, projection_tiling_, whole, workspace);
  }

 private:
  struct Band {
    int64_t image;
    Interval rows;
    Interval input_rows;
    int64_t first_line;  // Of the whole batch's result.
  };

  Band BandAt(int64_t index) const {
    const Interval rows = ShareOf(y_.output, index % bands_, bands_);
    const int64_t top = rows.begin * y_.stride - y_.pad_begin;
    const auto within = [&](int64_t row) { return std::clamp<int64_t>(row, 0, y_.input); };
    return {.image = index / bands_,
            .rows = rows,
            .input_rows = {within(top), within(top + InputRowsFor(rows.size()))},
            .first_line = index / bands_ * y_.output + rows.begin};
  }

  Interval ChannelsOf(int64_t panel) const { return ShareOf(method_.channels(), panel, panels_, panel_width_); }
  int64_t strips() const { return PiecesOf(x_.output, method_.strip); }
  int64_t InputRowsFor(int64_t output_rows) const {
    return (output_rows - 1) * y_.stride + (y_.kernel - 1) * y_.dilation + 1;
  }
  int64_t ExpandedPixels(int64_t rows) const {
    return windows_ ? std::min(InputRowsFor(rows), y_.input) * x_.input : 0;
  }
  int64_t FilteredFloats(int64_t rows) const { return rows * x_.output * method_.channels(); }

  // Neighbouring bands expand the rows between them twice, so there are as few as fit the cache and keep all busy.
  int64_t BandsOfPanels() const {
    const int64_t fewest = windows_ ? PiecesOf(y_.input * x_.input * panel_width_, CachedFloats() / 2) : 8 * threads_;
    const int64_t tasks = images_ * panels_ * fewest;
    const bool balanced = tasks % threads_ == 0 || tasks >= 8 * threads_;
    return std::clamp<int64_t>(balanced ? fewest : RoundedUp(fewest, threads_), 1, y_.output);
  }

  // A thread keeps the expanded rows that its next band shares, so these bands can be thin, which evens out the work.
  // Zero if the rows between threads, or reading all the weights for each band, cost more than projecting afterwards.
  // The sums are the same either way.
  int64_t BandsThatProject() const {
    constexpr int64_t kLeastPixels = 64;
    constexpr int64_t kAmplePixels = 192;
    const int64_t sharers = PiecesOf(threads_, images_);
    const int64_t least_rows = PiecesOf(kLeastPixels, x_.output);
    if (sharers * std::max(windows_ ? y_.kernel : 1, least_rows) > y_.output) return 0;
    const int64_t ample_bands = std::max<int64_t>(y_.output / sharers / PiecesOf(kAmplePixels, x_.output), 1) * sharers;
    for (int64_t bands = ample_bands; bands * least_rows <= y_.output; bands += sharers) {
      const int64_t rows = PiecesOf(y_.output, bands);
      const bool balanced = images_ * bands % threads_ == 0 || images_ * bands >= 4 * threads_;
      if (balanced && ExpandedPixels(rows) * method_.channels() + FilteredFloats(rows) <= CachedFloats()) return bands;
    }
    return 0;
  }

  // A thread's scratch holds what the products copy, the expanded rows, and the filtered ones if its bands project
  // them, or the sums of their strips for a mean. After all scratch comes the whole of what is to be projected, or the
  // mean of each line, and then the padded input.
  void DivideWorkspace(int64_t rows) {
    if (windows_) expanded_at_ = method_.expand->ScratchFloats(ExpandedPixels(rows), method_.expansion_depth);
    if (bands_project_) {
      expanded_at_ = std::max(expanded_at_, method_.project->ScratchFloats(rows * x_.output, method_.channels()));
    }
    panel_floats_ = RoundedUp(ExpandedPixels(rows) * panel_width_, kLineFloats);
    scratch_floats_ = expanded_at_ + (bands_project_ ? panels_ * panel_floats_ + FilteredFloats(rows) : panel_floats_);
    if (method_.average != nullptr) scratch_floats_ += rows * strips() * panel_width_;
    shared_at_ = ScratchPool::Floats(threads_, scratch_floats_);
    int64_t shared_floats = method_.average != nullptr ? images_ * y_.output * method_.channels() : 0;
    if (method_.project && !bands_project_) {
      shared_floats = images_ * FilteredFloats(y_.output);
      projection_tiling_ = method_.project->Tile(method_.host, 1, images_ * y_.output * x_.output, method_.channels(),
                                                 method_.projected_channels);
      shared_at_ = std::max(shared_at_, projection_tiling_.workspace_floats());
    }
    padded_at_ = shared_at_ + RoundedUp(shared_floats, kLineFloats);
  }

  void RunWholeBands(const float* input, std::span<const ConvOperands> stages, const ScratchPool& pool) const {
    const ConvOperands& operands = stages[method_.filter_stage()];
    ForEachTask(method_.host, threads_, images_ * bands_, [&](int64_t task, uint32_t worker) {
      const Band band = BandAt(task);
      const bool follows = pool.Replace(worker, task) == task - 1 && task % bands_ != 0;
      const Interval earlier = follows ? BandAt(task - 1).input_rows : Interval{};
      const Interval fresh = {std::max(earlier.end, band.input_rows.begin), band.input_rows.end};
      const int64_t line = x_.input * panel_width_;
      const int64_t kept = (fresh.begin - band.input_rows.begin) * line;
      float* scratch = pool.Of(worker);
      EpilogueArguments filtered = operands.epilogue;
      filtered.result = scratch + expanded_at_ + panels_ * panel_floats_;
      if (windows_) CopyInput(input, band, fresh, scratch);
      for (int64_t panel = 0; panel < panels_; ++panel) {
        const Interval channels = ChannelsOf(panel);
        float* expanded = scratch + expanded_at_ + panel * panel_floats_;
        if (windows_) {
          std::memmove(expanded, expanded + earlier.size() * line - kept, kept * sizeof(float));
          Expand(input, stages[0], band, fresh, channels, scratch, expanded + kept);
        }
        Filter(input, operands, band, channels, filtered.From(0, channels.begin), expanded);
      }
      method_.project->RunBlock(Projection(filtered.result, stages.back(), band.first_line * x_.output),
                                ProductBlock{.rows = {0, band.rows.size() * x_.output},
                                             .columns = {0, method_.projected_channels},
                                             .scratch = scratch});
    });
  }

  MatrixArguments WindowsFrom(const float* input, const Band& band, int64_t row) const {
    return windows_->From(input, (band.image * y_.input + row) * x_.input);
  }

  void CopyInput(const float* input, const Band& band, Interval rows, float* scratch) const {
    method_.expand->Copy(WindowsFrom(input, band, rows.begin), {0, rows.size() * x_.input}, scratch);
  }

  void Expand(const float* input, const ConvOperands& operands, const Band& band, Interval rows, Interval channels,
              const float* copy, float* expanded) const {
    MatrixArguments arguments = WindowsFrom(input, band, rows.begin);
    arguments.b = operands.weights + method_.expand->PanelOffset(method_.expansion_depth, channels.begin);
    arguments.columns = channels.size();
    arguments.epilogue = operands.epilogue;
    arguments.epilogue.result = expanded;
    arguments.epilogue.result_stride = panel_width_;
    if (arguments.epilogue.bias != nullptr) arguments.epilogue.bias += channels.begin;
    method_.expand->Run(arguments, {0, rows.size() * x_.input}, {0, channels.size()}, copy);
  }

  // `epilogue` starts at the band's first pixel and the first of the channels.
  void Filter(const float* input, const ConvOperands& operands, const Band& band, Interval channels,
              const EpilogueArguments& epilogue, const float* expanded, float* strip_sums = nullptr) const {
    const int64_t first_line = band.image * y_.input + band.input_rows.begin;
    const DepthwiseArguments arguments{.input = windows_ ? expanded : input + first_line * x_.input * panel_width_,
                                       .pixel_stride = panel_width_,
                                       .height = band.input_rows.size(),
                                       .width = x_.input,
                                       .channels = channels.size(),
                                       .weights = operands.weights + channels.begin * method_.terms(),
                                       .kernel_y = y_.kernel,
                                       .stride_y = y_.stride,
                                       .dilation_y = y_.dilation,
                                       .pad_top = y_.pad_begin - band.rows.begin * y_.stride + band.input_rows.begin,
                                       .pad_left = x_.pad_begin,
                                       .output_width = x_.output,
                                       .epilogue = epilogue,
                                       .strip_sums = strip_sums};
    method_.filter(&arguments, 0, band.rows.size());
  }

  // An image's mean is that of its lines' means, whichever threads find those.
  void Average(AverageLinesArguments arguments, int64_t lines) const {
    arguments.mean_stride = method_.channels();
    method_.average(&arguments, 0, lines);
  }

  MatrixArguments Projection(const float* filtered, const ConvOperands& operands, int64_t first_pixel) const {
    return {.a = filtered,
            .a_stride = method_.channels(),
            .depth = method_.channels(),
            .b = operands.weights,
            .columns = method_.projected_channels,
            .epilogue = operands.epilogue.From(first_pixel, 0)};
  }

  const Depthwise& method_;
  int64_t images_;
  std::optional<Windows> windows_;  // Of the expansion.
  ops::WindowAxis y_ = {.input = 1, .output = 1, .kernel = 1, .stride = 1, .dilation = 1};
  ops::WindowAxis x_;
  int64_t threads_;
  int64_t panel_width_;
  int64_t panels_;
  bool threads_own_panels_;
  int64_t bands_;
  bool bands_project_;
  Tiling projection_tiling_{};
  // See DivideWorkspace().
  int64_t expanded_at_ = 0;
  int64_t panel_floats_;
  int64_t scratch_floats_;
  int64_t shared_at_;
  int64_t padded_at_;
};

std::unique_ptr<ConvPlan> Depthwise::Plan(ExtentsView input) const {
  return std::make_unique<DepthwisePlan>(*this, input);
}

}  // namespace

bool IsDepthwise(const Convolution& conv, const Target& target) {
  // A row of the window is unrolled, for each channel of a group, and its offsets are ints.
  constexpr int64_t kMostUnrolled = 64;
  constexpr int64_t kFarthest = 1 << 20;
  const ops::Window& window = conv.op.window;
  const int64_t group = conv.weight_dims[1];
  // An expansion hands over a panel at a time, which must hold whole groups.
  constexpr int64_t kWidestGroup = 16;
  const int64_t panel_width = Product::VectorsFor(target, conv.output_channels()) * target.float_lanes();
  const bool fits_panel =
      group <= std::min<int64_t>(kWidestGroup, 2 * target.float_lanes()) && group > 0 && panel_width % group == 0;
  return conv.op.group > 1 && conv.output_channels() == conv.input_channels() && fits_panel &&
         std::has_single_bit<uint64_t>(group) && window.rank() <= 2 && window.kernel.back() * group <= kMostUnrolled &&
         window.strides.back() <= kFarthest && window.dilations.back() <= kFarthest;
}

bool IsPointwise(const Convolution& conv) {
  const ops::Window& window = conv.op.window;
  const auto all_are = [](const Extents& list, int64_t value) {
    return std::count(list.begin(), list.end(), value) == std::ssize(list);
  };
  return conv.op.group == 1 && all_are(window.kernel, 1) && all_are(window.strides, 1) &&
         all_are(window.pads_begin, 0) && all_are(window.pads_end, 0);
}

std::unique_ptr<ConvMethod> DepthwiseMethod(Codegen& codegen, std::span<const Convolution> stages,
                                            Layout input_layout) {
  const bool expands = stages.front().op.group == 1;
  const bool projects = stages.back().op.group == 1;
  return std::make_unique<Depthwise>(codegen, expands ? &stages.front() : nullptr, stages[expands ? 1 : 0],
                                     projects ? &stages.back() : nullptr, input_layout);
}

}  // namespace upflow::cpu
