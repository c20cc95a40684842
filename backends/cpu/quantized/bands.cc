#include "backends/cpu/quantized/bands.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/quantized/chain_kernel.h"

namespace upflow::cpu {

Bands::Bands(const Staging& staging, int64_t images, const ops::WindowAxis& y, const ops::WindowAxis& x,
             int64_t channels)
    : staging_(staging),
      images_(images),
      y_{y, y.kernel == 1},
      x_{x, x.kernel == 1 && staging.planes == 0},
      channels_(channels),
      element_bytes_(4 / staging.group),
      pixel_bytes_(channels * element_bytes_),
      row_pixels_(staging.transform != nullptr ? kWinogradOutputs : 1),
      row_lines_(staging.winograd_axes == 2 ? kWinogradOutputs : 1),
      pixel_unit_(staging.target.has_tiles ? kSpareRows : row_pixels_ * MatrixTileRows(staging.target)) {
  if (!x_.skips || staging.is_grouped) return;
  pixel_bytes_ = PaddedRun(staging.target, channels) * element_bytes_;
  if (pixel_bytes_ % 512 == 0) pixel_bytes_ += kLineBytes;  // Or the rows of a tile would share a few sets of L1.
}

int64_t Bands::row_bytes() const {
  if (row_lines_ > 1) return pixel_bytes_ * kWinogradPhases * kWinogradPhases / (row_pixels_ * row_lines_);
  return std::max<int64_t>(pixel_bytes_ * y_.staged_stride() * x_.staged_stride(), 1);
}

void Bands::Divide(int64_t wanted, int64_t most_bytes, const Strips& strips) {
  const int64_t image_parts = PiecesOf(wanted, images_);
  pixel_parts_ = std::min(std::max(image_parts / y_.output, PiecesOf(x_.output * row_bytes(), most_bytes)),
                          PiecesOf(x_.output, pixel_unit_));
  if (row_lines_ > 1) pixel_parts_ = 1;
  const int64_t line_units = PiecesOf(y_.output, row_lines_);
  line_parts_ = pixel_parts_ > 1 ? line_units : std::min(image_parts, line_units);
  const int64_t lines = PiecesOf(line_units, line_parts_);  // Of rows of A.
  const int64_t pixels = std::min(RoundedUp(PiecesOf(x_.output, pixel_parts_), pixel_unit_), x_.output);
  most_rows_ = lines * row_lines_ * pixels;

  row_stride_ = x_.staged_stride() * pixel_bytes_;
  line_bytes_ = x_.StagedExtent(RoundedUp(pixels, row_pixels_)) * pixel_bytes_;
  if (staging_.transform != nullptr) {
    plain_line_bytes_ = RoundedUp(line_bytes_, kLineBytes);
    row_stride_ = kWinogradPhases * pixel_bytes_;
    line_bytes_ = PiecesOf(pixels, row_pixels_) * row_stride_;
  }
  const int64_t read_beyond = (staging_.target.has_tiles ? kSpareRows * row_stride_ : 0) + 2 * kLineBytes;
  const int64_t line_step = row_lines_ > 1 ? kWinogradPhases : y_.staged_stride();
  const int64_t staged_lines = row_lines_ > 1 ? lines * line_step : y_.StagedExtent(lines);
  band_bytes_ = RoundedUp(staged_lines * line_bytes_ + read_beyond, kLineBytes);
  if (row_lines_ > 1) half_done_bytes_ = RoundedUp(kWinogradPhases * line_bytes_, kLineBytes);
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t row = 0; row * row_pixels_ < pixels; ++row) {
      row_offsets_.push_back(line * line_step * line_bytes_ + row * row_stride_);
    }
  }
  if (staging_.target.has_tiles) ChooseTiles();
  row_offsets_.resize(row_offsets_.size() + kSpareRows);
  run_groups_ = strips.run_groups();
  LayOutRuns(strips.runs());
}

void Bands::LayOutRuns(int64_t runs) {
  const int64_t lines = row_lines_ > 1 ? kWinogradPhases : y_.kernel;
  const int64_t per_line = runs / lines;
  for (int64_t run = 0; run < runs; ++run) {
    const bool is_by_phase = staging_.transform != nullptr;
    const int64_t line = is_by_phase ? run % lines : run / per_line;
    const int64_t pixel = is_by_phase ? run / lines : run % per_line * x_.dilation;
    run_offsets_.push_back(line * y_.dilation * line_bytes_ + pixel * pixel_bytes_);
  }
}

// A product's time goes with the rows of its tiles, so these have as few as give the fewest tiles.
void Bands::ChooseTiles() {
  slots_.resize(most_rows_);
  const int64_t fewest = FillTiles();
  for (--tile_rows_; tile_rows_ > 0 && FillTiles() == fewest;) --tile_rows_;
  ++tile_rows_;
  FillTiles();
}

// Gives each tile as many rows as it reaches, and counts the tiles.
int64_t Bands::FillTiles() {
  first_rows_ = {0};
  for (int64_t row = 0, slot = 0; row < most_rows_; ++row) {
    const int64_t distance = row_offsets_[row] - row_offsets_[first_rows_.back()];
    while (slot < tile_rows_ && slot * row_stride_ != distance) ++slot;
    if (slot == tile_rows_) {
      first_rows_.push_back(row);
      slot = 0;
    }
    slots_[row] = slot + (first_rows_.size() - 1) % 2 * kSpareRows;
  }
  const int64_t tiles = std::ssize(first_rows_);
  first_rows_.resize(tiles + 2, most_rows_);
  return tiles;
}

