// Convolution and pooling.

#include <algorithm>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/handles.h"
#include "backends/ascend/emulator/math/cube.h"
#include "backends/ascend/emulator/math/formats.h"
#include "backends/ascend/emulator/math/movement.h"

namespace upflow::emulator {
namespace {

// One value stands for every axis.
Dims PerAxis(const Dims& values, int64_t axes) { return values.size() == 1 ? Dims(axes, values[0]) : values; }

Status RequireNamedFormat(const char* name, const Value& x) {
  constexpr aclFormat kFormats[] = {ACL_FORMAT_NCL, ACL_FORMAT_NCHW, ACL_FORMAT_NCDHW};
  UF_RETURN_IF_ERROR(RequireRank(name, x, 3, 5));
  UF_EMU_REQUIRE(x.format() == kFormats[x.rank() - 3], "{} has format {}, but rank {} needs {}", name,
                 static_cast<int>(x.format()), x.rank(), static_cast<int>(kFormats[x.rank() - 3]));
  return Ok();
}

// Only the 950 reads images as they are.
bool NeedsBlocks() { return !ChipIs(k950); }

Value PlainFilters(Filters filters, const Value& x, bool transposed, int64_t groups) {
  if (filters.format() != ACL_FORMAT_FRACTAL_Z) {
    UF_RETURN_IF_ERROR(RequireNamedFormat("weight", filters));
    return filters;
  }
  UF_EMU_REQUIRE(ChipIs(k310P) && !transposed && x.rank() == 4 && filters.type() == x.type(),
                 "FRACTAL_Z is for forward 2-D convolutions on the 310P, in the input's type");
  const auto described = Find<Tensor>(filters.plan->bindings[filters.tensor_index].handle);
  return FromFormat(filters, ACL_FORMAT_FRACTAL_Z, described->layout.dims, groups);
}

UF_ACLNN(aclnnConvolution, kCubeFloats,
         [](In x, Filters filters, OptionalIn bias, Ints strides, Ints pads, Ints dilations, bool transposed,
            Ints output_padding, int64_t groups, Out out, int8_t math_type) {
           UF_RETURN_IF_ERROR(RequireNamedFormat("input", x));
           const Value weight = PlainFilters(filters, x, transposed, groups);
           UF_RETURN_IF_ERROR(weight.status());
           out.plan->NoteCubeCall(math_type, NeedsBlocks(), filters.tensor_index);
           UF_RETURN_IF_ERROR(RequireNamedFormat("output", out));
           const int64_t axes = x.rank() - 2;
           Window window{.strides = strides,
                         .dilations = dilations,
                         .pads_before = pads,
                         .pads_after = pads,
                         .transposed = transposed,
                         .output_padding = output_padding};
           if (std::ssize(pads) == 2 * axes && axes < 3 && CannMajorVersion() >= 9) {
             window.pads_before = axes == 1 ? Dims{pads[0]} : Dims{pads[0], pads[2]};
             window.pads_after = axes == 1 ? Dims{pads[1]} : Dims{pads[1], pads[3]};
           }
           UF_EMU_REQUIRE(!pads.empty() && std::ranges::max(pads) <= 255 && groups <= 65535,
                          "pads are limited to 255, and groups to 65535");
           if (transposed) {
             UF_EMU_REQUIRE(
                 std::ssize(output_padding) == axes && std::ssize(strides) == axes && std::ssize(dilations) == axes,
                 "stride, dilation and outputPadding need {} values each", axes);
             UF_EMU_REQUIRE(!bias || bias.format() == ACL_FORMAT_ND, "the bias of a transposed convolution must be ND");
             for (int64_t axis = 0; axis < axes; ++axis) {
               UF_EMU_REQUIRE(
                   output_padding[axis] >= 0 && output_padding[axis] < std::max(strides[axis], dilations[axis]),
                   "outputPadding {} must be below the stride or the dilation", Show(output_padding));
             }
           }
           return out.Takes(Convolve(CubeOperand(x, math_type), CubeOperand(weight, math_type), bias, window, groups));
         });

// Pools `x`, which may lack its batch axis.
Value Pooled(const Value& x, int64_t axes, const std::function<Value(const Value&)>& pool) {
  UF_RETURN_IF_ERROR(RequireRank("self", x, axes + 1, axes + 2));
  if (x.rank() == axes + 2) return pool(x);
  const Value y = pool(Reshape(x, Join({1}, x.dims())));
  return Reshape(y, Part(y.dims(), 1, y.rank()));
}

// The window of the operators that follow PyTorch: symmetric padding, and a stride that defaults to the kernel.
Result<Window> SymmetricWindow(int64_t axes, const Dims& kernel, const Dims& strides, const Dims& pads,
                               const Dims& dilations, bool ceil_mode) {
  Window window{PerAxis(kernel, axes),    PerAxis(strides.empty() ? kernel : strides, axes),
                PerAxis(dilations, axes), PerAxis(pads, axes),
                PerAxis(pads, axes),      ceil_mode};
  UF_EMU_REQUIRE(window.dilations == Dims(axes, 1), "the dilation is {}, but only 1 works", Show(dilations));
  for (size_t axis = 0; axis < std::min(window.kernel.size(), window.pads_before.size()); ++axis) {
    UF_EMU_REQUIRE(window.pads_before[axis] <= window.kernel[axis] / 2, "padding {} exceeds half the kernel {}",
                   Show(pads), Show(kernel));
  }
  return window;
}

UF_ACLNN(aclnnMaxPool, "f16 f32",
         [](In x, Ints kernel, Ints strides, int64_t auto_pad, Ints pads, Ints dilations, int64_t ceil_mode, Out out) {
           UF_EMU_REQUIRE(auto_pad == 0 && std::ranges::count(dilations, 1) == std::ssize(dilations),
                          "autoPad must be 0, and dilations 1");
           out.plan->NoteCubeCall(cann::kCubeKeepType, NeedsBlocks());
           const Dims sides = pads.empty() ? Dims{0, 0} : PerAxis(pads, 2);
           const Window window{PerAxis(kernel, 2), strides.empty() ? Dims{1, 1} : PerAxis(strides, 2), {1, 1},
                               Part(sides, 0, 2),  sides.size() == 4 ? Part(sides, 2, 4) : sides,      ceil_mode != 0};
           return out.Is(Pooled(x, 2, [&](const Value& images) { return MaxPool(images, window); }));
         });

template <int kAxes>
Status MaxPoolWithOffsets(In x, Ints kernel, Ints strides, Ints pads, Ints dilations, bool ceil_mode, Out out,
                          Out offsets) {
  UF_ASSIGN_OR_RETURN(const Window window, SymmetricWindow(kAxes, kernel, strides, pads, dilations, ceil_mode));
  UF_RETURN_IF_ERROR(RequireType("indices", offsets, kIndices));
  UF_RETURN_IF_ERROR(out.Is(Pooled(x, kAxes, [&](const Value& images) { return MaxPool(images, window); })));
  return offsets.Takes(Pooled(x, kAxes, [&](const Value& images) { return MaxPoolOffsets(images, window); }));
}

UF_ACLNN(aclnnMaxPool2dWithIndices, kCubeFloats, MaxPoolWithOffsets<2>);
UF_ACLNN(aclnnMaxPool3dWithArgmax, kCubeFloats, MaxPoolWithOffsets<3>);

Value Average(const Value& x, int64_t axes, const Dims& kernel, const Dims& strides, const Dims& pads, bool ceil_mode,
              bool count_padding, int64_t divisor) {
  UF_ASSIGN_OR_RETURN(const Window window, SymmetricWindow(axes, kernel, strides, pads, {1}, ceil_mode));
  return Pooled(x, axes, [&](const Value& images) { return AveragePool(images, window, count_padding, divisor); });
}

UF_ACLNN(aclnnAvgPool2d, kCubeFloats,
         [](In x, Ints kernel, Ints strides, Ints pads, bool ceil_mode, bool count_padding, int64_t divisor,
            int8_t math_type, Out out) {
           UF_RETURN_IF_ERROR(RequireNamedFormat("self", x));
           UF_EMU_REQUIRE(x.count() > 0, "self is empty");
           out.plan->NoteCubeCall(math_type, NeedsBlocks());
           return out.Is(
               Average(CubeOperand(x, math_type), 2, kernel, strides, pads, ceil_mode, count_padding, divisor));
         });

UF_ACLNN(aclnnAvgPool3d, kCubeFloats,
         [](In x, Ints kernel, Ints strides, Ints pads, bool ceil_mode, bool count_padding, int64_t divisor, Out out) {
           return out.Is(Average(x, 3, kernel, strides, pads, ceil_mode, count_padding, divisor));
         });

}  // namespace
}  // namespace upflow::emulator
