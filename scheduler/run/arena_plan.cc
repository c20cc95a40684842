#include <algorithm>
#include <map>

#include "scheduler/run/record.h"

namespace upflow {
namespace {

struct Tenant {
  ArenaPlan::Place place;
  size_t size;
  std::map<int, int> last_use;  // The position in each kernel graph that uses it.
};

class ArenaPlanner {
 public:
  ArenaPlanner(const Plan& plan, const Record& record) : plan_(plan), record_(record), last_use_(plan.slots.size()) {
    for (StepId id = 0; id < std::ssize(plan.steps); ++id) {
      if (record.is_skipped[id]) continue;
      for (const SlotId slot : plan.steps[id].inputs) NoteUse(record.roots[slot], plan.steps[id]);
      for (const SlotId slot : plan.steps[id].outputs) NoteUse(slot, plan.steps[id]);
    }
  }

  ArenaPlan Run() {
    for (const KernelGraph& graph : plan_.kernel_graphs) {
      living_ = tenants_;
      std::sort(living_.begin(), living_.end(), ByOffset);
      for (const StepId id : graph.steps) {
        const Step& step = plan_.steps[id];
        if (record_.is_skipped[id] || step.kind == StepKind::kInfer) continue;
        std::erase_if(living_, [&](const Tenant& tenant) { return IsDeadBefore(tenant, step); });
        for (const SlotId slot : step.outputs) {
          if (record_.output_at[slot] >= 0 || record_.kept[slot] != nullptr) continue;
          result_.slots.emplace_back(slot, Settle(plan_.slots[slot].space, record_.sizes[slot], last_use_[slot]));
        }
        const size_t workspace = step.kind == StepKind::kKernel ? record_.instances[id]->workspace_size : 0;
        if (workspace == 0) continue;
        result_.workspaces.emplace_back(id, Settle(graph.space, workspace, {{step.kernel_graph, step.position}}));
      }
    }
    return std::move(result_);
  }

 private:
  static bool ByOffset(const Tenant& a, const Tenant& b) { return a.place.offset < b.place.offset; }

  void NoteUse(SlotId root, const Step& step) {
    const KernelGraph& graph = plan_.kernel_graphs[step.kernel_graph];
    // A queued copy may touch host memory at any time until its kernel graph ends.
    const int position = plan_.slots[root].space != graph.space ? static_cast<int>(graph.steps.size()) : step.position;
    int& last = last_use_[root][step.kernel_graph];
    last = std::max(last, position);
  }

  bool IsDeadBefore(const Tenant& tenant, const Step& step) const {
    const std::vector<bool>& ancestors = plan_.kernel_graphs[step.kernel_graph].ancestors;
    return std::all_of(tenant.last_use.begin(), tenant.last_use.end(), [&](const auto& use) {
      const auto [graph, position] = use;
      return graph == step.kernel_graph ? position < step.position : graph < step.kernel_graph && ancestors[graph];
    });
  }

  // Takes the lowest gap that fits, which keeps a chain of kernels in the same few cache-warm addresses.
  ArenaPlan::Place Settle(Device* space, size_t size, std::map<int, int> last_use) {
    auto& arenas = result_.arenas;
    auto arena = std::find_if(arenas.begin(), arenas.end(), [&](const auto& known) { return known.first == space; });
    if (arena == arenas.end()) arena = arenas.insert(arena, {space, 0});
    Tenant tenant{.place = {.arena = static_cast<int>(arena - arenas.begin()), .offset = 0},
                  .size = plan_.MemoryOf(space).allocator->Padded(size),
                  .last_use = std::move(last_use)};
    for (const Tenant& other : living_) {
      if (other.place.arena != tenant.place.arena) continue;
      if (other.place.offset >= tenant.place.offset + tenant.size) break;
      tenant.place.offset = std::max(tenant.place.offset, other.place.offset + other.size);
    }
    arena->second = std::max(arena->second, tenant.place.offset + tenant.size);
    living_.insert(std::upper_bound(living_.begin(), living_.end(), tenant, ByOffset), tenant);
    return tenants_.emplace_back(std::move(tenant)).place;
  }

  const Plan& plan_;
  const Record& record_;
  std::vector<std::map<int, int>> last_use_;  // By slot.
  std::vector<Tenant> tenants_;
  std::vector<Tenant> living_;  // Those that may be alive at the current step, by offset.
  ArenaPlan result_;
};

}  // namespace

ArenaPlan PlanArenas(const Plan& plan, const Record& record) { return ArenaPlanner(plan, record).Run(); }

}  // namespace upflow
