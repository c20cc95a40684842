#include "backends/ascend/emulator/math/resample.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/ascend/emulator/math/indexing.h"
#include "backends/ascend/emulator/math/movement.h"
#include "backends/ascend/emulator/math/reduce.h"

namespace upflow::emulator {
namespace {

// The weights of consecutive samples, from `first`.
struct Stencil {
  int64_t first;
  int count;
  std::array<double, 4> weights;
};

Stencil StencilAt(double position, Filter filter) {
  position = std::isnan(position) ? -0x1p40 : std::clamp(position, -0x1p40, 0x1p40);
  if (filter == Filter::kNearest) return {static_cast<int64_t>(std::nearbyint(position)), 1, {1}};
  const auto below = static_cast<int64_t>(std::floor(position));
  const double t = position - std::floor(position);
  if (filter == Filter::kLinear) return {below, 2, {1 - t, t}};
  constexpr double kA = -0.75;
  const auto near = [](double d) { return ((kA + 2) * d - (kA + 3)) * d * d + 1; };
  const auto far = [](double d) { return ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA; };
  return {below - 1, 4, {far(1 + t), near(t), near(1 - t), far(2 - t)}};
}

double Confine(double position, int64_t extent, Border border, bool align_corners) {
  if (border == Border::kZeros) return position;
  if (border == Border::kReflect) {
    const double low = align_corners ? 0 : -0.5;
    const double span = align_corners ? extent - 1 : extent;
    position = span == 0 ? 0 : low + std::fabs(std::remainder(position - low, 2 * span));
  }
  return std::clamp<double>(position, 0, extent - 1);
}

struct Image {
  const Cell* cells;
  int64_t height;
  int64_t width;

  double At(int64_t y, int64_t x) const {
    return y >= 0 && y < height && x >= 0 && x < width ? cells[y * width + x].real : 0;
  }
};

// Calls `take` with each weighted sample around a point.
template <class Take>
void Sample(const Image& image, double y, double x, Filter filter, Border border, bool align_corners,
            const Take& take) {
  const auto stencil = [&](double position, int64_t extent) {
    return StencilAt(filter == Filter::kCubic ? position : Confine(position, extent, border, align_corners), filter);
  };
  const auto tap = [&](int64_t position, int64_t extent) {
    return static_cast<int64_t>(Confine(position, extent, border, align_corners));
  };
  const Stencil rows = stencil(y, image.height);
  const Stencil columns = stencil(x, image.width);
  for (int i = 0; i < rows.count; ++i) {
    for (int j = 0; j < columns.count; ++j) {
      take(rows.weights[i] * columns.weights[j] *
           image.At(tap(rows.first + i, image.height), tap(columns.first + j, image.width)));
    }
  }
}

double PoolBin(const Image& image, const Cell* box, int64_t row, int64_t column, const RoiOptions& options) {
  const double left = box[0].real * options.scale;
  const double top = box[1].real * options.scale;
  const double bin_width = std::fmax(box[2].real * options.scale - left, 1) / options.width;
  const double bin_height = std::fmax(box[3].real * options.scale - top, 1) / options.height;
  const auto samples = [&](double bin) {
    return options.samples > 0 ? options.samples : static_cast<int64_t>(std::fmin(std::ceil(bin), 4096));
  };
  const int64_t rows = samples(bin_height);
  const int64_t columns = samples(bin_width);
  double sum = 0;
  double largest = -HUGE_VAL;
  const auto take = [&](double value) {
    sum += value;
    largest = std::max(largest, value);
  };
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      const double y = top + (row + (i + 0.5) / rows) * bin_height;
      const double x = left + (column + (j + 0.5) / columns) * bin_width;
      if (y >= -1 && y <= image.height && x >= -1 && x <= image.width) {
        Sample(image, y, x, Filter::kLinear, Border::kClamp, false, take);
      } else {
        take(0);
      }
    }
  }
  return options.takes_max ? largest : sum / (rows * columns);
}

}  // namespace

