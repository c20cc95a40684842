#include "graph/passes/simplify.h"

#include <algorithm>

#include "graph/passes/branches.h"
#include "graph/passes/dead_code.h"
#include "graph/passes/raise.h"
#include "graph/passes/rewriter.h"
#include "graph/passes/rules.h"
#include "graph/passes/symbols.h"

namespace upflow {
namespace {

using passes::Rewriter;
using passes::Rule;

// Real models settle in three or four. The limit keeps the time linear for any other.
constexpr int kMostSweeps = 8;

std::vector<Rule> AllRules() {
  std::vector<Rule> all;
  for (const auto family :
       {passes::IdentityRules, passes::ViewRules, passes::ExpandRules, passes::MatMulRules, passes::ConvRules,
        passes::NormRules, passes::GeluRules, passes::AttentionRules, passes::DecoderRules, passes::EinsumRules,
        passes::HeadRules, passes::PhaseRules, passes::PointwiseRules}) {
    std::ranges::copy(family(), std::back_inserter(all));
  }
  return all;
}

class Simplifier {
 public:
  Simplifier(const Graph& model, const Evaluator& evaluate) : folder_(model, evaluate) {}

  Status Run(Graph& graph, bool may_unify_inputs) {
    passes::MoveBytesNotFloats(graph);
    passes::RaiseQuantizedGroups(graph);
    UF_RETURN_IF_ERROR(Sweep(graph, may_unify_inputs, /*declined=*/{}));
    passes::RaiseResidualNorms(graph);
    passes::RemoveDeadCode(graph);
    for (Node& node : graph.nodes) SimplifyBodies(node);
    return Ok();
  }

  Status Sweep(Graph& graph, bool may_unify_inputs, std::span<const OpDef* const> declined) {
    passes::RemoveDeadCode(graph);
    for (int sweep = 1; sweep <= kMostSweeps; ++sweep) {
      const Rewriter::Options options{.defer_weight_transposes = sweep == 1, .declined = declined};
      // The last family waits until each Conv has taken in the normalisation after it.
      const auto rules = std::span(rules_).first(rules_.size() - (sweep == 1 ? passes::PointwiseRules().size() : 0));
      UF_ASSIGN_OR_RETURN(Rewriter::Outcome outcome, Rewriter::Sweep(graph, folder_, rules, options));
      // These two leave types for the next sweep to infer.
      if (sweep < kMostSweeps) {
        outcome.changed |= may_unify_inputs && passes::UnifyInputSymbols(graph, outcome.equations);
        outcome.changed |= passes::InlineDecidedBranches(graph);
      }
      passes::RemoveDeadCode(graph);
      if (!outcome.changed && !options.defer_weight_transposes) break;
    }
    return Ok();
  }

 private:
  void SimplifyBodies(Node& node) {
    for (const std::string_view name : {"body", "then_branch", "else_branch"}) {
      if (!node.attributes.Has(name)) continue;
      const Result<std::shared_ptr<const Graph>> original = node.attributes.Body(name);
      if (!original.ok()) continue;
      Graph body = **original;
      // The types of a loop's inputs also describe its results, which no turn reads.
      const bool may_unify_inputs = node.Is("If");
      // A body that turns out to be invalid stays as it is: that is only an error for a run that reaches it.
      if (Run(body, may_unify_inputs).ok()) node.attributes.Set(name, std::make_shared<const Graph>(std::move(body)));
    }
  }

  passes::Folder folder_;
  const std::vector<Rule> rules_ = AllRules();
};

}  // namespace

Status Simplify(Graph& graph, const Evaluator& evaluate) {
  return Simplifier(graph, evaluate).Run(graph, /*may_unify_inputs=*/true);
}

Status SimplifyPieces(Graph& graph, const Evaluator& evaluate, std::span<const OpDef* const> declined) {
  return Simplifier(graph, evaluate).Sweep(graph, /*may_unify_inputs=*/false, declined);
}

}  // namespace upflow
