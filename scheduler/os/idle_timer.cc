#include "scheduler/os/idle_timer.h"

#include <chrono>
#include <condition_variable>
#include <thread>

#include "graph/base/delay_fork.h"
#include "scheduler/os/exit_guard.h"

namespace upflow {

// Shared with the thread, which may wake after the timer is gone.
struct IdleTimer::State {
  enum class Phase : uint8_t { kStopped, kQuiet, kActive };

  State(double seconds, std::function<void()> call) : period(seconds), on_idle(std::move(call)) {}

  void Run() {
    std::unique_lock lock(mutex);
    for (Phase seen = Phase::kActive; seen != Phase::kQuiet;) {
      phase = seen = Phase::kQuiet;
      if (ended.wait_for(lock, period, [this] { return has_ended; })) return;
      phase.compare_exchange_strong(seen, Phase::kStopped);
    }
    const DelayFork delay;
    const BackgroundWork work;
    if (ExitHasBegun()) return;
    (void)Guarded([this] {
      on_idle();
      return Ok();
    });
  }

  const std::chrono::duration<double> period;
  const std::function<void()> on_idle;
  std::atomic<Phase> phase = Phase::kStopped;
  std::mutex mutex;  // Held during `on_idle`.
  std::condition_variable ended;
  bool has_ended = false;
};

IdleTimer::IdleTimer(double period, std::function<void()> on_idle)
    : state_([period, on_idle = std::move(on_idle)] { return std::make_shared<State>(period, on_idle); }) {}

IdleTimer::~IdleTimer() {
  if (!state_.exists()) return;
  State& state = *state_.get();
  const std::scoped_lock lock(state.mutex);
  state.has_ended = true;
  state.ended.notify_all();
}

void IdleTimer::NoteActivity() noexcept {
  using enum State::Phase;
  try {
    const std::shared_ptr<State>& state = state_.get();
    if (state->phase.load(std::memory_order_relaxed) == kActive || state->phase.exchange(kActive) != kStopped) return;
    std::thread([state] { state->Run(); }).detach();
  } catch (const std::exception&) {
    if (state_.exists()) state_.get()->phase = kStopped;  // The next activity tries again.
  }
}

}  // namespace upflow
