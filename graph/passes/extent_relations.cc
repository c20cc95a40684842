#include "graph/passes/extent_relations.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "graph/ops/attention/cached_attention.h"
#include "graph/ops/op.h"

namespace upflow {
namespace {

using Conditions = std::map<std::string, bool>;

constexpr std::string_view kBroadcasting[] = {"Add",  "And",         "Div", "Equal", "Greater", "GreaterOrEqual",
                                              "Less", "LessOrEqual", "Max", "Min",   "Mul",     "Or",
                                              "Pow",  "Sub",         "Sum", "Where", "Xor"};
// Their input must be at least as large as their window.
constexpr std::string_view kWindowed[] = {"AveragePool", "Conv", "ConvInteger", "MaxPool", "QuantizedConv", "STFT"};

struct Findings {
  std::vector<ExtentRelation> needed, usual;
  std::set<std::tuple<std::vector<int64_t>, Conditions>> seen;
};

// The last of the indices that a model counts out with Range, as it does to read a mask.
class LastIndices {
 public:
  explicit LastIndices(const Graph& graph) : graph_(graph) {}

  std::optional<Dim> Of(ValueId value) const {
    if (const auto found = lasts_.find(value); found != lasts_.end()) return found->second;
    if (value == kNoValue) return std::nullopt;
    const std::optional<Shape>& contents = graph_.type(value).contents;
    if (contents && contents->size() == 1) return contents->front();
    const Tensor* constant = graph_.constant(value);
    if (constant == nullptr || constant->count() != 1 || !IsInteger(constant->dtype())) return std::nullopt;
    return constant->IntAt(0);
  }

  // Of a GatherND's indices, those for each axis.
  std::vector<ValueId> ColumnsOf(ValueId indices) const {
    const auto joined = concats_.find(indices);
    return joined != concats_.end() ? joined->second->inputs : std::vector{indices};
  }

  void Follow(const OpDef& op, const Node& node) {
    const ValueId result = node.output(0);
    if (result == kNoValue || !IsInteger(graph_.type(result).dtype)) return;
    if (node.Is("Concat")) concats_[result] = &node;
    if (!node.Is("Range") && !IsCounted(node.input(0)) && !IsCounted(node.input(1))) return;
    const std::optional<Dim> a = Of(node.input(0)), b = Of(node.input(1));
    if (a && (op.Has(kView) || node.Is("Expand") || node.Is("Cast") || node.Is("Transpose"))) lasts_[result] = *a;
    if (a && b && node.Is("Add")) lasts_[result] = *a + *b;
    if (a && b && node.Is("Mul")) lasts_[result] = *a * *b;
    if (b && node.Is("Range") && Of(node.input(2)) == Dim(1)) lasts_[result] = *b - 1;
  }

  // False for a lone number, which picks one element and says nothing of the rest.
  bool IsCounted(ValueId value) const { return lasts_.contains(value); }

 private:
  const Graph& graph_;
  std::map<ValueId, Dim> lasts_;
  std::map<ValueId, const Node*> concats_;
};

// Walks one graph: the model's, or a branch within it.
class Finder {
 public:
  Finder(const Graph& graph, Conditions when, Findings& findings)
      : graph_(graph), when_(std::move(when)), findings_(findings) {}

  void RunOnModel() {
    for (size_t index = 0; index < graph_.inputs.size(); ++index) {
      const Port& input = graph_.inputs[index];
      const Type& type = graph_.type(input.value);
      input_names_[input.value] = input.name;
      for (size_t axis = 0; type.shape && axis < type.rank(); ++axis) {
        if (type[axis].is_static()) continue;
        Bind(type[axis], Dim::Symbol(static_cast<SymbolId>(index * ExtentRelation::kAxesPerInput + axis)));
      }
    }
    VisitNodes();
  }

 private:
  void RunOnBranch(const Finder& outer, const Node& node) {
    for (size_t index = 0; index < graph_.inputs.size(); ++index) {
      const ValueId value = graph_.inputs[index].value, operand = node.input(index + 1);
      if (operand == kNoValue) continue;
      if (outer.input_names_.contains(operand)) input_names_[value] = outer.input_names_.at(operand);
      for (const auto part : {&Type::shape, &Type::contents}) {
        const std::optional<Shape>& inside = graph_.type(value).*part;
        const std::optional<Shape>& outside = outer.graph_.type(operand).*part;
        for (size_t i = 0; inside && outside && i < std::min(inside->size(), outside->size()); ++i) {
          if (const std::optional<Dim> meaning = outer.InAxes((*outside)[i])) Bind((*inside)[i], *meaning);
        }
      }
    }
    VisitNodes();
  }

