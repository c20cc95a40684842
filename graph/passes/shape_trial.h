#pragma once

#include <optional>
#include <span>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow {

// Tells whether a graph's operators take some shapes, without holding its weights or compiling it.
class ShapeTrial {
 public:
  explicit ShapeTrial(const Graph& graph);

  // One for each input. One that is absent stays as it is declared.
  Status Check(std::span<const std::optional<Extents>> shapes) const;

 private:
  Graph graph_;
};

}  // namespace upflow
