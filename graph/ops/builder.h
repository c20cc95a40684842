#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

// A value in a Builder's graph. False for an absent operand, and for all that is made after an error.
struct Expr {
  ValueId id = kNoValue;
  explicit operator bool() const { return id != kNoValue; }
};

// Writes what one node means in other operators, at the end of a graph, and infers their types as it goes. It keeps the
// first error for Finish(), so that a decomposition reads like its formula.
class Builder {
 public:
  // Of ONNX's own operators.
  static constexpr int kOpset = 24;
  using Settings = std::vector<Attributes::Entry>;

  // `node` is not in the graph, but its inputs are. Of its outputs, only which are absent counts.
  Builder(Graph& graph, const Node& node);

  const Node& node() const { return node_; }
  bool has_input(size_t index) const { return node_.input(index) != kNoValue; }
  bool wants_output(size_t index) const { return node_.output(index) != kNoValue; }
  Expr Input(size_t index) const { return {node_.input(index)}; }
  void Output(size_t index, Expr value);
  void Fail(Status error);

  Type type(Expr x) const { return x ? graph_.type(x.id) : Type{.dtype = DType::kFloat32}; }
  DType dtype(Expr x) const { return x ? graph_.type(x.id).dtype : DType::kFloat32; }
  std::optional<Tensor> constant(Expr x) const { return x ? graph_.values[x.id].constant : std::nullopt; }
  // These two fail unless the answer is known. An extent must also be positive, and is 1 after a failure.
  int64_t RankOf(Expr x);
  int64_t FixedExtent(Expr x, int64_t axis);

  // `op` is "Relu", or has a domain, as "upflow.Dims" does.
  Expr Op(std::string_view op, const std::vector<Expr>& inputs, Settings attributes = {});
  std::vector<Expr> OpWithOutputs(std::string_view op, const std::vector<Expr>& inputs, size_t count,
                                  Settings attributes = {});
  Expr Constant(Tensor value);
  Expr Int(int64_t value);
  Expr Ints(const std::vector<int64_t>& values);
  Expr Real(double value, DType dtype = DType::kFloat32);
  // Passes on what is absent, or has that type.
  Expr Cast(Expr x, DType to);
  Expr AddIfPresent(Expr x, Expr y);
  Expr Reshape(Expr x, const std::vector<int64_t>& shape);
  Expr Transpose(Expr x, std::vector<int64_t> perm);
  Expr Slice(Expr x, int64_t axis, Expr start, Expr end);
  Expr Pick(Expr x, int64_t axis, int64_t index);
  // As a list of one, which is what Slice() and List() take.
  Expr Extent(Expr x, int64_t axis);
  Expr List(const std::vector<Expr>& parts);
  // 0, 1, ... for each position along an axis.
  Expr Positions(Expr x, int64_t axis);

  // The value that stands for each of the node's outputs. After a failure the graph is as it was.
  Result<std::vector<ValueId>> Finish();

 private:
  Graph& graph_;
  const Node& node_;
  size_t first_node_;
  size_t first_value_;
  std::vector<ValueId> outputs_;
  Status status_;
};

}  // namespace upflow::ops
