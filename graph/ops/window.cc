#include "graph/ops/window.h"

#include <algorithm>
#include <string>

#include "graph/ops/rule.h"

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
Result<Extents> ListAttribute(const Attributes& attributes, std::string_view name, size_t count, int64_t lowest) {
  UF_ASSIGN_OR_RETURN(Extents list, attributes.Ints(name));
  if (list.empty()) list.assign(count, lowest);
  UF_RETURN_IF_ERROR(RequireEntries(name, list, count, lowest));
  return list;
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

Result<Window> Window::Parse(const Attributes& attributes, Extents kernel) {
  const size_t rank = kernel.size();
  UF_RETURN_IF_ERROR(RequireEntries("the kernel's shape", kernel, rank, 1));
  Window window{.kernel = std::move(kernel)};
  UF_ASSIGN_OR_RETURN(window.strides, ListAttribute(attributes, "strides", rank, 1));
  UF_ASSIGN_OR_RETURN(window.dilations, ListAttribute(attributes, "dilations", rank, 1));
  UF_ASSIGN_OR_RETURN(window.ceil_mode, attributes.Flag("ceil_mode", false));
  UF_ASSIGN_OR_RETURN(Extents pads, ListAttribute(attributes, "pads", 2 * rank, 0));
  UF_ASSIGN_OR_RETURN(const size_t mode,
                      ChoiceAttribute(attributes, "auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}));
  constexpr AutoPad kModes[] = {AutoPad::kExplicit, AutoPad::kSameUpper, AutoPad::kSameLower, AutoPad::kExplicit};
  window.auto_pad = kModes[mode];
  if (mode != 0) pads.assign(2 * rank, 0);
  window.pads_begin.assign(pads.begin(), pads.begin() + rank);
  window.pads_end.assign(pads.begin() + rank, pads.end());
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

Result<Conv> Conv::Parse(const Attributes& attributes, ExtentsView weights) {
  if (weights.size() < 3)
    return InvalidModel("the weights are {}, but must have rank 3 or more", FormatExtents(weights));
  Extents kernel(weights.begin() + 2, weights.end());
  UF_ASSIGN_OR_RETURN(const Extents declared, attributes.Ints("kernel_shape"));
  if (!declared.empty() && declared != kernel) {
    return InvalidModel("kernel_shape is {}, but the weights have {}", FormatExtents(declared), FormatExtents(kernel));
  }
  UF_ASSIGN_OR_RETURN(const int64_t group, attributes.Int("group", 1));
  if (group < 1 || group > kLargestEntry) return InvalidModel("group is {}, but must be 1 to {}", group, kLargestEntry);
  UF_ASSIGN_OR_RETURN(Window window, Window::Parse(attributes, std::move(kernel)));
  UF_ASSIGN_OR_RETURN(const std::string auto_pad, attributes.String("auto_pad", "NOTSET"));
  UF_ASSIGN_OR_RETURN(const Extents pads, attributes.Ints("pads"));
  if (auto_pad != "NOTSET" && std::ranges::any_of(pads, [](int64_t pad) { return pad != 0; })) {
    return InvalidModel("it has both pads {} and auto_pad {}, but takes only one of them", FormatExtents(pads),
                        auto_pad);
  }
  return Conv{std::move(window), group};
}

Result<ConvTranspose> ConvTranspose::Parse(const Attributes& attributes, ExtentsView weights) {
  UF_ASSIGN_OR_RETURN(Conv conv, Conv::Parse(attributes, weights));
  const size_t rank = conv.window.rank();
  UF_ASSIGN_OR_RETURN(Extents output_padding, ListAttribute(attributes, "output_padding", rank, 0));
  UF_ASSIGN_OR_RETURN(Extents output_shape, attributes.Ints("output_shape"));
  // Some exporters list the batch and the channels too.
  if (output_shape.size() == rank + 2) output_shape.erase(output_shape.begin(), output_shape.begin() + 2);
  if (!output_shape.empty()) UF_RETURN_IF_ERROR(RequireEntries("output_shape", output_shape, rank, 0));
  return ConvTranspose{std::move(conv.window), conv.group, std::move(output_padding), std::move(output_shape)};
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

Result<Pool> Pool::Parse(const Attributes& attributes) {
  UF_ASSIGN_OR_RETURN(Extents kernel, attributes.Ints("kernel_shape"));
  if (kernel.empty()) return InvalidModel("attribute \"kernel_shape\" is missing, but is required");
  UF_ASSIGN_OR_RETURN(Window window, Window::Parse(attributes, std::move(kernel)));
  window.may_overhang = true;
  UF_ASSIGN_OR_RETURN(const bool count_include_pad, attributes.Flag("count_include_pad", false));
  UF_ASSIGN_OR_RETURN(const bool column_major_indices, attributes.Flag("storage_order", false));
  UF_ASSIGN_OR_RETURN(const int64_t p, attributes.Int("p", 2));
  if (p < 1) return InvalidModel("p is {}, but must be positive", p);
  return Pool{std::move(window), count_include_pad, column_major_indices, p};
}

}  // namespace upflow::ops
