// Products of bytes as matrix products. A task stages a band of A in its thread's cache, with the padding really there,
// and multiplies it by some columns of B. The code finds a window's elements through offsets, with no im2col buffer.

#include <algorithm>
#include <cstring>

#include "backends/cpu/quantized/byte_product.h"
#include "backends/cpu/quantized/strips.h"
#include "graph/ops/linear/matmul.h"

namespace upflow::cpu {
namespace {

// Neighbouring groups that are too narrow for a vector become one.
int64_t MergedGroups(const Target& target, const ByteProduct& product, const Type& weights, const Program& program) {
  if (!product.conv || program.scaling.b_zeros != Reach::kAbsent) return 1;
  const int64_t groups = product.conv->group;
  const int64_t width = (target.has_tiles ? 2 : 1) * target.float_lanes();
  int64_t merged = std::clamp<int64_t>(width / (weights[0].value() / groups), 1, groups);
  while (groups % merged != 0) --merged;
  return merged;
}

std::optional<int64_t> FixedColumns(const ByteProduct& product, const Type& b, int64_t groups) {
  return product.conv ? b[0].value() / groups : FixedExtent(b.shape->back());
}

bool IsPlanar(const kit::KernelSpec& spec, const ByteProduct& product) {
  return product.conv && spec.layouts[product.a] != Layout::kNhwc && !LayoutsCoincide(spec.graph.type(product.a));
}

struct ByteMatrixKernel final : ChainKernel {
  ByteMatrixKernel(const kit::KernelSpec& spec, Codegen& codegen, const ByteProduct& matched, Chain chain)
      : ChainKernel(codegen, std::move(chain)),
        product(matched),
        merged(MergedGroups(target(), product, spec.graph.type(product.b), program())),
        groups(product.conv ? product.conv->group / merged : 1),
        fixed_columns(FixedColumns(product, spec.graph.type(product.b), groups)),
        planes(IsPlanar(spec, product) ? spec.graph.type(product.b)[1].value() : 0),
        multiply(target(), MostMatrixVectors(target()), fixed_columns,
                 [&](PanelShape panel) { return codegen.Code(ByteMatrixCode{program(), panel}); }),
        stage(codegen.Code(StageBytesCode{planes})),
        sum_rows(program().scaling.b_zeros == Reach::kAbsent ? nullptr : codegen.Code(RowSumsCode{})) {}

  // The taps along a line are one run of memory, unless groups or a dilation lie between them.
  int64_t RunTaps() const {
    const ops::Window& window = product.conv->window;
    return groups == 1 && window.dilations.back() == 1 ? window.kernel.back() : 1;
  }

  // Of one group, or one matrix of a batch.
  Strips StripsOf(ExtentsView b) const {
    if (product.conv) return Strips::OfFilters(target(), b, product.conv->group, merged, RunTaps());
    return Strips::OfMatrix(target(), b[b.size() - 2], b.back(),
                            RoundedUp(b.back(), fixed_columns ? 1 : multiply.width()));
  }

  Status Pack(ValueId /*value*/, const Tensor& constant, const kit::Reserve& reserve) const override {
    const Strips strips = StripsOf(constant.dims());
    UF_ASSIGN_OR_RETURN(std::byte * packed, reserve(groups * strips.packed_bytes()));
    for (int64_t group = 0; group < groups; ++group) {
      strips.Pack(constant.data<uint8_t>() + group * strips.source_bytes(),
                  FlipFor(constant.dtype(), /*is_signed=*/true),
                  reinterpret_cast<int8_t*>(packed) + group * strips.packed_bytes());
    }
    return Ok();
  }

  InstanceResult Resize(kit::Tensors tensors) const override;

  ByteProduct product;
  int64_t merged;
  int64_t groups;
  std::optional<int64_t> fixed_columns;  // Of a group.
  int planes;
  PanelCode multiply;
  EntryPoint stage;
  EntryPoint sum_rows;
};

// An axis of the windows. Under a kernel of one tap, only the inputs that are read get staged.
struct StagedAxis : ops::WindowAxis {
  bool skips = false;

  int64_t source_step() const { return skips ? stride : 1; }
  int64_t staged_stride() const { return skips ? 1 : stride; }
  int64_t StagedExtent(int64_t outputs) const { return (outputs - 1) * staged_stride() + (kernel - 1) * dilation + 1; }
};

// Fills each tile with as many rows as it reaches.
class TileTables {
 public:
  TileTables() = default;
  // A product's time goes with the rows of its tiles, so these have as few as give the fewest tiles.
  TileTables(std::span<const int64_t> row_offsets, int64_t row_stride)
      : row_stride_(row_stride), slots_(row_offsets.size()) {
    const int64_t fewest = Fill(row_offsets);
    while (rows_ > 1) {
      --rows_;
      if (Fill(row_offsets) == fewest) continue;
      ++rows_;
      Fill(row_offsets);
      break;
    }
  }

