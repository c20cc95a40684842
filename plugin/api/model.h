#pragma once

#include <string>
#include <vector>

#include "plugin/api/handles.h"
#include "plugin/api/ports.h"
#include "scheduler/run/executable.h"

struct uf_model {
  std::shared_ptr<upflow::Runtime> runtime;
  std::shared_ptr<const upflow::Executable> executable;
  std::shared_ptr<const upflow::BuildStats> stats;
  std::string name;  // What errors call it.
  std::vector<upflow::api::PortInfo> inputs;
  std::vector<upflow::api::PortInfo> outputs;
};
