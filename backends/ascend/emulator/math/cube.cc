#include "backends/ascend/emulator/math/cube.h"

#include <algorithm>
#include <cstring>

#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/math/movement.h"
#include "backends/ascend/emulator/math/reduce.h"

namespace upflow::emulator {
namespace {

constexpr int kCubeTraits = Value::kArithmetic | Value::kNeedsWorkspace;
constexpr int64_t kPanelWidth = 16;

// out[rows, columns] = a[rows, depth] x panel[depth, kPanelWidth].
struct PanelProduct {
  const float* a;
  const float* panel;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Cell* out;
  int64_t out_stride;
};

template <class Vector, int kRows>
[[gnu::always_inline]] inline void MultiplyRows(const PanelProduct& product, int64_t first) {
  constexpr int kVectors = kPanelWidth * sizeof(float) / sizeof(Vector);
  Vector sums[kRows][kVectors] = {};
  const float* a = product.a + first * product.depth;
  for (int64_t k = 0; k < product.depth; ++k) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Vector b;
      std::memcpy(&b, product.panel + k * kPanelWidth + v * (kPanelWidth / kVectors), sizeof(b));
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) sums[row][v] += a[row * product.depth + k] * b;
    }
  }
  float tile[kRows][kPanelWidth];
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kVectors; ++i) {
    const Vector sum = sums[i / kVectors][i % kVectors];
    std::memcpy(&tile[i / kVectors][i % kVectors * (kPanelWidth / kVectors)], &sum, sizeof(sum));
  }
  for (int row = 0; row < kRows; ++row) {
    for (int64_t j = 0; j < product.columns; ++j)
      product.out[(first + row) * product.out_stride + j].real = tile[row][j];
  }
}

template <class Vector, int kRows>
[[gnu::always_inline]] inline void MultiplyWith(const PanelProduct& product) {
  int64_t row = 0;
  for (; row + kRows <= product.rows; row += kRows) MultiplyRows<Vector, kRows>(product, row);
  for (; row < product.rows; ++row) MultiplyRows<Vector, 1>(product, row);
}

using Floats4 [[gnu::vector_size(16)]] = float;

#if defined(__x86_64__)
using Floats8 [[gnu::vector_size(32)]] = float;
[[gnu::target("avx2")]] void MultiplyWithAvx2(const PanelProduct& product) { MultiplyWith<Floats8, 4>(product); }
#endif

void Multiply(const PanelProduct& product) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return MultiplyWithAvx2(product);
#endif
  MultiplyWith<Floats4, 2>(product);
}

void ReadFloats(const View& view, int64_t first, int64_t count, float* to) {
  Cell cells[256];
  for (int64_t done = 0; done < count; done += std::ssize(cells)) {
    const int64_t length = std::min(count - done, std::ssize(cells));
    view.Read(first + done, length, cells);
    for (int64_t i = 0; i < length; ++i) to[done + i] = static_cast<float>(cells[i].real);
  }
}

struct MatrixShape {
  int64_t batches, rows, depth, columns;
};

void MultiplyFloats(const View& left, const View& right, MatrixShape shape, Cell* out) {
  // Several panels are packed in one pass, since each row of the right matrix is on a page of its own.
  constexpr int64_t kBlock = 8 * kPanelWidth;
  const auto [batches, rows, depth, columns] = shape;
  std::vector<float> a(rows * depth);
  std::vector<float> panels(depth * kBlock);
  float line[kBlock] = {};
  for (int64_t batch = 0; batch < batches; ++batch, out += rows * columns) {
    ReadFloats(left, batch * rows * depth, rows * depth, a.data());
    for (int64_t first = 0; first < columns; first += kBlock) {
      const int64_t width = std::min(kBlock, columns - first);
      for (int64_t k = 0; k < depth; ++k) {
        ReadFloats(right, (batch * depth + k) * columns + first, width, line);
        for (int64_t j = 0; j < width; j += kPanelWidth)
          std::copy_n(line + j, kPanelWidth, &panels[j * depth + k * kPanelWidth]);
      }
      for (int64_t j = 0; j < width; j += kPanelWidth) {
        Multiply({a.data(), panels.data() + j * depth, rows, depth, std::min(kPanelWidth, width - j), out + first + j,
                  columns});
      }
    }
  }
}

void MultiplyIntegers(const View& left, const View& right, MatrixShape shape, Cell* out) {
  const auto [batches, rows, depth, columns] = shape;
  const Cells a = left.ReadAll();
  const Cells b = right.ReadAll();
  for (int64_t row = 0; row < batches * rows; ++row, out += columns) {
    std::fill_n(out, columns, Cell{.whole = 0});
    for (int64_t k = 0; k < depth; ++k) {
      const Cell* line = &b[(row / rows * depth + k) * columns];
      for (int64_t j = 0; j < columns; ++j)
        out[j].whole = static_cast<int32_t>(out[j].whole + a[row * depth + k].whole * line[j].whole);
    }
  }
}

