#include "scheduler/queue/fork_join.h"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "scheduler/os/clock.h"
#include "scheduler/os/stop_token.h"

namespace upflow {
namespace {

// Longer than the serial stretches between the loops of one model, and short enough not to matter once it is idle.
constexpr double kLingerSeconds = 500e-6;

// A seat's state is these flags, and the address of the Part that is offered or taken there, if any.
constexpr uintptr_t kStaffed = 1;  // A helper is there, or on its way.
constexpr uintptr_t kTaken = 2;

constexpr std::memory_order kRelaxed = std::memory_order_relaxed;
constexpr std::memory_order kAcquire = std::memory_order_acquire;
constexpr std::memory_order kRelease = std::memory_order_release;

// Counts on from loop to loop, so that nobody has to reset it. Below a loop's origin, no index has been claimed.
struct alignas(kFalseSharingBytes) Share {
  std::atomic<uint64_t> cursor;
};

}  // namespace

struct alignas(kFalseSharingBytes) ForkJoin::Seat {
  std::atomic<uintptr_t> state;
};

// What one loop at a time uses.
struct alignas(kFalseSharingBytes) ForkJoin::Lane {
  std::atomic<bool> is_taken;
  uint64_t origin = 0;
  std::vector<Share> shares;
};

// A loop as one thread gets it. That thread sees to it that the shares from `worker` to `end` are done.
struct alignas(64) ForkJoin::Part {
  Body body;
  void* data;
  StopToken* stop;
  int64_t count;
  Share* shares;
  uint64_t origin;
  uint32_t workers;
  uint16_t first_seat;  // That of worker 1. Narrow, like the next, so that a helper fetches one line.
  uint16_t rank;        // Of the caller, among those that share the seats.
  uint32_t worker;
  uint32_t end;

  uint32_t seat() const { return first_seat + worker - 1; }
  uint32_t first_place() const { return first_seat + rank; }
  uintptr_t as_offer() const { return reinterpret_cast<uintptr_t>(this) | kStaffed; }
  int64_t StartOf(uint32_t share) const { return (count * share + workers - 1) / workers; }

