#include "backends/ascend/program/refusals.h"

namespace upflow::ascend {

void Refusals::Note(const AnyCall& call, const Status& refusal) {
  // Ever new shapes must not fill the memory. What is forgotten is refused again.
  constexpr size_t kMostKept = 4096;
  const std::lock_guard lock(mutex_);
  if (by_signature_.size() == kMostKept) by_signature_.clear();
  by_signature_.emplace(SignatureOf(call), refusal);
}

Status Refusals::Of(const AnyCall& call) const {
  const std::lock_guard lock(mutex_);
  if (by_signature_.empty()) return Ok();
  const auto found = by_signature_.find(SignatureOf(call));
  return found == by_signature_.end() ? Ok() : found->second;
}

}  // namespace upflow::ascend
