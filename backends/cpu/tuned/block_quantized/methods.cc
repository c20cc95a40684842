#include "backends/cpu/tuned/block_quantized/methods.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/compiler/tuned/block_bytes.h"
#include "backends/cpu/compiler/tuned/block_tiles.h"

namespace upflow::cpu {
namespace {

// Straight from the words.
class FloatRow final : public BlockMethod {
 public:
  FloatRow(Codegen& codegen, const BlockPacking& packing)
      : padded_depth_(packing.blocks() * packing.format().block_size()),
        code_(codegen.Code(BlockRowCode{packing.format()})) {}

  Needs NeedsFor(int64_t /*rows*/, int64_t depth) const override {
    return {.prepared_floats = depth == padded_depth_ ? 0 : padded_depth_};
  }
  void Prepare(const BlockRoundingArguments& arguments, Interval /*rows*/) const override {
    auto* padded = static_cast<float*>(arguments.rounded);
    std::fill(std::copy_n(arguments.a, arguments.depth, padded), padded + padded_depth_, 0);
  }
  void Sum(const BlockProductArguments& arguments, Interval /*rows*/) const override { code_(&arguments, 0, 1); }

 private:
  int64_t padded_depth_;
  EntryPoint code_;
};

// A thread expands part of a panel into its scratch memory, and the matrix kernel reads that from the cache.
class FloatRows final : public BlockMethod {
 public:
  FloatRows(Codegen& codegen, const BlockPacking& packing)
      : fields_(packing.format().fields()),
        expand_(codegen.Code(BlockExpansionCode{packing.format()})),
        product_(codegen, packing.format().vectors, Activation::kClamp) {}

  Needs NeedsFor(int64_t rows, int64_t /*depth*/) const override {
    return {.scratch_floats = PassDepth(rows) * product_.width(),
            .row_unit = product_.tile_rows(),
            .most_rows = CachedFloats() / PassDepth(rows),
            .most_columns = product_.width()};
  }

  void Sum(const BlockProductArguments& arguments, Interval rows) const override {
    const int64_t depth = arguments.depth;
    const auto* expanded = static_cast<const float*>(arguments.scratch);
    for (int64_t k = 0; k < depth; k += PassDepth(arguments.rows)) {
      const int64_t end = std::min(k + PassDepth(arguments.rows), depth);
      expand_(&arguments, k / fields_, PiecesOf(end, fields_));
      product_.RunPass({.a = static_cast<const float*>(arguments.a) + rows.begin * depth + k,
                        .a_stride = depth,
                        .depth = end - k,
                        .b = expanded,
                        .columns = product_.width(),
                        .after_last_panel = expanded,
                        .epilogue = {.result = arguments.sums, .result_stride = arguments.sum_stride}},
                       {0, rows.size()}, k == 0, end == depth);
    }
  }

 private:
  // With few rows the expansion is most of the work, and had better stay in L1.
  static int64_t PassDepth(int64_t rows) { return rows <= 16 ? 128 : 512; }

  int64_t fields_;
  EntryPoint expand_;
  Product product_;
};

// Generated code rounds A, and more of it does the rest.
class RoundingMethod : public BlockMethod {
 public:
  RoundingMethod(Codegen& codegen, const auto& rounding, const auto& product)
      : round_(codegen.Code(rounding)), multiply_(codegen.Code(product)) {}

  void Prepare(const BlockRoundingArguments& arguments, Interval rows) const final {
    round_(&arguments, rows.begin, rows.end);
  }
  void Sum(const BlockProductArguments& arguments, Interval rows) const final {
    multiply_(&arguments, rows.begin, rows.end);
  }

 private:
  EntryPoint round_;
  EntryPoint multiply_;
};

class Bytes final : public RoundingMethod {
 public:
  Bytes(Codegen& codegen, const BlockFormat& format, bool is_single_row)
      : RoundingMethod(codegen, ByteRoundingCode{format}, ByteProductCode{format, is_single_row}), format_(format) {}

  Needs NeedsFor(int64_t rows, int64_t depth) const override {
    return {.prepared_floats = rows * PiecesOf(depth, RunTerms(format_)) * RecordBytes(format_) / 4,
            .row_unit = rows == 1 ? 1 : 8,
            .most_rows = 64,
            .most_columns = rows == 1 ? 1024 : 256};
  }

 private:
  BlockFormat format_;
};

class Tiles final : public RoundingMethod {
 public:
  // With fewer, expanding the weights costs more than the tiles save.
  static constexpr int64_t kLeastRows = 48;

  Tiles(Codegen& codegen, const BlockFormat& format)
      : RoundingMethod(codegen, TileRoundingCode{}, TileProductCode{format}) {}

  Needs NeedsFor(int64_t rows, int64_t depth) const override {
    return {.prepared_floats = RoundedUp(rows, kStepRows) * RoundedUp(depth, kStepTerms) / 2,
            .scratch_floats = kPassSteps * kStepRows * kStepTerms / 2,
            .row_unit = kStepRows,
            .most_rows = 256,
            .most_columns = 256};
  }
};

}  // namespace

BlockMethods::BlockMethods(Codegen& codegen, const BlockPacking& packing, const Dim& rows) {
  int64_t served = -1;
  const auto offer = [&](int64_t most_rows, const auto& make) {
    const bool is_needed = !rows.is_static() || (rows.value() > served && rows.value() <= most_rows);
    if (is_needed) choices_.push_back({most_rows, make()});
    served = most_rows;
  };
  const BlockFormat& format = packing.format();
  if (!format.has_half_scales) {
    offer(1, [&] { return std::make_unique<FloatRow>(codegen, packing); });
    offer(INT64_MAX, [&] { return std::make_unique<FloatRows>(codegen, packing); });
    return;
  }
  const bool has_tiles = codegen.target().has_tiles && format.block_size() % kStepTerms == 0;
  offer(1, [&] { return std::make_unique<Bytes>(codegen, format, /*is_single_row=*/true); });
  offer(has_tiles ? Tiles::kLeastRows - 1 : INT64_MAX,
        [&] { return std::make_unique<Bytes>(codegen, format, /*is_single_row=*/false); });
  if (has_tiles) offer(INT64_MAX, [&] { return std::make_unique<Tiles>(codegen, format); });
}

const BlockMethod& BlockMethods::For(int64_t rows) const {
  return *std::ranges::lower_bound(choices_, rows, {}, &Choice::most_rows)->method;
}

}  // namespace upflow::cpu
