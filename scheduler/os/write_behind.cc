#include "scheduler/os/write_behind.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "scheduler/os/exit_guard.h"

namespace upflow {
namespace {

// In which the first run will begin, if it is to come soon.
constexpr double kHeadStartSeconds = 0.05;
// Runs that never stop let a piece through every 50 ms, which takes them about 2% of one core.
constexpr double kPollSeconds = 0.01;
constexpr int kMostPolls = 5;

}  // namespace

struct PendingWrites {
  using Lock = std::unique_lock<std::mutex>;

  // Its fork handlers are registered late, and so run before those of any library that a write may be waiting for.
  static PendingWrites& Get() {
    static PendingWrites* const kOnly = [] {
      auto* pending = new PendingWrites;
      pthread_atfork([] { Get().Finish([](const WriteBehind*) { return true; }).release(); },
                     [] { Get().mutex.unlock(); }, [] { std::construct_at(&Get()); });
      return pending;
    }();
    return *kOnly;
  }

  Lock Finish(const std::function<bool(const WriteBehind*)>& is_wanted) {
    Lock lock(mutex);
    while (std::ranges::any_of(writes, is_wanted)) {
      for (WriteBehind* write : writes) write->is_hurried_ |= is_wanted(write);
      hurried.notify_all();
      ended.wait(lock);
    }
    return lock;
  }

  std::mutex mutex;
  std::condition_variable hurried;
  std::condition_variable ended;
  std::vector<WriteBehind*> writes;
};

WriteBehind::WriteBehind(Job job) : job_(std::move(job)) {
  PendingWrites& pending = PendingWrites::Get();
  PendingWrites::Lock lock(pending.mutex);
  pending.writes.reserve(pending.writes.size() + 1);
  const auto start = [this] {
    std::thread([this] { Run(); }).detach();
    return Ok();
  };
  if (!ExitHasBegun() && Guarded(start).ok()) {
    pending.writes.push_back(this);
    return;
  }
  lock.unlock();
  status_ = Guarded([&] { return job_.write(nullptr); });
}

WriteBehind::~WriteBehind() {
  (void)Guarded([&] {
    PendingWrites::Get().Finish([this](const WriteBehind* write) { return write == this; });
    if (!status_.ok()) job_.report_error(status_);
    return Ok();
  });
}

void WriteBehind::Finish(const Digest& key) {
  PendingWrites::Get().Finish([&key](const WriteBehind* write) { return write->job_.key == key; });
}

void WriteBehind::FinishAll() {
  PendingWrites::Get().Finish([](const WriteBehind*) { return true; });
}

void WriteBehind::Run() {
  const auto give_way = [this] {
    for (int poll = 0; poll < kMostPolls && job_.has_been_busy() && !IsHurriedWithin(kPollSeconds);) ++poll;
  };
  IsHurriedWithin(kHeadStartSeconds);
  status_ = Guarded([&] { return job_.write(give_way); });
  job_.write = nullptr;
  PendingWrites& pending = PendingWrites::Get();
  const PendingWrites::Lock lock(pending.mutex);
  std::erase(pending.writes, this);
  pending.ended.notify_all();
}

bool WriteBehind::IsHurriedWithin(double seconds) {
  PendingWrites& pending = PendingWrites::Get();
  PendingWrites::Lock lock(pending.mutex);
  return pending.hurried.wait_for(lock, std::chrono::duration<double>(seconds), [this] { return is_hurried_; });
}

}  // namespace upflow
