#include "scheduler/run/pipeline.h"

#include <array>
#include <condition_variable>
#include <memory>
#include <mutex>

namespace upflow {
namespace {

constexpr int kInfer = 0;
constexpr int kResize = 1;
constexpr int kLaunch = 2;

class Pipeline : public std::enable_shared_from_this<Pipeline> {
 public:
  explicit Pipeline(const PipelineWork& work) : work_(&work), end_(work.count) {}

  Status Drive(const Threads& threads) {
    std::unique_lock lock(mutex_);
    while (next_[kLaunch] < end_) {
      if (!has_helper_ && CanRun(kLaunch) && (CanRun(kInfer) || CanRun(kResize))) CallHelper(threads);
      if (!Advance(kLaunch, lock) && !Advance(kResize, lock) && !Advance(kInfer, lock)) advanced_.wait(lock);
    }
    advanced_.wait(lock, [&] { return !is_busy_[kInfer] && !is_busy_[kResize]; });
    work_ = nullptr;
    return error_;
  }

 private:
  void CallHelper(const Threads& threads) {
    threads.Enqueue([self = shared_from_this()] { self->Help(); });
    has_helper_ = true;
  }

  void Help() {
    std::unique_lock lock(mutex_);
    while (work_ != nullptr && (Advance(kResize, lock) || Advance(kInfer, lock))) {
    }
    has_helper_ = false;
  }

  bool CanRun(int stage) const {
    const int item = next_[stage];
    if (is_busy_[stage] || item >= end_) return false;
    return stage == kInfer ? work_->needs_launched(item) <= next_[kLaunch] : item < next_[stage - 1];
  }

  bool Advance(int stage, std::unique_lock<std::mutex>& lock) {
    if (!CanRun(stage)) return false;
    const int item = next_[stage];
    is_busy_[stage] = true;
    lock.unlock();
    Status status = Guarded([&] { return work_->run(static_cast<Stage>(stage), item); });
    lock.lock();
    is_busy_[stage] = false;
    if (status.ok()) {
      ++next_[stage];
    } else if (item < end_) {
      // The items before it still go through, and one of them may fail and take its place.
      end_ = item;
      error_ = std::move(status);
    }
    advanced_.notify_one();
    return true;
  }

  std::mutex mutex_;
  std::condition_variable advanced_;
  const PipelineWork* work_;  // Null once Drive() is over.
  int end_;
  Status error_;
  std::array<int, 3> next_{};
  std::array<bool, 3> is_busy_{};
  bool has_helper_ = false;
};

}  // namespace

Status RunSerially(const PipelineWork& work) {
  for (int item = 0; item < work.count; ++item) {
    for (const Stage stage : {Stage::kInfer, Stage::kResize, Stage::kLaunch}) UF_RETURN_IF_ERROR(work.run(stage, item));
  }
  return Ok();
}

Status RunPipelined(const PipelineWork& work, const Threads& threads) {
  return std::make_shared<Pipeline>(work)->Drive(threads);
}

}  // namespace upflow
