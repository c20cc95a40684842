#pragma once

// Packs the B of a product of bytes, as ByteMatrixArguments describes it.

#include <cstdint>
#include <span>

#include "backends/cpu/compiler/target.h"
#include "graph/base/checked_allocator.h"
#include "graph/tensor/tensor.h"

namespace upflow::cpu {

class Strips {
 public:
  // One position along the depth. For Winograd's method it is the first tap that it mixes, and its block is its phase.
  struct Term {
    int64_t offset = 0;
    int64_t block = -1;  // The block of columns in which it is not zero, if any.
  };
  using Terms = std::span<const Term>;

  // A row-major matrix.
  static Strips OfMatrix(const Target& target, int64_t depth, int64_t columns, int64_t padded_columns);
  // The weights of `merged` groups of a convolution as one block-diagonal matrix, with runs of `run_taps` taps.
  static Strips OfFilters(const Target& target, ExtentsView weights, int64_t groups, int64_t merged, int64_t run_taps);
  // The same for one group and a kernel three wide, transformed for Winograd's method along one axis or two.
  static Strips OfWinogradFilters(const Target& target, ExtentsView weights, int axes);

  int64_t runs() const { return runs_; }
  int64_t run() const { return run_; }
  int64_t terms() const { return runs_ * padded_run_; }
  int64_t run_groups() const { return padded_run_ / group_; }
  int64_t columns() const { return columns_; }
  int64_t strip_bytes() const {
    return lanes_ * (sizeof(int32_t) + runs_ * padded_run_ * (winograd_axes_ > 0 ? 2 : 1));
  }
  int64_t packed_bytes() const { return padded_columns_ / lanes_ * strip_bytes(); }
  int64_t source_bytes() const { return source_bytes_; }

  // Where in the source a column's weights are. Only packing needs this, so it is not kept.
  CheckedVector<Term> FindTerms() const;
  // `flip` makes the bytes signed.
  void Pack(Terms terms, const uint8_t* source, uint8_t flip, int8_t* packed) const;

 private:
  Strips(const Target& target, int64_t runs, int64_t run, int64_t columns, int64_t padded_columns);
  void PackByRows(Terms terms, const uint8_t* source, uint8_t flip, int8_t* packed) const;
  void PackByColumns(Terms terms, const uint8_t* source, uint8_t flip, int8_t* packed) const;
  void PackTransformed(Terms terms, const uint8_t* source, uint8_t flip, int8_t* packed) const;

  int64_t lanes_;
  int64_t group_;
  int64_t runs_;
  int64_t run_;
  int64_t padded_run_;
  int64_t columns_;
  int64_t padded_columns_;
  int64_t block_columns_;
  int64_t column_stride_ = 1;
  int64_t source_bytes_ = 0;
  int64_t channels_ = 0;  // Of a group.
  int64_t channel_stride_ = 0;
  int64_t run_taps_ = 1;
  int winograd_axes_ = 0;
};

}  // namespace upflow::cpu
