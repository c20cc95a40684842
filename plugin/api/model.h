#pragma once

#include <string>
#include <vector>

#include "plugin/api/handles.h"
#include "scheduler/run/program.h"

struct uf_model {
  // The arrays that a uf_port_info points into.
  struct Port {
    upflow::Extents dims;
    std::vector<const char*> dim_names;
  };

  std::shared_ptr<upflow::Runtime> runtime;
  std::shared_ptr<const upflow::Program> program;
  std::shared_ptr<const upflow::BuildStats> stats;
  std::string name;  // What errors call it.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};
