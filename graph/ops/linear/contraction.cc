// The order in which an Einsum is contracted.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>
#include <utility>

#include "graph/ops/linear/einsum.h"

namespace upflow::ops {
namespace {

using Labels = Equation::Labels;

// Up to this many operands, every order is tried. With more, the next product is the cheapest among the first kWindow.
constexpr size_t kMostForSearch = 5;
constexpr size_t kWindow = 16;

bool Has(const Labels& labels, size_t label) { return std::ranges::find(labels, label) != labels.end(); }

// The operands that have yet to be multiplied.
class Pending {
 public:
  struct Term {
    size_t id;
    Labels labels;
  };
  struct Choice {
    double cost = 0;
    size_t left = 0;
    size_t right = 1;
  };

  Pending(const Equation& equation, std::span<const int64_t> extents) : extents_(extents), uses_(equation.label_count) {
    for (const size_t label : equation.result) ++uses_[label];
    for (const Labels& labels : equation.operands) {
      terms_.push_back({terms_.size(), labels});
      for (const size_t label : Union(labels, {})) ++uses_[label];
    }
  }

  const std::vector<Term>& terms() const { return terms_; }

  // Replaces one term by what the others and the result need of it.
  const Term& Reduce(size_t at, size_t id) {
    Labels kept = Union(terms_[at].labels, {});
    std::erase_if(kept, [&](size_t label) { return uses_[label] == 1; });
    if (kept != terms_[at].labels) terms_[at] = {id, std::move(kept)};
    return terms_[at];
  }

  // Replaces two terms by their product, whose axes are in the order that a batched MatMul gives them.
  const Term& Multiply(const Choice& choice, size_t id) {
    const Labels& left = terms_[choice.left].labels;
    const Labels& right = terms_[choice.right].labels;
    Labels shared = left;
    std::erase_if(shared, [&](size_t label) { return !Has(right, label); });
    for (const size_t label : shared) --uses_[label];
    Labels kept = Union(shared, Union(left, right));
    std::erase_if(kept, [&](size_t label) { return uses_[label] == 1; });
    terms_.erase(terms_.begin() + choice.right);
    return terms_[choice.left] = {id, std::move(kept)};
  }

  Choice Cheapest() const {
    if (terms_.size() < 2) return {};
    Choice best{.cost = HUGE_VAL};
    for (size_t right = 1; right < std::min(terms_.size(), kWindow); ++right) {
      for (size_t left = 0; left < right; ++left) {
        Choice choice{.left = left, .right = right};
        const Labels all = Union(terms_[left].labels, terms_[right].labels);
        choice.cost = Count(all);
        if (terms_.size() <= kMostForSearch) {
          Pending rest = *this;
          rest.Multiply(choice, 0);
          choice.cost += rest.Cheapest().cost;
        } else if (all.size() == terms_[left].labels.size() + terms_[right].labels.size()) {
          choice.cost *= choice.cost;  // An outer product is cheap now, and dear later.
        }
        if (choice.cost < best.cost) best = choice;
      }
    }
    return best;
  }

 private:
  static Labels Union(const Labels& first, const Labels& second) {
    Labels all;
    for (const Labels* labels : {&first, &second}) {
      for (const size_t label : *labels) {
        if (!Has(all, label)) all.push_back(label);
      }
    }
    return all;
  }

  double Count(const Labels& labels) const {
    return std::accumulate(labels.begin(), labels.end(), 1.0,
                           [&](double count, size_t label) { return count * extents_[label]; });
  }

  std::span<const int64_t> extents_;
  std::vector<Term> terms_;
  std::vector<size_t> uses_;  // For each label, how many of the terms and the result have it.
};

}  // namespace

bool Equation::IsOneStep() const {
  return operands.size() <= 2 && PlanContraction(*this, Extents(label_count, 1)).size() == 1;
}

std::optional<std::string> Equation::Spelled() const {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  if (label_count > kLetters.size()) return std::nullopt;
  std::string text;
  for (const Labels& labels : operands) {
    for (const size_t label : labels) text += kLetters[label];
    text += &labels == &operands.back() ? "->" : ",";
  }
  for (const size_t label : result) text += kLetters[label];
  return text;
}

std::vector<Contraction> PlanContraction(const Equation& equation, std::span<const int64_t> extents) {
  const size_t count = equation.operands.size();
  if (count == 1) return {{.inputs = {0}, .equation = equation}};
  std::vector<Contraction> steps;
  Pending pending(equation, extents);
  for (size_t input = 0; input < count; ++input) {
    const Pending::Term& reduced = pending.Reduce(input, count + steps.size());
    if (reduced.id != input)
      steps.push_back({{input}, {{equation.operands[input]}, reduced.labels, equation.label_count}});
  }
  while (pending.terms().size() > 1) {
    const Pending::Choice choice = pending.Cheapest();
    const Pending::Term left = pending.terms()[choice.left];
    const Pending::Term right = pending.terms()[choice.right];
    const Pending::Term& product = pending.Multiply(choice, count + steps.size());
    steps.push_back({{left.id, right.id}, {{left.labels, right.labels}, product.labels, equation.label_count}});
  }
  steps.back().equation.result = equation.result;
  return steps;
}

}  // namespace upflow::ops
