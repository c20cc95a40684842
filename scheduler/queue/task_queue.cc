#include "scheduler/queue/task_queue.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "scheduler/os/clock.h"

namespace upflow {
namespace {

// An application that submits in a loop is back within this time, and then saves the system call that a wake-up takes.
constexpr double kSpinSeconds = 50e-6;
// A long backlog is looked through less often.
constexpr double kPauseOverWatch = 20;
constexpr double kLongestPause = 0.2;

}  // namespace

struct TaskQueue::State {
  explicit State(Options chosen) : options(std::move(chosen)) {}

  std::shared_ptr<Task> Take(std::unique_lock<std::mutex>& lock) {
    if (waiting.empty() && !closing) {
      const uint64_t seen = submitted;
      lock.unlock();
      SpinUntil(kSpinSeconds, [&] { return submitted.load(std::memory_order_relaxed) != seen; });
      lock.lock();
    }
    has_work.wait(lock, [&] { return !waiting.empty() || closing; });
    return TakeIfAny();
  }

  std::shared_ptr<Task> TakeIfAny() {
    if (waiting.empty()) return nullptr;
    std::shared_ptr<Task> task = std::move(waiting.front());
    waiting.pop_front();
    last_started = task;
    // Waking a producer for every free place would cost each task a system call.
    if (waiting.size() <= options.capacity / 2) has_room.notify_all();
    return task;
  }

  void Serve() {
    std::unique_lock lock(mutex);
    while (std::shared_ptr<Task> task = Take(lock)) {
      ++running;
      lock.unlock();
      options.batch != nullptr ? RunBatch(std::move(task)) : task->Run();
      task = nullptr;
      lock.lock();
      --running;
    }
  }

  // Launches tasks for as long as there are any, and waits for the device only when it has to.
  void RunBatch(std::shared_ptr<Task> task) {
    std::vector<std::shared_ptr<Task>> launched;
    while (task != nullptr) {
      const std::optional<Status> status = task->TryLaunch(launched);
      if (!status) {
        const bool had_company = !launched.empty();
        EndBatch(launched, Ok());
        if (had_company) continue;
        return task->Run();
      }
      launched.push_back(std::move(task));
      if (!status->ok() || options.batch->is_full()) return EndBatch(launched, *status);
      const std::scoped_lock lock(mutex);
      task = TakeIfAny();
    }
    EndBatch(launched, Ok());
  }

  // A fault does not say whose it is. So the tasks are then run again, with a wait after each.
  void EndBatch(std::vector<std::shared_ptr<Task>>& launched, const Status& of_last) const {
    const Status fault = options.batch->Settle();
    for (const std::shared_ptr<Task>& task : launched) {
      if (!fault.ok() && launched.size() > 1) {
        task->Run();
      } else {
        task->End(task == launched.back() && !of_last.ok() ? of_last : fault);
      }
    }
    launched.clear();
  }

  // Ends the waiting tasks that should stop, for which all the other threads may be too busy.
  void Watch() {
    std::unique_lock lock(mutex);
    for (double pause = kSecondsBetweenStopChecks; !closing;) {
      has_backlog.wait(lock, [&] { return !waiting.empty() || closing; });
      has_backlog.wait_for(lock, std::chrono::duration<double>(pause), [&] { return closing; });
      const double start = Now();
      // Under the lock, or a task could start and end meanwhile, and the application free what the check reads.
      std::vector<std::pair<std::shared_ptr<Task>, Status>> stopped;
      std::erase_if(waiting, [&](const std::shared_ptr<Task>& task) {
        const Status stop = task->CheckStop();
        if (!stop.ok()) stopped.emplace_back(task, stop);
        return !stop.ok();
      });
      pause = std::max(kSecondsBetweenStopChecks, std::min(kLongestPause, kPauseOverWatch * (Now() - start)));
      if (stopped.empty()) continue;
      has_room.notify_all();
      lock.unlock();
      for (const auto& [task, stop] : std::exchange(stopped, {})) task->Cancel(stop);
      lock.lock();
    }
  }

  bool OwnsThisThread() const {
    const auto is_this = [](const std::thread& thread) { return thread.get_id() == std::this_thread::get_id(); };
    return std::any_of(threads.begin(), threads.end(), is_this);
  }

  const Options options;
  std::mutex mutex;
  std::condition_variable has_work;
  std::condition_variable has_room;
  std::condition_variable has_backlog;
  std::deque<std::shared_ptr<Task>> waiting;
  std::weak_ptr<Task> last_started;
  std::vector<std::thread> threads;
  std::thread watcher;
  std::atomic<uint64_t> submitted;
  size_t running = 0;
  bool closing = false;
};

TaskQueue::TaskQueue(Options options)
    : state_([options = std::move(options)] { return std::make_shared<State>(options); }) {}

TaskQueue::~TaskQueue() {
  if (!state_.exists()) return;
  State& state = *state_.get();
  {
    const std::scoped_lock lock(state.mutex);
    state.closing = true;
  }
  state.has_work.notify_all();
  const auto finish = [](std::thread& thread) {
    thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
  };
  std::ranges::for_each(state.threads, finish);
  state.has_backlog.notify_all();
  if (state.watcher.joinable()) finish(state.watcher);
}

void TaskQueue::Submit(const std::shared_ptr<Task>& task, const std::function<void()>& on_accept) {
  State& state = *state_.get();
  if (state.options.run_inline) {
    if (on_accept) on_accept();
    return task->Run();
  }
  std::unique_lock lock(state.mutex);
  // A callback that submits to its own full queue would wait for itself.
  state.has_room.wait(lock, [&] { return state.waiting.size() < state.options.capacity || state.OwnsThisThread(); });
  if (state.threads.size() < state.options.width && state.running + state.waiting.size() >= state.threads.size()) {
    state.threads.emplace_back([shared = state_.get()] { shared->Serve(); });
  }
  if (task->can_stop() && state.running + state.waiting.size() >= state.options.width) {
    if (!state.watcher.joinable()) state.watcher = std::thread([shared = state_.get()] { shared->Watch(); });
    state.has_backlog.notify_one();
  }
  state.waiting.push_back(task);
  ++state.submitted;
  state.has_work.notify_one();
  if (on_accept) on_accept();  // No thread can take the task before the lock is released.
}

Status TaskQueue::Drain() {
  State& state = *state_.get();
  // A cancelled task ends early, while the one before it may still be running; so look again after each wait.
  for (std::unique_lock lock(state.mutex);; lock.lock()) {
    if (state.OwnsThisThread()) return InvalidArgument("a task cannot wait for its own queue");
    const std::shared_ptr<Task> last = state.waiting.empty() ? state.last_started.lock() : state.waiting.back();
    lock.unlock();
    if (last != nullptr) (void)last->Wait();
    if (last == nullptr || last->has_run()) return Ok();
  }
}

void TaskQueue::CancelWaiting() {
  State& state = *state_.get();
  std::unique_lock lock(state.mutex);
  const std::deque<std::shared_ptr<Task>> cancelled = std::exchange(state.waiting, {});
  state.has_room.notify_all();
  lock.unlock();
  for (const std::shared_ptr<Task>& task : cancelled)
    task->Cancel(Cancelled("the task was cancelled before it started"));
}

}  // namespace upflow
