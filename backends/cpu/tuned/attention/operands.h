#pragma once

// The tensors of attention, as its kernels see them.

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/compiler/tuned/attention_steps.h"
#include "backends/cpu/family.h"
#include "backends/cpu/tuned/product.h"
#include "graph/ops/attention/attention.h"

namespace upflow::cpu {

// A tensor seen as [items, heads, rows, columns], with a stride of zero along each axis that broadcasts.
class HeadView {
 public:
  HeadView() = default;
  HeadView(const ufb_tensor& tensor, bool heads_inner);
  // False if the node lacks the operand.
  static HeadView Of(kit::Tensors tensors, ValueId id, bool heads_inner = false) {
    return id == kNoValue ? HeadView() : HeadView(tensors[id], heads_inner);
  }
  explicit operator bool() const { return element_size_ != 0; }

  int64_t items() const { return extents_[0]; }
  int64_t heads() const { return extents_[1]; }
  int64_t rows() const { return extents_[2]; }
  int64_t columns() const { return extents_[3]; }
  int64_t head_stride() const { return strides_[1]; }
  int64_t row_stride() const { return strides_[2]; }
  int64_t row_bytes() const { return columns() * element_size_; }

  HeadView Heads(int64_t first, int64_t count) const;
  template <class T = std::byte>
  T* At(int64_t item, int64_t head, int64_t row, int64_t column = 0) const {
    const int64_t offset = first_ + item * strides_[0] + head * strides_[1] + row * strides_[2] + column * strides_[3];
    return reinterpret_cast<T*>(data_ + offset * element_size_);
  }

 private:
  std::byte* data_ = nullptr;
  int64_t first_ = 0;
  int64_t element_size_ = 0;
  std::array<int64_t, 4> extents_ = {1, 1, 1, 1};
  std::array<int64_t, 4> strides_ = {};
};

// An optional list of int32 or int64, whose elements only a launch has. One element stands for all.
class IndexList {
 public:
  IndexList() = default;
  IndexList(kit::Tensors tensors, ValueId id) : tensor_(id == kNoValue ? nullptr : &tensors[id]) {}
  explicit operator bool() const { return tensor_ != nullptr; }
  int64_t At(int64_t index, int64_t if_absent = 0) const;

 private:
  const ufb_tensor* tensor_ = nullptr;
};

// Those of upflow.Attention.
struct AttentionOperands {
  HeadView query, key, value, bias, mask, sinks, result;
  IndexList starts, lengths;

  int64_t keys() const { return value.rows(); }
  // The head of `shared`, which is the keys or the values, that serves one of the query's.
  int64_t HeadOf(const HeadView& shared, int64_t head) const { return head / (query.heads() / shared.heads()); }
  // From the first key that any of these queries sees to the last.
  Interval Window(const ops::Scoring& scoring, int64_t item, Interval queries) const;
};

// What decides the code of an attention kernel.
struct AttentionTraits {
  ops::Attention op;
  DType dtype;
  bool has_bias;
  bool has_mask;
  bool hides_keys;

  ZeroWeights zeroes() const;
  bool mask_hides() const { return has_mask && !op.mask_fill; }
};

// Moves elements between a tensor's type and the float32 in which they are computed with.
class FloatConversion {
 public:
  FloatConversion(Codegen& codegen, DType dtype);
  bool is_needed() const { return widen_ != nullptr; }
  void Widen(const void* from, float* to, int64_t count) const;
  void Narrow(const float* from, void* to, int64_t count) const;

 private:
  EntryPoint widen_ = nullptr;
  EntryPoint narrow_ = nullptr;
};

// The reason for which these families leave a node of another type.
Status RequireAtMostFloat32(const Graph& graph, const Node& node);

}  // namespace upflow::cpu