  RowTiles Arguments() const { return {rows_, row_stride_, first_rows_.data(), slots_.data()}; }
  int64_t count() const { return std::ssize(first_rows_) - 2; }

 private:
  int64_t Fill(std::span<const int64_t> row_offsets) {
    first_rows_ = {0};
    for (int64_t row = 0, slot = 0; row < std::ssize(row_offsets); ++row) {
      const int64_t distance = row_offsets[row] - row_offsets[first_rows_.back()];
      while (slot < rows_ && slot * row_stride_ != distance) ++slot;
      if (slot == rows_) {
        first_rows_.push_back(row);
        slot = 0;
      }
      slots_[row] = slot + (first_rows_.size() - 1) % 2 * kSpareRows;
    }
    first_rows_.resize(first_rows_.size() + 2, std::ssize(row_offsets));
    return count();
  }

  int64_t rows_ = kSpareRows;
  int64_t row_stride_ = 0;
  CheckedVector<int64_t> first_rows_;
  CheckedVector<uint8_t> slots_;
};

// A matrix is an image of one line, whose pixels are its rows.
class ByteMatrixInstance final : public ChainInstance {
 public:
  ByteMatrixInstance(const ByteMatrixKernel& kernel, kit::Tensors tensors)
      : ChainInstance(kernel, tensors),
        kernel_(kernel),
        strips_(kernel.StripsOf(kit::DimsOf(tensors[kernel.product.b]))),
        element_bytes_(4 / GroupSize(kernel.target())) {
    if (CountOf(kit::DimsOf(tensors[kernel.chain().result])) == 0) return;
    const ExtentsView a = kit::DimsOf(tensors[kernel.product.a]);
    kernel.product.conv ? DescribeImages(a) : DescribeMatrices(a, kit::DimsOf(tensors[kernel.product.b]));
    y_.skips = y_.kernel == 1;
    x_.skips = x_.kernel == 1 && kernel.planes == 0;
    pixel_bytes_ = channels_ * element_bytes_;
    if (x_.skips && kernel.groups == 1) {
      pixel_bytes_ = PaddedRun(kernel.target(), channels_) * element_bytes_;
      if (pixel_bytes_ % 512 == 0) pixel_bytes_ += kLineBytes;  // Or the rows of a tile would share a few sets of L1.
    }
    row_length_ = kernel.groups * strips_.columns();
    Divide();
    LayOutBands();
  }

 private:
  struct Band {
    int64_t image;
    Interval lines;
    Interval pixels;  // All of them, unless there is one line.
  };

  struct Task {
    int64_t band;
    Interval columns;
  };

  void DescribeImages(ExtentsView input) {
    const auto [y, x] = PlaneAxes(*kernel_.product.conv, input);
    channels_ = input[1];
    const auto is_plain = [](const ops::WindowAxis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
    };
    if (is_plain(y) && is_plain(x) && kernel_.planes == 0) {
      x_ = {PlainAxis(input[0] * y.input * x.input)};
      return;
    }
    y_ = {y};
    x_ = {x};
    images_ = input[0];
  }

  void DescribeMatrices(ExtentsView a, ExtentsView b) {
    const auto geometry = ops::MatMulGeometry::Of(a, b);
    channels_ = geometry.k;
    matrices_ = CountOf(b.first(b.size() - 2));
    x_ = {PlainAxis(geometry.m * (matrices_ == 1 ? CountOf(geometry.batch) : 1))};
    if (matrices_ == 1) return;
    images_ = CountOf(geometry.batch);
    pairs_.resize(images_);
    for (int64_t image = 0; image < images_; ++image) {
      int64_t rest = image;
      for (size_t axis = geometry.batch.size(); axis-- > 0; rest /= geometry.batch[axis]) {
        pairs_[image].a_offset += rest % geometry.batch[axis] * geometry.a_strides[axis];
        pairs_[image].matrix += rest % geometry.batch[axis] * geometry.b_strides[axis];
      }
      pairs_[image].matrix /= std::max<int64_t>(strips_.source_bytes(), 1);
    }
  }

