#include "scheduler/queue/admission.h"

#include <algorithm>
#include <chrono>

namespace upflow {
namespace {

// After this many runs without a shortage, one more may execute at once.
constexpr int kRunsBeforeWidening = 32;

}  // namespace

Admission::Ticket::~Ticket() {
  if (place_ == Place::kOutside) return;
  Admission& admission = admission_;
  const std::scoped_lock lock(admission.mutex_);
  admission.Vacate(*this);
  if (admission.width_ != kUnlimited && ++admission.runs_at_width_ % kRunsBeforeWidening == 0) ++admission.width_;
  admission.AdmitWaiting();
}

bool Admission::Ticket::TryEnter() {
  const std::scoped_lock lock(admission_.mutex_);
  return admission_.AdmitAtOnce(*this);
}

Status Admission::Ticket::Enter(const StopCheck& should_stop) {
  std::unique_lock lock(admission_.mutex_);
  if (admission_.AdmitAtOnce(*this)) return Ok();
  return Wait(lock, /*goes_first=*/false, should_stop);
}

Status Admission::Ticket::EnterAmongFewer(const StopCheck& should_stop) {
  std::unique_lock lock(admission_.mutex_);
  admission_.Vacate(*this);
  admission_.width_ = std::clamp(admission_.executing_, 1, admission_.width_);
  admission_.runs_at_width_ = 0;
  return Wait(lock, /*goes_first=*/true, should_stop);
}

Status Admission::Ticket::EnterAlone(const StopCheck& should_stop) {
  std::unique_lock lock(admission_.mutex_);
  admission_.Vacate(*this);
  wants_solitude_ = true;
  return Wait(lock, /*goes_first=*/true, should_stop);
}

bool Admission::Ticket::had_company() const {
  const std::scoped_lock lock(admission_.mutex_);
  return !entered_alone_ || admission_.entries_ != entry_;
}

Status Admission::Ticket::Wait(std::unique_lock<std::mutex>& lock, bool goes_first, const StopCheck& should_stop) {
  std::list<Ticket*>& waiting = admission_.waiting_;
  std::condition_variable admitted;
  admitted_ = &admitted;
  const auto position = waiting.insert(goes_first ? waiting.begin() : waiting.end(), this);
  admission_.AdmitWaiting();
  const auto is_inside = [&] { return place_ != Place::kOutside; };
  while (!admitted.wait_for(lock, std::chrono::duration<double>(kSecondsBetweenStopChecks), is_inside)) {
    lock.unlock();
    Status stop = Guarded(should_stop);
    lock.lock();
    if (stop.ok()) continue;
    if (!is_inside()) waiting.erase(position);
    admission_.AdmitWaiting();
    return stop;
  }
  return Ok();
}

bool Admission::AdmitAtOnce(Ticket& ticket) { return waiting_.empty() && HasMemoryFor(ticket) && TrySeat(ticket); }

bool Admission::HasMemoryFor(const Ticket& ticket) const {
  return !is_reserved_ && executing_ < (ticket.wants_solitude_ ? 1 : width_);
}

bool Admission::TrySeat(Ticket& ticket) {
  if (ticket.expected_bytes_ <= free_allowance_) {
    free_allowance_ -= ticket.expected_bytes_;
    ticket.place_ = Ticket::Place::kInAllowance;
  } else if (free_seats_[ticket.seat_] > 0) {
    --free_seats_[ticket.seat_];
    ticket.place_ = Ticket::Place::kSeated;
  } else {
    return false;
  }
  is_reserved_ = ticket.wants_solitude_;
  ticket.entered_alone_ = executing_++ == 0;
  ticket.entry_ = ++entries_;
  return true;
}

void Admission::Vacate(Ticket& ticket) {
  if (ticket.place_ == Ticket::Place::kInAllowance) free_allowance_ += ticket.expected_bytes_;
  if (ticket.place_ == Ticket::Place::kSeated) ++free_seats_[ticket.seat_];
  ticket.place_ = Ticket::Place::kOutside;
  is_reserved_ = false;
  --executing_;
}

// A small run may pass one that waits for a seat, but none passes one that waits for memory.
void Admission::AdmitWaiting() {
  if (waiting_.empty()) width_ = kUnlimited;
  for (auto next = waiting_.begin(); next != waiting_.end() && HasMemoryFor(**next);) {
    const auto ticket = next++;
    if (!TrySeat(**ticket)) continue;
    (*ticket)->admitted_->notify_one();
    waiting_.erase(ticket);
  }
}

}  // namespace upflow
