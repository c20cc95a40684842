#include "graph/ops/attention.h"

#include <cmath>
#include <utility>

#include "backends/reference/elements.h"
#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "graph/ops/axes.h"

namespace upflow::reference {
namespace {

// The extents and strides of an operand as [batch, head, row, column], whichever way it is stored.
struct HeadView {
  Extents dims;
  Extents strides;

  HeadView(const Tensor& tensor, bool heads_inner) : dims(tensor.dims()), strides(ops::BroadcastStrides(dims, dims)) {
    if (!heads_inner) return;
    std::swap(dims[1], dims[2]);
    std::swap(strides[1], strides[2]);
  }
  int64_t Row(int64_t batch, int64_t head, int64_t row) const {
    return batch * strides[0] + head * strides[1] + row * strides[2];
  }
};

Status Attend(Call& call) {
  UF_ASSIGN_OR_RETURN(const auto op, ops::ScaledDotProductAttention::Parse(call.attributes()));
  const HeadView query_view(call.input(0), op.query_heads_inner);
  const HeadView key_view(call.input(1), op.key_heads_inner);
  const HeadView value_view(call.input(2), op.value_heads_inner);
  const HeadView result_view(call.output(0), op.result_heads_inner);
  const Doubles query = ToDoubles(call.input(0));
  const Doubles key = ToDoubles(call.input(1));
  const Doubles value = ToDoubles(call.input(2));
  const int64_t keys = key_view.dims[2];
  const Extents score_dims = {result_view.dims[0], result_view.dims[1], result_view.dims[2], keys};

  Doubles scores = call.has_input(3) ? ToDoubles(call.input(3), score_dims) : Doubles(CountOf(score_dims));
  Doubles result(call.output(0).count());
  double* weights = scores.data();
  Extents position(3);
  do {
    const int64_t batch = position[0];
    const int64_t head = position[1];
    const double* query_row = query.data() + query_view.Row(batch, head, position[2]);
    double* result_row = result.data() + result_view.Row(batch, head, position[2]);
    for (int64_t k = 0; k < keys; ++k) {
      weights[k] += op.scale * Dot(query_row, key.data() + key_view.Row(batch, head, k), query_view.dims[3]);
    }
    SoftmaxInPlace({weights, static_cast<size_t>(keys)});
    for (int64_t k = 0; k < keys; ++k) {
      const double weight = op.nan_to_zero && std::isnan(weights[k]) ? 0 : weights[k];
      AddScaled(weight, value.data() + value_view.Row(batch, head, k), result_row, value_view.dims[3]);
    }
    weights += keys;
  } while (Advance(position, ExtentsView(score_dims).first(3)));
  call.StoreOutput(0, result);
  return Ok();
}

constexpr KernelDef kKernels[] = {{"ScaledDotProductAttention", Attend, kUpflowDomain}};

}  // namespace

std::span<const KernelDef> ScaledDotProductAttentionKernels() { return kKernels; }

}  // namespace upflow::reference
