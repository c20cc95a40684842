// Upsampling, grid sampling and region pooling.

#include "backends/ascend/cann/aclnn_cv.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/math/resample.h"

namespace upflow::emulator {
namespace {

// `scales` has one entry per spatial axis.
Status Upsample(const Value& x, const Dims& size, Filter filter, bool align_corners, const std::vector<double>& scales,
                const Output& out) {
  const int64_t axes = std::ssize(scales);
  UF_EMU_REQUIRE(x.rank() == axes + 2 && std::ssize(size) == axes,
                 "self is {} and outputSize {}, but {} axes are resized", x, Show(size), axes);
  UF_EMU_REQUIRE(
      axes != 2 || ((x.format() == ACL_FORMAT_NCHW || x.format() == ACL_FORMAT_NHWC) && out.format() == x.format()),
      "both formats must be NCHW, or both NHWC");
  Value y = x;
  for (int64_t axis = 0; axis < axes; ++axis) {
    UF_EMU_REQUIRE(scales[axis] >= 0 || filter == Filter::kNearest, "a scale is negative");
    y = Resize(y, axis + (x.format() == ACL_FORMAT_NHWC ? 1 : 2), size[axis], filter, align_corners, scales[axis]);
  }
  return out.Is(y);
}

Status Nearest2d(const Value& x, const Dims& size, double scale_h, double scale_w, const Output& out) {
  UF_EMU_REQUIRE(x.type() != ACL_FLOAT || !ChipIs(k310P | k310B), "{} has no f32 kernel", TheChip().soc_name);
  return Upsample(x, size, Filter::kNearest, false, {scale_h, scale_w}, out);
}

UF_ACLNN(aclnnUpsampleNearest1d, kFloats + "u8",
         [](In x, Ints size, Out out) { return Upsample(x, size, Filter::kNearest, false, {0}, out); });
UF_ACLNN(aclnnUpsampleNearest2d, kFloats + "u8",
         [](In x, Ints size, Out out) { return Nearest2d(x, size, 0, 0, out); });
UF_ACLNN(aclnnUpsampleNearest2dV2, kFloats + "u8",
         [](In x, Ints size, float h, float w, Out out) { return Nearest2d(x, size, h, w, out); });
UF_ACLNN(aclnnUpsampleNearestExact2d, kCubeFloats + "u8", [](In x, Ints size, double h, double w, Out out) {
  return Upsample(x, size, Filter::kNearestExact, false, {h, w}, out);
});
UF_ACLNN(aclnnUpsampleLinear1d, kCubeFloats, [](In x, Ints size, bool align, double scale, Out out) {
  return Upsample(x, size, Filter::kLinear, align, {scale}, out);
});
UF_ACLNN(aclnnUpsampleBilinear2d, kFloats, [](In x, Ints size, bool align, double h, double w, Out out) {
  return Upsample(x, size, Filter::kLinear, align, {h, w}, out);
});
UF_ACLNN(aclnnUpsampleBicubic2d, kCubeFloats, [](In x, Ints size, bool align, double h, double w, Out out) {
  return Upsample(x, size, Filter::kCubic, align, {h, w}, out);
});
UF_ACLNN(aclnnUpsampleTrilinear3d, kFloats, [](In x, Ints size, bool align, double d, double h, double w, Out out) {
  return Upsample(x, size, Filter::kLinear, align, {d, h, w}, out);
});

UF_ACLNN(aclnnGridSampler2D, kFloats, [](In x, In grid, int64_t interpolation, int64_t padding, bool align, Out out) {
  constexpr Filter kFilters[] = {Filter::kLinear, Filter::kNearest, Filter::kCubic};
  UF_EMU_REQUIRE(interpolation >= 0 && interpolation <= 2 && padding >= 0 && padding <= 2, "both modes must be 0 to 2");
  return out.Is(GridSample(x, grid, kFilters[interpolation], static_cast<Border>(padding), align));
});

UF_ACLNN(aclnnRoiAlign, "f16 f32",
         [](In x, In boxes, In images, Text mode, int height, int width, int samples, float scale, Out out) {
           UF_EMU_REQUIRE(mode == "avg" || mode == "max", "mode must be avg or max");
           return out.Is(RoiAlign(x, boxes, images, {mode == "max", height, width, samples, scale}));
         });

}  // namespace
}  // namespace upflow::emulator
