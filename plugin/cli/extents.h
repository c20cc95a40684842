#pragma once

// Chooses the extents that a model leaves open, so that they agree with each other.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plugin/cli/commands.h"
#include "plugin/cli/formula.h"
#include "plugin/cli/values.h"

namespace upflow::cli {

// By input. Nothing for one whose shape is not known.
using Shapes = std::vector<std::optional<uf::Dims>>;

// Its declared name, else one such as "image[2]".
std::string AxisName(const uf_port_info& port, size_t axis);

// Axes with one name are one variable. Variables start small and only grow, until the relations hold: those that the
// operators suggest, then those that names such as "past + 1" spell. One that contradicts those before it is dropped.
class ExtentSolver {
 public:
  // `dims` are the user's NAME=N.
  ExtentSolver(const Ports& ports, const Shapes& given, const std::vector<Assignment>& dims);

  // From uf_model_extent_relations(). `is_true` tells of a boolean input.
  void AddRelations(std::string_view json, const std::function<bool(const std::string& input)>& is_true);
  // Free extents start at `least`, and a batch at 1.
  Shapes Solve(int64_t least) const;

 private:
  using Values = std::vector<int64_t>;
  struct Variable {
    std::optional<int64_t> fixed;
    size_t uses = 0;  // As an axis. A name may also occur only within others.
    bool is_batch = false;
  };
  struct Relation {
    Formula left, right;

    double Gap(const Values& values) const { return left.Evaluate(values) - right.Evaluate(values); }
  };

  size_t Named(const std::string& name);
  void AddInput(const uf_port_info& port, const std::optional<uf::Dims>& given);
  void AddSpelledRelations();
  void Fix(const Assignment& dim, const Ports& ports);
  static bool Balance(const Relation& relation, size_t variable, Values& values);
  bool Repair(const Relation& relation, Values& values) const;
  bool Settle(const std::vector<const Relation*>& relations, Values& values) const;

  std::vector<Variable> variables_;
  std::map<std::string, size_t> by_name_;
  std::vector<std::optional<std::vector<size_t>>> axes_;  // The variables of each input.
  std::vector<Relation> relations_;
};

}  // namespace upflow::cli
