#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "scheduler/os/fork_guard.h"

namespace upflow {

// A runtime's share of TBB's thread pool: one arena, for flow graph nodes, pipeline stages and the loops of kernels.
// TBB does not survive fork(), so the child of a process that has used it has plain threads, and no flow graphs.
class Threads {
  struct Team;

 public:
  using LoopBody = void (*)(void* data, int64_t index, uint32_t worker);

  // 0 means all that the process may use, by its affinity and its container's quota.
  explicit Threads(uint32_t count);

  uint32_t count() const { return count_; }

  // Runs `work` on the calling thread as a member of the arena, unless there is none or another outside thread is in
  // it. TBB would hand the second one's work to a worker, which must not wait as such work does.
  bool TryEnter(const std::function<void()>& work) const;
  // `work` must not throw or block, and may start arbitrarily late.
  void Enqueue(std::function<void()> work) const;

  // See parallel_for_up_to in backend.h. The caller can finish the loop alone, and takes no other work while it waits.
  void ParallelFor(uint32_t threads, int64_t count, LoopBody body, void* data) const;
  // Whether any thread has launched host kernels since the last call with this `mark`.
  bool HaveLaunchedSince(uint32_t& mark) const;

  // Marks a thread that launches host kernels. Helpers stay awake between its loops, and are shared out among such
  // threads.
  class Launching {
   public:
    explicit Launching(const Threads& threads);
    ~Launching();
    Launching(const Launching&) = delete;
    Launching& operator=(const Launching&) = delete;

   private:
    Team& team_;
  };

 private:
  uint32_t count_;
  PerProcess<Team> team_;  // Shared with helper tasks, which may outlive this.
};

}  // namespace upflow
