#include "scheduler/run/arena_plan.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>

namespace upflow {
namespace {

struct LiveRange {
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

// First fit, in the order of execution.
class ArenaPlanner {
 public:
  ArenaPlanner(const Plan& plan, const Routing& routing, std::span<const size_t> capacities)
      : plan_(plan), routing_(routing), capacities_(capacities), last_use_(plan.slots.size()) {
    result_.places.resize(capacities.size());
    for (StepId id = 0; id < std::ssize(plan.steps); ++id) {
      const Step& step = plan.steps[id];
      if (routing.is_skipped[id] || step.kind == StepKind::kStructural) continue;
      for (const SlotId slot : step.inputs) NoteUse(routing.roots[slot], step);
      for (const SlotId slot : step.outputs) NoteUse(slot, step);
    }
  }

  ArenaPlan Run() {
    for (const KernelGraph& graph : plan_.kernel_graphs) {
      Enter(static_cast<int>(&graph - plan_.kernel_graphs.data()));
      for (const StepId id : graph.steps) {
        const Step& step = plan_.steps[id];
        if (routing_.is_skipped[id] || step.kind == StepKind::kStructural) continue;
        FreeWhatDiesBefore(step.position);
        for (const SlotId slot : step.outputs) Place(slot, plan_.slots[slot].space, std::move(last_use_[slot]));
        Place(WorkspaceOf(plan_, id), graph.space, {{step.kernel_graph, step.position}});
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

  // The position in the current kernel graph after which nothing can be using a range: -1 if nothing is at its start,
  // and nothing if another kernel graph may be until its end.
  std::optional<int> LastUseOf(const LiveRange& range) const {
    const std::vector<bool>& ancestors = plan_.kernel_graphs[current_].ancestors;
    int last = -1;
    for (const auto& [graph, position] : range.last_use) {
      if (graph > current_ || (graph < current_ && !ancestors[graph])) return std::nullopt;
      if (graph == current_) last = position;
    }
    return last;
  }

  void Enter(int kernel_graph) {
    current_ = kernel_graph;
    gaps_.assign(gaps_.size(), {});
    deaths_.clear();
    std::vector<const LiveRange*> living;
    for (const LiveRange& range : ranges_) {
      if (LastUseOf(range) != -1) living.push_back(&range);
    }
    std::ranges::sort(living, {}, [](const LiveRange* range) { return range->place.offset; });
    for (const LiveRange* range : living) {
      gaps_[range->place.arena].TakeNext(range->place.offset, range->place.offset + range->size);
      NoteDeath(*range);
    }
  }

  // A range that the current kernel graph uses overlaps no other living one, so all of it comes free.
  void NoteDeath(const LiveRange& range) {
    if (const std::optional<int> last = LastUseOf(range)) deaths_.emplace(*last, &range);
  }

  void FreeWhatDiesBefore(int position) {
    for (; !deaths_.empty() && deaths_.begin()->first < position; deaths_.erase(deaths_.begin())) {
      const LiveRange& range = *deaths_.begin()->second;
      gaps_[range.place.arena].Give(range.place.offset, range.place.offset + range.size);
    }
  }

  void Place(ArenaItem item, Device* space, std::map<int, int> last_use) {
    if (capacities_[item] == 0) return;
    std::vector<ArenaPlan::Extent>& arenas = result_.arenas;
    auto arena = std::ranges::find(arenas, space, &ArenaPlan::Extent::space);
    if (arena == arenas.end()) arena = arenas.insert(arena, {space, plan_.MemoryOf(space).allocator.get()});
    gaps_.resize(arenas.size());
    const auto index = static_cast<int>(arena - arenas.begin());
    const size_t padded = arena->allocator->Padded(capacities_[item]);
    const ArenaPlan::Place place{.arena = index, .offset = gaps_[index].Take(padded), .capacity = capacities_[item]};
    result_.places[item] = place;
    arena->size = std::max(arena->size, place.offset + padded);
    NoteDeath(ranges_.emplace_back(LiveRange{.place = place, .size = padded, .last_use = std::move(last_use)}));
  }

  const Plan& plan_;
  const Routing& routing_;
  const std::span<const size_t> capacities_;
  std::vector<std::map<int, int>> last_use_;  // By slot.
  std::deque<LiveRange> ranges_;
  int current_ = 0;                              // A kernel graph, which the next two describe.
  std::vector<Gaps> gaps_;                       // By arena.
  std::multimap<int, const LiveRange*> deaths_;  // By the position of the last use.
  ArenaPlan result_;
};

}  // namespace

ArenaPlan PlanArenas(const Plan& plan, const Routing& routing, std::span<const size_t> capacities) {
  return ArenaPlanner(plan, routing, capacities).Run();
}

}  // namespace upflow