  // Each thread reads all of one operand and its share of the other, so the larger one is shared out.
  void Divide() {
    constexpr int64_t kTasksPerThread = 8;
    constexpr int64_t kLeastBandRows = 96;
    constexpr int64_t kSmallBandBytes = 24 << 10;  // For L1.
    constexpr double kLeastTaskWork = 100e3;
    const int64_t cached_bytes = kCachedFloats * sizeof(float);
    const int64_t rows = images_ * y_.output * x_.output;
    const int64_t row_bytes = std::max<int64_t>(pixel_bytes_ * y_.staged_stride() * x_.staged_stride(), 1);
    const int64_t weight_bytes = kernel_.groups * strips_.packed_bytes();
    // In the time of float32 multiply-adds, of which the program takes several for each result.
    const double speed = kernel_.target().has_tiles ? 16 : GroupSize(kernel_.target());
    const double work = (rows * (weight_bytes / speed + 8.0 * row_length_)) + weight_bytes;
    threads_ = ThreadsFor(kernel_.host(), work);
    column_unit_ = kernel_.groups > 1 ? strips_.columns() : kernel_.multiply.width();
    const int64_t units = PiecesOf(row_length_, column_unit_);

    int64_t bands = PiecesOf(rows * row_bytes, cached_bytes);
    if (2 * weight_bytes > 3 * rows * channels_ * y_.staged_stride() * x_.staged_stride() && matrices_ == 1 &&
        units > 1) {
      column_owners_ = std::min(threads_, units);
      bands = std::max(bands, threads_ / column_owners_);
    } else {
      if (weight_bytes < cached_bytes) {
        const int64_t wanted = std::max(rows * row_bytes / kSmallBandBytes, kTasksPerThread * (threads_ - 1));
        bands = std::max(bands, std::min(wanted, rows / kLeastBandRows));
      }
      bands = RoundedUp(bands, threads_);
    }
    const int64_t image_parts = PiecesOf(bands, images_);
    line_parts_ = std::min(image_parts, y_.output);
    pixel_unit_ = kernel_.target().has_tiles ? MatrixTileRows(kernel_.target()) / 2 : MatrixTileRows(kernel_.target());
    pixel_parts_ = std::clamp<int64_t>(std::max(image_parts / y_.output, PiecesOf(x_.output * row_bytes, cached_bytes)),
                                       1, PiecesOf(x_.output, pixel_unit_));
    if (pixel_parts_ > 1) line_parts_ = y_.output;
    bands_ = images_ * line_parts_ * pixel_parts_;
    const double wanted_tasks = threads_ == 1 ? 1 : std::min<double>(kTasksPerThread * threads_, work / kLeastTaskWork);
    owner_parts_ = std::clamp<int64_t>(wanted_tasks / (bands_ * column_owners_), 1, units / column_owners_);
    tasks_ = column_owners_ * bands_ * owner_parts_;
    prefetches_ = weight_bytes > kSmallBandBytes && matrices_ == 1;
  }

  void LayOutBands() {
    const int64_t lines = PiecesOf(y_.output, line_parts_);
    const int64_t pixels = std::min(RoundedUp(PiecesOf(x_.output, pixel_parts_), pixel_unit_), x_.output);
    line_bytes_ = x_.StagedExtent(pixels) * pixel_bytes_;
    const int64_t row_stride = x_.staged_stride() * pixel_bytes_;
    row_offsets_.reserve(lines * pixels + kSpareRows);
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        row_offsets_.push_back(line * y_.staged_stride() * line_bytes_ + pixel * row_stride);
      }
    }
    if (kernel_.target().has_tiles) tiles_ = TileTables(row_offsets_, row_stride);
    prefetch_bytes_ = PrefetchBytes(lines * pixels);
    row_offsets_.resize(lines * pixels + kSpareRows);
    const int64_t run_taps = y_.kernel * x_.kernel / strips_.runs();
    for (int64_t tap = 0; tap < y_.kernel * x_.kernel; tap += run_taps) {
      run_offsets_.push_back(tap / x_.kernel * y_.dilation * line_bytes_ +
                             tap % x_.kernel * x_.dilation * pixel_bytes_);
    }
    // A worker has a line that says which band it holds, the sums of that band's rows, and the band.
    sums_bytes_ = kernel_.sum_rows == nullptr ? 0 : RoundedUp(lines * pixels * sizeof(int32_t), kLineBytes);
    const int64_t read_beyond = kSpareRows * row_stride + 2 * kLineBytes;
    worker_bytes_ =
        kLineBytes + sums_bytes_ + RoundedUp(y_.StagedExtent(lines) * line_bytes_ + read_beyond, kLineBytes);
    scratch_bytes_ = threads_ * worker_bytes_;
    if (!kernel_.product.b_is_packed) scratch_bytes_ += matrices_ * kernel_.groups * strips_.packed_bytes();
  }

