#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/ops/op.h"
#include "scheduler/device/kernel.h"

namespace upflow {

using SlotId = int32_t;
using StepId = int32_t;
inline constexpr SlotId kNoSlot = -1;
inline constexpr StepId kNoStep = -1;

// One form of a value: in one memory and one layout.
struct Slot {
  ValueId value;
  Device* space = nullptr;  // Null for the host.
  Layout layout = Layout::kRowMajor;
  SlotId root = kNoSlot;      // Whose bytes it has: its own, unless it is a view.
  StepId producer = kNoStep;  // Of a root that is neither an input nor a constant.
  SlotId updates = kNoSlot;   // An input of its kernel, whose memory it may have.
  std::shared_ptr<Storage> constant;
};

// One value of a kernel's spec.
struct KernelOperand {
  ValueId value;
  Extents spec_dims;      // What the kernel was built for.
  SlotId slot = kNoSlot;  // Behind `data`.
  SlotId host = kNoSlot;  // Behind `host_data`.
  bool is_output = false;
  bool is_updated = false;  // Other contents of `host` are usual, and the instance may take them.
};

enum class StepKind : uint8_t {
  kInfer,  // Views and shape arithmetic, which are done once their types are known.
  kKernel,
  kCopy,  // From inputs[0] to outputs[0], between the host and `device`.
  kStructural,
};

struct Step {
  StepKind kind;
  std::string label;  // What an error calls it.
  std::vector<NodeId> nodes;
  std::vector<SlotId> inputs;  // Of a structural step, the node's, with kNoSlot for absent ones. So are the outputs.
  std::vector<SlotId> outputs;
  std::vector<SlotId> read_on_host;  // Those of `inputs` whose elements are needed before the launch.
  std::vector<StepId> after;
  Device* device = nullptr;
  bool shapes_from_launch = false;  // Only its launch tells the types of its outputs.

  KernelPtr kernel;
  std::vector<KernelOperand> operands;
  std::string recipe;
  bool has_packed_weights = false;  // Whose originals are gone.
  bool is_deferred = false;         // A structural step that is a kernel whose build waits for the run.

  int kernel_graph = -1;
  int position = -1;          // In its kernel graph.
  int needs_launched = 0;     // How many steps of its kernel graph must be launched before it can be inferred.
  bool read_at_once = false;  // A download that its own kernel graph reads.

  bool TakesUpdates() const;
};

// A stretch of a kernel graph. Between the steps whose work depends on data lie predictable ones, which need only
// their launches for as long as the types that they depend on stay the same, and their instances take their updates.
struct Segment {
  int id;  // In the plan.
  int begin;
  int end = 0;
  bool is_predictable;
  std::vector<ValueId> depends_on;
  std::vector<StepId> updated_steps;
};

// Steps that run in order on one stream of one device: one node of the flow graph.
struct KernelGraph {
  Device* space = nullptr;
  std::vector<StepId> steps;
  std::vector<int> after;
  std::vector<bool> ancestors;  // By kernel graph, for those before it.
  bool hands_over = false;      // Its successors wait for an event, so the host need not wait for it.
  std::vector<Segment> segments;

  std::span<const StepId> StepsOf(const Segment& segment) const {
    return std::span(steps).subspan(segment.begin, segment.end - segment.begin);
  }
};

struct Fallback {
  std::string node;
  std::string op;
  std::string device;
  std::string reason;
};

struct PlanInput {
  SlotId slot;
  Buffer default_value;
  bool is_read = false;             // Else only its type matters, and it may lie anywhere.
  Device* only_read_on = nullptr;   // Then an input that lies there already need not visit the host.
  bool only_gives_updates = false;  // Such as a decoder's mask. Its extents do not tell one record from another.
};

struct PlanOutput {
  SlotId on_host;
  SlotId where_computed;
};

struct Plan;

// The compile half of an If, a Loop or a Scan: the plans of its bodies, and the memories in which values cross its
// edge.
struct Bodies {
  std::vector<std::shared_ptr<const Plan>> plans;    // An If has `then_branch` first.
  std::vector<std::optional<Device*>> input_spaces;  // By input of the node; nothing if any will do.
  std::vector<Device*> output_spaces;                // By output of the node.
  std::vector<bool> results_on_device;               // By output of a body.
};

// A compiled graph. Immutable, and shared by all its runs.
struct Plan {
  std::vector<std::shared_ptr<Device>> devices;  // The chosen one comes first.
  Graph graph;                                   // Of its constants, only those that shape rules may read.
  std::vector<const OpDef*> ops;                 // By node.
  std::vector<bool> has_fixed_type;              // By value.
  std::map<NodeId, Bodies> bodies;
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<KernelGraph> kernel_graphs;
  std::vector<PlanInput> inputs;
  std::vector<PlanOutput> outputs;
  std::vector<Fallback> fallbacks;
  size_t host_alignment = 1;
  int segment_count = 0;
  bool is_predictable = false;  // All its segments are, and need no updates.
  bool may_fall_back = true;
  Device* blocks_on = nullptr;  // One of its devices that a thread may have to wait for.

  Runtime& runtime() const { return devices[0]->runtime(); }
  Memory MemoryOf(Device* space) const;
  // That of its first node, or its label.
  const std::string& NameOf(const Step& step) const {
    return step.nodes.empty() ? step.label : graph.nodes[step.nodes[0]].name;
  }
  // "Conv+Relu", or what a step without nodes does.
  std::string OpsOf(const Step& step) const;
  bool IsShapeArithmetic(SlotId root) const {
    return slots[root].producer != kNoStep && steps[slots[root].producer].kind == StepKind::kInfer;
  }
};

// Logs one warning for each operator that falls back.
void ReportFallbacks(const Plan& plan);

}  // namespace upflow
