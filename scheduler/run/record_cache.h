#pragma once

#include <array>
#include <list>

#include "scheduler/run/record.h"

namespace upflow {

// An execution's records. As in the 2Q policy, shapes that have come only once evict each other, and not those that
// keep coming back.
class RecordCache {
 public:
  static constexpr size_t kCapacity = 20;
  static constexpr size_t kLeastOnProbation = 4;

  explicit RecordCache(const Plan& plan) : plan_(plan) {}

  // Each makes its result the latest. Find() gives null for new shapes.
  Record* Find(const Extents& key);
  // `on_device` is as for Routing.
  Record& Add(const Extents& key, const std::vector<bool>& on_device);

  void DropLatest() { records_.pop_front(); }
  void Clear() { records_.clear(); }

 private:
  std::list<Record>::iterator ChooseVictim();

  const Plan& plan_;
  std::list<Record> records_;           // The most recently used comes first.
  std::array<uint64_t, 64> evicted_{};  // The hashes of their keys, in a ring.
  size_t evictions_ = 0;
};

}  // namespace upflow