  // A thread's share of the tasks, which are neighbours, is some bands, or else some columns of every band.
  Task TaskAt(int64_t task) const {
    const int64_t part = task / (bands_ * owner_parts_) * owner_parts_ + task % owner_parts_;
    return {task / owner_parts_ % bands_, ShareOf(row_length_, part, column_owners_ * owner_parts_, column_unit_)};
  }

  Band BandAt(int64_t band) const {
    return {band / (line_parts_ * pixel_parts_), ShareOf(y_.output, band / pixel_parts_ % line_parts_, line_parts_),
            ShareOf(x_.output, band % pixel_parts_, pixel_parts_, pixel_unit_)};
  }

  Interval RowsOf(const Band& band) const {
    const int64_t first = (band.image * y_.output + band.lines.begin) * x_.output + band.pixels.begin;
    return {first, first + band.lines.size() * band.pixels.size()};
  }

  Block BlockOf(int64_t task) const override { return {RowsOf(BandAt(TaskAt(task).band)), TaskAt(task).columns}; }

  int64_t& HeldBand(uint32_t worker) const { return *reinterpret_cast<int64_t*>(scratch_ + worker * worker_bytes_); }

  void Start(kit::Tensors tensors, uint8_t* scratch, ProgramArguments& program) override {
    const ByteProduct& product = kernel_.product;
    const int group = GroupSize(kernel_.target());
    program.sums = product.Arguments(tensors, kernel_.target(), group);
    scratch_ = scratch;
    a_ = static_cast<const uint8_t*>(tensors[product.a].data);
    a_flip_ = FlipFor(kit::DTypeOf(tensors[product.a]), StagesSigned(kernel_.target(), group));
    for (int64_t worker = 0; worker < threads_; ++worker) HeldBand(worker) = -1;
    b_ = static_cast<const int8_t*>(tensors[product.b].data);
    if (product.b_is_packed) return;
    auto* packed = reinterpret_cast<int8_t*>(scratch + threads_ * worker_bytes_);
    ForEachTask(kernel_.host(), threads_, matrices_ * kernel_.groups, [&](int64_t matrix, uint32_t) {
      strips_.Pack(static_cast<const uint8_t*>(tensors[product.b].data) + matrix * strips_.source_bytes(),
                   program.sums.b_flip, packed + matrix * strips_.packed_bytes());
    });
    b_ = packed;
  }

  void Compute(int64_t index, uint32_t worker, const ProgramArguments& program) const override {
    const Task task = TaskAt(index);
    const Band band = BandAt(task.band);
    const Interval rows = RowsOf(band);
    auto* row_sums = reinterpret_cast<int32_t*>(scratch_ + worker * worker_bytes_ + kLineBytes);
    uint8_t* staged = reinterpret_cast<uint8_t*>(row_sums) + sums_bytes_;
    const bool is_new = std::exchange(HeldBand(worker), task.band) != task.band;
    if (is_new) Stage(band, program.sums.a_zero, staged);

    ByteMatrixArguments arguments{
        .program = program,
        .a = {staged, row_offsets_.data(), run_offsets_.data(), strips_.runs(), strips_.run_groups()},
        .tiles = tiles_.Arguments(),
        .strip_bytes = strips_.strip_bytes(),
        .prefetch_bytes = prefetch_bytes_};
    arguments.program.sums.row_sums = row_sums;
    arguments.program.first_row = rows.begin;
    const int64_t columns = strips_.columns();
    for (int64_t group = task.columns.begin / columns; group * columns < task.columns.end; ++group) {
      arguments.a.data = staged + group * (channels_ / kernel_.groups) * element_bytes_;
      if (kernel_.sum_rows != nullptr && (is_new || kernel_.groups > 1)) {
        const RowSumsArguments sums{arguments.a, strips_.run(), program.sums.a_zero, row_sums};
        kernel_.sum_rows(&sums, 0, rows.size());
      }
      const int8_t* matrix = b_ + (pairs_.empty() ? group : pairs_[band.image].matrix) * strips_.packed_bytes();
      const Interval own = kernel_.groups == 1 ? task.columns : Interval{group * columns, (group + 1) * columns};
      kernel_.multiply.ForParts(own, [&](EntryPoint code, Interval part) {
        arguments.b = matrix + (part.begin - group * columns) / kernel_.target().float_lanes() * strips_.strip_bytes();
        arguments.program.first_column = part.begin;
        arguments.program.end_column = part.end;
        code(&arguments, 0, rows.size());
      });
    }
  }

