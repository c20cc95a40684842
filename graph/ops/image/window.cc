#include "graph/ops/image/window.h"

#include <algorithm>
#include <string>

namespace upflow::ops {
namespace {

// Keeps products of these numbers far from overflow.
constexpr int64_t kLargestEntry = int64_t{1} << 30;

Status RequireEntries(std::string_view name, const Extents& list, size_t count, int64_t lowest) {
  const auto is_valid = [&](int64_t entry) { return entry >= lowest && entry <= kLargestEntry; };
  if (list.size() == count && std::ranges::all_of(list, is_valid)) return Ok();
  return InvalidModel("{} is {}, but must have {} entries from {} to {}", name, FormatExtents(list), count, lowest,
                      kLargestEntry);
}

// Each entry defaults to the lowest that it may be.
Status Complete(std::string_view name, Extents& list, size_t count, int64_t lowest) {
  if (list.empty()) list.assign(count, lowest);
  return RequireEntries(name, list, count, lowest);
}

// The part of `total` that goes in front. The odd one goes behind only for SAME_UPPER.
int64_t FrontShare(int64_t total, AutoPad auto_pad) {
  return (std::max<int64_t>(total, 0) + (auto_pad == AutoPad::kSameUpper ? 0 : 1)) / 2;
}

WindowAxis ExplicitAxis(const Window& window, size_t axis, int64_t input, int64_t output) {
  return {.input = input,
          .output = output,
          .kernel = window.kernel[axis],
          .stride = window.strides[axis],
          .dilation = window.dilations[axis],
          .pad_begin = window.pads_begin[axis],
          .pad_end = window.pads_end[axis]};
}

Dim UncroppedExtent(const ConvTranspose& op, size_t axis, const Dim& input) {
  return (input - 1) * op.window.strides[axis] + op.window.Reach(axis) + op.output_padding[axis];
}

}  // namespace

Window Window::Parse(AttributeReader& read) {
  constexpr AutoPad kModes[] = {AutoPad::kExplicit, AutoPad::kSameUpper, AutoPad::kSameLower, AutoPad::kExplicit};
  const auto mode = read.Choice<size_t>("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  Extents pads = read.Ints("pads");
  if (mode != 0) pads.clear();
  const auto middle = pads.begin() + pads.size() / 2;
  return {.strides = read.Ints("strides"),
          .dilations = read.Ints("dilations"),
          .pads_begin = {pads.begin(), middle},
          .pads_end = {middle, pads.end()},
          .auto_pad = kModes[mode]};
}

Result<Window> Window::Completed(Extents kernel_shape) const {
  Window window = *this;
  window.kernel = std::move(kernel_shape);
  const size_t count = window.rank();
  UF_RETURN_IF_ERROR(RequireEntries("the kernel's shape", window.kernel, count, 1));
  UF_RETURN_IF_ERROR(Complete("strides", window.strides, count, 1));
  UF_RETURN_IF_ERROR(Complete("dilations", window.dilations, count, 1));
  Extents pads = pads_begin;
  pads.insert(pads.end(), pads_end.begin(), pads_end.end());
  UF_RETURN_IF_ERROR(Complete("pads", pads, 2 * count, 0));
  window.pads_begin.resize(count);
  window.pads_end.resize(count);
  return window;
}

Dim Window::OutputExtent(size_t axis, const Dim& input) const {
  if (auto_pad != AutoPad::kExplicit) return CeilDiv(input, strides[axis]);
  const Dim travel = input + pads_begin[axis] + pads_end[axis] - Reach(axis);
  if (!ceil_mode) {
    const Dim steps = FloorDiv(travel, strides[axis]);
    const bool always_fits = pads_begin[axis] + pads_end[axis] + 1 >= Reach(axis);
    if (!may_overhang || always_fits || strides[axis] == 1) return steps + 1;
    // ONNX's shape inference and ONNX Runtime round towards zero.
    return Max(steps, Min(CeilDiv(travel, strides[axis]), 0)) + 1;
  }
  // A window that would start beyond the input is dropped.
  return Min(CeilDiv(travel, strides[axis]) + 1, CeilDiv(input + pads_begin[axis], strides[axis]));
}

std::vector<WindowAxis> Window::Resolve(ExtentsView input) const {
  std::vector<WindowAxis> axes;
  for (size_t axis = 0; axis < rank(); ++axis) {
    const int64_t extent = input[axis + 2];
    WindowAxis& each = axes.emplace_back(ExplicitAxis(*this, axis, extent, OutputExtent(axis, extent).value()));
    if (auto_pad == AutoPad::kExplicit) continue;
    const int64_t total = std::max<int64_t>((each.output - 1) * each.stride + Reach(axis) - extent, 0);
    each.pad_begin = FrontShare(total, auto_pad);
    each.pad_end = total - each.pad_begin;
  }
  return axes;
}

Result<Conv> Conv::Parse(AttributeReader& read) {
  Conv op{Window::Parse(read), read.Int("group", 1)};
  op.window.kernel = read.Ints("kernel_shape");
  if (op.group < 1 || op.group > kLargestEntry)
    return InvalidModel("group is {}, but must be 1 to {}", op.group, kLargestEntry);
  const std::string auto_pad = read.String("auto_pad", "NOTSET");
  if (auto_pad == "NOTSET") return op;
  const Extents pads = read.Ints("pads");
  if (std::ranges::all_of(pads, [](int64_t pad) { return pad == 0; })) return op;
  return InvalidModel("it has both pads {} and auto_pad {}, but takes only one of them", FormatExtents(pads), auto_pad);
}

Result<Conv> Conv::For(ExtentsView weights) const {
  if (weights.size() < 3)
    return InvalidModel("the weights are {}, but must have rank 3 or more", FormatExtents(weights));
  Extents kernel(weights.begin() + 2, weights.end());
  if (!window.kernel.empty() && window.kernel != kernel) {
    return InvalidModel("kernel_shape is {}, but the weights have {}", FormatExtents(window.kernel),
                        FormatExtents(kernel));
  }
  UF_ASSIGN_OR_RETURN(Window complete, window.Completed(std::move(kernel)));
  return Conv{std::move(complete), group};
}

Result<ConvTranspose> ConvTranspose::Parse(AttributeReader& read) {
  Extents padding = read.Ints("output_padding");
  Extents shape = read.Ints("output_shape");
  UF_ASSIGN_OR_RETURN(Conv conv, Conv::Parse(read));
  return ConvTranspose{std::move(conv.window), conv.group, std::move(padding), std::move(shape)};
}

Result<ConvTranspose> ConvTranspose::For(ExtentsView weights) const {
  UF_ASSIGN_OR_RETURN(Conv conv, Conv{window, group}.For(weights));
  ConvTranspose op{std::move(conv.window), group, output_padding, output_shape};
  const size_t rank = op.window.rank();
  UF_RETURN_IF_ERROR(Complete("output_padding", op.output_padding, rank, 0));
  // Some exporters list the batch and the channels too.
  if (output_shape.size() == rank + 2) op.output_shape.assign(output_shape.begin() + 2, output_shape.end());
  if (!output_shape.empty()) UF_RETURN_IF_ERROR(RequireEntries("output_shape", op.output_shape, rank, 0));
  return op;
}

Dim ConvTranspose::OutputExtent(size_t axis, const Dim& input) const {
  if (!output_shape.empty()) return output_shape[axis];
  if (window.auto_pad != AutoPad::kExplicit) return input * window.strides[axis];
  return UncroppedExtent(*this, axis, input) - window.pads_begin[axis] - window.pads_end[axis];
}

std::vector<WindowAxis> ConvTranspose::Resolve(ExtentsView input) const {
  std::vector<WindowAxis> axes;
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t extent = input[axis + 2];
    WindowAxis& each = axes.emplace_back(ExplicitAxis(window, axis, extent, OutputExtent(axis, extent).value()));
    if (window.auto_pad == AutoPad::kExplicit && output_shape.empty()) continue;
    const int64_t total = UncroppedExtent(*this, axis, extent).value() - each.output;
    each.pad_begin = FrontShare(total, window.auto_pad);
    each.pad_end = total - each.pad_begin;
  }
  return axes;
}

Result<Pool> Pool::Parse(AttributeReader& read) {
  const std::string_view name = read.node().op;
  Pool op{.window = Window::Parse(read),
          .count_include_pad = name.ends_with("AveragePool") && read.Flag("count_include_pad"),
          .column_major_indices = name == "MaxPool" && read.Flag("storage_order"),
          .p = name == "LpPool" ? read.Count("p", 2) : 2};
  op.window.ceil_mode = name != "MaxUnpool" && read.Flag("ceil_mode");
  op.window.may_overhang = true;
  Extents kernel = read.Ints("kernel_shape");
  if (kernel.empty()) return InvalidModel("attribute \"kernel_shape\" is missing, but is required");
  UF_ASSIGN_OR_RETURN(op.window, op.window.Completed(std::move(kernel)));
  return op;
}

}  // namespace upflow::ops
