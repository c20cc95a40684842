#include "backends/cpu/tuned/attention/panels.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/tuned/wide_copies.h"

namespace upflow::cpu {
namespace {

Product ValueProduct(Codegen& codegen, int vectors, DType dtype) {
  const Target& target = codegen.target();
  return {codegen, MatrixCode{.vectors = vectors,
                              .activation = Activation::kClamp,
                              .b = FloatScalarOf(dtype),
                              .a_step = PanelVectors(target) * target.float_lanes()}};
}

}  // namespace

PanelAttention::Code::Code(Codegen& codegen, int vectors, ZeroWeights zeroes)
    : product(codegen, vectors, Activation::kClamp), softmax(codegen.Code(PanelSoftmaxCode{vectors, zeroes})) {}

PanelAttention::PanelAttention(Codegen& codegen, const AttentionTraits& traits)
    : traits_(traits),
      conversion_(codegen, traits.dtype),
      narrow_values_(ValueProduct(codegen, 2, traits.dtype)),
      wide_values_(ValueProduct(codegen, codegen.target().vector_registers / 8, traits.dtype)),
      transpose_(codegen.Code(TransposeToPanelCode{FloatScalarOf(traits.dtype)})) {
  using enum TransposeToPanelCode::Mode;
  for (int vectors = 1; vectors <= PanelVectors(codegen.target()); ++vectors)
    codes_.emplace_back(codegen, vectors, traits.zeroes());
  if (traits.op.scoring.soft_cap > 0) soft_cap_ = codegen.Code(SoftCapCode{});
  if (traits.has_bias && (traits.op.scoring.soft_cap > 0 || (traits.has_mask && traits.op.mask_fill))) {
    add_bias_ = codegen.Code(TransposeToPanelCode{FloatScalarOf(traits.dtype), kAdd});
  }
  if (traits.has_mask) select_ = codegen.Code(TransposeToPanelCode{Scalar::kU8, kSelect});
}

const Product& PanelAttention::ProductWithValues(const AttentionOperands& in) const {
  return in.value.columns() % wide_values_.width() == 0 ? wide_values_ : narrow_values_;
}

bool PanelAttention::KeepsBiases(const AttentionOperands& in) const {
  constexpr int64_t kMostFloats = 64 << 10;
  constexpr int64_t kMostPanels = 64;
  return in.bias && add_bias_ == nullptr && in.bias.head_stride() == 0 && in.result.heads() > 1 &&
         in.query.rows() * in.keys() <= kMostFloats && in.query.rows() <= kMostPanels * width();
}

PanelAttention::Scratch PanelAttention::ScratchFor(const AttentionOperands& in) const {
  const int64_t copies = conversion_.is_needed() ? 1 : 0;
  const int64_t panel_floats = RoundedUp(in.keys() + (in.sinks ? 1 : 0), width()) * width();
  Scratch at{.queries = kLineFloats};
  at.scores = at.queries + RoundedUp(in.query.columns(), width()) * width();
  at.biases = at.scores + panel_floats;
  at.values = at.biases + (KeepsBiases(in) ? PiecesOf(in.query.rows(), width()) * panel_floats : 0);
  at.keys = at.values + RoundedUp(ProductWithValues(in).PackedFloats(in.keys(), in.value.columns()), kLineFloats);
  at.sums = at.keys + copies * RoundedUp(in.keys() * in.key.columns(), kLineFloats);
  at.rows = at.sums + copies * RoundedUp(width() * in.value.columns(), kLineFloats);
  at.end = at.rows + (traits_.hides_keys ? RowAttention::ScratchFloats(in, 1) : 0);
  return at;
}

void PanelAttention::ClearScratch(float* scratch) { *reinterpret_cast<Contents*>(scratch) = {}; }

void PanelAttention::BringKeysAndValues(const AttentionOperands& in, const Block& block, Interval keys,
                                        float* scratch) const {
  const Scratch at = ScratchFor(in);
  Contents& contents = *reinterpret_cast<Contents*>(scratch);
  if (contents.item != block.item) contents = {.item = block.item};
  if (const int64_t head = in.HeadOf(in.value, block.head); std::exchange(contents.value_head, head) != head) {
    ProductWithValues(in).Pack({.data = in.value.At(block.item, head, keys.begin),
                                .depth = keys.size(),
                                .depth_stride = in.value.row_stride(),
                                .columns = in.value.columns(),
                                .column_stride = 1},
                               scratch + at.values);
  }
  const int64_t head = in.HeadOf(in.key, block.head);
  if (std::exchange(contents.key_head, head) == head || !conversion_.is_needed()) return;
  const int64_t size = in.key.columns();
  for (int64_t key = 0; key < keys.size(); ++key) {
    conversion_.Widen(in.key.At(block.item, head, keys.begin + key), scratch + at.keys + key * size, size);
  }
}

void PanelAttention::Run(const AttentionOperands& in, const Block& block, const RowAttention* rows,
                         float* scratch) const {
  const auto [item, head, queries] = block;
  const Scratch at = ScratchFor(in);
  const Product& values = ProductWithValues(in);
  const int64_t key_size = in.key.columns();
  const int64_t value_size = in.value.columns();
  const bool converts = conversion_.is_needed();
  const Interval all = in.Window(traits_.op.scoring, item, {0, in.query.rows()});
  BringKeysAndValues(in, block, all, scratch);
  const float* keys = converts ? scratch + at.keys : in.key.At<float>(item, in.HeadOf(in.key, head), all.begin);
  const int64_t key_stride = converts ? key_size : in.key.row_stride();

  for (int64_t first = queries.begin; first < queries.end && !kit::ShouldStop(); first += width()) {
    const Interval own = {first, std::min(first + width(), queries.end)};
    Panel panel{.block = {item, head, own},
                .keys = in.Window(traits_.op.scoring, item, own),
                .code = codes_[(own.size() - 1) / codes_.front().product.width()],
                .scores = scratch + at.scores};
    if (KeepsBiases(in)) {
      uint64_t& kept = reinterpret_cast<Contents*>(scratch)->biases;
      const uint64_t bit = uint64_t{1} << first / width();
      float* biases = scratch + at.biases + first / width() * (at.biases - at.scores);
      if ((std::exchange(kept, kept | bit) & bit) == 0) Bring(transpose_, in.bias, panel, biases);
      panel.biases = biases;
    }
    const int64_t panel_width = panel.code.product.width();
    const int64_t skipped = panel.keys.begin - all.begin;
    const TransposeToPanelArguments transposing{in.query.At(item, head, first), in.query.row_stride(), own.size(),
                                                scratch + at.queries,           panel_width,           panel_width};
    transpose_(&transposing, 0, key_size);
    MakeWeights(
        in, panel,
        {.a = keys + skipped * key_stride, .a_stride = key_stride, .depth = key_size, .b = scratch + at.queries});

    float* sums = converts ? scratch + at.sums : in.result.At<float>(item, head, first);
    for (int64_t column = 0; column < value_size; column += values.width()) {
      values.Run(
          {.a = panel.scores,
           .a_stride = 1,
           .depth = panel.keys.size(),
           .a_step = width(),
           .b = scratch + at.values + values.PackedFloats(all.size(), column) +
                values.PackedFloats(skipped, values.width()),
           .columns = std::min(values.width(), value_size - column),
           .epilogue = {.result = sums + column, .result_stride = converts ? value_size : in.result.row_stride()}},
          {0, own.size()});
    }
    // A value that is not finite shows in every row of the panel, whatever its weight.
    const bool is_suspect =
        traits_.hides_keys && !std::all_of(sums, sums + value_size, [](float sum) { return std::isfinite(sum); });
    for (int64_t query = own.begin; query < own.end && (is_suspect || converts); ++query) {
      if (is_suspect) {
        rows->Run(in, {item, {head, head + 1}, {query, query + 1}}, scratch + at.rows);
      } else {
        conversion_.Narrow(sums + (query - first) * value_size, in.result.At(item, head, query), value_size);
      }
    }
  }
}

void PanelAttention::Bring(EntryPoint code, const HeadView& source, const Panel& panel, float* to, float fill) const {
  const Block& block = panel.block;
  const TransposeToPanelArguments arguments{source.At(block.item, block.head, block.queries.begin, panel.keys.begin),
                                            source.row_stride(),
                                            block.queries.size(),
                                            to,
                                            panel.code.product.width(),
                                            width(),
                                            fill};
  code(&arguments, 0, panel.keys.size());
}

void PanelAttention::MakeWeights(const AttentionOperands& in, const Panel& panel, MatrixArguments scoring) const {
  const Block& block = panel.block;
  const int64_t keys = panel.keys.size();
  const int64_t width = this->width();
  scoring.columns = panel.code.product.width();
  scoring.epilogue = {.result = panel.scores,
                      .result_stride = width,
                      .addend = panel.biases,
                      .addend_stride = width,
                      .scale = static_cast<float>(traits_.op.scoring.ScaleFor(scoring.depth))};
  if (in.bias && add_bias_ == nullptr && panel.biases == nullptr) {
    Bring(transpose_, in.bias, panel, panel.scores);
    scoring.epilogue.addend = panel.scores;
  }
  panel.code.product.Run(scoring, {0, keys});
  if (const SoftCapArguments capping{panel.scores, traits_.op.scoring.soft_cap}; soft_cap_ != nullptr) {
    soft_cap_(&capping, 0, keys * width);
  }
  if (in.mask && !traits_.mask_hides()) Bring(select_, in.mask, panel, panel.scores, *traits_.op.mask_fill);
  if (add_bias_ != nullptr) Bring(add_bias_, in.bias, panel, panel.scores);
  if (traits_.mask_hides()) Bring(select_, in.mask, panel, panel.scores, -INFINITY);
  if (traits_.op.scoring.has_window()) HideOutsideWindows(in, panel);
  if (in.sinks) {
    float sink = 0;
    conversion_.Widen(in.sinks.At(0, 0, 0, block.head), &sink, 1);
    std::fill_n(panel.scores + keys * width, width, sink);
  }
  const SoftmaxArguments softmax{panel.scores};
  panel.code.softmax(&softmax, 0, in.sinks ? keys + 1 : keys);
}

// Two triangles, at the ends of the panel.
void PanelAttention::HideOutsideWindows(const AttentionOperands& in, const Panel& panel) const {
  const Interval queries = panel.block.queries;
  const int64_t start = in.starts.At(panel.block.item);
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    const auto [begin, end] = traits_.op.scoring.Window(start, query, panel.keys.end);
    for (const Interval hidden : {Interval{panel.keys.begin, begin}, Interval{end, panel.keys.end}}) {
      for (int64_t key = hidden.begin; key < hidden.end; ++key) {
        panel.scores[(key - panel.keys.begin) * width() + query - queries.begin] = -INFINITY;
      }
    }
  }
}

}  // namespace upflow::cpu