  // False if nothing was left. A claim needs no ordering: the seats order the results.
  bool Drain(uint32_t share) const {
    const int64_t start = StartOf(share);
    const uint64_t limit = origin + (StartOf(share + 1) - start);
    std::atomic<uint64_t>& cursor = shares[share].cursor;
    bool has_claimed = false;
    for (uint64_t seen = cursor.load(kRelaxed); seen < limit; seen = cursor.load(kRelaxed)) {
      const uint64_t next = std::max(seen, origin);
      if (!cursor.compare_exchange_weak(seen, next + 1, kRelaxed)) continue;
      body(data, start + static_cast<int64_t>(next - origin), worker);
      has_claimed = true;
    }
    return has_claimed;
  }
};

ForkJoin::ForkJoin(uint32_t size, std::function<void(uint32_t)> recruit, NumaNodes nodes)
    : recruit_(std::move(recruit)), lanes_(size), seats_(size - 1) {
  if (nodes.cpu_counts.size() > 1) seating_.emplace(size, std::move(nodes));
}

ForkJoin::~ForkJoin() = default;

void ForkJoin::Run(uint32_t threads, int64_t count, Body body, void* data) {
  const uint32_t size = lanes_.size();
  const uint32_t launching = std::max(launching_.load(kRelaxed), 1U);
  Lane* lane = count > 1 && threads > 1 && launching < size ? TakeLane(launching) : nullptr;
  if (lane == nullptr) {
    for (int64_t index = 0; index < count; ++index) body(data, index, 0);
    return;
  }

  const uint32_t rank = lane - lanes_.data();
  const uint32_t callers = std::max(launching, rank + 1);
  const auto first_seat_of = [&](uint32_t caller) { return ((size - callers) * caller + callers - 1) / callers; };
  const uint32_t helpers = first_seat_of(rank + 1) - first_seat_of(rank);
  const uint32_t workers = std::min<int64_t>(count, std::min(threads, helpers + 1));
  Work({.body = body,
        .data = data,
        .stop = StopToken::OfThisThread(),
        .count = count,
        .shares = lane->shares.data(),
        .origin = lane->origin,
        .workers = workers,
        .first_seat = static_cast<uint16_t>(first_seat_of(rank)),
        .rank = static_cast<uint16_t>(rank),
        .worker = 0,
        .end = workers});
  lane->origin += count;
  lane->is_taken.store(false, kRelease);
}

// A caller that gets the same lane again gets the same helpers, which keeps the same rows in the same cores' caches.
// One that needs another looks first at those whose helpers belong on its own node.
ForkJoin::Lane* ForkJoin::TakeLane(uint32_t callers) {
  thread_local uint32_t rank = 0;
  const auto take = [&] { return !lanes_[rank].is_taken.exchange(true, kAcquire); };
  if (rank >= callers || !take()) {
    const uint32_t nearest = seating_ ? seating_->FirstPlaceNearThisThread() * callers / lanes_.size() : 0;
    for (uint32_t tried = 0;; ++tried) {
      if (tried == lanes_.size()) return nullptr;
      rank = tried < callers ? (nearest + tried) % callers : tried;
      if (take()) break;
    }
  }
  Lane& lane = lanes_[rank];
  try {
    // The later the lane, the more callers there are to divide the seats among.
    if (lane.shares.empty()) lane.shares = std::vector<Share>(lanes_.size() / (rank + 1) + 1);
  } catch (...) {
    lane.is_taken.store(false, kRelease);
    return nullptr;
  }
  return &lane;
}

void ForkJoin::Work(const Part& part) {
  const uint32_t below = part.end - part.worker - 1;
  const uint32_t child_count = std::min(below, kFanOut);
  Part children[kFanOut];
  bool is_offered[kFanOut];
  for (uint32_t child = 0; child < child_count; ++child) {
    children[child] = part;
    children[child].worker = part.worker + 1 + below * child / child_count;
    children[child].end = part.worker + 1 + below * (child + 1) / child_count;
    is_offered[child] = Offer(children[child]);
  }

  part.Drain(part.worker);
  if (seating_) StealWithinNode(part);
  ForEachVictim(part.workers, [&](uint32_t distance) { return part.Drain((part.worker + distance) % part.workers); });

  // An offer stands while this thread does the work instead, as its helper may be just waking.
  for (uint32_t child = 0; child < child_count; ++child) {
    const Part& theirs = children[child];
    const std::atomic<uintptr_t>& state = seats_[theirs.seat()].state;
    const auto is_untaken = [&] { return !is_offered[child] || state.load(kRelaxed) == theirs.as_offer(); };
    for (uint32_t share = theirs.worker; share < theirs.end && is_untaken(); ++share) part.Drain(share);
  }
  for (uint32_t child = 0; child < child_count; ++child) {
    if (!is_offered[child]) continue;
    const uintptr_t offer = children[child].as_offer();
    std::atomic<uintptr_t>& state = seats_[children[child].seat()].state;
    uintptr_t seen = state.load(kRelaxed);
    // An offer that nobody took was never read, so withdrawing it needs no ordering.
    if (seen == offer && state.compare_exchange_strong(seen, kStaffed, kRelaxed)) continue;
    while (!SpinUntil(kLingerSeconds, [&] { return state.load(kAcquire) != (offer | kTaken); })) sched_yield();
  }
}

void ForkJoin::StealWithinNode(const Part& part) const {
  const auto [start, end] = seating_->StretchAround(part.first_place() + part.worker);
  const uint32_t first = std::max(start, part.first_place()) - part.first_place();
  const uint32_t count = std::min(end - part.first_place(), part.workers) - first;
  if (count == part.workers) return;
  ForEachVictim(count, [&](uint32_t distance) { return part.Drain(first + (part.worker - first + distance) % count); });
}

// Fails while another loop has the seat.
bool ForkJoin::Offer(const Part& part) {
  std::atomic<uintptr_t>& state = seats_[part.seat()].state;
  uintptr_t seen = kStaffed;
  if (state.compare_exchange_strong(seen, part.as_offer(), kRelease, kRelaxed)) return true;
  if (seen != 0 || !state.compare_exchange_strong(seen, part.as_offer(), kRelease, kRelaxed)) return false;
  try {
    recruit_(part.seat());
  } catch (...) {
    state.exchange(0, kRelaxed);  // The loop goes on without that helper.
    return false;
  }
  // Only now, as a vacancy could not be taken back: the helper of another might have filled it.
  if (seating_) seating_->PostVacancy(part.seat(), part.first_place() + part.worker);
  return true;
}

bool ForkJoin::IsNeeded(uint32_t seat) const { return seat + std::max(launching_.load(kRelaxed), 1U) < lanes_.size(); }

// Every write to a seat is a read-modify-write, so any later state that the owner of a part sees orders its results.
void ForkJoin::Serve(uint32_t seat) {
  if (seating_) seat = seating_->TakeVacancy();
  std::atomic<uintptr_t>& state = seats_[seat].state;
  // When a kernel graph ends, this thread may be wanted for the next ones.
  const uint32_t epoch = ended_.load(kRelaxed);
  const auto is_dismissed = [&] { return ended_.load(kRelaxed) != epoch || !IsNeeded(seat); };
  while (true) {
    uintptr_t seen = kStaffed;
    SpinUntil(launching_.load(kRelaxed) > 0 ? kLingerSeconds : 0,
              [&] { return (seen = state.load(kRelaxed)) != kStaffed || is_dismissed(); });
    if (seen == kStaffed) {
      if (state.compare_exchange_strong(seen, 0, kRelaxed)) return;
    } else if (state.compare_exchange_strong(seen, seen | kTaken, kAcquire, kRelaxed)) {
      const Part& part = *reinterpret_cast<const Part*>(seen & ~kStaffed);
      const StopToken::Scope stoppable(part.stop);
      Work(part);
      const bool leaves = is_dismissed();
      state.exchange(leaves ? 0 : kStaffed, kRelease);
      if (leaves) return;
    }
  }
}

void ForkJoin::EndLaunching() {
  ++ended_;
  --launching_;
}

bool ForkJoin::HasLaunchedSince(uint32_t& mark) const {
  const bool is_launching = launching_ > 0;
  const uint32_t ended = ended_;
  return std::exchange(mark, ended) != ended || is_launching;
}

}  // namespace upflow
