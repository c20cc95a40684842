#include <algorithm>
#include <deque>
#include <map>

#include "scheduler/run/record.h"

namespace upflow {
namespace {

struct Tenant {
  ArenaPlan::Place place;
  size_t size;
  std::map<int, int> last_use;  // The position in each kernel graph that uses it.
};

// The free ranges of one arena, of which the last has no end.
class Gaps {
 public:
  // The lowest that fits, which keeps a chain of kernels in the same few cache-warm addresses.
  size_t Take(size_t size) {
    const auto gap = std::ranges::find_if(ends_, [&](const auto& each) { return each.second - each.first >= size; });
    const auto [begin, end] = *gap;
    ends_.erase(gap);
    if (begin + size < end) ends_.emplace(begin + size, end);
    return begin;
  }

  // Takes a range that may overlap others, but starts before none of them.
  void TakeNext(size_t begin, size_t end) {
    const size_t last = ends_.rbegin()->first;
    ends_.erase(last);
    if (last < begin) ends_.emplace(last, begin);
    ends_.emplace(std::max(last, end), SIZE_MAX);
  }

  void Give(size_t begin, size_t end) {
    if (const auto above = ends_.extract(end)) end = above.mapped();
    const auto next = ends_.lower_bound(begin);
    const bool joins_below = next != ends_.begin() && std::prev(next)->second == begin;
    ends_[joins_below ? std::prev(next)->first : begin] = end;
  }

 private:
  std::map<size_t, size_t> ends_ = {{0, SIZE_MAX}};  // By their beginnings.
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
      Enter(static_cast<int>(&graph - plan_.kernel_graphs.data()));
      for (const StepId id : graph.steps) {
        const Step& step = plan_.steps[id];
        if (record_.is_skipped[id] || step.kind == StepKind::kInfer) continue;
        FreeWhatDiesBefore(step.position);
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
  void NoteUse(SlotId root, const Step& step) {
    const KernelGraph& graph = plan_.kernel_graphs[step.kernel_graph];
    // A queued copy may touch host memory at any time until its kernel graph ends.
    const int position = plan_.slots[root].space != graph.space ? static_cast<int>(graph.steps.size()) : step.position;
    int& last = last_use_[root][step.kernel_graph];
    last = std::max(last, position);
  }

  // The position in the current kernel graph after which nothing can be using a tenant: -1 if nothing is at its start,
  // and nothing if another kernel graph may be until its end.
  std::optional<int> LastUseOf(const Tenant& tenant) const {
    const std::vector<bool>& ancestors = plan_.kernel_graphs[current_].ancestors;
    int last = -1;
    for (const auto& [graph, position] : tenant.last_use) {
      if (graph > current_ || (graph < current_ && !ancestors[graph])) return std::nullopt;
      if (graph == current_) last = position;
    }
    return last;
  }

  void Enter(int kernel_graph) {
    current_ = kernel_graph;
    gaps_.assign(gaps_.size(), {});
    deaths_.clear();
    std::vector<const Tenant*> living;
    for (const Tenant& tenant : tenants_) {
      if (LastUseOf(tenant) != -1) living.push_back(&tenant);
    }
    std::ranges::sort(living, {}, [](const Tenant* tenant) { return tenant->place.offset; });
    for (const Tenant* tenant : living) {
      gaps_[tenant->place.arena].TakeNext(tenant->place.offset, tenant->place.offset + tenant->size);
      NoteDeath(*tenant);
    }
  }

  // A tenant that the current kernel graph uses overlaps no other living one, so all of its range comes free.
  void NoteDeath(const Tenant& tenant) {
    if (const std::optional<int> last = LastUseOf(tenant)) deaths_.emplace(*last, &tenant);
  }

  void FreeWhatDiesBefore(int position) {
    for (; !deaths_.empty() && deaths_.begin()->first < position; deaths_.erase(deaths_.begin())) {
      const Tenant& tenant = *deaths_.begin()->second;
      gaps_[tenant.place.arena].Give(tenant.place.offset, tenant.place.offset + tenant.size);
    }
  }

  ArenaPlan::Place Settle(Device* space, size_t size, std::map<int, int> last_use) {
    auto& arenas = result_.arenas;
    auto arena = std::find_if(arenas.begin(), arenas.end(), [&](const auto& known) { return known.first == space; });
    if (arena == arenas.end()) arena = arenas.insert(arena, {space, 0});
    gaps_.resize(arenas.size());
    ArenaPlan::Place place{.arena = static_cast<int>(arena - arenas.begin()), .offset = 0};
    const size_t padded = plan_.MemoryOf(space).allocator->Padded(size);
    if (padded == 0) return place;
    place.offset = gaps_[place.arena].Take(padded);
    arena->second = std::max(arena->second, place.offset + padded);
    NoteDeath(tenants_.emplace_back(Tenant{.place = place, .size = padded, .last_use = std::move(last_use)}));
    return place;
  }

  const Plan& plan_;
  const Record& record_;
  std::vector<std::map<int, int>> last_use_;  // By slot.
  std::deque<Tenant> tenants_;
  int current_ = 0;                           // A kernel graph, which the next two describe.
  std::vector<Gaps> gaps_;                    // By arena.
  std::multimap<int, const Tenant*> deaths_;  // By the position of the last use.
  ArenaPlan result_;
};

}  // namespace

ArenaPlan PlanArenas(const Plan& plan, const Record& record) { return ArenaPlanner(plan, record).Run(); }

}  // namespace upflow