Value Resize(const Value& x, int64_t axis, int64_t extent, Filter filter, bool align_corners, double scale) {
  UF_RETURN_IF_ERROR(x.status());
  UF_EMU_REQUIRE(x.count() > 0 && extent > 0, "{} cannot be resized to {}: neither may be empty", x, extent);
  const int64_t input = x.dim(axis);
  double step = scale > 0 ? 1 / scale : static_cast<double>(input) / extent;
  if (filter == Filter::kNearest || filter == Filter::kNearestExact) {
    Dims positions;
    for (int64_t i = 0; i < extent; ++i) {
      const float source =
          (static_cast<float>(i) + (filter == Filter::kNearest ? 0.0F : 0.5F)) * static_cast<float>(step);
      positions.push_back(static_cast<int64_t>(std::min<double>(source, input - 1)));
    }
    return Take(x, axis, positions);
  }
  if (align_corners) step = extent > 1 ? static_cast<double>(input - 1) / (extent - 1) : 0;
  return MapLines(x, axis, x.type(), extent, [=](const Cells& line, Cell* out) {
    for (int64_t i = 0; i < extent; ++i) {
      const Stencil stencil = StencilAt(align_corners ? i * step : (i + 0.5) * step - 0.5, filter);
      out[i].real = 0;
      for (int j = 0; j < stencil.count; ++j)
        out[i].real += stencil.weights[j] * line[std::clamp<int64_t>(stencil.first + j, 0, input - 1)].real;
    }
  });
}

Value GridSample(const Value& x, const Value& grid, Filter filter, Border border, bool align_corners) {
  UF_EMU_REQUIRE(x.rank() == 4 && x.count() > 0, "input is {}, but needs rank 4 and elements", x);
  UF_RETURN_IF_ERROR(RequireLike("grid", grid, x.type(), {x.dim(0), grid.dim(1), grid.dim(2), 2}));
  const Dims& dims = x.dims();
  const int64_t points = grid.dim(1) * grid.dim(2);
  return Compute(x.type(), {dims[0], dims[1], grid.dim(1), grid.dim(2)}, {x, grid}, Value::kArithmetic,
                 [=](Operands in, Cell* out) {
                   const Cells images = in[0].ReadAll();
                   const Cells coordinates = in[1].ReadAll();
                   const auto pixel = [&](Cell unit, int64_t extent) {
                     const double value = std::isfinite(unit.real) ? unit.real : -1;
                     return align_corners ? (value + 1) / 2 * (extent - 1) : ((value + 1) * extent - 1) / 2;
                   };
                   for (int64_t plane = 0; plane < dims[0] * dims[1]; ++plane) {
                     const Image image{&images[plane * dims[2] * dims[3]], dims[2], dims[3]};
                     const Cell* point = &coordinates[plane / dims[1] * points * 2];
                     for (int64_t i = 0; i < points; ++i, point += 2, ++out) {
                       out->real = 0;
                       Sample(image, pixel(point[1], dims[2]), pixel(point[0], dims[3]), filter, border, align_corners,
                              [out](double value) { out->real += value; });
                     }
                   }
                   return Ok();
                 });
}

Value RoiAlign(const Value& x, const Value& boxes, const Value& images, RoiOptions options) {
  UF_EMU_REQUIRE(x.rank() == 4 && x.count() > 0, "self is {}, but needs rank 4 and elements", x);
  UF_EMU_REQUIRE(options.height > 0 && options.width > 0 && options.samples >= 0,
                 "the output size or samplingRatio is out of range");
  UF_RETURN_IF_ERROR(RequireLike("rois", boxes, x.type(), {boxes.dim(0), 4}));
  UF_RETURN_IF_ERROR(RequireLike("batchIndices", images, ACL_INT32, {boxes.dim(0)}));
  const Dims& dims = x.dims();
  const int64_t count = boxes.dim(0);
  const Value checked_images = GatherSlices(Iota(dims[0]), 0, images, /*allow_negative=*/false);
  return Compute(
      x.type(), {count, dims[1], options.height, options.width}, {x, boxes, checked_images}, Value::kArithmetic,
      [=](Operands in, Cell* out) {
        const Cells cells = in[0].ReadAll();
        const Cells corners = in[1].ReadAll();
        const Cells chosen = in[2].ReadAll();
        for (int64_t box = 0; box < count; ++box) {
          for (int64_t channel = 0; channel < dims[1]; ++channel) {
            const Image image{&cells[(chosen[box].whole * dims[1] + channel) * dims[2] * dims[3]], dims[2], dims[3]};
            for (int64_t bin = 0; bin < options.height * options.width; ++bin) {
              out++->real = PoolBin(image, &corners[box * 4], bin / options.width, bin % options.width, options);
            }
          }
        }
        return Ok();
      });
}

}  // namespace upflow::emulator
