#include "scheduler/run/flow_graph.h"

#include <oneapi/tbb/flow_graph.h>

#include <deque>
#include <tuple>

#include "scheduler/os/exit_guard.h"

namespace upflow {

namespace flow = tbb::flow;
using Signal = flow::continue_msg;
using AsyncNode = flow::async_node<Signal, Signal>;

struct FlowGraph::Nodes {
  ~Nodes() { graph.wait_for_all(); }

  void Submit(TaskQueue& queue, int vertex, AsyncNode::gateway_type& gateway) {
    const auto work = [this, vertex] {
      body(vertex);
      return Ok();
    };
    const auto resume = [&gateway](const Status& /*status*/) {
      gateway.try_put({});
      gateway.release_wait();
    };
    gateway.reserve_wait();
    const Status queued = Guarded([&] {
      queue.Submit(std::make_shared<Task>(work, resume));
      return Ok();
    });
    if (!queued.ok()) resume(work());  // Without a thread for the queue, a blocked worker beats a lost run.
  }

  const uint32_t fork_depth = ForkDepth();
  std::function<void(int)> body;
  flow::graph graph;
  flow::broadcast_node<Signal> start{graph};
  std::deque<flow::continue_node<Signal>> joins;
  std::deque<AsyncNode> waits;
};

FlowGraph::FlowGraph(const std::vector<Vertex>& vertices, std::function<void(int)> body)
    : nodes_(std::make_unique<Nodes>()) {
  Nodes* nodes = nodes_.get();
  nodes->body = std::move(body);
  std::vector<flow::sender<Signal>*> ends;
  for (int index = 0; index < std::ssize(vertices); ++index) {
    TaskQueue* queue = vertices[index].queue;
    // A device gets its work before this thread settles into a long kernel graph of the host's.
    const flow::node_priority_t priority = queue != nullptr ? 1 : flow::no_priority;
    const auto run_on_host = [=](Signal) {
      if (queue == nullptr) nodes->body(index);
    };
    auto& join = nodes->joins.emplace_back(nodes->graph, run_on_host, priority);
    if (vertices[index].after.empty()) flow::make_edge(nodes->start, join);
    for (const int earlier : vertices[index].after) flow::make_edge(*ends[earlier], join);
    ends.push_back(&join);
    if (queue == nullptr) continue;
    AsyncNode& wait = nodes->waits.emplace_back(
        nodes->graph, flow::unlimited,
        [=](const Signal&, AsyncNode::gateway_type& gateway) { nodes->Submit(*queue, index, gateway); }, priority);
    flow::make_edge(join, wait);
    ends.back() = &flow::output_port<0>(wait);  // The node itself silently takes no successors.
  }
}

FlowGraph::~FlowGraph() {
  // In a forked child, TBB's locks may be held for good. During exit, TBB may be gone.
  if (nodes_->fork_depth != ForkDepth() || ExitHasBegun()) std::ignore = nodes_.release();
}

void FlowGraph::Run() {
  nodes_->start.try_put({});
  nodes_->graph.wait_for_all();
}

}  // namespace upflow