// Each group of each image is a product of its filters with panels of its unfolded input.
Value ConvolveGroups(const Value& x, const Value& filters, const Window& window, const Dims& output, int64_t groups) {
  const Dims input = Part(x.dims(), 2, x.rank());
  const int64_t images = x.dim(0);
  const int64_t channels = x.dim(1) / groups;
  const int64_t rows = filters.dim(0) / groups;
  return Compute(
      x.type(), Join({images, filters.dim(0)}, output), {x, filters}, kCubeTraits, [=](Operands in, Cell* out) {
        const Dims taps = window.Taps(input, output);
        const int64_t area = CountOf(input);
        const int64_t columns = CountOf(output);
        const int64_t positions = CountOf(window.kernel);
        const int64_t depth = channels * positions;
        std::vector<float> a(groups * rows * depth), image(channels * area), panel(depth * kPanelWidth);
        ReadFloats(in[1], 0, std::ssize(a), a.data());
        for (int64_t part = 0; part < images * groups; ++part, out += rows * columns) {
          ReadFloats(in[0], part * channels * area, channels * area, image.data());
          for (int64_t first = 0; first < columns; first += kPanelWidth) {
            const int64_t width = std::min(kPanelWidth, columns - first);
            float* line = panel.data();
            for (int64_t c = 0; c < channels; ++c) {
              for (int64_t k = 0; k < positions; ++k, line += kPanelWidth) {
                const int64_t* tap = &taps[k * columns + first];
                for (int64_t j = 0; j < width; ++j) line[j] = tap[j] >= 0 ? image[c * area + tap[j]] : 0;
              }
            }
            Multiply({a.data() + part % groups * rows * depth, panel.data(), rows, depth, width, out + first, columns});
          }
        }
        return Ok();
      });
}

}  // namespace

Value CubeOperand(const Value& x, int8_t math_type) {
  UF_RETURN_IF_ERROR(RequireType("an operand", x, kCubeFloats));
  const int8_t highest = x.type() == ACL_FLOAT ? cann::kCubeUseHf32 : cann::kCubeAllowLowerPrecision;
  UF_EMU_REQUIRE(math_type >= 0 && math_type <= highest, "cubeMathType is {}, but {} takes 0 to {}", math_type, x,
                 highest);
  if (x.type() != ACL_FLOAT) return x;
  const bool has_float32 = TheChip().has_float32_cube;
  if (math_type == cann::kCubeUseFloat16 || (math_type == cann::kCubeAllowLowerPrecision && !has_float32)) {
    const Value half = Cast(x, ACL_FLOAT16);
    return Relabel(TheChip().saturates ? Clamp(half, Beside(half, Real(-65504)), Beside(half, Real(65504))) : half,
                   ACL_FLOAT);
  }
  UF_EMU_REQUIRE(has_float32, "the cube of {} has no f32, so cubeMathType must be 1 or 2, not {}", TheChip().soc_name,
                 math_type);
  return math_type == cann::kCubeKeepType ? x : Map(x, RoundToHf32);
}

Value MatMul(const Value& a, const Value& b) {
  UF_RETURN_IF_ERROR(RequireRank("the left operand", a, 1, 6));
  UF_RETURN_IF_ERROR(RequireRank("the right operand", b, 1, 6));
  const Value left = a.rank() == 1 ? Reshape(a, {1, a.count()}) : a;
  const Value right = b.rank() == 1 ? Reshape(b, {b.count(), 1}) : b;
  UF_EMU_REQUIRE(a.type() == b.type() && left.dim(-1) == right.dim(-2), "{} and {} cannot be multiplied", a, b);
  const auto batch_of = [](const Value& x) { return Broadcast(Whole(0), Part(x.dims(), 0, x.rank() - 2)); };
  UF_ASSIGN_OR_RETURN(const Dims batch, BroadcastDims({batch_of(left), batch_of(right)}));
  const MatrixShape shape{CountOf(batch), left.dim(-2), left.dim(-1), right.dim(-1)};
  Dims dims = batch;
  if (a.rank() > 1) dims.push_back(shape.rows);
  if (b.rank() > 1) dims.push_back(shape.columns);
  const auto multiply = IsFloat(a.type()) ? MultiplyFloats : MultiplyIntegers;
  return Compute(IsFloat(a.type()) ? a.type() : ACL_INT32, dims,
                 {Broadcast(left, Join(batch, {shape.rows, shape.depth})),
                  Broadcast(right, Join(batch, {shape.depth, shape.columns}))},
                 kCubeTraits, [shape, multiply](Operands in, Cell* out) {
                   multiply(in[0], in[1], shape, out);
                   return Ok();
                 });
}

Value Convolve(const Value& x, const Value& weight, const Value& bias, Window window, int64_t groups) {
  UF_RETURN_IF_ERROR(Check({x, weight, bias}));
  UF_EMU_REQUIRE(groups > 0 && weight.type() == x.type() && weight.rank() == x.rank() && weight.dim(0) % groups == 0 &&
                     x.dim(1) == (window.transposed ? weight.dim(0) : weight.dim(1) * groups),
                 "weight {} does not fit input {} in {} groups", weight, x, groups);
  window.kernel = Part(weight.dims(), 2, weight.rank());
  UF_ASSIGN_OR_RETURN(const Dims output, window.OutputExtents(x));
  Value filters = weight;
  if (window.transposed) {
    const int64_t channels = weight.dim(0) / groups;
    filters = Permute(Reshape(weight, {groups, channels, weight.dim(1), CountOf(window.kernel)}), {0, 2, 1, 3});
    filters = Reshape(filters, {groups * weight.dim(1), channels, CountOf(window.kernel)});
  }
  const Value y = ConvolveGroups(x, filters, window, output, groups);
  UF_EMU_REQUIRE(!bias || bias.dims() == Dims{y.dim(1)}, "bias is {}, but there are {} filters", bias, y.dim(1));
  return bias ? Affine(y, {}, OnAxis(bias, 1, y.rank())) : y;
}

}  // namespace upflow::emulator