  // An input's extent is a symbol that gets its meaning here, or has one already.
  void Bind(const Dim& extent, const Dim& meaning) {
    if (extent.AsSymbol() && meanings_.try_emplace(*extent.AsSymbol(), meaning).second) return;
    if (const std::optional<Dim> known = InAxes(extent)) Add(*known, meaning, findings_.needed);
  }

  // Nothing if it depends on more than the extents of the model's inputs.
  std::optional<Dim> InAxes(const Dim& dim) const {
    if (!std::ranges::all_of(dim.Symbols(), [&](SymbolId symbol) { return meanings_.contains(symbol); })) return {};
    return dim.Substitute([&](SymbolId symbol) { return meanings_.at(symbol); });
  }

  void Add(const Dim& left, const Dim& right, std::vector<ExtentRelation>& relations) const {
    if ((left - right).is_static()) return;
    std::vector<int64_t> words;
    left.Encode(words);
    right.Encode(words);
    if (findings_.seen.emplace(std::move(words), when_).second) relations.push_back({left, right, when_});
  }

  void Relate(const Dim& a, const Dim& b, std::vector<ExtentRelation>& relations) const {
    if (a == b) return;
    const std::optional<Dim> left = InAxes(a), right = InAxes(b);
    if (left && right) Add(*left, *right, relations);
  }

  // An extent that is meant to be repeated is nearly always a 1 in the model itself.
  void RelateBroadcast(const std::optional<Shape>& a, const std::optional<Shape>& b) const {
    for (size_t from_end = 1; a && b && from_end <= std::min(a->size(), b->size()); ++from_end) {
      const Dim &one = (*a)[a->size() - from_end], &other = (*b)[b->size() - from_end];
      if (one != 1 && other != 1) Relate(one, other, findings_.usual);
    }
  }

  std::optional<Shape> ShapeOfInput(const Node& node, size_t index) const {
    return node.input(index) != kNoValue ? graph_.type(node.input(index)).shape : std::nullopt;
  }

  void VisitNodes() const {
    LastIndices lasts(graph_);
    const UseDef uses(graph_);
    for (const Node& node : graph_.nodes) {
      const OpDef* op = FindOp(node);
      if (node.Is("If")) VisitBranches(node);
      if (op == nullptr || node.custom_op != nullptr || op->Has(kStructural)) continue;
      AskShapeRule(*op, node);
      lasts.Follow(*op, node);
      if (node.Is("Gather") || node.Is("GatherND")) VisitGather(node, lasts);
      if (node.Is("Attention", kUpflowDomain)) VisitAttention(node);
      if (node.Is("CachedAttention", kUpflowDomain)) VisitCachedAttention(node);
      if (node.Is("TensorScatter")) VisitScatter(node, uses);
      if (std::ranges::count(kBroadcasting, node.op) != 0) {
        for (size_t index = 1; index < node.inputs.size(); ++index) {
          for (size_t earlier = index < 2 ? 0 : index - 2; earlier < index; ++earlier) {
            RelateBroadcast(ShapeOfInput(node, earlier), ShapeOfInput(node, index));
          }
        }
      } else if (std::ranges::count(kWindowed, node.op) != 0) {
        for (const Dim& extent : graph_.type(node.outputs[0]).shape.value_or(Shape())) {
          if (!extent.AsSymbol()) Relate(Min(extent, 1), 1, findings_.needed);
        }
      }
    }
  }

  // A rule that fails for want of a weight, which a plan has released, only tells less.
  void AskShapeRule(const OpDef& op, const Node& node) const {
    std::vector<Operand> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) {
      operands.push_back({.type = id == kNoValue ? nullptr : &graph_.type(id), .value = graph_.constant(id)});
    }
    auto unused = static_cast<SymbolId>(graph_.symbol_names.size());
    std::ignore = Infer(op, {node, operands, [&] { return Dim::Symbol(unused++); },
                             [&](const Dim& a, const Dim& b) { Relate(a, b, findings_.needed); }});
  }