  // Spreads the next panel's trip from memory over the work on this one.
  int64_t PrefetchBytes(int64_t rows) const {
    if (!prefetches_) return 0;
    const Target& target = kernel_.target();
    const int64_t group_bytes = kernel_.multiply.width() * GroupSize(target);
    if (!target.has_tiles)
      return std::min(PiecesOf(group_bytes, PiecesOf(rows, pixel_unit_)), kLineBytes / element_bytes_);
    return PiecesOf(group_bytes, PiecesOf(tiles_.count(), 2));
  }

  void Stage(const Band& band, int32_t zero_point, uint8_t* staged) const {
    const auto pad = [&](uint8_t* first, int64_t pixels) {
      if (element_bytes_ == 1) return void(std::memset(first, zero_point, pixels * pixel_bytes_));
      std::fill_n(reinterpret_cast<uint16_t*>(first), pixels * pixel_bytes_ / 2, zero_point);
    };
    const int64_t count = x_.StagedExtent(band.pixels.size());
    const int64_t first_x = band.pixels.begin * x_.stride - x_.pad_begin;
    const auto staged_before = [&](int64_t x) {
      return std::min(PiecesOf(std::max<int64_t>(x - first_x, 0), x_.source_step()), count);
    };
    const Interval inside = {staged_before(0), staged_before(x_.input)};
    const int64_t plane = y_.input * x_.input;
    const uint8_t* image = a_ + (pairs_.empty() ? band.image * plane * channels_ : pairs_[band.image].a_offset);
    const bool is_one_run = kernel_.planes == 0 && x_.source_step() == 1 && pixel_bytes_ == channels_ * element_bytes_;
    StageBytesArguments arguments{.source_stride = kernel_.planes > 0 ? plane : x_.source_step() * channels_,
                                  .staged_stride = pixel_bytes_ / element_bytes_,
                                  .length = channels_ * (is_one_run ? inside.size() : 1),
                                  .flip = a_flip_};
    for (int64_t i = 0; i < y_.StagedExtent(band.lines.size()); ++i) {
      uint8_t* line = staged + i * line_bytes_;
      const int64_t y = band.lines.begin * y_.stride - y_.pad_begin + i * y_.source_step();
      if (y < 0 || y >= y_.input || inside.size() == 0) {
        pad(line, count);
        continue;
      }
      pad(line, inside.begin);
      const int64_t pixel = y * x_.input + first_x + inside.begin * x_.source_step();
      arguments.source = image + pixel * (kernel_.planes > 0 ? 1 : channels_);
      arguments.staged = line + inside.begin * pixel_bytes_;
      kernel_.stage(&arguments, 0, is_one_run ? 1 : inside.size());
      pad(line + inside.end * pixel_bytes_, count - inside.end);
    }
  }

  // What one product of a batch multiplies.
  struct Pair {
    int64_t a_offset = 0;
    int64_t matrix = 0;
  };

  const ByteMatrixKernel& kernel_;
  Strips strips_;
  int64_t element_bytes_;  // Of staged A.
  int64_t images_ = 1;
  StagedAxis y_{PlainAxis(1)};
  StagedAxis x_{PlainAxis(1)};
  int64_t channels_ = 0;
  int64_t matrices_ = 1;
  CheckedVector<Pair> pairs_;  // By image, if there are several matrices.

  int64_t line_parts_ = 1;
  int64_t pixel_parts_ = 1;
  int64_t pixel_unit_ = 1;
  int64_t bands_ = 1;
  int64_t column_unit_ = 1;
  int64_t column_owners_ = 1;
  int64_t owner_parts_ = 1;
  bool prefetches_ = false;

  int64_t pixel_bytes_ = 0;
  int64_t line_bytes_ = 0;
  TileTables tiles_;
  int64_t prefetch_bytes_ = 0;
  CheckedVector<int64_t> row_offsets_;
  CheckedVector<int64_t> run_offsets_;
  int64_t sums_bytes_ = 0;
  int64_t worker_bytes_ = 0;

  // Of the launch at hand.
  uint8_t* scratch_ = nullptr;
  const uint8_t* a_ = nullptr;
  uint8_t a_flip_ = 0;
  const int8_t* b_ = nullptr;
};

InstanceResult ByteMatrixKernel::Resize(kit::Tensors tensors) const {
  return std::make_unique<ByteMatrixInstance>(*this, tensors);
}

}  // namespace

std::unique_ptr<kit::Kernel> MatrixKernel(const kit::KernelSpec& spec, Codegen& codegen, const ByteProduct& product,
                                          Chain chain) {
  return std::make_unique<ByteMatrixKernel>(spec, codegen, product, std::move(chain));
}

}  // namespace upflow::cpu
