#include "graph/passes/named_extents.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "graph/base/disjoint_sets.h"
#include "graph/ops/op.h"

namespace upflow {
namespace {

// The second pass brings the types up to date, and seldom finds more.
constexpr int kMostPasses = 4;
constexpr std::string_view kBodyNames[] = {"body", "then_branch", "else_branch"};

std::shared_ptr<const Graph> BodyOf(const Node& node, std::string_view name) {
  if (!node.attributes.Has(name) || !(node.Is("If") || node.Is("Loop") || node.Is("Scan"))) return nullptr;
  const Result<std::shared_ptr<const Graph>> body = node.attributes.Body(name);
  return body.ok() ? *body : nullptr;
}

// One axis of one input whose extent is a symbol.
struct Occurrence {
  ValueId input;
  size_t axis;
  SymbolId declared;
};

std::vector<Occurrence> OccurrencesIn(const Graph& graph) {
  std::vector<Occurrence> occurrences;
  for (const Port& input : graph.inputs) {
    const Type& type = graph.type(input.value);
    for (size_t axis = 0; type.shape && axis < type.rank(); ++axis) {
      if (const auto symbol = type[axis].AsSymbol()) occurrences.push_back({input.value, axis, *symbol});
    }
  }
  return occurrences;
}

// A union-find over the occurrences, each of which stands for a symbol.
class Separation {
 public:
  explicit Separation(Graph& graph) : graph_(graph), occurrences_(OccurrencesIn(graph)), sets_(occurrences_.size()) {
    for (const Value& value : graph.values) original_types_.push_back(value.type);
    for (const Occurrence& occurrence : occurrences_) {
      const SymbolId declared = occurrence.declared;
      const bool is_first = !by_symbol_.contains(declared);
      symbols_.push_back(is_first ? declared : *graph.NewSymbol(graph.symbol_names[declared]).AsSymbol());
      by_symbol_[symbols_.back()] = symbols_.size() - 1;
      (*graph.values[occurrence.input].type.shape)[occurrence.axis] = Dim::Symbol(symbols_.back());
      if (!is_first) ++separate_count_;
    }
  }

  // Leaves the graph with the types that follow from the sets, or with its own if they are no others or invalid.
  void Run(bool relates) {
    for (int pass = 0; pass < kMostPasses && separate_count_ > 0; ++pass) {
      const size_t before = separate_count_;
      if (!InferAll(relates).ok()) break;
      if (separate_count_ == before) return;
    }
    for (size_t value = 0; value < original_types_.size(); ++value) graph_.values[value].type = original_types_[value];
  }

 private:
  Status InferAll(bool relates) {
    const auto on_equal = [&](const Dim& a, const Dim& b) {
      if (relates) RelateIfAlike(a, b);
    };
    for (const Node& node : graph_.nodes) {
      // What a node relates holds from that node on, or a broadcast of the two would spread through all later extents.
      for (size_t before = SIZE_MAX; before != separate_count_;) {
        before = separate_count_;
        for (const ValueId input : node.inputs) {
          if (input != kNoValue) Canonicalize(graph_.values[input].type);
        }
        UF_RETURN_IF_ERROR(InferNode(graph_, node, on_equal));
        if (!relates) break;
        RelateBroadcasts(node);
        RelateOperands(node);
      }
    }
    for (const Port& input : graph_.inputs) Canonicalize(graph_.values[input.value].type);
    return Ok();
  }

  void Canonicalize(Type& type) {
    const auto representative = [&](SymbolId symbol) {
      const auto found = by_symbol_.find(symbol);
      return Dim::Symbol(found != by_symbol_.end() ? symbols_[sets_.Find(found->second)] : symbol);
    };
    for (std::optional<Shape>* dims : {&type.shape, &type.contents}) {
      for (size_t index = 0; *dims && index < (*dims)->size(); ++index) {
        if (Dim& dim = (**dims)[index]; !dim.is_static()) dim = dim.Substitute(representative);
      }
    }
  }

  Dim AsDeclared(const Dim& dim) const {
    return dim.Substitute([&](SymbolId symbol) {
      const auto found = by_symbol_.find(symbol);
      return Dim::Symbol(found != by_symbol_.end() ? occurrences_[found->second].declared : symbol);
    });
  }

