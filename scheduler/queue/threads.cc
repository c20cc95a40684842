#include "scheduler/queue/threads.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <tuple>
#include <vector>

#include "graph/base/cgroup.h"
#include "scheduler/os/clock.h"
#include "scheduler/os/exit_guard.h"
#include "scheduler/os/float_mode.h"
#include "scheduler/os/stop_token.h"
#include "scheduler/queue/task_queue.h"

namespace upflow {
namespace {

// Longer than the serial stretches between the loops of one model, and short enough not to matter once it is idle.
constexpr double kLingerSeconds = 500e-6;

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

struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

// A place to publish one loop at a time. It is reused, never freed, so a helper may always look at it.
struct alignas(64) Loop {
  static constexpr uint32_t kOpen = 1U << 31;

  std::atomic<uint32_t> state;  // kOpen, plus the number of helpers inside.
  std::atomic<bool> taken;
  Threads::LoopBody body;
  void* data;
  StopToken* stop;
  std::vector<Share> shares;

  void Work(uint32_t worker) {
    for (size_t turn = 0; turn < shares.size(); ++turn) {
      Share& share = shares[(worker + turn) % shares.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
        if (index < share.end) body(data, index, worker);
      }
    }
    state.fetch_and(~kOpen);
  }

  bool Help(uint32_t worker) {
    uint32_t seen = state.load(std::memory_order_relaxed);
    if ((seen & kOpen) == 0 || !state.compare_exchange_strong(seen, seen + 1)) return false;
    const StopToken::Scope stoppable(stop);
    Work(worker);
    state.fetch_sub(1);
    return true;
  }
};

}  // namespace

// A TBB worker leaves the arena as soon as it runs dry, and calling it back takes longer than many kernels do. So a
// helper task holds on to its worker from loop to loop. Its seat is its `worker` number, and fixes which share of each
// loop it starts on, which keeps the same rows in the same core's cache.
struct Threads::Team {
  explicit Team(uint32_t count) : stand_ins({.width = std::max(count - 1, 1U)}), loops(count), seats(count) {
    if (MayUseTbb()) arena = std::make_unique<tbb::task_arena>(ArenaSize(count));
    for (Loop& loop : loops) loop.shares = std::vector<Share>(count);
  }

  ~Team() {
    if (!has_arena()) std::ignore = arena.release();
  }

  bool has_arena() const { return arena != nullptr && MayUseTbb(); }

  template <class Work>
  void Enqueue(Work work) {
    if (has_arena()) {
      return arena->enqueue([work = std::move(work)] {
        const DefaultFloatMode mode;  // TBB's workers also serve the application.
        work();
      });
    }
    stand_ins.Submit(std::make_shared<Task>([work = std::move(work)] {
      work();
      return Ok();
    }));
  }

  bool Needs(uint32_t seat) const { return seat + std::max(launching.load(), 1U) <= seats.size(); }

  void Serve(uint32_t seat) {
    // When a kernel graph ends, the worker may be wanted for the next ones.
    const uint32_t epoch = ended.load();
    const auto dismissed = [&] { return ended.load(std::memory_order_relaxed) != epoch || !Needs(seat); };
    const auto helped = [&] { return std::any_of(loops.begin(), loops.end(), [&](Loop& l) { return l.Help(seat); }); };
    const auto linger = [&] { return launching.load() > 0 ? kLingerSeconds : 0; };
    while (!dismissed() && SpinUntil(linger(), [&] { return helped() || dismissed(); })) {
    }
    seats[seat] = false;
  }

  std::unique_ptr<tbb::task_arena> arena;
  TaskQueue stand_ins;  // For the workers, if there is no arena.
  std::vector<Loop> loops;
  std::vector<std::atomic<bool>> seats;  // Whether a helper task has it. Seat 0 is each loop's caller.
  std::atomic<uint32_t> launching;
  std::atomic<uint32_t> ended;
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

void Threads::ParallelFor(int64_t count, LoopBody body, void* data) const {
  const std::shared_ptr<Team>& team = team_.get();
  auto loop = team->loops.end();
  if (count > 1 && count_ > 1) {
    loop = std::find_if(team->loops.begin(), loop, [](Loop& candidate) { return !candidate.taken.exchange(true); });
  }
  if (loop == team->loops.end()) {
    for (int64_t index = 0; index < count; ++index) body(data, index, 0);
    return;
  }

  loop->body = body;
  loop->data = data;
  loop->stop = StopToken::OfThisThread();
  for (uint32_t seat = 0; seat < count_; ++seat) {
    loop->shares[seat].next.store((count * seat + count_ - 1) / count_, std::memory_order_relaxed);
    loop->shares[seat].end = (count * (seat + 1) + count_ - 1) / count_;
  }
  loop->state = Loop::kOpen;
  for (uint32_t seat = 1; seat < count && team->Needs(seat); ++seat) {
    if (team->seats[seat].load(std::memory_order_relaxed) || team->seats[seat].exchange(true)) continue;
    try {
      team->Enqueue([team, seat] { team->Serve(seat); });
    } catch (...) {
      team->seats[seat] = false;  // The loop goes on without that helper.
    }
  }

  loop->Work(0);
  while (!SpinUntil(kLingerSeconds, [&] { return loop->state.load() == 0; })) sched_yield();
  loop->taken = false;
}

Threads::Launching::Launching(const Threads& threads) : team_(*threads.team_.get()) { ++team_.launching; }

Threads::Launching::~Launching() {
  --team_.launching;
  ++team_.ended;
}

}  // namespace upflow
