// Products of bytes as matrix products. A task stages a band of A, and multiplies it by some columns of B. The code
// finds a window's elements through offsets, with no im2col buffer.

#include <algorithm>
#include <utility>

#include "backends/cpu/quantized/bands.h"
#include "backends/cpu/quantized/byte_product.h"
#include "backends/cpu/quantized/narrowing.h"
#include "graph/ops/linear/matmul.h"

namespace upflow::cpu {
namespace {

using Method = ByteMatrixCode::Method;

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

// Small images wait for their weights, which Winograd's method makes larger. Its products are in 16 bits, so of the
// byte dot products it beats only AVX2's, and only along both axes.
std::optional<Method> WinogradMethod(const Target& target, const Graph& graph, const ByteProduct& product) {
  if (target.has_byte_dot && target.isa != Isa::kAvx2) return std::nullopt;
  if (!product.conv || product.conv->group != 1 || !product.b_is_packed) return std::nullopt;
  const ops::Window& window = product.conv->window;
  const Shape& weights = *graph.type(product.b).shape;
  if (weights[1].value() < FewestWinogradChannels(target)) return std::nullopt;
  const auto fits = [&](size_t axes) {
    const auto ends_in = [&](const auto& list, int64_t number) {
      return list.size() >= axes && std::all_of(list.end() - axes, list.end(), [&](int64_t n) { return n == number; });
    };
    return ends_in(window.kernel, 3) && ends_in(window.strides, 1) && ends_in(window.dilations, 1) &&
           ProductOf(std::span(weights).subspan(1)).value() <= MostWinogradTerms(axes);
  };
  constexpr int64_t kFewestPixels = 100;
  constexpr int64_t kShortestSide = 20;
  const std::span image = std::span(*graph.type(product.a).shape).subspan(2);
  const auto is_long = [&](const Dim& side) { return side.is_static() && side.value() >= kShortestSide; };
  if (fits(2) && std::ranges::all_of(image, is_long)) return Method::kWinogradSquares;
  const bool has_pixels = FixedExtent(ProductOf(image)).value_or(kFewestPixels) >= kFewestPixels;
  return fits(1) && has_pixels && !target.has_byte_dot ? std::optional(Method::kWinogradLines) : std::nullopt;
}

struct ByteMatrixKernel final : ChainKernel {
  ByteMatrixKernel(const kit::KernelSpec& spec, Codegen& codegen, const ByteProduct& matched, Chain chain)
      : ChainKernel(codegen, std::move(chain)),
        product(matched),
        merged(MergedGroups(target(), product, spec.graph.type(product.b), program())),
        groups(product.conv ? product.conv->group / merged : 1),
        fixed_columns(FixedColumns(product, spec.graph.type(product.b), groups)),
        method(ChooseMethod(spec.graph)),
        group_size(GroupSize(target(), method)),
        winograd_axes(WinogradAxes(method)),
        planes(IsPlanar(spec, product) ? spec.graph.type(product.b)[1].value() : 0),
        multiply(target(), MostMatrixVectors(target()), fixed_columns,
                 [&](PanelShape panel) { return codegen.Code(ByteMatrixCode{program(), panel, method}); }),
        staging{target(),
                planes,
                group_size,
                winograd_axes,
                groups > 1,
                codegen.Code(StageBytesCode{planes, group_size}),
                winograd_axes > 0 ? codegen.Code(WinogradLineCode{}) : nullptr},
        sum_rows(program().scaling.b_zeros == Reach::kAbsent ? nullptr : codegen.Code(RowSumsCode{})),
        narrow_rows(method == Method::kNarrowing ? codegen.Code(NarrowRowsCode{}) : nullptr) {}

  Method ChooseMethod(const Graph& graph) const {
    const std::optional<Method> winograd = WinogradMethod(target(), graph, product);
    if (winograd && program().scaling.b_zeros == Reach::kAbsent) return *winograd;
    const bool is_wide = !fixed_columns || *fixed_columns >= Narrowing::kFewestColumns;
    return MultipliesBytePairs(target()) && groups == 1 && is_wide ? Method::kNarrowing : Method::kDirect;
  }

  // The taps along a line are one run of memory, unless groups or a dilation lie between them.
  int64_t RunTaps() const {
    const ops::Window& window = product.conv->window;
    return groups == 1 && window.dilations.back() == 1 ? window.kernel.back() : 1;
  }

  // Of one group, or one matrix of a batch.
  Strips StripsOf(ExtentsView b) const {
    if (winograd_axes > 0) return Strips::OfWinogradFilters(target(), b, winograd_axes);
    if (product.conv) return Strips::OfFilters(target(), b, product.conv->group, merged, RunTaps());
    return Strips::OfMatrix(target(), b[b.size() - 2], b.back(),
                            RoundedUp(b.back(), fixed_columns ? 1 : multiply.width()));
  }

