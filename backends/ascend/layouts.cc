#include "backends/ascend/layouts.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/primitives/network.h"
#include "graph/ops/image/window.h"

namespace upflow::ascend {
namespace {

constexpr int64_t kChannelBlock = 16;

// The channels that pad a block go through these too. They must stay finite, as a convolution multiplies them by zero.
constexpr std::string_view kFiniteAtZero[] = {
    "Abs",  "Add", "Celu",      "Clip", "Div",  "Elu",  "Erf",     "Gelu",     "HardSwish", "Max", "Min",
    "Mish", "Mul", "LeakyRelu", "Neg",  "Relu", "Selu", "Sigmoid", "Softplus", "Sub",       "Sum", "Tanh"};

bool ReadsFormats(const Node& node) { return node.Is("Conv") || node.Is("MaxPool"); }

int64_t GroupsOf(const Node& convolution) { return ops::As<ops::Conv>(convolution).group; }

bool IsOneElement(const Type& type) { return ProductOf(*type.shape) == 1; }

bool FillsItsBlocks(const Dim& channels) { return channels.is_static() && channels.value() % kChannelBlock == 0; }

// [C, 1, 1] has the bytes of its NC1HWC0, unless that is padded.
bool IsBlockedAsItIs(const Type& type, const Dim& channels) {
  return *type.shape == Shape{channels, 1, 1} && FillsItsBlocks(channels);
}

bool AveragesEachChannel(const Graph& graph, const Node& node) {
  if (!node.Is("ReduceMean")) return node.Is("GlobalAveragePool");
  const Tensor* axes = graph.constant(node.input(1));
  if (axes == nullptr || axes->count() != 2) return false;
  return ((axes->IntAt(0) + 4) % 4) * ((axes->IntAt(1) + 4) % 4) == 2 * 3;
}

bool IsAlongChannels(const Node& node) {
  const Result<int64_t> axis = node.attributes.Int("axis", 0);
  return (node.Is("Concat") || node.Is("Split")) && axis.ok() && *axis == 1;
}

// The next three make do with aclnn's views, for when the compiler refuses what a layout was chosen for.
Array AsStored(Array blocked) {
  blocked.dims = blocked.stored_dims();
  blocked.strides = RowMajorStrides(blocked.dims);
  blocked.format = ACL_FORMAT_ND;
  return blocked;
}

Array Unblocked(const Array& x) {
  const Array stored = AsStored(AsPlane(x));
  const int64_t area = CountOf(ExtentsView(x.dims).subspan(2));
  const int64_t blocks = (x.dims[1] + kChannelBlock - 1) / kChannelBlock;
  const bool is_image = x.format == ACL_FORMAT_NC1HWC0;
  const int64_t rows = is_image ? x.dims[0] : stored.dims[1] * stored.dims[2];
  const Array by_channel = is_image ? Permute(Reshape(stored, {rows, blocks, area, kChannelBlock}), {0, 1, 3, 2})
                                    : Permute(Reshape(stored, {blocks, area, rows, kChannelBlock}), {2, 0, 3, 1});
  const Array padded = Reshape(by_channel, {rows, blocks * kChannelBlock, area});
  return Dense(Reshape(Slice(Slice(padded, 0, 0, x.dims[0]), 1, 0, x.dims[1]), x.dims));
}

void StoreInBlocks(const Array& image, const Array& stored) {
  const Extents& dims = stored.dims;
  const Array padded = Pad(image, {0, 0, 0, 0}, {0, dims[1] * kChannelBlock - image.dims[1], 0, 0}, 0);
  Store(Permute(Reshape(padded, {dims[0], dims[1], kChannelBlock, dims[2], dims[3]}), {0, 1, 3, 4, 2}), stored);
}

}  // namespace

bool IsMean(const Node& node) { return node.Is("GlobalAveragePool") || node.Is("ReduceMean"); }

void LayoutChooser::BindMatrix(const Node& node, Path path, kit::Claim& claim) const {
  const Tensor* weights = graph_.constant(node.input(1));
  if (weights == nullptr || weights->rank() != 2 || !Contains(kF16 | kBf16, weights->dtype())) return;
  if (std::ranges::min(weights->dims()) < 2 || std::ranges::count(node.inputs, node.input(1)) > 1) return;
  // Other chips pass FRACTAL_NZ through the plain calls too.
  const bool has_call = target_.chip.series != Series::k950 || libraries_.Find(UF_ACLNN(AddmmWeightNz).name) != nullptr;
  if (has_call || path == Path::kCompiled) claim.Bind(node.input(1), UFB_USE_DEVICE, Layout::kFractalNz);
}

void LayoutChooser::BindFilters(const Node& node, Path path, kit::Claim& claim) const {
  const Tensor* filters = graph_.constant(node.input(1));
  if (filters == nullptr || filters->rank() > 4 || filters->count() == 0 || node.input(0) == node.input(1)) return;
  const bool is_grouped = GroupsOf(node) > 1;
  const bool has_call = path == Path::kCompiled
                            ? !is_grouped && Contains(kCubeFloats, filters->dtype())
                            : target_.chip.series == Series::k310P && filters->dtype() == DType::kFloat16;
  if (!has_call) return;
  // Baking keeps the original, for a kernel that stands in if CANN refuses some shape.
  const bool needs_packing = is_grouped || filters->rank() != 4;
  claim.Bind(node.input(1), needs_packing ? UFB_USE_PACKED | UFB_USE_BAKED : UFB_USE_DEVICE, Layout::kFractalZ);
}

std::vector<ValueId> LayoutChooser::ElementwiseImagesOf(const Node& node) const {
  if (std::ranges::count(kFiniteAtZero, node.op) == 0) return {};
  if (node.Is("Div") && !IsOneElement(graph_.type(node.input(1)))) return {};
  const Dim& channels = graph_.type(node.output(0))[1];
  std::vector<ValueId> images = {node.output(0)};
  for (const ValueId input : node.inputs) {
    if (input == kNoValue) continue;
    const Type& type = graph_.type(input);
    if (!is_blocked_[input] && (IsOneElement(type) || IsBlockedAsItIs(type, channels))) continue;
    if (type.rank() != 4 || type[1] != channels) return {};
    images.push_back(input);
  }
  return images;
}

// The operands that should be in NC1HWC0.
std::vector<ValueId> LayoutChooser::ImagesOf(const Node& node) const {
  const auto is_image = [&](ValueId value) {
    return value != kNoValue && graph_.type(value).rank() == 4 && Contains(kCubeFloats, graph_.type(value).dtype);
  };
  if (!std::ranges::all_of(node.outputs, is_image) || (node.Is("Conv") && node.input(0) == node.input(1))) return {};
  if (ReadsFormats(node)) return {node.input(0), node.output(0)};
  if (std::ranges::none_of(node.inputs, [&](ValueId input) { return input != kNoValue && is_blocked_[input]; }))
    return {};
  if (AveragesEachChannel(graph_, node)) return {node.input(0), node.output(0)};
  if (!IsAlongChannels(node)) return ElementwiseImagesOf(node);
  std::vector<ValueId> images = node.outputs;
  std::ranges::copy_if(node.inputs, std::back_inserter(images), is_image);
  const auto is_whole = [&](ValueId image) { return FillsItsBlocks(graph_.type(image)[1]); };
  return std::ranges::all_of(images, is_whole) ? images : std::vector<ValueId>();
}

std::optional<kit::Claim> LayoutChooser::WithLayouts(kit::Claim claim, Path path) const {
  if (!claim.bindings.empty()) return std::nullopt;  // A fusion has its own forms.
  const Node& node = graph_.nodes[claim.nodes.front()];
  if (node.Is("MatMul") || node.Is("Gemm")) BindMatrix(node, path, claim);
  if (node.Is("Conv")) BindFilters(node, path, claim);
  // A lone compiled operator among prebuilt ones would only move its conversions out of CANN.
  if (path == Path::kCompiled && target_.options.path == Path::kCompiled && claim.nodes.size() == 1) {
    for (const ValueId image : ImagesOf(node)) {
      if (std::ranges::count(claim.bindings, image, &ufb_binding::value) > 0) continue;
      claim.Bind(image, 0, Layout::kNc1hwc0);
    }
  }
  return claim.bindings.empty() ? std::nullopt : std::optional(std::move(claim));
}

void LayoutChooser::NoteTaken(const kit::Claim& claim) {
  const std::vector<ValueId>& outputs = graph_.nodes[claim.nodes.back()].outputs;
  for (const ufb_binding& binding : claim.bindings) {
    if (std::ranges::count(outputs, binding.value) > 0)
      is_blocked_[binding.value] = binding.layout == UFB_LAYOUT_NC1HWC0;
  }
}

Array BoundValue(Builder& builder, const kit::KernelSpec& spec, ValueId value, const KernelOperand& operand) {
  Array array = builder.Value(value, operand.dtype, operand.dims);
  switch (spec.layouts[value]) {
    case Layout::kFractalNz:
      return builder.InFormat(std::move(array), ACL_FORMAT_FRACTAL_NZ);
    case Layout::kFractalZ:
      array.groups = GroupsOf(spec.graph.nodes.front());
      return Reshape(builder.InFormat(AsPlane(array), ACL_FORMAT_FRACTAL_Z), operand.dims);
    case Layout::kNc1hwc0:
      return array.rank() == 4 ? builder.InFormat(std::move(array), ACL_FORMAT_NC1HWC0) : array;
    default:
      return array;
  }
}

Array Readable(const Array& input) {
  const Builder& builder = *input.builder;
  if (builder.compiles() || !input.is_blocked() || input.format == ACL_FORMAT_FRACTAL_NZ) return input;
  const bool has_call = input.format == ACL_FORMAT_FRACTAL_Z && builder.chip().series == Series::k310P;
  return has_call ? input : Unblocked(input);
}

bool ViewBlocksAsAxes(const kit::KernelSpec& spec, std::vector<KernelOperand>& operands) {
  if (spec.recipe.empty() || ReadsFormats(spec.graph.nodes.front())) return false;
  if (std::ranges::count(spec.layouts, Layout::kNc1hwc0) == 0) return false;
  for (size_t value = 0; value < operands.size(); ++value) {
    Extents& dims = operands[value].dims;
    if (spec.layouts[value] == Layout::kNc1hwc0) {
      dims = {dims[0], (dims[1] + kChannelBlock - 1) / kChannelBlock, dims[2], dims[3], kChannelBlock};
    } else if (dims.size() == 3 && dims[0] > 1) {
      dims = {dims[0] / kChannelBlock, 1, 1, kChannelBlock};
    }
  }
  return true;
}

void StoreInLayout(const Array& x, const Array& destination) {
  if (x.is_blocked() == destination.is_blocked()) return Store(x, destination);
  const Array source = x.is_blocked() ? x : Reshape(x, destination.dims);
  if (!x.builder->compiles()) return StoreInBlocks(source, AsStored(destination));
  // As torch_npu does: the compiler puts a TransData between the two descriptors.
  x.builder->Call({"Identity", {Image(source)}, {Image(destination)}});
}

Status PackFilters(const Node& convolution, const Tensor& filters, const kit::Reserve& reserve) {
  Extents dims = filters.dims();
  if (dims.size() == 3) dims.insert(dims.begin() + 2, 1);
  const int64_t groups = GroupsOf(convolution);
  const FilterBlocks blocks(dims, groups);
  UF_ASSIGN_OR_RETURN(const Tensor spread, Tensor::Allocate(filters.dtype(), blocks.dims));
  std::memset(spread.mutable_data(), 0, spread.byte_size());
  const size_t window_bytes = dims[2] * dims[3] * SizeOf(filters.dtype());
  const int64_t per_group = dims[0] / groups;
  for (int64_t filter = 0; filter < dims[0]; ++filter) {
    const int64_t group = filter / per_group;
    const int64_t row = filter % (blocks.together * per_group);
    const int64_t column = group / blocks.together * blocks.columns + group % blocks.together * dims[1];
    std::memcpy(spread.mutable_data() + (row * blocks.dims[1] + column) * window_bytes,
                filters.data() + filter * dims[1] * window_bytes, dims[1] * window_bytes);
  }
  UF_ASSIGN_OR_RETURN(std::byte* const packed, reserve(spread.byte_size()));
  ToLayout(Layout::kFractalZ, spread.dtype(), spread.dims(), spread.data(), packed);
  return Ok();
}

}  // namespace upflow::ascend
