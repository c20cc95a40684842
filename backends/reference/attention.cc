#include "graph/ops/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/kit/stop.h"
#include "backends/reference/elements.h"
#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "graph/ops/axes.h"

namespace upflow::reference {
namespace {

using ops::Attention;

// An operand as [batch, head, row, column], whichever way it is stored. An extent of 1 broadcasts.
class HeadView {
 public:
  HeadView(ExtentsView dims, bool heads_inner) : dims_(4 - dims.size(), 1) {
    dims_.insert(dims_.end(), dims.begin(), dims.end());
    strides_ = ops::BroadcastStrides(dims_, dims_);
    if (!heads_inner) return;
    std::swap(dims_[1], dims_[2]);
    std::swap(strides_[1], strides_[2]);
  }

  const Extents& dims() const { return dims_; }
  int64_t At(int64_t batch, int64_t head, int64_t row, int64_t column = 0) const {
    return batch * strides_[0] + head * strides_[1] + row * strides_[2] + column * strides_[3];
  }

 private:
  Extents dims_;
  Extents strides_;
};

struct Operand : HeadView {
  Operand(const Call& call, size_t input, bool heads_inner = false)
      : HeadView(call.has_input(input) ? call.input(input).dims() : Extents(), heads_inner),
        elements(call.has_input(input) ? ToDoubles(call.input(input)) : Doubles()) {}
  Doubles elements;
};

int64_t ItemOf(const Call& call, size_t input, int64_t item, int64_t if_absent) {
  if (!call.has_input(input)) return if_absent;
  return call.input(input).IntAt(call.input(input).count() == 1 ? 0 : item);
}

void Normalise(Doubles& scores, Attention::Zeroes zeroes) {
  const bool is_empty = std::ranges::all_of(scores, [](double score) { return score == -HUGE_VAL; });
  SoftmaxInPlace(scores);
  if (zeroes == Attention::Zeroes::kAllNans || (zeroes == Attention::Zeroes::kEmptyRows && is_empty)) {
    std::ranges::replace_if(scores, [](double weight) { return std::isnan(weight); }, 0);
  }
}

Status Attend(Call& call) {
  using enum Attention::Input;
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<Attention>(call.node()));
  const Operand query(call, kQuery, op.query_heads_inner);
  const Operand key(call, kKey, op.key_heads_inner);
  const Operand value(call, kValue, op.value_heads_inner);
  const Operand bias(call, kBias);
  const Operand mask(call, kMask);
  const Operand sinks(call, kSinks);
  const int64_t heads = query.dims()[1];
  const int64_t keys = value.dims()[2];
  const Extents rows = {std::max({query.dims()[0], key.dims()[0], value.dims()[0]}), heads, query.dims()[2]};
  const Extents result_dims = {rows[0], rows[op.result_heads_inner ? 2 : 1], rows[op.result_heads_inner ? 1 : 2],
                               value.dims()[3]};
  const HeadView result_view(result_dims, op.result_heads_inner);
  const double scale = op.scoring.ScaleFor(query.dims()[3]);
  const double cap = op.scoring.soft_cap;

  Doubles result(CountOf(result_dims));
  Doubles kept_scores;
  Extents position(3);
  do {
    UF_RETURN_IF_ERROR(kit::CheckStop());
    const int64_t item = position[0];
    const int64_t head = position[1];
    const int64_t row = position[2];
    const int64_t length = ItemOf(call, kLengths, item, keys);
    UF_RETURN_IF_ERROR(ops::CheckValidLength(item, length, keys));
    const auto window = op.scoring.Window(ItemOf(call, kStarts, item, 0), row, length);
    const auto is_masked = [&](int64_t k) {
      return call.has_input(kMask) && mask.elements[mask.At(item, head, row, k)] == 0;
    };
    const auto is_hidden = [&](int64_t k) {
      return k < window.begin || k >= window.end || (is_masked(k) && !op.mask_fill);
    };
    const auto row_of = [&](const Operand& shared, int64_t k) {
      return shared.elements.data() + shared.At(item, head / (heads / shared.dims()[1]), k);
    };
    Doubles scores(keys);
    const auto reach = [&](Attention::Stage stage) {
      if (stage != op.scores_after || !call.has_output(1)) return;
      kept_scores.insert(kept_scores.end(), scores.begin(), scores.begin() + keys);
    };

    for (int64_t k = 0; k < keys; ++k) scores[k] = scale * Dot(row_of(query, row), row_of(key, k), query.dims()[3]);
    reach(Attention::Stage::kProduct);
    for (double& score : scores) score = cap > 0 ? cap * std::tanh(score / cap) : score;
    reach(Attention::Stage::kSoftCap);
    for (int64_t k = 0; k < keys; ++k) {
      if (op.mask_fill && is_masked(k)) scores[k] = *op.mask_fill;
      if (call.has_input(kBias)) scores[k] += bias.elements[bias.At(item, head, row, k)];
      if (is_hidden(k)) scores[k] = -HUGE_VAL;
    }
    reach(Attention::Stage::kMasking);
    if (call.has_input(kSinks)) scores.push_back(sinks.elements[sinks.At(0, 0, 0, head)]);
    Normalise(scores, op.zeroes);
    reach(Attention::Stage::kSoftmax);
    double* sums = result.data() + result_view.At(item, head, row);
    for (int64_t k = 0; k < keys; ++k) {
      if (!is_hidden(k)) AddScaled(scores[k], row_of(value, k), sums, value.dims()[3]);
    }
  } while (Advance(position, rows));
  call.StoreOutput(0, result);
  call.StoreOutput(1, kept_scores);
  return Ok();
}

constexpr KernelDef kKernels[] = {{"Attention", Attend, kUpflowDomain}};

}  // namespace

std::span<const KernelDef> AttentionKernels() { return kKernels; }

}  // namespace upflow::reference
