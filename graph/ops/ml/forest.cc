#include "graph/ops/ml/forest.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/ops/ml/attribute_tensor.h"
#include "graph/ops/ml/ml.h"
#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

using Ints = std::vector<int64_t>;
using Doubles = std::vector<double>;

// The trees are tables, with one attribute for each column.
Result<Doubles> Column(const Attributes& attributes, const std::string& name, size_t rows, bool is_optional = false) {
  UF_ASSIGN_OR_RETURN(Doubles column, AttributeNumbers(attributes, {name, name + "_as_tensor"}));
  if (is_optional && column.empty()) column.resize(rows);
  if (column.size() == rows) return column;
  return InvalidModel("attribute \"{}\" has {} entries, but must have {} as its neighbours do", name, column.size(),
                      rows);
}

Result<int64_t> IndexBelow(double index, double limit, std::string_view what) {
  if (index >= 0 && index < limit) return static_cast<int64_t>(index);
  return InvalidModel("{} is {}, but must be 0 to {}", what, index, limit - 1);
}

Status ReadTests(const Attributes& attributes, const std::string& thresholds_name, Forest& forest) {
  const size_t count = forest.branches.size();
  UF_ASSIGN_OR_RETURN(const Doubles features, Column(attributes, "nodes_featureids", count));
  UF_ASSIGN_OR_RETURN(const Doubles thresholds, Column(attributes, thresholds_name, count));
  UF_ASSIGN_OR_RETURN(const Doubles missing, Column(attributes, "nodes_missing_value_tracks_true", count, true));
  for (size_t index = 0; index < count; ++index) {
    Forest::Branch& branch = forest.branches[index];
    if (branch.test == Forest::Test::kLeaf) continue;
    UF_ASSIGN_OR_RETURN(branch.feature, IndexBelow(features[index], INT32_MAX, "a feature"));
    branch.threshold = thresholds[index];
    branch.true_if_missing = missing[index] != 0;
    forest.features = std::max<int64_t>(forest.features, branch.feature + 1);
  }
  return Ok();
}

