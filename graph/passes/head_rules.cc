// Removes the copies that exporters make on the way into the heads of attention.

#include <algorithm>
#include <cstring>

#include "graph/ops/movement/indexing.h"
#include "graph/ops/movement/slice.h"
#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

// What lies at one index along an axis, without that axis.
struct Part {
  ValueId whole;
  size_t axis;
  int64_t index;
};

std::optional<Part> MatchPart(const Rewriter& graph, const Node& node) {
  if (node.Is("Gather")) {
    const std::optional<Tensor> index = graph.Constant(node.inputs[1]);
    const int rank = graph.rank(node.inputs[0]);
    if (!index || index->rank() != 0 || rank < 1) return std::nullopt;
    return Part{node.inputs[0], ops::As<ops::Gather>(node).axis.In(rank), index->IntAt(0)};
  }
  const Node* cut = graph.Writer(node.inputs[0]);
  if (cut == nullptr || !(cut->Is("Slice") || cut->Is("Split")) || graph.rank(cut->inputs[0]) < 1) return std::nullopt;
  const Shape whole = *graph.shape(cut->inputs[0]);
  if (cut->Is("Split")) {
    const size_t axis = ops::As<ops::Split>(*cut).axis.In(whole.size());
    const auto is_single = [&](ValueId part) {
      return part != kNoValue && graph.rank(part) > 0 && (*graph.shape(part))[axis] == 1;
    };
    if (!std::ranges::all_of(cut->outputs, is_single)) return std::nullopt;
    return Part{cut->inputs[0], axis, std::ranges::find(cut->outputs, node.inputs[0]) - cut->outputs.begin()};
  }
  const std::optional<Tensor> start = graph.Constant(cut->input(1));
  const std::optional<Tensor> axis = graph.Constant(cut->input(3));
  if (!start || !axis || axis->count() != 1) return std::nullopt;
  return Part{cut->inputs[0], (axis->IntAt(0) + whole.size()) % whole.size(), start->IntAt(0)};
}

// `parameter` has a column for each element of [outer, parts, inner]. Gives those of one part.
ValueId EmitColumns(Rewriter& graph, const Tensor& parameter, int64_t parts, int64_t index, int64_t inner) {
  Extents dims = parameter.dims();
  dims.back() /= parts;
  const Result<Tensor> columns = Tensor::Allocate(parameter.dtype(), dims);
  if (!columns.ok()) return kNoValue;
  const size_t run = inner * SizeOf(parameter.dtype());
  for (size_t at = 0; at < columns->byte_size(); at += run) {
    std::memcpy(columns->mutable_data() + at, parameter.data() + at * parts + index * run, run);
  }
  return graph.AddConstant(*columns);
}

// One product for query, key and value is transposed and then cut apart, which are two copies. Attention reads the
// results of three products where they lie.
ValueId ProjectOnePart(Rewriter& graph, const Node& node) {
  constexpr int64_t kMostParts = 3;
  const std::optional<Part> part = MatchPart(graph, node);
  const Node* transpose = part ? graph.Producer(part->whole, "Transpose") : nullptr;
  if (transpose == nullptr || graph.uses(transpose->inputs[0]) != 1 || graph.rank(transpose->inputs[0]) < 0) {
    return kNoValue;
  }
  Permutation perm = PermutationOf(graph, *transpose);
  const int64_t axis = perm[part->axis];
  Shape shape = *graph.shape(transpose->inputs[0]);
  const Dim parts = shape[axis];
  if (!parts.is_static() || parts.value() > kMostParts || part->index < 0 || part->index >= parts.value() ||
      graph.uses(part->whole) > parts.value()) {
    return kNoValue;
  }

  ValueId product = SourceOfView(graph, transpose->inputs[0]);
  std::optional<Tensor> bias;
  if (const Node* sum = graph.Producer(product, "Add"); sum != nullptr && graph.uses(product) == 1) {
    for (const auto& [rest, term] : BothOrders(*sum)) {
      bias = graph.Constant(term);
      if (!bias) continue;
      product = rest;
      break;
    }
  }
  const Node* matmul = graph.uses(product) == 1 ? graph.Producer(product, "MatMul") : nullptr;
  const std::optional<Tensor> weights = matmul != nullptr ? graph.Constant(matmul->inputs[1]) : std::nullopt;
  const Dim inner = ProductOf(std::span(shape).subspan(axis + 1));
  if (!weights || weights->rank() != 2 || weights->count() == 0 || !inner.is_static() || inner == 0 ||
      weights->dims()[1] % (parts.value() * inner.value()) != 0 ||
      (bias && bias->dims() != Extents{weights->dims()[1]})) {
    return kNoValue;
  }

  const auto columns_of = [&](const Tensor& parameter) {
    return EmitColumns(graph, parameter, parts.value(), part->index, inner.value());
  };
  ValueId result =
      graph.Emit({.name = matmul->name, .op = "MatMul", .inputs = {matmul->inputs[0], columns_of(*weights)}});
  if (bias) result = graph.Emit("Add", {result, columns_of(*bias)});
  shape.erase(shape.begin() + axis);
  perm.erase(perm.begin() + part->axis);
  for (int64_t& source : perm) source -= source > axis ? 1 : 0;
  return graph.EmitTranspose(graph.EmitReshape(result, shape), std::move(perm));
}

