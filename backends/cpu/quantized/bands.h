#pragma once

// The A of a product of bytes, in bands of rows that a thread stages in its cache with the padding really there. A
// matrix is an image of one line, whose pixels are its rows.

#include <algorithm>
#include <cstdint>

#include "backends/cpu/compiler/quantized/byte_kernels.h"
#include "backends/cpu/quantized/strips.h"
#include "backends/cpu/tuned/product.h"
#include "graph/ops/image/window.h"

namespace upflow::cpu {

// What is the same for all shapes.
struct Staging {
  Target target;
  int planes;  // See StageBytesCode.
  int group;
  int winograd_axes;
  bool is_grouped;
  EntryPoint stage;
  EntryPoint transform;  // For Winograd's method; else null.
};

class Bands {
 public:
  struct Band {
    int64_t image;
    Interval lines;
    Interval pixels;  // All of them, unless there is one line.
  };

  Bands(const Staging& staging, int64_t images, const ops::WindowAxis& y, const ops::WindowAxis& x, int64_t channels);

  int64_t rows() const { return images_ * y_.output * x_.output; }
  int64_t channels() const { return channels_; }
  int64_t image_elements() const { return y_.input * x_.input * channels_; }
  // What each row adds to its band.
  int64_t row_bytes() const;

  // Makes about so many bands, and none wider than `most_bytes`. All below needs this first.
  void Divide(int64_t wanted, int64_t most_bytes, const Strips& strips);

  int64_t count() const { return images_ * line_parts_ * pixel_parts_; }
  Band At(int64_t index) const;
  Interval RowsOf(const Band& band) const;
  // Of the largest band.
  int64_t most_rows() const { return most_rows_; }
  int64_t staged_bytes() const { return band_bytes_ + plain_line_bytes_ + half_done_bytes_; }
  int64_t passes_over_b() const;

  void Stage(const Band& band, const uint8_t* image, uint8_t flip, int32_t zero_point, uint8_t* staged) const;
  // Says where the rows of a staged band are, and gives the `end` with which to call the product.
  int64_t Describe(const Band& band, const uint8_t* staged, ByteMatrixArguments& arguments) const;

 private:
  // Under a kernel of one tap, only the inputs that are read get staged.
  struct Axis : ops::WindowAxis {
    bool skips;

    int64_t source_step() const { return skips ? stride : 1; }
    int64_t staged_stride() const { return skips ? 1 : stride; }
    int64_t StagedExtent(int64_t outputs) const {
      return (outputs - 1) * staged_stride() + (kernel - 1) * dilation + 1;
    }
  };

  void StageSquares(int64_t rows_of_windows, uint8_t* staged, const auto& stage_line) const;
  void LayOutRuns(int64_t runs);
  void ChooseTiles();
  int64_t FillTiles();

  const Staging& staging_;
  int64_t images_;
  Axis y_;
  Axis x_;
  int64_t channels_;
  int64_t element_bytes_;
  int64_t pixel_bytes_;
  int64_t row_pixels_;  // The results along a line that one row of A gives.
  int64_t row_lines_;   // And the lines.
  int64_t pixel_unit_;

  int64_t line_parts_ = 1;
  int64_t pixel_parts_ = 1;
  int64_t most_rows_ = 0;
  int64_t row_stride_ = 0;
  int64_t line_bytes_ = 0;
  int64_t band_bytes_ = 0;
  int64_t plain_line_bytes_ = 0;  // After the band, for a line that is still to be transformed.
  int64_t half_done_bytes_ = 0;   // After that, for the lines of a row of square windows.
  int64_t run_groups_ = 0;
  CheckedVector<int64_t> row_offsets_;
  CheckedVector<int64_t> run_offsets_;
  int64_t tile_rows_ = kSpareRows;
  CheckedVector<int64_t> first_rows_;
  CheckedVector<uint8_t> slots_;
};

}  // namespace upflow::cpu