  Status Pack(ValueId /*value*/, const Tensor& constant, const kit::Reserve& reserve) const override {
    const Strips strips = StripsOf(constant.dims());
    const CheckedVector<Strips::Term> terms = strips.FindTerms();
    UF_ASSIGN_OR_RETURN(std::byte * packed, reserve(groups * strips.packed_bytes()));
    for (int64_t group = 0; group < groups; ++group) {
      strips.Pack(terms, constant.data<uint8_t>() + group * strips.source_bytes(),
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
  Method method;
  int group_size;
  int winograd_axes;
  int planes;
  PanelCode multiply;
  Staging staging;
  EntryPoint sum_rows;
  EntryPoint narrow_rows;
};

class ByteMatrixInstance final : public ChainInstance {
 public:
  ByteMatrixInstance(const ByteMatrixKernel& kernel, kit::Tensors tensors)
      : ChainInstance(kernel, tensors),
        kernel_(kernel),
        strips_(kernel.StripsOf(kit::DimsOf(tensors[kernel.product.b]))) {
    if (CountOf(kit::DimsOf(tensors[kernel.chain().result])) == 0) return;
    const ExtentsView a = kit::DimsOf(tensors[kernel.product.a]);
    kernel.product.conv ? DescribeImages(a) : DescribeMatrices(a, kit::DimsOf(tensors[kernel.product.b]));
    row_length_ = kernel.groups * strips_.columns();
    Divide();
    LayOutScratch();
  }

 private:
  struct Task {
    int64_t band;
    Interval columns;
  };

  struct Held {
    int64_t band = -1;
    NarrowRows narrow{};
  };
  static_assert(sizeof(Held) <= kLineBytes);

  // What one product of a batch multiplies.
  struct Pair {
    int64_t a_offset = 0;
    int64_t matrix = 0;
  };

  void DescribeImages(ExtentsView input) {
    const auto [y, x] = PlaneAxes(*kernel_.product.conv, input);
    const auto is_plain = [](const ops::WindowAxis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
    };
    if (is_plain(y) && is_plain(x) && kernel_.planes == 0) {
      bands_.emplace(kernel_.staging, 1, PlainAxis(1), PlainAxis(input[0] * y.input * x.input), input[1]);
    } else {
      bands_.emplace(kernel_.staging, input[0], y, x, input[1]);
    }
  }

  void DescribeMatrices(ExtentsView a, ExtentsView b) {
    const auto geometry = ops::MatMulGeometry::Of(a, b);
    const int64_t batch = CountOf(geometry.batch);
    matrices_ = CountOf(b.first(b.size() - 2));
    const int64_t images = matrices_ == 1 ? 1 : batch;
    bands_.emplace(kernel_.staging, images, PlainAxis(1), PlainAxis(geometry.m * batch / images), geometry.k);
    if (matrices_ == 1) return;
    pairs_.resize(images);
    for (int64_t image = 0; image < images; ++image) {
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
    constexpr int64_t kSmallBytes = 24 << 10;  // For L1.
    constexpr double kLeastTaskWork = 100e3;
    constexpr double kMostTaskWork = 100e6;  // A run can be stopped only between tasks.
    const Target& target = kernel_.target();
    const int64_t cached_bytes = CachedFloats() * sizeof(float);
    const int64_t rows = bands_->rows();
    const int64_t least_band_rows = kernel_.winograd_axes == 2 ? 48 * kWinogradOutputs * kWinogradOutputs : 96;
    const int64_t staged_bytes = rows * bands_->row_bytes();
    const int64_t weight_bytes = kernel_.groups * strips_.packed_bytes();
    // In the time of float32 multiply-adds, of which the program takes several for each result.
    const double speed = target.has_tiles ? 16 : kernel_.group_size;
    const double work = rows * (weight_bytes / speed + 8.0 * row_length_) + weight_bytes;
    threads_ = ThreadsFor(kernel_.host(), work);
    column_unit_ = kernel_.groups > 1 ? strips_.columns() : kernel_.multiply.width();
    const int64_t units = PiecesOf(row_length_, column_unit_);

    int64_t bands = PiecesOf(staged_bytes, cached_bytes);
    const int64_t input_bytes = staged_bytes * kernel_.group_size / 4;
    if (2 * weight_bytes > 3 * input_bytes && matrices_ == 1 && units > 1) {
      column_owners_ = std::min(threads_, units);
      bands = std::max(bands, threads_ / column_owners_);
    } else {
      const int64_t small_bands = std::max(staged_bytes / kSmallBytes, kTasksPerThread * (threads_ - 1));
      if (weight_bytes < cached_bytes) bands = std::max(bands, std::min(small_bands, rows / least_band_rows));
      bands = RoundedUp(bands, threads_);
    }
    const int64_t tile_rows = MatrixTileRows(target);
    const int64_t own_columns = row_length_ / column_owners_;
    const bool narrows = kernel_.method == Method::kNarrowing && rows >= tile_rows &&
                         own_columns >= Narrowing::kFewestColumns && strips_.terms() >= Narrowing::kFewestTerms &&
                         tile_rows * strips_.terms() <= cached_bytes;
    if (narrows) bands = std::max(bands, PiecesOf(rows * strips_.terms(), cached_bytes));
    bands_->Divide(bands, cached_bytes, strips_);
    if (narrows) narrowing_.emplace(target, kernel_.narrow_rows, bands_->most_rows(), strips_.terms(), own_columns);
    const double for_balance = threads_ == 1 ? 1 : std::min<double>(kTasksPerThread * threads_, work / kLeastTaskWork);
    const double wanted = std::max(for_balance, work / kMostTaskWork) / (bands_->count() * column_owners_);
    owner_parts_ = std::clamp<double>(wanted, 1, std::max<int64_t>(units / column_owners_, 1));
    tasks_ = column_owners_ * bands_->count() * owner_parts_;

    // The next panel's trip from memory is spread over the work on this one.
    if (weight_bytes <= kSmallBytes || matrices_ > 1) return;
    const int64_t group_bytes = kernel_.multiply.width() * (kernel_.winograd_axes > 0 ? 4 : kernel_.group_size);
    prefetch_bytes_ = PiecesOf(group_bytes, bands_->passes_over_b());
    if (!target.has_tiles) prefetch_bytes_ = std::min(prefetch_bytes_, kLineBytes * kernel_.group_size / 4);
  }

  // A worker has a line that says what it holds, the band, the sums of its rows, a widened panel of B or the sums of
  // Winograd's phases, and narrow rows.
  void LayOutScratch() {
    const Target& target = kernel_.target();
    sums_offset_ = kLineBytes + bands_->staged_bytes();
    panel_offset_ =
        sums_offset_ + (kernel_.sum_rows == nullptr ? 0 : RoundedUp(bands_->most_rows() * sizeof(int32_t), kLineBytes));
    const bool widens = kernel_.group_size == 2;
    const int64_t panel_bytes = kernel_.winograd_axes > 0 ? kWinogradSums * MatrixTileRows(target) * target.vector_bytes
                                                          : 2 * strips_.strip_bytes();
    narrow_offset_ = panel_offset_ + (widens ? RoundedUp(MostMatrixVectors(target) * panel_bytes, kLineBytes) : 0);
    worker_bytes_ = narrow_offset_ + (narrowing_ ? narrowing_->scratch_bytes() : 0);
    scratch_bytes_ = threads_ * worker_bytes_;
    if (kernel_.product.b_is_packed) return;
    terms_ = strips_.FindTerms();
    scratch_bytes_ += matrices_ * kernel_.groups * strips_.packed_bytes();
  }

  // A thread's share of the tasks, which are neighbours, is some bands, or else some columns of every band.
  Task TaskAt(int64_t task) const {
    const int64_t part = task / (bands_->count() * owner_parts_) * owner_parts_ + task % owner_parts_;
    return {task / owner_parts_ % bands_->count(),
            ShareOf(row_length_, part, column_owners_ * owner_parts_, column_unit_)};
  }

  Block BlockOf(int64_t index) const override {
    const Task task = TaskAt(index);
    return {bands_->RowsOf(bands_->At(task.band)), task.columns};
  }

  Held& HeldBy(uint32_t worker) const { return *reinterpret_cast<Held*>(scratch_ + worker * worker_bytes_); }

  void Start(kit::Tensors tensors, uint8_t* scratch, ProgramArguments& program) override {
    const ByteProduct& product = kernel_.product;
    const int group = kernel_.group_size;
    program.sums = product.Arguments(tensors, kernel_.target(), group);
    scratch_ = scratch;
    a_ = static_cast<const uint8_t*>(tensors[product.a].data);
    a_flip_ = FlipFor(kit::DTypeOf(tensors[product.a]), StagesSigned(kernel_.target(), group));
    for (int64_t worker = 0; worker < threads_; ++worker) HeldBy(worker) = {};
    b_ = static_cast<const int8_t*>(tensors[product.b].data);
    if (product.b_is_packed) return;
    auto* packed = reinterpret_cast<int8_t*>(scratch + threads_ * worker_bytes_);
    ForEachTask(kernel_.host(), threads_, matrices_ * kernel_.groups, [&](int64_t matrix, uint32_t) {
      strips_.Pack(terms_, static_cast<const uint8_t*>(tensors[product.b].data) + matrix * strips_.source_bytes(),
                   program.sums.b_flip, packed + matrix * strips_.packed_bytes());
    });
    b_ = packed;
  }

  void Compute(int64_t index, uint32_t worker, const ProgramArguments& program) const override {
    const Task task = TaskAt(index);
    const Bands::Band band = bands_->At(task.band);
    const Pair pair = pairs_.empty() ? Pair{.a_offset = band.image * bands_->image_elements()} : pairs_[band.image];
    uint8_t* scratch = scratch_ + worker * worker_bytes_;
    uint8_t* staged = scratch + kLineBytes;
    auto* row_sums = reinterpret_cast<int32_t*>(scratch + sums_offset_);
    Held& held = HeldBy(worker);
    const bool is_new = std::exchange(held.band, task.band) != task.band;
    if (is_new) bands_->Stage(band, a_ + pair.a_offset, a_flip_, program.sums.a_zero, staged);

    ByteMatrixArguments arguments{.program = program,
                                  .strip_bytes = strips_.strip_bytes(),
                                  .prefetch_bytes = prefetch_bytes_,
                                  .wide_panel = reinterpret_cast<int16_t*>(scratch + panel_offset_),
                                  .phase_sums = reinterpret_cast<int32_t*>(scratch + panel_offset_)};
    arguments.program.sums.row_sums = row_sums;
    arguments.program.first_row = bands_->RowsOf(band).begin;
    const int64_t columns = strips_.columns();
    const int64_t group_bytes = bands_->channels() / kernel_.groups * (4 / kernel_.group_size);
    for (int64_t group = task.columns.begin / columns; group * columns < task.columns.end; ++group) {
      const int64_t rows = bands_->Describe(band, staged + group * group_bytes, arguments);
      if (kernel_.sum_rows != nullptr && (is_new || kernel_.groups > 1)) {
        const RowSumsArguments sums{arguments.a, strips_.run(), program.sums.a_zero, row_sums};
        kernel_.sum_rows(&sums, 0, rows);
      }
      if (narrowing_ && is_new) {
        held.narrow = narrowing_->Narrow(arguments.a, rows, program.sums.a_zero, scratch + narrow_offset_);
      }
      arguments.narrow = held.narrow;
      const int8_t* matrix = b_ + (pair.matrix + group) * strips_.packed_bytes();
      const Interval own = kernel_.groups == 1 ? task.columns : Interval{group * columns, (group + 1) * columns};
      kernel_.multiply.ForParts(own, [&](EntryPoint code, Interval part) {
        arguments.b = matrix + (part.begin - group * columns) / kernel_.target().float_lanes() * strips_.strip_bytes();
        arguments.program.first_column = part.begin;
        arguments.program.end_column = part.end;
        code(&arguments, 0, rows);
      });
    }
  }

  const ByteMatrixKernel& kernel_;
  Strips strips_;
  CheckedVector<Strips::Term> terms_;  // If B is packed at each launch.
  std::optional<Bands> bands_;         // Nothing if the result is empty.
  std::optional<Narrowing> narrowing_;
  int64_t matrices_ = 1;
  CheckedVector<Pair> pairs_;  // By image, if there are several matrices.
  int64_t column_unit_ = 1;
  int64_t column_owners_ = 1;
  int64_t owner_parts_ = 1;
  int64_t prefetch_bytes_ = 0;
  int64_t sums_offset_ = 0;
  int64_t panel_offset_ = 0;
  int64_t narrow_offset_ = 0;
  int64_t worker_bytes_ = 0;

  // Of the launch at hand.
  uint8_t* scratch_ = nullptr;
  const uint8_t* a_ = nullptr;
  uint8_t a_flip_ = 0;
  const int8_t* b_ = nullptr;
};

InstanceResult ByteMatrixKernel::Resize(kit::Tensors tensors) const {
  if (!product.conv) UF_RETURN_IF_ERROR(product.CheckDepth(kit::DimsOf(tensors[product.a]).back()));
  return std::make_unique<ByteMatrixInstance>(*this, tensors);
}

}  // namespace

std::unique_ptr<kit::Kernel> MatrixKernel(const kit::KernelSpec& spec, Codegen& codegen, const ByteProduct& product,
                                          Chain chain) {
  return std::make_unique<ByteMatrixKernel>(spec, codegen, product, std::move(chain));
}

}  // namespace upflow::cpu
