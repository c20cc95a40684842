#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "scheduler/os/numa_nodes.h"

namespace upflow {

// Some Arm processors have lines of this size, and x86 fetches its lines in pairs.
inline constexpr size_t kFalseSharingBytes = 128;

// Makes neighbours in a team of those threads that are on one NUMA node, without moving or pinning any.
//
// A team has a row of places, one for each thread: a caller, its helpers, the next caller, and so on. The row is cut
// into a stretch for each node, in proportion to its CPUs. A helper is not tied to the seat that it was called for, but
// takes a vacant one in its own node's stretch if there is one.
class Seating {
 public:
  // There must be several nodes.
  Seating(uint32_t size, NumaNodes nodes);
  ~Seating();

  // The first place of the stretch that holds `place`, and the first beyond it.
  std::pair<uint32_t, uint32_t> StretchAround(uint32_t place) const;
  uint32_t FirstPlaceNearThisThread() const { return starts_[node_of_this_thread_()]; }

  // Once for each helper that has been called.
  void PostVacancy(uint32_t seat, uint32_t place);
  // Once by each helper that comes. It gives a seat, and waits if the helper has been quicker than its caller.
  uint32_t TakeVacancy();

 private:
  struct Vacancies;

  uint32_t NodeAt(uint32_t place) const;

  const std::function<uint32_t()> node_of_this_thread_;
  std::vector<uint32_t> starts_;  // Of each stretch, and then the end of the last.
  const uint32_t words_per_node_;
  std::vector<Vacancies> vacancies_;
};

}  // namespace upflow
