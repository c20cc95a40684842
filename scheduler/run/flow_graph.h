#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "scheduler/queue/task_queue.h"
#include "scheduler/queue/threads.h"

namespace upflow {

// A TBB flow graph with one node for each vertex. Join counters live in the nodes, so each run in flight has its own.
// Construct and run it inside the arena, to which it binds.
class FlowGraph {
 public:
  struct Vertex {
    std::vector<int> after;
    TaskQueue* queue = nullptr;  // For one that waits for a device: it is an async_node, whose body runs there.
  };

  // `body` must not throw.
  FlowGraph(const std::vector<Vertex>& vertices, std::function<void(int vertex)> body);
  ~FlowGraph();

  void Run();

 private:
  struct Nodes;
  std::unique_ptr<Nodes> nodes_;
};

}  // namespace upflow
