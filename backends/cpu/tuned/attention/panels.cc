#include "backends/cpu/tuned/attention/panels.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/tuned/wide_copies.h"

namespace upflow::cpu {
namespace {

constexpr int kWideVectors = 2;

}  // namespace

PanelAttention::Code::Code(Codegen& codegen, int vectors, ZeroWeights zeroes)
    : product(codegen, vectors, Activation::kClamp), softmax(codegen.Code(PanelSoftmaxCode{vectors, zeroes})) {}

PanelAttention::PanelAttention(Codegen& codegen, const AttentionTraits& traits)
    : traits_(traits),
      conversion_(codegen, traits.dtype),
      wide_(codegen, kWideVectors, traits.zeroes()),
      narrow_(codegen, 1, traits.zeroes()),
      values_(codegen, kWideVectors, Activation::kClamp, Product::Rows::kMany, FloatScalarOf(traits.dtype)),
      transpose_(codegen.Code(TransposeToPanelCode{FloatScalarOf(traits.dtype)})) {
  using enum TransposeToPanelCode::Mode;
  if (traits.op.scoring.soft_cap > 0) soft_cap_ = codegen.Code(SoftCapCode{});
  if (traits.has_bias && (traits.op.scoring.soft_cap > 0 || (traits.has_mask && traits.op.mask_fill))) {
    add_bias_ = codegen.Code(TransposeToPanelCode{FloatScalarOf(traits.dtype), kAdd});
  }
  if (traits.has_mask) select_ = codegen.Code(TransposeToPanelCode{Scalar::kU8, kSelect});
}

PanelAttention::Scratch PanelAttention::ScratchFor(const AttentionOperands& in) const {
  const int64_t copies = conversion_.is_needed() ? 1 : 0;
  Scratch at{.scores = RoundedUp(in.query.columns(), width()) * width()};
  at.values = at.scores + RoundedUp(in.keys() + (in.sinks ? 1 : 0), width()) * width();
  at.keys = at.values + RoundedUp(values_.PackedFloats(in.keys(), in.value.columns()), kLineFloats);
  at.sums = at.keys + copies * RoundedUp(in.keys() * in.key.columns(), kLineFloats);
  at.rows = at.sums + copies * RoundedUp(width() * in.value.columns(), kLineFloats);
  at.end = at.rows + (traits_.hides_keys ? RowAttention::ScratchFloats(in, 1) : 0);
  return at;
}

void PanelAttention::Run(const AttentionOperands& in, const Block& block, const RowAttention* rows,
                         float* scratch) const {
  const auto [item, head, queries] = block;
  const Scratch at = ScratchFor(in);
  const int64_t key_size = in.key.columns();
  const int64_t value_size = in.value.columns();
  const bool converts = conversion_.is_needed();
  const Interval all = in.Window(traits_.op.scoring, item, queries);
  values_.Pack({.data = in.value.At(item, in.HeadOf(in.value, head), all.begin),
                .depth = all.size(),
                .depth_stride = in.value.row_stride(),
                .columns = value_size,
                .column_stride = 1},
               scratch + at.values);
  const int64_t key_head = in.HeadOf(in.key, head);
  for (int64_t key = 0; converts && key < all.size(); ++key) {
    conversion_.Widen(in.key.At(item, key_head, all.begin + key), scratch + at.keys + key * key_size, key_size);
  }
  const float* keys = converts ? scratch + at.keys : in.key.At<float>(item, key_head, all.begin);
  const int64_t key_stride = converts ? key_size : in.key.row_stride();

  for (int64_t first = queries.begin; first < queries.end && !kit::ShouldStop(); first += width()) {
    const Interval own = {first, std::min(first + width(), queries.end)};
    const Panel panel{.block = {item, head, own},
                      .keys = in.Window(traits_.op.scoring, item, own),
                      .code = own.size() <= narrow_.product.width() ? narrow_ : wide_,
                      .scores = scratch + at.scores};
    const int64_t panel_width = panel.code.product.width();
    const int64_t skipped = panel.keys.begin - all.begin;
    const TransposeToPanelArguments transposing{in.query.At(item, head, first), in.query.row_stride(), own.size(),
                                                scratch, panel_width};
    transpose_(&transposing, 0, key_size);
    MakeWeights(in, panel, {.a = keys + skipped * key_stride, .a_stride = key_stride, .depth = key_size, .b = scratch});

    float* sums = converts ? scratch + at.sums : in.result.At<float>(item, head, first);
    for (int64_t column = 0; column < value_size; column += width()) {
      values_.Run(
          {.a = panel.scores,
           .a_stride = 1,
           .depth = panel.keys.size(),
           .a_step = panel_width,
           .b = scratch + at.values + values_.PackedFloats(all.size(), column) + values_.PackedFloats(skipped, width()),
           .columns = std::min(width(), value_size - column),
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

void PanelAttention::MakeWeights(const AttentionOperands& in, const Panel& panel, MatrixArguments scoring) const {
  const Block& block = panel.block;
  const int64_t keys = panel.keys.size();
  const int64_t width = panel.code.product.width();
  const auto bring = [&](EntryPoint code, const HeadView& source, float fill = 0) {
    const TransposeToPanelArguments arguments{source.At(block.item, block.head, block.queries.begin, panel.keys.begin),
                                              source.row_stride(),
                                              block.queries.size(),
                                              panel.scores,
                                              width,
                                              fill};
    code(&arguments, 0, keys);
  };

  scoring.columns = width;
  scoring.epilogue = {.result = panel.scores,
                      .result_stride = width,
                      .scale = static_cast<float>(traits_.op.scoring.ScaleFor(scoring.depth))};
  if (in.bias && add_bias_ == nullptr) {
    bring(transpose_, in.bias);
    scoring.epilogue.addend = panel.scores;
    scoring.epilogue.addend_stride = width;
  }
  panel.code.product.Run(scoring, {0, keys});
  if (const SoftCapArguments capping{panel.scores, traits_.op.scoring.soft_cap}; soft_cap_ != nullptr) {
    soft_cap_(&capping, 0, keys * width);
  }
  if (in.mask && !traits_.mask_hides()) bring(select_, in.mask, *traits_.op.mask_fill);
  if (add_bias_ != nullptr) bring(add_bias_, in.bias);
  if (traits_.mask_hides()) bring(select_, in.mask, -INFINITY);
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
  const int64_t width = panel.code.product.width();
  const Interval queries = panel.block.queries;
  const int64_t start = in.starts.At(panel.block.item);
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    const auto [begin, end] = traits_.op.scoring.Window(start, query, panel.keys.end);
    for (const Interval hidden : {Interval{panel.keys.begin, begin}, Interval{end, panel.keys.end}}) {
      for (int64_t key = hidden.begin; key < hidden.end; ++key) {
        panel.scores[(key - panel.keys.begin) * width + query - queries.begin] = -INFINITY;
      }
    }
  }
}

}  // namespace upflow::cpu
