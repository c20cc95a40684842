#include "scheduler/queue/threads.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <tuple>

#include "graph/base/cgroup.h"
#include "scheduler/os/exit_guard.h"
#include "scheduler/os/float_mode.h"
#include "scheduler/os/numa_nodes.h"
#include "scheduler/queue/fork_join.h"
#include "scheduler/queue/task_queue.h"

namespace upflow {
namespace {

uint32_t AvailableCores() {
  cpu_set_t allowed;
  const long cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  return std::min<uint64_t>(std::max(cores, 1L), Cgroups::OfThisProcess().CpuQuota().value_or(UINT32_MAX));
}

// TBB prints a warning when an arena asks for more workers than the process may have.
int ArenaSize(size_t count) {
  return static_cast<int>(
      std::min(count, tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism)));
}

// TBB survives neither a fork nor its own exit handlers, which run after ours.
bool MayUseTbb() {
  static const uint32_t kFirstUser = ForkDepth();
  return kFirstUser == ForkDepth() && !ExitHasBegun();
}

}  // namespace

// A TBB worker leaves the arena as soon as it runs dry, and calling it back takes longer than many kernels do. So a
// helper task holds on to its worker from loop to loop.
struct Threads::Team : std::enable_shared_from_this<Team> {
  explicit Team(uint32_t count)
      : stand_ins({.width = std::max(count - 1, 1U)}),
        loops(count, [this](uint32_t seat) { Recruit(seat); }, NumaNodes::OfThisProcess()) {
    if (MayUseTbb()) arena = std::make_unique<tbb::task_arena>(ArenaSize(count));
  }

  ~Team() {
    if (!has_arena()) std::ignore = arena.release();
  }

  bool has_arena() const { return arena != nullptr && MayUseTbb(); }

  template <class Work>
  void Enqueue(Work work) {
    if (has_arena()) {
      return arena->enqueue([work = std::move(work)] {
        const DefaultFloatMode mode;  // A shared TBB's workers also serve the application.
        work();
      });
    }
    stand_ins.Submit(std::make_shared<Task>([work = std::move(work)] {
      work();
      return Ok();
    }));
  }

  void Recruit(uint32_t seat) {
    Enqueue([team = shared_from_this(), seat] { team->loops.Serve(seat); });
  }

  std::unique_ptr<tbb::task_arena> arena;
  TaskQueue stand_ins;  // For the workers, if there is no arena.
  ForkJoin loops;
  std::atomic<bool> is_entered;
};

Threads::Threads(uint32_t count)
    : count_(count > 0 ? count : AvailableCores()), team_([this] { return std::make_shared<Team>(count_); }) {}

bool Threads::TryEnter(const std::function<void()>& work) const {
  Team* team = team_.get().get();
  if (!team->has_arena() || team->is_entered.exchange(true)) return false;
  const auto leave = [](std::atomic<bool>* is_entered) { *is_entered = false; };
  const std::unique_ptr<std::atomic<bool>, decltype(leave)> entry(&team->is_entered, leave);
  team->arena->execute(work);
  return true;
}

void Threads::Enqueue(std::function<void()> work) const { team_.get()->Enqueue(std::move(work)); }

void Threads::ParallelFor(uint32_t threads, int64_t count, LoopBody body, void* data) const {
  team_.get()->loops.Run(threads, count, body, data);
}

bool Threads::HaveLaunchedSince(uint32_t& mark) const {
  return team_.exists() && team_.get()->loops.HasLaunchedSince(mark);
}

Threads::Launching::Launching(const Threads& threads) : team_(*threads.team_.get()) { team_.loops.BeginLaunching(); }
Threads::Launching::~Launching() { team_.loops.EndLaunching(); }

}  // namespace upflow