int64_t Bands::passes_over_b() const {
  if (staging_.target.has_tiles) return (std::ssize(first_rows_) - 1) / 2;
  return PiecesOf(std::ssize(row_offsets_) - kSpareRows, MatrixTileRows(staging_.target));
}

Bands::Band Bands::At(int64_t index) const {
  return {index / (line_parts_ * pixel_parts_),
          ShareOf(y_.output, index / pixel_parts_ % line_parts_, line_parts_, row_lines_),
          ShareOf(x_.output, index % pixel_parts_, pixel_parts_, pixel_unit_)};
}

Interval Bands::RowsOf(const Band& band) const {
  const int64_t first = (band.image * y_.output + band.lines.begin) * x_.output + band.pixels.begin;
  return {first, first + band.lines.size() * band.pixels.size()};
}

// Neighbouring rows of windows share two lines.
void Bands::StageSquares(int64_t rows_of_windows, uint8_t* staged, const auto& stage_line) const {
  constexpr int64_t kShared = kWinogradPhases - kWinogradOutputs;
  uint8_t* half_done = staged + band_bytes_ + plain_line_bytes_;
  for (int64_t row = 0; row < rows_of_windows; ++row) {
    if (row > 0) std::memcpy(half_done, half_done + kWinogradOutputs * line_bytes_, kShared * line_bytes_);
    for (int64_t i = row > 0 ? kShared : 0; i < kWinogradPhases; ++i) {
      stage_line(row * kWinogradOutputs + i, half_done + i * line_bytes_);
    }
    const WinogradLineArguments lines{half_done, staged + row * kWinogradPhases * line_bytes_,
                                      line_bytes_ / element_bytes_};
    staging_.transform(&lines, 0, 1);
  }
}

void Bands::Stage(const Band& band, const uint8_t* image, uint8_t flip, int32_t zero_point, uint8_t* staged) const {
  const auto pad = [&](uint8_t* first, int64_t pixels) {
    if (element_bytes_ == 1) return void(std::memset(first, zero_point, pixels * pixel_bytes_));
    std::fill_n(reinterpret_cast<uint16_t*>(first), pixels * pixel_bytes_ / 2, zero_point);
  };
  const int64_t count = x_.StagedExtent(RoundedUp(band.pixels.size(), row_pixels_));
  const int64_t first_x = band.pixels.begin * x_.stride - x_.pad_begin;
  const auto staged_before = [&](int64_t x) {
    return std::min(PiecesOf(std::max<int64_t>(x - first_x, 0), x_.source_step()), count);
  };
  const Interval inside = {staged_before(0), staged_before(x_.input)};
  const bool is_planar = staging_.planes > 0;
  const bool is_one_run = !is_planar && x_.source_step() == 1 && pixel_bytes_ == channels_ * element_bytes_;
  StageBytesArguments arguments{.source_stride = is_planar ? y_.input * x_.input : x_.source_step() * channels_,
                                .staged_stride = pixel_bytes_ / element_bytes_,
                                .length = channels_ * (is_one_run ? inside.size() : 1),
                                .flip = flip};
  const auto copy_line = [&](int64_t y, uint8_t* line) {
    if (y < 0 || y >= y_.input || inside.size() == 0) return pad(line, count);
    pad(line, inside.begin);
    const int64_t pixel = y * x_.input + first_x + inside.begin * x_.source_step();
    arguments.source = image + pixel * (is_planar ? 1 : channels_);
    arguments.staged = line + inside.begin * pixel_bytes_;
    staging_.stage(&arguments, 0, is_one_run ? 1 : inside.size());
    pad(line + inside.end * pixel_bytes_, count - inside.end);
  };
  const auto stage_line = [&](int64_t i, uint8_t* to) {
    const WinogradLineArguments line{.pixels = staged + band_bytes_, .phases = to, .channels = channels_};
    copy_line(band.lines.begin * y_.stride - y_.pad_begin + i * y_.source_step(),
              staging_.transform != nullptr ? line.pixels : to);
    if (staging_.transform != nullptr) staging_.transform(&line, 0, PiecesOf(band.pixels.size(), row_pixels_));
  };
  if (row_lines_ > 1) return StageSquares(PiecesOf(band.lines.size(), row_lines_), staged, stage_line);
  for (int64_t i = 0; i < y_.StagedExtent(band.lines.size()); ++i) stage_line(i, staged + i * line_bytes_);
}

int64_t Bands::Describe(const Band& band, const uint8_t* staged, ByteMatrixArguments& arguments) const {
  arguments.a = {staged, row_offsets_.data(), run_offsets_.data(), std::ssize(run_offsets_), run_groups_};
  arguments.tiles = {tile_rows_, row_stride_, first_rows_.data(), slots_.data()};
  arguments.line_pixels = band.pixels.size();
  arguments.pixels = band.lines.size() * band.pixels.size();
  return PiecesOf(band.lines.size(), row_lines_) * PiecesOf(band.pixels.size(), row_pixels_);
}

}  // namespace upflow::cpu
