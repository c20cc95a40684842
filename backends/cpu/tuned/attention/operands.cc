#include "backends/cpu/tuned/attention/operands.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/compiler/tuned/staging.h"
#include "backends/cpu/tuned/wide_copies.h"

namespace upflow::cpu {

HeadView::HeadView(const ufb_tensor& tensor, bool heads_inner)
    : data_(static_cast<std::byte*>(tensor.data)), element_size_(SizeOf(kit::DTypeOf(tensor))) {
  int64_t stride = 1;
  for (int back = 1; back <= tensor.rank; ++back) {
    extents_[4 - back] = tensor.dims[tensor.rank - back];
    strides_[4 - back] = extents_[4 - back] == 1 ? 0 : stride;
    stride *= extents_[4 - back];
  }
  if (!heads_inner) return;
  std::swap(extents_[1], extents_[2]);
  std::swap(strides_[1], strides_[2]);
}

HeadView HeadView::Heads(int64_t first, int64_t count) const {
  HeadView part = *this;
  part.first_ += first * head_stride();
  part.extents_[1] = count;
  return part;
}

int64_t IndexList::At(int64_t index, int64_t if_absent) const {
  if (tensor_ == nullptr) return if_absent;
  return LoadInt(kit::DTypeOf(*tensor_), tensor_->data, CountOf(kit::DimsOf(*tensor_)) == 1 ? 0 : index);
}

Interval AttentionOperands::Window(const ops::Scoring& scoring, int64_t item, Interval queries) const {
  const int64_t start = starts.At(item);
  const int64_t length = lengths.At(item, keys());
  return {scoring.Window(start, queries.begin, length).begin, scoring.Window(start, queries.end - 1, length).end};
}

ZeroWeights AttentionTraits::zeroes() const {
  if (op.zeroes == ops::Attention::Zeroes::kNone) return ZeroWeights::kNone;
  return op.zeroes == ops::Attention::Zeroes::kAllNans ? ZeroWeights::kAllNans : ZeroWeights::kEmptyRows;
}

FloatConversion::FloatConversion(Codegen& codegen, DType dtype) {
  if (dtype == DType::kFloat32) return;
  widen_ = codegen.Code(CastCode{FloatScalarOf(dtype), Scalar::kF32});
  narrow_ = codegen.Code(CastCode{Scalar::kF32, FloatScalarOf(dtype)});
}

void FloatConversion::Widen(const void* from, float* to, int64_t count) const {
  if (const CastArguments arguments{from, to}; is_needed()) return widen_(&arguments, 0, count);
  std::copy_n(static_cast<const float*>(from), count, to);
}

void FloatConversion::Narrow(const float* from, void* to, int64_t count) const {
  if (const CastArguments arguments{from, to}; is_needed()) return narrow_(&arguments, 0, count);
  std::copy_n(from, count, static_cast<float*>(to));
}

Status RequireAtMostFloat32(const Graph& graph, const Node& node) {
  const DType dtype = graph.type(node.input(0)).dtype;
  return dtype != DType::kFloat64 ? Ok()
                                  : Unsupported("its type is {}, but the tuned kernel computes in float32", dtype);
}

}  // namespace upflow::cpu