  void VisitBranches(const Node& node) const {
    const auto condition = input_names_.find(node.input(0));
    if (condition == input_names_.end()) return;
    for (const bool is_then : {true, false}) {
      const Result<std::shared_ptr<const Graph>> body = node.attributes.Body(is_then ? "then_branch" : "else_branch");
      Conditions when = when_;
      if (!body.ok() || when.try_emplace(condition->second, is_then).first->second != is_then) continue;
      Finder(**body, std::move(when), findings_).RunOnBranch(*this, node);
    }
  }

  // Indices that are counted out are meant to reach the end of an axis that varies.
  void VisitGather(const Node& node, const LastIndices& lasts) const {
    const std::optional<Shape> data = ShapeOfInput(node, 0);
    const bool is_nd = node.Is("GatherND");
    const Result<int64_t> first = node.attributes.Int(is_nd ? "batch_dims" : "axis", 0);
    if (!data || !first.ok()) return;
    auto axis = static_cast<size_t>(*first < 0 ? *first + std::ssize(*data) : *first);
    for (const ValueId indices : is_nd ? lasts.ColumnsOf(node.input(1)) : std::vector{node.input(1)}) {
      if (axis < data->size() && !(*data)[axis].is_static() && lasts.IsCounted(indices)) {
        Relate((*data)[axis], lasts.Of(indices).value_or(0) + 1, findings_.usual);
      }
      ++axis;
    }
  }

  void VisitAttention(const Node& node) const {
    using ops::Attention;
    const Result<Attention> attention = ops::As<Attention>(node);
    const std::optional<Shape> query = ShapeOfInput(node, Attention::kQuery), key = ShapeOfInput(node, Attention::kKey);
    if (!attention.ok() || !query || !key) return;
    const Shape scores{(*query)[0], 1, (*query)[attention->query_heads_inner ? 1 : 2],
                       (*key)[attention->key_heads_inner ? 1 : 2]};
    RelateBroadcast(ShapeOfInput(node, Attention::kBias), scores);
    RelateBroadcast(ShapeOfInput(node, Attention::kMask), scores);
  }

  // A cache that grows does so by the new tokens.
  void VisitCachedAttention(const Node& node) const {
    using ops::CachedAttention;
    const std::optional<Shape> query = ShapeOfInput(node, CachedAttention::kQuery);
    const std::optional<Shape> past = ShapeOfInput(node, CachedAttention::kPastKey);
    const ValueId capacity = node.input(CachedAttention::kCapacity);
    if (!query || !past || (*past)[2].is_static() || capacity == kNoValue) return;
    for (const Dim& total : graph_.type(capacity).contents.value_or(Shape())) {
      Relate(total, (*past)[2] + (*query)[1], findings_.usual);
    }
  }

  // The same, on a device for which that operator has been decomposed.
  void VisitScatter(const Node& node, const UseDef& uses) const {
    const NodeId growth = uses.producer(node.input(0));
    if (growth == kNoNode || !graph_.nodes[growth].Is("Pad")) return;
    const std::optional<Shape> past = ShapeOfInput(graph_.nodes[growth], 0);
    const std::optional<Shape> present = ShapeOfInput(node, 0), tokens = ShapeOfInput(node, 1);
    for (size_t axis = 0; past && present && tokens && axis < past->size(); ++axis) {
      if ((*past)[axis].is_static() || (*past)[axis] == (*present)[axis]) continue;
      Relate((*present)[axis], (*past)[axis] + (*tokens)[axis], findings_.usual);
    }
  }

  const Graph& graph_;
  const Conditions when_;
  Findings& findings_;
  std::map<SymbolId, Dim> meanings_;            // Of this graph's symbols, in the axes of the model's inputs.
  std::map<ValueId, std::string> input_names_;  // Of the values that are the model's inputs.
};

}  // namespace

std::vector<ExtentRelation> FindExtentRelations(const Graph& graph) {
  Findings findings;
  Finder(graph, {}, findings).RunOnModel();
  findings.needed.insert(findings.needed.end(), findings.usual.begin(), findings.usual.end());
  return std::move(findings.needed);
}

}  // namespace upflow