// Heads that are merged with the batch meet copies of a matrix for each head, as with DeBERTa's relative positions.
// A product broadcasts them.
ValueId BroadcastTiledFactor(Rewriter& graph, const Node& node) {
  const Node* transpose = graph.Producer(node.inputs[1], "Transpose");
  const Node* tile = graph.Producer(transpose != nullptr ? transpose->inputs[0] : node.inputs[1], "Tile");
  if (tile == nullptr || graph.rank(node.inputs[0]) != 3 || graph.rank(tile->inputs[0]) != 3 ||
      graph.rank(tile->outputs[0]) != 3 ||
      (transpose != nullptr && PermutationOf(graph, *transpose) != MatrixTransposition(3))) {
    return kNoValue;
  }
  const Shape rows = *graph.shape(node.inputs[0]);
  const Shape one = *graph.shape(tile->inputs[0]);
  if (!one[0].is_static() || one[0] == 0 || graph.shape(tile->outputs[0]) != Shape{rows[0], one[1], one[2]}) {
    return kNoValue;
  }
  const ValueId heads = graph.EmitReshape(node.inputs[0], {FloorDiv(rows[0], one[0]), one[0], rows[1], rows[2]});
  const ValueId factor =
      transpose != nullptr ? graph.EmitTranspose(tile->inputs[0], MatrixTransposition(3)) : tile->inputs[0];
  return graph.EmitReshape(graph.Emit("MatMul", {heads, factor}), *graph.shape(node.outputs[0]));
}

// Window attention splits its batch into images and windows only to add a mask for each window, which hides the
// scores from RecognizeAttention(). The mask is repeated for each image instead.
ValueId AddMaskWithoutSplitting(Rewriter& graph, const Node& node) {
  const ValueId merged = node.inputs[0];
  const Node* sum = graph.Producer(SourceOfView(graph, merged), "Add");
  if (sum == nullptr || graph.rank(merged) != 4 || graph.rank(sum->outputs[0]) != 5 ||
      graph.uses(sum->outputs[0]) != 1) {
    return kNoValue;
  }
  const Shape shape = *graph.shape(merged);
  const Shape split = *graph.shape(sum->outputs[0]);
  for (const auto& [view, mask] : BothOrders(*sum)) {
    const ValueId scores = SourceOfView(graph, view);
    if (graph.shape(scores) != shape || graph.shape(view) != split || graph.rank(mask) != 5 ||
        !std::equal(split.begin() + 2, split.end(), shape.begin() + 1)) {
      continue;
    }
    const Shape own = *graph.shape(mask);
    const ValueId repeated = graph.EmitExpand(mask, {split[0], split[1], 1, 1, 1});
    Node softmax = node;
    softmax.inputs[0] = graph.Emit("Add", {scores, graph.EmitReshape(repeated, {shape[0], own[2], own[3], own[4]})});
    return graph.Emit(std::move(softmax));
  }
  return kNoValue;
}

constexpr Rule kRules[] = {
    {"Gather", ProjectOnePart},
    {"MatMul", BroadcastTiledFactor},
    {"Softmax", AddMaskWithoutSplitting},
    {"Squeeze", ProjectOnePart},
};

}  // namespace

std::span<const Rule> HeadRules() { return kRules; }

}  // namespace upflow::passes
