#include "backends/cpu/tuned/block_quantized/packing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "backends/cpu/compiler/tuned/block_bytes.h"
#include "backends/cpu/tuned/product.h"
#include "graph/tensor/element.h"

namespace upflow::cpu {
namespace {

// Two, times four rows, are enough sums to keep the multipliers busy.
constexpr int kByteVectors = 2;

BlockFormat FormatFor(const Target& target, const ops::BlockQuantizedMatMul& op, bool has_zero_points) {
  const bool rounds = op.may_round_to_bytes && MultipliesBytes(target);
  return {.vectors = rounds ? kByteVectors : Product::VectorsFor(target, op.columns),
          .bits = static_cast<int>(op.bits),
          .block_words = op.block_bytes() / 4,
          .has_zero_points = has_zero_points,
          .has_half_scales = rounds};
}

// There are millions of these, and nearly all are normal numbers.
void StoreHalf(float number, uint16_t* half) {
  const bool is_normal = std::abs(number) >= 0x1p-14F && std::abs(number) < 0x1p15F;
  if (!is_normal) return StoreDouble(DType::kFloat16, half, 0, number);
  const auto bits = std::bit_cast<uint32_t>(number);
  const uint32_t rebiased = (bits & 0x7fffffff) - (112 << 23);
  *half = (bits >> 16 & 0x8000) | (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13;
}

// The power of two brings the largest finite number near the top of float16's range. So numbers that came from a
// 16-bit checkpoint stay exact, and others move by a tenth of what rounding A to bytes does.
void PackHalves(std::span<const float> numbers, int64_t column, int64_t width, std::byte* panel) {
  float largest = 0x1p-112F;
  for (const float number : numbers) largest = std::isfinite(number) ? std::max(largest, std::abs(number)) : largest;
  const float power = std::ldexp(1.0F, std::ilogb(largest) - 14);
  auto* powers = reinterpret_cast<float*>(panel);
  powers[column] = power;
  uint16_t* half = reinterpret_cast<uint16_t*>(powers + width) + column;
  for (const float number : numbers) StoreHalf(number * (1 / power), std::exchange(half, half + width));
}

void PackWords(const void* words, int64_t count, int64_t column, int64_t width, std::byte* panel) {
  for (int64_t row = 0; row < count; ++row) {
    std::memcpy(panel + (row * width + column) * 4, static_cast<const std::byte*>(words) + row * 4, 4);
  }
}

}  // namespace

BlockPacking::BlockPacking(const Target& target, const ops::BlockQuantizedMatMul& op, bool has_zero_points)
    : format_(FormatFor(target, op, has_zero_points)),
      width_(format_.vectors * target.float_lanes()),
      blocks_(op.blocks()) {}

int64_t BlockPacking::ColumnBytes(DType dtype) const {
  return dtype == DType::kUint8 ? blocks_ * format_.block_words * 4 : format_.ScaleBytes(blocks_);
}

int64_t BlockPacking::PackedBytes(DType dtype, int64_t columns) const {
  return RoundedUp(ColumnBytes(dtype) * RoundedUp(columns, width_), kLineFloats * sizeof(float));
}

void BlockPacking::Pack(DType dtype, int64_t columns, const void* source, std::byte* packed) const {
  const int64_t column_bytes = ColumnBytes(dtype);
  const auto panel_of = [&](int64_t column) { return packed + column / width_ * width_ * column_bytes; };
  std::fill(panel_of(columns), packed + PackedBytes(dtype, columns), std::byte{0});
  std::vector<float> numbers(blocks_);
  for (int64_t column = 0; column < columns; ++column) {
    if (dtype == DType::kUint8) {
      const std::byte* words = static_cast<const std::byte*>(source) + column * column_bytes;
      PackWords(words, column_bytes / 4, column % width_, width_, panel_of(column));
      continue;
    }
    if (dtype == DType::kFloat32) {
      std::memcpy(numbers.data(), static_cast<const float*>(source) + column * blocks_, blocks_ * sizeof(float));
    } else {
      for (int64_t block = 0; block < blocks_; ++block)
        numbers[block] = LoadDouble(dtype, source, column * blocks_ + block);
    }
    if (format_.has_half_scales) {
      PackHalves(numbers, column % width_, width_, panel_of(column));
    } else {
      PackWords(numbers.data(), blocks_, column % width_, width_, panel_of(column));
    }
  }
}

BlockPanels BlockPacking::From(const BlockPanels& whole, int64_t panel) const {
  const auto skip = [&](const void* operand, DType dtype) {
    return operand == nullptr ? nullptr : static_cast<const std::byte*>(operand) + panel * width_ * ColumnBytes(dtype);
  };
  return {.words = skip(whole.words, DType::kUint8),
          .scales = skip(whole.scales, DType::kFloat32),
          .zero_points = skip(whole.zero_points, DType::kFloat32),
          .blocks = blocks_};
}

}  // namespace upflow::cpu
