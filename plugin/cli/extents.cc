#include "plugin/cli/extents.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "plugin/cli/json.h"
#include "plugin/cli/refuse.h"

namespace upflow::cli {
namespace {

constexpr int64_t kLargestExtent = int64_t{1} << 20;
// Strides make sides jump, so this many values are tried one by one. It is the largest stride of most vision models.
constexpr int64_t kNearby = 64;
constexpr int kMostRounds = 16;

std::optional<int64_t> ParseCount(std::string_view text) {
  int64_t number = -1;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc() || end != text.data() + text.size() || number < 0) return std::nullopt;
  return number;
}

}  // namespace

std::string AxisName(const uf_port_info& port, size_t axis) {
  const std::string name = std::cmp_less(axis, port.declared_rank) ? port.declared_dim_names[axis] : "";
  // Exporters give these to extents that have nothing to do with each other.
  const bool is_anonymous = name.empty() || name == "?" || name == "None" || name == "-1";
  return is_anonymous ? fmt::format("{}[{}]", port.name, axis) : name;
}

ExtentSolver::ExtentSolver(const Ports& ports, const Shapes& given, const std::vector<Assignment>& dims) {
  for (size_t i = 0; i < ports.size(); ++i) AddInput(ports[i], given[i]);
  AddSpelledRelations();
  for (const Assignment& dim : dims) Fix(dim, ports);
}

size_t ExtentSolver::Named(const std::string& name) {
  const auto [entry, is_new] = by_name_.try_emplace(name, variables_.size());
  if (is_new) variables_.emplace_back();
  return entry->second;
}

// An axis that is known keeps a variable of its own, since extents with one name may differ.
void ExtentSolver::AddInput(const uf_port_info& port, const std::optional<uf::Dims>& given) {
  std::optional<std::vector<size_t>>& axes = axes_.emplace_back();
  if (!given && port.rank < 0) return;
  axes.emplace();
  const uf::Dims dims = given ? *given : uf::Dims(port.dims, port.dims + port.rank);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const size_t named = Named(AxisName(port, axis));
    ++variables_[named].uses;
    variables_[named].is_batch |= axis == 0 && dims.size() > 1;
    axes->push_back(dims[axis] < 0 ? named : variables_.size());
    if (dims[axis] < 0) continue;
    if (!variables_[named].fixed) variables_[named].fixed = dims[axis];
    variables_.push_back({.fixed = dims[axis]});
  }
}

void ExtentSolver::AddSpelledRelations() {
  for (const auto& [name, variable] : std::map(by_name_)) {
    if (!Formula::Parse(name, [](std::string_view) { return size_t{0}; })) continue;
    const auto lookup = [&](std::string_view word) { return Named(std::string(word)); };
    relations_.push_back({Formula::Variable(variable), *Formula::Parse(name, lookup)});
  }
}

void ExtentSolver::Fix(const Assignment& dim, const Ports& ports) {
  const std::optional<int64_t> extent = ParseCount(dim.value);
  if (!extent) Refuse("--dim {}={}: expected a whole number", dim.name, dim.value);
  std::string open;
  std::optional<int64_t> always;
  bool varies = false;
  for (const uf_port_info& port : ports) {
    for (int64_t axis = 0; axis < port.rank; ++axis) {
      const std::string name = AxisName(port, axis), quoted = fmt::format(" \"{}\"", name);
      if (port.dims[axis] < 0 && open.find(quoted) == std::string::npos) open += quoted;
      if (name == dim.name && port.dims[axis] >= 0) always = port.dims[axis];
      varies |= name == dim.name && port.dims[axis] < 0;
    }
  }
  if (!by_name_.contains(dim.name)) {
    Refuse("no input has an extent \"{}\"; {}", dim.name, open.empty() ? "none varies" : "those that vary are" + open);
  }
  if (always && !varies && always != extent) Refuse("the model needs \"{}\" to be {}", dim.name, *always);
  variables_[by_name_.at(dim.name)].fixed = extent;
}

