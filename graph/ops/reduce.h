#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

// ReduceSum and its kin.
struct Reduce {
  // Ascending. Empty only for rank 0 or with noop_with_empty_axes: each element is then reduced alone, so that
  // ReduceSumSquare still squares it.
  std::vector<int64_t> axes;
  bool keep_dims;

  // `axes` is the value of input 1, or null if the node has none.
  static Result<Reduce> Parse(const Node& node, size_t rank, const Tensor* axes);
  bool Reduces(size_t axis) const;
};

// ArgMax and ArgMin.
struct ArgReduce {
  size_t axis;
  bool keep_dims;
  bool select_last_index;

  static Result<ArgReduce> Parse(const Attributes& attributes, size_t rank);
};

// Softmax, LogSoftmax and Hardmax treat the axes from `begin` up to `end` as one. Before opset 13 those reach to the
// last axis.
struct Softmax {
  size_t begin;
  size_t end;

  static Result<Softmax> Parse(const Node& node, size_t rank);
};

// Of equal elements, the earlier comes first.
struct TopK {
  size_t axis;
  bool largest;

  static Result<TopK> Parse(const Attributes& attributes, size_t rank);
};

}  // namespace upflow::ops
