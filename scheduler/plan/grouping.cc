// Depth-first order lays each branch out as one stretch, and any cuts through a topological order give an acyclic flow
// graph. So grouping is choosing cuts, in time linear in the steps.

#include "scheduler/plan/grouping.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace upflow {
namespace {

// Shorter branches, such as Q, K and V or a residual shortcut, do better when each kernel has all cores and warm
// caches.
constexpr int kBranchKernels = 8;

bool IsDownload(const Plan& plan, const Step& step) {
  return step.kind == StepKind::kCopy && plan.slots[step.outputs[0]].space == nullptr;
}

Device* SpaceOf(const Step& step) { return step.device != nullptr ? step.device->space() : nullptr; }

template <class Key>
void SortStably(std::vector<StepId>& steps, const Key& key_of) {
  std::vector<std::tuple<decltype(key_of(StepId())), size_t, StepId>> keyed;
  keyed.reserve(steps.size());
  for (const StepId step : steps) keyed.emplace_back(key_of(step), keyed.size(), step);
  std::ranges::sort(keyed);
  std::ranges::transform(keyed, steps.begin(), [](const auto& entry) { return std::get<2>(entry); });
}

std::vector<StepId> DepthFirstOrder(const Plan& plan) {
  std::vector<bool> is_needed(plan.steps.size());
  for (const Step& step : plan.steps) {
    for (const StepId earlier : step.after) is_needed[earlier] = true;
  }
  std::vector<StepId> order;
  std::vector<bool> seen(plan.steps.size());
  for (StepId last = 0; last < std::ssize(plan.steps); ++last) {
    std::vector<std::pair<StepId, size_t>> path;
    if (!is_needed[last]) path.emplace_back(last, 0);
    while (!path.empty()) {
      auto& [step, next] = path.back();
      if (next == plan.steps[step].after.size()) {
        order.push_back(step);
        path.pop_back();
      } else if (const StepId earlier = plan.steps[step].after[next++]; !seen[earlier]) {
        seen[earlier] = true;
        path.emplace_back(earlier, 0);
      }
    }
  }
  // Inference and downloads stay with what they follow, or they would tie the next branch to this one.
  std::vector<int> anchor(plan.steps.size(), -1);
  for (int position = 0; position < std::ssize(order); ++position) {
    const Step& step = plan.steps[order[position]];
    int& own = anchor[order[position]];
    if (step.kind != StepKind::kInfer && !IsDownload(plan, step)) own = position;
    for (const StepId earlier : step.after) own = std::max(own, anchor[earlier]);
  }
  SortStably(order, [&](StepId id) { return anchor[id]; });
  return order;
}

void AddEdge(KernelGraph& graph, int from, const std::vector<KernelGraph>& graphs) {
  if (std::find(graph.after.begin(), graph.after.end(), from) != graph.after.end()) return;
  graph.after.push_back(from);
  graph.ancestors[from] = true;
  for (int older = 0; older < from; ++older) {
    if (graphs[from].ancestors[older]) graph.ancestors[older] = true;
  }
}

class Grouper {
 public:
  explicit Grouper(Plan& plan) : plan_(plan), order_(DepthFirstOrder(plan)), cut_before_(order_.size()) {
    position_of_.resize(order_.size());
    kernels_before_.push_back(0);
    for (int position = 0; position < std::ssize(order_); ++position) {
      position_of_[order_[position]] = position;
      const StepKind kind = At(position).kind;
      kernels_before_.push_back(kernels_before_.back() +
                                (kind == StepKind::kKernel || kind == StepKind::kStructural ? 1 : 0));
    }
  }

  void Run() {
    FindBranchPoints();
    Divide(/*choose_cuts=*/true);
    CutAtForks();
    Divide(/*choose_cuts=*/false);
  }

 private:
  Step& At(int position) const { return plan_.steps[order_[position]]; }
  int KernelsIn(int begin, int end) const { return kernels_before_[end] - kernels_before_[begin]; }

  void Divide(bool choose_cuts) {
    std::vector<KernelGraph>& graphs = plan_.kernel_graphs;
    graphs.clear();
    last_needed_.clear();
    int begin = 0;
    bool has_work = false;
    for (int position = 0; position < std::ssize(order_); ++position) {
      Step& step = At(position);
      if (choose_cuts && has_work && step.kind != StepKind::kInfer) {
        cut_before_[position] = SpaceOf(step) != graphs.back().space || StartsBranch(begin, position) ||
                                (KernelsIn(begin, position) > 0 && JoinsBranch(step));
      }
      if (position == 0 || cut_before_[position]) {
        graphs.push_back({.ancestors = std::vector<bool>(graphs.size())});
        begin = position;
        has_work = false;
      }
      if (step.kind != StepKind::kInfer) {
        graphs.back().space = SpaceOf(step);
        has_work = true;
      }
      step.kernel_graph = static_cast<int>(graphs.size() - 1);
      graphs.back().steps.push_back(order_[position]);
      for (const StepId earlier : step.after) {
        const int source = plan_.steps[earlier].kernel_graph;
        if (source == step.kernel_graph) continue;
        AddEdge(graphs.back(), source, graphs);
        int& last = last_needed_[{source, step.kernel_graph}];
        last = std::max(last, position_of_[earlier]);
      }
    }
  }

