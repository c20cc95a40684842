// MaxRoiPool. Threads take the channels of regions.

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "graph/ops/image/regions.h"
#include "graph/ops/image/sampling.h"

namespace upflow::cpu {
namespace {

constexpr int64_t kNumbersPerRegion = 5;  // Its image, and its corners.

class MaxRoiPool final : public NativeKernel {
 public:
  MaxRoiPool(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), op_(ops::As<ops::MaxRoiPool>(NodeOf(spec))) {}

  Status Run(const Call& call) const override {
    const ExtentsView dims = call.output_dims(0);
    if (CountOf(dims) == 0) return Ok();
    for (int64_t region = 0; region < dims[0]; ++region)
      UF_RETURN_IF_ERROR(ops::CheckRegion(region, *NumbersOf(call, region), CornersOf(call, region), call.dims(0)[0]));
    const auto nanoseconds = static_cast<double>(CountOf(call.dims(0).subspan(2)) + 10 * dims[2] * dims[3]);
    Shares(host(), dims[0] * dims[1], nanoseconds).ForEach([&](Interval planes, uint32_t) {
      for (int64_t plane = planes.begin; plane < planes.end; ++plane) Pool(call, plane / dims[1], plane % dims[1]);
    });
    return kit::CheckStop();
  }

 private:
  static const float* NumbersOf(const Call& call, int64_t region) {
    return call.Input<float>(1) + region * kNumbersPerRegion;
  }

  std::array<double, 4> CornersOf(const Call& call, int64_t region) const {
    std::array<double, 4> corners{};
    std::ranges::transform(std::span(NumbersOf(call, region) + 1, corners.size()), corners.begin(),
                           [&](float x) { return std::round(x * op_.spatial_scale); });
    return corners;
  }

  // An empty bin gives 0.
  void Pool(const Call& call, int64_t region, int64_t channel) const {
    const ExtentsView image = call.dims(0);
    const ExtentsView bins = call.output_dims(0);
    const auto item = static_cast<int64_t>(*NumbersOf(call, region));
    const float* pixels = call.Input<float>(0) + (item * image[1] + channel) * image[2] * image[3];
    float* result = call.Output<float>(0) + (region * bins[1] + channel) * bins[2] * bins[3];
    const auto [x0, y0, x1, y1] = CornersOf(call, region);
    for (int64_t row = 0; row < bins[2]; ++row) {
      const auto [top, bottom] = ops::BinPixels(y0, y1, row, bins[2], image[2]);
      for (int64_t column = 0; column < bins[3]; ++column) {
        const auto [left, right] = ops::BinPixels(x0, x1, column, bins[3], image[3]);
        float highest = top < bottom && left < right ? -HUGE_VALF : 0;
        for (int64_t y = top; y < bottom; ++y) {
          for (int64_t x = left; x < right; ++x) highest = std::max(highest, pixels[y * image[3] + x]);
        }
        *result++ = highest;
      }
    }
  }

  ops::MaxRoiPool op_;
};

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const DType dtype = planner.type(planner.node(id).inputs[0]).dtype;
  if (dtype != DType::kFloat32) return Unsupported("it takes float32, not {}", dtype);
  return ClaimAlone(planner, id);
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) { return std::make_unique<MaxRoiPool>(spec, codegen); }

}  // namespace

const Family kRegionMaxima = {.name = "region_maxima", .ops = "MaxRoiPool", .claim = Claim, .make = Make};

}  // namespace upflow::cpu