void ExtentSolver::AddRelations(std::string_view json, const std::function<bool(const std::string&)>& is_true) {
  const Formula::Lookup axis_of = [&](std::string_view symbol) -> std::optional<size_t> {
    const size_t number = ParseCount(symbol.substr(1)).value(), axis = number % UF_MAX_RANK;
    const std::optional<std::vector<size_t>>& axes = axes_.at(number / UF_MAX_RANK);
    return axes && axis < axes->size() ? std::optional((*axes)[axis]) : std::nullopt;
  };
  std::vector<Relation> suggested;
  for (const Json& relation : Json::parse(json)) {
    bool applies = true;
    for (const Json& condition : relation.at("when")) {
      applies &= is_true(Text(condition, "input")) == condition.at("is").get<bool>();
    }
    const std::optional<Formula> left = Formula::Parse(Text(relation, "left"), axis_of);
    const std::optional<Formula> right = Formula::Parse(Text(relation, "right"), axis_of);
    if (applies && left && right) suggested.push_back({*left, *right});
  }
  relations_.insert(relations_.begin(), suggested.begin(), suggested.end());
}

// Raises one variable until the sides are equal, and says whether they are. If not, its value means nothing.
bool ExtentSolver::Balance(const Relation& relation, size_t variable, Values& values) {
  int64_t& value = values[variable];
  if (value > kLargestExtent) return false;
  const auto gap_at = [&](int64_t extent) {
    value = extent;
    return relation.Gap(values);
  };
  int64_t low = value;
  const int64_t far = low + kNearby;
  while (low < far && gap_at(low + 1) != 0) ++low;
  if (low == far) {
    const double gap = gap_at(low);
    for (int64_t high = kLargestExtent; low + 1 < high;) {
      const int64_t middle = (low + high) / 2;
      (gap_at(middle) * gap > 0 ? low : high) = middle;
    }
  }
  if (gap_at(low + 1) != 0) return false;
  // Of the extents that a stride makes alike, people use the last: 3000 and not 2999.
  const double side = relation.left.Evaluate(values);
  int64_t last = low + 1;
  while (last <= low + kNearby && gap_at(last + 1) == 0 && relation.left.Evaluate(values) == side) ++last;
  value = last <= low + kNearby ? last : low + 1;
  return true;
}

// The extent that most inputs share takes up the difference: a decoder's past, and not its new tokens.
bool ExtentSolver::Repair(const Relation& relation, Values& values) const {
  std::vector<size_t> candidates = relation.left.Variables();
  for (const size_t variable : relation.right.Variables()) candidates.push_back(variable);
  std::ranges::sort(candidates, std::greater(), [&](size_t variable) {
    return std::tuple(!variables_[variable].is_batch, variables_[variable].uses, variable);
  });
  candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());
  for (const size_t variable : candidates) {
    const int64_t before = values[variable];
    if (!variables_[variable].fixed && Balance(relation, variable, values)) return true;
    values[variable] = before;
  }
  return false;
}

bool ExtentSolver::Settle(const std::vector<const Relation*>& relations, Values& values) const {
  for (int round = 0; round < kMostRounds; ++round) {
    bool is_settled = true;
    for (const Relation* relation : relations) {
      if (relation->Gap(values) == 0) continue;
      if (!Repair(*relation, values)) return false;
      is_settled = false;
    }
    if (is_settled) return true;
  }
  return false;
}

Shapes ExtentSolver::Solve(int64_t least) const {
  Values values;
  for (const Variable& variable : variables_) {
    const int64_t start = variable.is_batch ? 1 : least;
    values.push_back(variable.fixed.value_or(variable.uses == 0 ? 0 : start));
  }
  std::vector<const Relation*> kept;
  for (const Relation& relation : relations_) {
    kept.push_back(&relation);
    if (relation.Gap(values) == 0) continue;
    if (Values trial = values; Settle(kept, trial)) {
      values = std::move(trial);
    } else {
      kept.pop_back();
    }
  }
  Shapes shapes(axes_.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!axes_[i]) continue;
    shapes[i].emplace();
    for (const size_t variable : *axes_[i]) shapes[i]->push_back(values[variable]);
  }
  return shapes;
}

}  // namespace upflow::cli
