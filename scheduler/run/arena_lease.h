#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "scheduler/run/arena_plan.h"

namespace upflow {

// The arenas that one execution borrows for the length of each run.
class ArenaLease {
 public:
  ArenaLease() = default;
  // Frees those that nobody has borrowed since.
  ~ArenaLease();
  ArenaLease(const ArenaLease&) = delete;
  ArenaLease& operator=(const ArenaLease&) = delete;

  // The plan must last until Return(), which must follow even a failure.
  Status Borrow(const ArenaPlan& plan);
  void Return();

  const std::vector<Allocator::Loan>& loans() const { return loans_; }  // In the plan's order.
  Arena* ArenaIn(const Device* space) const;                            // Null if there is none.
  size_t size() const;
  // Kernel graphs may call it at the same time.
  void AddDependent(const Device* space, const std::shared_ptr<ArenaDependent>& dependent);

  // Null unless the item has a place with room for `size` bytes.
  void* AddressOf(ArenaItem item, size_t size = 0) const {
    if (plan_ == nullptr) return nullptr;
    const ArenaPlan::Place& place = plan_->places[item];
    if (place.arena < 0 || size > place.capacity) return nullptr;
    return static_cast<std::byte*>(loans_[place.arena]->data) + place.offset;
  }

 private:
  const ArenaPlan* plan_ = nullptr;
  std::vector<Allocator::Loan> loans_;
  std::vector<Allocator*> lenders_;  // Of any run so far.
  std::mutex dependents_mutex_;
};

}  // namespace upflow
