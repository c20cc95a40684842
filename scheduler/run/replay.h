#pragma once

#include <map>
#include <memory>

#include "scheduler/run/frame.h"

namespace upflow {

// One block for each memory, which all records of a run share and which only grows.
struct Arenas {
  std::map<Device*, std::shared_ptr<Storage>> blocks;
  uint64_t generation = 1;  // Changes when a block moves.
};

// Gives every slot of a complete record its address. Only outputs are allocated once that has been done before.
Status PrepareReplay(Frame& frame, Arenas& arenas);

// Runs a kernel graph for shapes that repeat: launches and nothing else, or one call if the device can capture them.
Status Replay(Frame& frame, int kernel_graph);

}  // namespace upflow
