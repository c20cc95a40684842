#include "scheduler/run/arena_lease.h"

#include <algorithm>

namespace upflow {

ArenaLease::~ArenaLease() {
  for (Allocator* lender : lenders_) lender->Forget(this);
}

Status ArenaLease::Borrow(const ArenaPlan& plan) {
  plan_ = &plan;
  loans_.reserve(plan.arenas.size());
  for (const ArenaPlan::Extent& arena : plan.arenas) {
    if (std::ranges::find(lenders_, arena.allocator) == lenders_.end()) lenders_.push_back(arena.allocator);
    UF_ASSIGN_OR_RETURN(const Allocator::Loan loan, arena.allocator->Lend(arena.size, this));
    loans_.push_back(loan);
  }
  return Ok();
}

void ArenaLease::Return() {
  for (size_t index = 0; index < loans_.size(); ++index) plan_->arenas[index].allocator->TakeBack(loans_[index]);
  loans_.clear();
  plan_ = nullptr;
}

Arena* ArenaLease::ArenaIn(const Device* space) const {
  for (size_t index = 0; index < loans_.size(); ++index) {
    if (plan_->arenas[index].space == space) return &*loans_[index];
  }
  return nullptr;
}

void ArenaLease::AddDependent(const Device* space, const std::shared_ptr<ArenaDependent>& dependent) {
  Arena* arena = ArenaIn(space);
  if (arena == nullptr) return;
  const std::scoped_lock lock(dependents_mutex_);
  std::erase_if(arena->dependents, [](const std::weak_ptr<ArenaDependent>& other) { return other.expired(); });
  arena->dependents.push_back(dependent);
}

size_t ArenaLease::size() const {
  size_t size = 0;
  for (const Allocator::Loan& loan : loans_) size += loan->capacity;
  return size;
}

}  // namespace upflow
