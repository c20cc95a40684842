#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "scheduler/plan/plan.h"

namespace upflow {

// An operand of a capture whose address changes from run to run. The capture has a stand-in at a fixed one.
struct StandIn {
  SlotId root;
  bool is_written;
  std::shared_ptr<Storage> storage;
};

// Launches that a device has recorded. They end with the instances that they use or with their arena, whichever goes
// first: the owner calls Drop() for the one, and the allocator for the other.
class Capture final : public ArenaDependent {
 public:
  // `arena` is null if the launches use none.
  Capture(Owned<ufb_capture> handle, std::vector<StandIn> stand_ins, const Arena* arena)
      : arena_id_(IdOf(arena)), stand_ins_(std::move(stand_ins)), handle_(std::move(handle)) {}

  bool LiesIn(const Arena* arena) const { return arena_id_ == IdOf(arena); }
  // These two are for the borrower of its arena.
  ufb_capture* handle() const { return handle_.get(); }
  const std::vector<StandIn>& stand_ins() const { return stand_ins_; }

  void Drop() override {
    const std::scoped_lock lock(mutex_);
    handle_ = nullptr;
    stand_ins_.clear();
  }

 private:
  static uint64_t IdOf(const Arena* arena) { return arena != nullptr ? arena->id : 0; }

  std::mutex mutex_;
  const uint64_t arena_id_;
  std::vector<StandIn> stand_ins_;
  Owned<ufb_capture> handle_;
};

}  // namespace upflow
