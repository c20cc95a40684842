#pragma once

#include <cstddef>

#include "graph/ops/definition.h"

namespace upflow::ops {

// ReduceSum and its kin.
struct Reduce {
  bool keep_dims;
  bool no_axes_means_none;  // Each element is then reduced alone, so that ReduceSumSquare still squares it.

  static Result<Reduce> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  // Ascending. `listed` is the value of input 1, if the node has it.
  Result<Extents> AxesOf(size_t rank, const Extents& listed) const;
};

// ArgMax and ArgMin.
struct ArgReduce {
  Axis axis;
  bool keep_dims;
  bool select_last_index;

  static Result<ArgReduce> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

// Softmax, LogSoftmax and Hardmax.
struct Softmax {
  Axis axis;

  static Result<Softmax> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

// The results are in order. Of equal elements, the earlier comes first.
struct TopK {
  Axis axis;
  bool largest;

  static Result<TopK> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

// CumSum and CumProd, along the axis that input 1 names.
struct Cumulative {
  bool exclusive;
  bool reverse;

  static Result<Cumulative> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

}  // namespace upflow::ops
