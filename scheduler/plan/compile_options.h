#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/passes/simplify.h"
#include "scheduler/build/parallel_build.h"

namespace upflow {

struct CompileOptions {
  struct Rule {
    std::string node_prefix;
    std::shared_ptr<Device> device;
  };

  std::shared_ptr<Device> device;
  std::vector<Rule> rules;  // The first match overrides `device`.
  bool may_fall_back = true;
  bool may_fall_back_at_load = true;  // Else only a kernel that is refused at the shapes of a run may.
  bool may_fuse = true;
  bool may_defer = true;  // Whether a kernel's build may wait for the run.
  Evaluator evaluate;     // If set, decomposed operators are simplified.
  std::shared_ptr<BuildStats> stats = std::make_shared<BuildStats>();
  OnProgress on_progress;
  std::shared_ptr<KernelBundle> bundle;

  const std::shared_ptr<Device>& DeviceFor(const Node& node) const {
    for (const Rule& rule : rules) {
      if (node.name.starts_with(rule.node_prefix)) return rule.device;
    }
    return device;
  }
};

}  // namespace upflow