  // A branch costs a thread's wake-up, or a stream's event and replay, which only a large part of the model repays.
  int BranchKernels() const { return std::max(kBranchKernels, kernels_before_.back() / 4); }

  // Marks the positions at which enough kernels from there on are independent of enough kernels before.
  void FindBranchPoints() {
    const int enough = BranchKernels();
    const int size = static_cast<int>(order_.size());
    // The first position with at least so many kernels before it.
    const auto after_kernels = [&](int count) {
      return static_cast<int>(std::ranges::lower_bound(kernels_before_, count) - kernels_before_.begin());
    };
    // Each edge rules out the positions between its ends that are near both. These are the changes in their number.
    std::vector<int> changes(size + 1);
    for (int reader = 0; reader < size; ++reader) {
      const int near_reader = after_kernels(kernels_before_[reader] - enough + 1);
      for (const StepId earlier : At(reader).after) {
        const int past_source = position_of_[earlier] + 1;
        const int begin = std::max(past_source, near_reader);
        const int end = std::min(reader + 1, after_kernels(kernels_before_[past_source] + enough));
        if (begin >= end) continue;
        ++changes[begin];
        --changes[end];
      }
    }
    for (int position = 0, edges = 0; position < size; ++position) {
      edges += changes[position];
      is_branch_point_.push_back(edges == 0 && KernelsIn(position, size) >= enough);
    }
  }

  bool StartsBranch(int begin, int position) const {
    return is_branch_point_[position] && KernelsIn(begin, position) >= BranchKernels();
  }

  // The fewest kernels of one graph that are worth running beside another.
  int WorthOverlapping(int graph, int other) const {
    return plan_.kernel_graphs[graph].space == plan_.kernel_graphs[other].space ? BranchKernels() : 1;
  }

  // Whether the step would make the current graph wait for work that it can so far run beside.
  bool JoinsBranch(const Step& step) const {
    const int current = static_cast<int>(plan_.kernel_graphs.size() - 1);
    return std::any_of(step.after.begin(), step.after.end(), [&](StepId earlier) {
      const int source = plan_.steps[earlier].kernel_graph;
      if (source == current) return false;
      const auto needed = last_needed_.find({source, current});
      if (needed == last_needed_.end()) return !plan_.kernel_graphs[current].ancestors[source];
      return KernelsIn(needed->second + 1, position_of_[earlier] + 1) >= WorthOverlapping(source, current);
    });
  }

  // Frees a graph from waiting for the end of one whose beginning is all that it needs.
  void CutAtForks() {
    for (const auto& [edge, last] : last_needed_) {
      const int end = position_of_[plan_.kernel_graphs[edge.first].steps.back()] + 1;
      if (KernelsIn(last + 1, end) < WorthOverlapping(edge.first, edge.second)) continue;
      int cut = last + 1;
      while (At(cut).kind == StepKind::kInfer) ++cut;
      cut_before_[cut] = true;
    }
  }

  Plan& plan_;
  const std::vector<StepId> order_;
  std::vector<bool> cut_before_;
  std::vector<bool> is_branch_point_;
  std::vector<int> position_of_;
  std::vector<int> kernels_before_;
  std::map<std::pair<int, int>, int> last_needed_;  // By source graph and reader: the position of a step.
};

// The steps behind the values that kernels take as updates, such as the lengths of a decoder's caches.
struct Prelude {
  explicit Prelude(const Plan& plan) : has(plan.steps.size()), reads(plan.steps.size()) {
    for (StepId id = static_cast<StepId>(plan.steps.size()) - 1; id >= 0; --id) {
      for (const KernelOperand& operand : plan.steps[id].operands) {
        const StepId producer = operand.is_updated ? plan.slots[plan.slots[operand.host].root].producer : kNoStep;
        if (producer != kNoStep) has[producer] = true;
      }
      if (!has[id]) continue;
      for (const StepId earlier : plan.steps[id].after) has[earlier] = reads[earlier] = true;
    }
  }