Result<Forest::Test> TestNamed(std::string_view name) {
  constexpr std::string_view kNames[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                         "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  if (name == "LEAF") return Forest::Test::kLeaf;
  const auto* found = std::ranges::find(kNames, name);
  if (found != std::end(kNames)) return static_cast<Forest::Test>(found - kNames);
  return InvalidModel("a node's mode is \"{}\", but must be LEAF or one of {}", name, Joined(kNames));
}

// The older operators name each node by its tree and a number within it. A tree's first node is its root.
class NodeNames {
 public:
  static Result<NodeNames> Read(const Attributes& attributes, size_t count) {
    UF_ASSIGN_OR_RETURN(const Doubles trees, Column(attributes, "nodes_treeids", count));
    UF_ASSIGN_OR_RETURN(const Doubles numbers, Column(attributes, "nodes_nodeids", count));
    NodeNames names;
    std::vector<Entry>& entries = names.entries_;
    entries.reserve(count);
    for (size_t index = 0; index < count; ++index) {
      if (std::isunordered(trees[index], numbers[index])) return InvalidModel("a node or its tree is numbered NaN");
      entries.push_back({{trees[index], numbers[index]}, static_cast<int64_t>(index)});
    }
    if (!std::ranges::is_sorted(entries, {}, &Entry::name)) std::ranges::sort(entries, {}, &Entry::name);
    const auto twin = std::ranges::adjacent_find(entries, {}, &Entry::name);
    if (twin == entries.end()) return names;
    return InvalidModel("tree {} has two nodes numbered {}", twin->name.first, twin->name.second);
  }

  Ints Roots() const {
    Ints roots;
    for (size_t at = 0; at < entries_.size(); ++at) {
      if (at == 0 || entries_[at].name.first != entries_[at - 1].name.first) roots.push_back(entries_[at].position);
      roots.back() = std::min(roots.back(), entries_[at].position);
    }
    std::ranges::sort(roots);
    return roots;
  }

  // Exporters number a tree's nodes consecutively, so the last one found nearly always tells where the next is.
  Result<int64_t> Find(double tree, double number) {
    const Name name{tree, number};
    const auto is_at = [&](double at) { return at >= 0 && at < entries_.size() && entries_[at].name == name; };
    const double guess = last_ < entries_.size() ? last_ + number - entries_[last_].name.second : 0;
    last_ = is_at(guess) ? static_cast<size_t>(guess)
                         : std::ranges::lower_bound(entries_, name, {}, &Entry::name) - entries_.begin();
    if (is_at(last_)) return entries_[last_].position;
    return InvalidModel("tree {} has no node {}", tree, number);
  }

 private:
  using Name = std::pair<double, double>;
  struct Entry {
    Name name;
    int64_t position;
  };

  std::vector<Entry> entries_;  // By name.
  size_t last_ = 0;
};

Status ReadNumberedNodes(const Attributes& attributes, const std::string& vote_prefix, Forest& forest) {
  UF_ASSIGN_OR_RETURN(const std::vector<std::string> modes, attributes.Strings("nodes_modes"));
  UF_ASSIGN_OR_RETURN(NodeNames names, NodeNames::Read(attributes, modes.size()));
  UF_ASSIGN_OR_RETURN(const Doubles trees, Column(attributes, "nodes_treeids", modes.size()));
  UF_ASSIGN_OR_RETURN(const Doubles if_true, Column(attributes, "nodes_truenodeids", modes.size()));
  UF_ASSIGN_OR_RETURN(const Doubles if_false, Column(attributes, "nodes_falsenodeids", modes.size()));
  forest.roots = names.Roots();
  forest.branches.resize(modes.size());
  for (size_t index = 0; index < modes.size(); ++index) {
    Forest::Branch& branch = forest.branches[index];
    UF_ASSIGN_OR_RETURN(branch.test, TestNamed(modes[index]));
    if (branch.test == Forest::Test::kLeaf) continue;
    UF_ASSIGN_OR_RETURN(branch.if_true, names.Find(trees[index], if_true[index]));
    UF_ASSIGN_OR_RETURN(branch.if_false, names.Find(trees[index], if_false[index]));
  }

  UF_ASSIGN_OR_RETURN(const Ints targets, attributes.Ints(vote_prefix + "_ids"));
  UF_ASSIGN_OR_RETURN(const Doubles vote_trees, Column(attributes, vote_prefix + "_treeids", targets.size()));
  UF_ASSIGN_OR_RETURN(const Doubles vote_nodes, Column(attributes, vote_prefix + "_nodeids", targets.size()));
  UF_ASSIGN_OR_RETURN(const Doubles weights, Column(attributes, vote_prefix + "_weights", targets.size()));
  std::vector<std::pair<int64_t, size_t>> entries_by_leaf(targets.size());
  for (size_t index = 0; index < targets.size(); ++index) {
    UF_RETURN_IF_ERROR(IndexBelow(targets[index], forest.targets, "a leaf's target").status());
    UF_ASSIGN_OR_RETURN(const int64_t leaf, names.Find(vote_trees[index], vote_nodes[index]));
    entries_by_leaf[index] = {leaf, index};
  }
  if (!std::ranges::is_sorted(entries_by_leaf)) std::ranges::sort(entries_by_leaf);
  forest.votes.reserve(targets.size());
  for (const auto& [position, entry] : entries_by_leaf) {
    Forest::Branch& leaf = forest.branches[position];
    // With one target ONNX Runtime reads only a leaf's first entry, and skl2onnx relies on that: its `decision_leaf`
    // lists a leaf once for each class.
    if (forest.targets == 1 && leaf.count == 1) continue;
    if (leaf.count++ == 0) leaf.first = forest.votes.size();
    forest.votes.push_back({targets[entry], weights[entry]});
  }
  return ReadTests(attributes, "nodes_values", forest);
}

// TreeEnsemble lists inner nodes and leaves apart. Here the leaves follow the inner nodes.
Status ReadIndexedNodes(const Attributes& attributes, Forest& forest) {
  UF_ASSIGN_OR_RETURN(const Doubles modes, AttributeNumbers(attributes, {"nodes_modes"}));
  UF_ASSIGN_OR_RETURN(const Doubles members, AttributeNumbers(attributes, {"membership_values"}));
  UF_ASSIGN_OR_RETURN(const Ints targets, attributes.Ints("leaf_targetids"));
  UF_ASSIGN_OR_RETURN(const Doubles weights, Column(attributes, "leaf_weights", targets.size()));
  forest.branches.resize(modes.size());
  auto member = members.begin();
  for (size_t index = 0; index < modes.size(); ++index) {
    Forest::Branch& branch = forest.branches[index];
    UF_ASSIGN_OR_RETURN(const int64_t test,
                        IndexBelow(modes[index], static_cast<int>(Forest::Test::kLeaf), "a node's mode"));
    branch.test = static_cast<Forest::Test>(test);
    if (branch.test != Forest::Test::kMember) continue;
    // A NaN ends each set.
    const auto end = std::find_if(member, members.end(), [](double value) { return std::isnan(value); });
    branch.first = forest.members.size();
    branch.count = end - member;
    forest.members.insert(forest.members.end(), member, end);
    std::sort(forest.members.begin() + branch.first, forest.members.end());
    member = end == members.end() ? end : end + 1;
  }
  UF_RETURN_IF_ERROR(ReadTests(attributes, "nodes_splits", forest));
  for (const auto& [side, child] :
       {std::pair("true", &Forest::Branch::if_true), std::pair("false", &Forest::Branch::if_false)}) {
    UF_ASSIGN_OR_RETURN(const Doubles children, Column(attributes, fmt::format("nodes_{}nodeids", side), modes.size()));
    UF_ASSIGN_OR_RETURN(const Doubles is_leaf, Column(attributes, fmt::format("nodes_{}leafs", side), modes.size()));
    for (size_t index = 0; index < modes.size(); ++index) {
      UF_ASSIGN_OR_RETURN(
          const int64_t at,
          IndexBelow(children[index], is_leaf[index] != 0 ? targets.size() : modes.size(), "a node's child"));
      forest.branches[index].*child = at + (is_leaf[index] != 0 ? modes.size() : 0);
    }
  }
  for (size_t index = 0; index < targets.size(); ++index) {
    UF_ASSIGN_OR_RETURN(const int64_t target, IndexBelow(targets[index], forest.targets, "a leaf's target"));
    forest.branches.push_back({.first = static_cast<int32_t>(index), .count = 1});
    forest.votes.push_back({target, weights[index]});
  }
  UF_ASSIGN_OR_RETURN(forest.roots, attributes.Ints("tree_roots"));
  for (const int64_t root : forest.roots) UF_RETURN_IF_ERROR(IndexBelow(root, modes.size(), "a root").status());
  return Ok();
}

// Peels off nodes that nothing leads to, which leaves exactly the cycles and what they lead to.
Status RequireNoCycle(const std::vector<Forest::Branch>& branches) {
  Ints parents(branches.size());
  for (const Forest::Branch& branch : branches) {
    if (branch.test == Forest::Test::kLeaf) continue;
    for (const int64_t child : {branch.if_true, branch.if_false}) ++parents[child];
  }
  Ints peeled;
  for (int64_t index = 0; index < std::ssize(branches); ++index) {
    if (parents[index] == 0) peeled.push_back(index);
  }
  for (size_t next = 0; next < peeled.size(); ++next) {
    const Forest::Branch& branch = branches[peeled[next]];
    if (branch.test == Forest::Test::kLeaf) continue;
    for (const int64_t child : {branch.if_true, branch.if_false}) {
      if (--parents[child] == 0) peeled.push_back(child);
    }
  }
  return peeled.size() == branches.size() ? Ok() : InvalidModel("its nodes form a cycle, but must form trees");
}

}  // namespace