  // If the two are equal as declared, this joins the symbols in which they differ.
  void RelateIfAlike(const Dim& a, const Dim& b) {
    if (a != b && AsDeclared(a) == AsDeclared(b)) Relate((a - b).Symbols());
  }

  void RelateBroadcasts(const Node& node) {
    const ValueId output = node.output(0);
    if (output == kNoValue || !graph_.type(output).shape) return;
    const Shape& result = *graph_.type(output).shape;
    // Their parameters broadcast one way, which leaves no trace in the result.
    const bool is_norm = node.Is("LayerNormalization") || node.Is("RMSNormalization");
    for (size_t from_end = 1; from_end <= result.size(); ++from_end) {
      const Dim& extent = result[result.size() - from_end];
      if (extent.is_static() || (extent.AsSymbol() && !is_norm)) continue;
      // As declared, a broadcast of equal extents is any of them.
      const Dim declared = AsDeclared(extent);
      const Dim* first = nullptr;
      for (const ValueId input : node.inputs) {
        if (input == kNoValue || !graph_.type(input).shape || graph_.type(input).rank() < from_end) continue;
        const Dim& operand = graph_.type(input)[graph_.type(input).rank() - from_end];
        if (AsDeclared(operand) != declared) continue;
        if (first == nullptr) first = &operand;
        RelateIfAlike(*first, operand);
      }
    }
  }

  // A body has one symbol for the outer extents that it takes as equal. That of a loop has them as they were loaded.
  void RelateOperands(const Node& node) {
    for (const std::string_view name : kBodyNames) {
      const std::shared_ptr<const Graph> body = BodyOf(node, name);
      if (body == nullptr) continue;
      std::map<std::vector<int64_t>, Dim> firsts;  // By the extent that the body sees, encoded.
      for (size_t index = node.Is("If") ? 1 : 0; index < node.inputs.size(); ++index) {
        const ValueId input = node.inputs[index];
        if (input == kNoValue) continue;
        const Type& seen = node.Is("If") ? body->type(body->inputs[index - 1].value) : original_types_[input];
        const Type& now = graph_.type(input);
        for (size_t axis = 0; seen.shape && now.shape && axis < std::min(now.rank(), seen.rank()); ++axis) {
          std::vector<int64_t> words;
          seen[axis].Encode(words);
          RelateIfAlike(firsts.try_emplace(std::move(words), now[axis]).first->second, now[axis]);
        }
      }
    }
  }

  // Joins those of the symbols that were declared as one.
  void Relate(const std::vector<SymbolId>& symbols) {
    std::map<SymbolId, size_t> firsts;
    for (const SymbolId symbol : symbols) {
      const auto found = by_symbol_.find(symbol);
      if (found == by_symbol_.end()) continue;
      const size_t first = firsts.try_emplace(occurrences_[found->second].declared, found->second).first->second;
      if (sets_.Join(first, found->second)) --separate_count_;
    }
  }

  Graph& graph_;
  std::vector<Type> original_types_;
  const std::vector<Occurrence> occurrences_;
  std::vector<SymbolId> symbols_;  // By occurrence.
  std::map<SymbolId, size_t> by_symbol_;
  DisjointSets sets_;
  size_t separate_count_ = 0;  // How many more sets there are than declared symbols.
};

void Separate(Graph& graph, bool relates) {
  if (!SharesInputSymbols(graph)) return;
  for (Node& node : graph.nodes) {
    for (const std::string_view name : kBodyNames) {
      const std::shared_ptr<const Graph> original = BodyOf(node, name);
      // In a loop, one symbol may also say that an extent is the same at each turn.
      if (original == nullptr || (relates && !node.Is("If"))) continue;
      Graph body = *original;
      Separate(body, relates);
      node.attributes.Set(name, std::make_shared<const Graph>(std::move(body)));
    }
  }
  Separation(graph).Run(relates);
}

}  // namespace

bool SharesInputSymbols(const Graph& graph) {
  std::set<SymbolId> seen;
  return std::ranges::any_of(OccurrencesIn(graph),
                             [&](const Occurrence& occurrence) { return !seen.insert(occurrence.declared).second; });
}

void SeparateInputSymbols(Graph& graph) { Separate(graph, /*relates=*/false); }

void SeparateUnrelatedInputSymbols(Graph& graph) { Separate(graph, /*relates=*/true); }

}  // namespace upflow