  std::vector<bool> has;    // By step.
  std::vector<bool> reads;  // By step: another one of the prelude comes after it.
};

void NoteInputsOfPrelude(Plan& plan, const Prelude& prelude) {
  std::vector<bool> is_read_elsewhere(plan.inputs.size());
  for (StepId id = 0; id < std::ssize(plan.steps); ++id) {
    for (const SlotId slot : plan.steps[id].inputs) {
      const SlotId root = slot != kNoSlot ? plan.slots[slot].root : kNoSlot;
      if (root == kNoSlot || root >= std::ssize(plan.inputs)) continue;  // Inputs have the first slots.
      if (!prelude.has[id]) is_read_elsewhere[root] = true;
      plan.inputs[root].only_gives_updates = !is_read_elsewhere[root] && !plan.has_fixed_type[plan.slots[root].value] &&
                                             plan.graph.type(plan.slots[root].value).kind == Kind::kTensor;
    }
  }
}

// Uploads and the prelude go first and downloads last where they can, which leaves the launches in one piece to
// capture.
void Arrange(Plan& plan, const Prelude& prelude, KernelGraph& graph) {
  std::map<StepId, int> phase;
  for (const StepId id : graph.steps) {
    const Step& step = plan.steps[id];
    const bool prepares = step.kind == StepKind::kInfer || (step.kind == StepKind::kCopy && !IsDownload(plan, step));
    phase[id] = IsDownload(plan, step) ? 2 : prepares ? 0 : 1;
    for (const StepId earlier : step.after) {
      const auto local = phase.find(earlier);
      if (local == phase.end() || local->second == 0) continue;
      plan.steps[earlier].read_at_once = IsDownload(plan, plan.steps[earlier]);
      local->second = 1;
      phase[id] = std::max(phase[id], 1);
    }
  }
  // The prelude ends with its downloads, and one wait for them all.
  const auto is_awaited = [&](StepId id) {
    return prelude.has[id] && !prelude.reads[id] && plan.steps[id].read_at_once;
  };
  SortStably(graph.steps, [&](StepId id) {
    if (phase[id] != 1) return 2 * phase[id];
    return !prelude.has[id] ? 3 : is_awaited(id) ? 2 : 1;
  });
  for (size_t position = 1; position < graph.steps.size(); ++position) {
    const StepId before = graph.steps[position - 1];
    if (is_awaited(before) && is_awaited(graph.steps[position])) plan.steps[before].read_at_once = false;
  }
}

void Number(Plan& plan, const KernelGraph& graph) {
  for (int position = 0; position < std::ssize(graph.steps); ++position) {
    Step& step = plan.steps[graph.steps[position]];
    step.position = position;
    const auto wait_for = [&](const Step& earlier) {
      if (earlier.kernel_graph != step.kernel_graph) return;
      const Step* last = &earlier;
      while (IsDownload(plan, *last) && !last->read_at_once) last = &plan.steps[graph.steps[last->position + 1]];
      step.needs_launched = std::max(step.needs_launched, last->position + 1);
    };
    for (const StepId earlier : step.after) {
      if (plan.steps[earlier].shapes_from_launch) wait_for(plan.steps[earlier]);
    }
    for (const SlotId slot : step.read_on_host) {
      const SlotId root = plan.slots[slot].root;
      if (plan.slots[root].producer != kNoStep && !plan.IsShapeArithmetic(root))
        wait_for(plan.steps[plan.slots[root].producer]);
    }
  }
}

// The host need not wait for a graph that shares no memory with it during the run, if only its own device goes on.
bool CanHandOver(const Plan& plan, const KernelGraph& graph, const std::vector<Device*>& successor_spaces) {
  if (graph.space == nullptr || !graph.space->has_events()) return false;
  for (const StepId id : graph.steps) {
    const Step& step = plan.steps[id];
    if (step.kind != StepKind::kCopy) continue;
    const SlotId source = plan.slots[step.inputs[0]].root;
    if (plan.slots[source].producer != kNoStep && !plan.IsShapeArithmetic(source)) return false;
  }
  return !successor_spaces.empty() && std::ranges::count(successor_spaces, graph.space) == std::ssize(successor_spaces);
}

}  // namespace

void GroupSteps(Plan& plan) {
  Grouper(plan).Run();
  const Prelude prelude(plan);
  NoteInputsOfPrelude(plan, prelude);
  std::vector<std::vector<Device*>> successor_spaces(plan.kernel_graphs.size());
  for (const KernelGraph& graph : plan.kernel_graphs) {
    for (const int earlier : graph.after) successor_spaces[earlier].push_back(graph.space);
  }
  for (int index = 0; index < std::ssize(plan.kernel_graphs); ++index) {
    KernelGraph& graph = plan.kernel_graphs[index];
    if (graph.space != nullptr) Arrange(plan, prelude, graph);
    Number(plan, graph);
    graph.hands_over = CanHandOver(plan, graph, successor_spaces[index]);
  }
}

}  // namespace upflow