Result<int64_t> Forest::CountTargets(const Node& node) {
  if (node.op == "TreeEnsembleClassifier") {
    UF_ASSIGN_OR_RETURN(const ListSummary labels, SummariseClassLabels(node));
    return labels.count;
  }
  UF_ASSIGN_OR_RETURN(const int64_t targets, node.attributes.Int("n_targets"));
  if (targets < 1) return InvalidModel("n_targets is {}, but must be positive", targets);
  return targets;
}

Result<Forest> Forest::Read(const Node& node) {
  const Attributes& attributes = node.attributes;
  Forest forest{.targets = 0, .features = 0, .aggregate = Aggregate::kSum};
  UF_ASSIGN_OR_RETURN(forest.targets, CountTargets(node));
  const bool classifies = node.op == "TreeEnsembleClassifier";
  if (classifies) {
    UF_RETURN_IF_ERROR(ReadNumberedNodes(attributes, "class", forest));
  } else if (node.op == "TreeEnsembleRegressor") {
    AttributeReader read(node);
    const auto name = read.Choice<size_t>("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
    UF_RETURN_IF_ERROR(read.status());
    constexpr Aggregate kByName[] = {Aggregate::kSum, Aggregate::kAverage, Aggregate::kMin, Aggregate::kMax};
    forest.aggregate = kByName[name];
    UF_RETURN_IF_ERROR(ReadNumberedNodes(attributes, "target", forest));
  } else {
    UF_ASSIGN_OR_RETURN(const int64_t number, attributes.Int("aggregate_function", 1));
    UF_RETURN_IF_ERROR(IndexBelow(number, 4, "aggregate_function").status());
    forest.aggregate = static_cast<Aggregate>(number);
    UF_RETURN_IF_ERROR(ReadIndexedNodes(attributes, forest));
  }
  UF_ASSIGN_OR_RETURN(forest.base_values, AttributeNumbers(attributes, {"base_values", "base_values_as_tensor"}));
  const int64_t bases = std::ssize(forest.base_values);
  const bool is_shared_by_two_classes = classifies && bases == 1 && forest.targets == 2;
  if (bases != 0 && bases != forest.targets && !is_shared_by_two_classes) {
    return InvalidModel("it has {} base values for {} targets", bases, forest.targets);
  }
  UF_RETURN_IF_ERROR(RequireNoCycle(forest.branches));
  return forest;
}

}  // namespace upflow::ops
