#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "scheduler/queue/seating.h"

namespace upflow {

// Runs the loops of kernels on a team of threads. No thread's part in starting, balancing or ending a loop grows faster
// than the logarithm of the team's size.
//
// Helpers wait at numbered seats. A loop is handed down a tree of seats, and is joined up the same tree. An offer that
// no helper has taken is withdrawn, so a loop never waits for a thread that has not begun on it. Callers that launch at
// the same time each have a range of the seats. On a machine with several NUMA nodes, see Seating.
class ForkJoin {
 public:
  using Body = void (*)(void* data, int64_t index, uint32_t worker);
  static constexpr uint32_t kFanOut = 4;

  // Of `size` threads, callers included. `recruit` has some thread call Serve(), at any later time, or else throws.
  ForkJoin(uint32_t size, std::function<void(uint32_t seat)> recruit, NumaNodes nodes = {});
  ~ForkJoin();

  // On at most `threads` threads, whose `worker` numbers start from the caller's 0.
  void Run(uint32_t threads, int64_t count, Body body, void* data);
  // Helps with loops until none has come for a moment, at this seat or a nearer one that is vacant.
  void Serve(uint32_t seat);

  // Between these, a caller counts as one of the threads, and helpers stay awake between its loops.
  void BeginLaunching() { ++launching_; }
  void EndLaunching();
  // Whether any has been launching since the last call with this `mark`.
  bool HasLaunchedSince(uint32_t& mark) const;

  // Calls steal(distance) for the shares that a thread tries after its own. Its stride doubles with each empty one.
  static void ForEachVictim(uint32_t workers, const auto& steal) {
    for (uint32_t distance = 1; distance < workers;) distance += steal(distance) ? 1 : distance;
  }

 private:
  struct Lane;
  struct Part;
  struct Seat;

  Lane* TakeLane(uint32_t callers);
  void Work(const Part& part);
  void StealWithinNode(const Part& part) const;
  bool Offer(const Part& part);
  bool IsNeeded(uint32_t seat) const;

  const std::function<void(uint32_t)> recruit_;
  std::vector<Lane> lanes_;
  std::vector<Seat> seats_;
  std::optional<Seating> seating_;  // If there are several nodes.
  std::atomic<uint32_t> launching_ = 0;
  std::atomic<uint32_t> ended_ = 0;
};

}  // namespace upflow
