#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>

#include "scheduler/queue/task.h"

namespace upflow {

// Decides how many of a runtime's runs execute at once, so that memory follows those and not the callers. A run waits
// only here, and holds nothing while it does, so there is no deadlock.
class Admission {
 public:
  // What runs that are known to be small may take between them without a seat.
  static constexpr uint64_t kAllowance = uint64_t{32} << 20;
  static constexpr uint64_t kUnknown = UINT64_MAX;

  Admission(int host_seats, int device_seats) : free_seats_{host_seats, device_seats} {}

  // One run's place. Each Enter first gives up the place that it has, and fails only with the error of `should_stop`.
  class Ticket {
   public:
    Ticket(Admission& admission, bool uses_device, uint64_t expected_bytes)
        : admission_(admission), seat_(uses_device ? 1 : 0), expected_bytes_(expected_bytes) {}
    ~Ticket();
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;

    bool TryEnter();
    Status Enter(const StopCheck& should_stop);
    // For a run that found too little memory: fewer execute at once until the burst is over, and it goes first.
    Status EnterAmongFewer(const StopCheck& should_stop);
    Status EnterAlone(const StopCheck& should_stop);
    // Whether another run has executed since this one entered.
    bool had_company() const;

   private:
    friend class Admission;
    enum class Place : uint8_t { kOutside, kInAllowance, kSeated };

    Status Wait(std::unique_lock<std::mutex>& lock, bool goes_first, const StopCheck& should_stop);

    Admission& admission_;
    const int seat_;
    const uint64_t expected_bytes_;
    Place place_ = Place::kOutside;
    bool wants_solitude_ = false;
    bool entered_alone_ = false;
    uint64_t entry_ = 0;
    std::condition_variable* admitted_ = nullptr;  // While it waits.
  };

 private:
  static constexpr int kUnlimited = INT32_MAX;

  bool AdmitAtOnce(Ticket& ticket);
  bool HasMemoryFor(const Ticket& ticket) const;
  bool TrySeat(Ticket& ticket);
  void Vacate(Ticket& ticket);
  void AdmitWaiting();

  mutable std::mutex mutex_;
  std::list<Ticket*> waiting_;
  std::array<int, 2> free_seats_;
  uint64_t free_allowance_ = kAllowance;
  int executing_ = 0;
  int width_ = kUnlimited;  // How many runs memory seems to have room for.
  int runs_at_width_ = 0;
  bool is_reserved_ = false;  // By a run that is alone.
  uint64_t entries_ = 0;
};

}  // namespace upflow
