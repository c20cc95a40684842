// Teams of more threads than the machine has cores, judged by counting.

#include "scheduler/queue/fork_join.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <latch>
#include <map>
#include <mutex>
#include <set>
#include <thread>

namespace upflow {
namespace {

// Gives each recruit a thread of its own.
class Team {
 public:
  explicit Team(uint32_t size) : loops(size, [this](uint32_t seat) { Recruit(seat); }) {}

  // Index i of the result is the seat that ran worker i. All of them must be in the loop at once for it to end.
  std::vector<int> Gather(uint32_t threads, std::latch& all_in) {
    std::vector<int> seats(threads);
    ForEach(threads, threads, [&](int64_t /*index*/, uint32_t worker) {
      seats.at(worker) = seat_of_thread;
      all_in.arrive_and_wait();
    });
    return seats;
  }

  void ForEach(uint32_t threads, int64_t count, std::function<void(int64_t, uint32_t)> body) {
    const auto call = [](void* data, int64_t index, uint32_t worker) {
      (*static_cast<decltype(body)*>(data))(index, worker);
    };
    loops.Run(threads, count, call, &body);
  }

  ForkJoin loops;
  std::map<int, uint32_t> recruits_by_seat;

 private:
  void Recruit(uint32_t seat) {
    const std::scoped_lock lock(mutex_);
    ++recruits_by_seat[seat_of_thread];
    threads_.emplace_back([this, seat] {
      seat_of_thread = static_cast<int>(seat);
      loops.Serve(seat);
    });
  }

  static inline thread_local int seat_of_thread = -1;
  std::mutex mutex_;
  std::vector<std::jthread> threads_;
};

TEST(ForkJoin, AllOf192ThreadsJoinALoopThoughNoneWakesMoreThanAFew) {
  Team team(192);
  std::latch all_in(192);
  const std::vector<int> seats = team.Gather(192, all_in);
  EXPECT_EQ(std::set(seats.begin(), seats.end()).size(), 192);
  for (const auto& [seat, recruits] : team.recruits_by_seat) EXPECT_LE(recruits, ForkJoin::kFanOut);
}

TEST(ForkJoin, ALoopWakesOnlyTheThreadsThatItAsksFor) {
  Team team(192);
  std::latch all_in(3);
  EXPECT_EQ(team.Gather(3, all_in), (std::vector{-1, 0, 1}));
  EXPECT_EQ(team.recruits_by_seat, (std::map<int, uint32_t>{{-1, 2}}));
}

TEST(ForkJoin, CallersThatLaunchAtOnceShareTheSeatsEvenly) {
  constexpr int kCallers = 4;
  constexpr int kEach = 6;
  Team team(kCallers * kEach);
  for (int caller = 0; caller < kCallers; ++caller) team.loops.BeginLaunching();
  std::latch all_in(kCallers * kEach);
  std::vector<int> seats[kCallers];
  {
    std::vector<std::jthread> callers;
    for (std::vector<int>& theirs : seats) callers.emplace_back([&] { theirs = team.Gather(kEach, all_in); });
  }
  std::ranges::sort(seats);
  for (int caller = 0; caller < kCallers; ++caller) {
    const int first = caller * (kEach - 1);
    EXPECT_EQ(seats[caller], (std::vector{-1, first, first + 1, first + 2, first + 3, first + 4}));
  }
  team.ForEach(kCallers * kEach, 1000, [&](int64_t, uint32_t worker) { EXPECT_LT(worker, kEach); });
}

TEST(ForkJoin, ACallerEndsItsLoopAloneIfNoHelperComes) {
  const std::function<void(uint32_t)> recruiters[] = {[](uint32_t) {}, [](uint32_t) { throw std::bad_alloc(); }};
  for (const auto& recruit : recruiters) {
    ForkJoin loops(64, recruit);
    for (const int count : {1000, 2, 63, 65}) {
      std::vector<int> runs(count);
      loops.Run(64, count, [](void* data, int64_t index, uint32_t) { ++static_cast<int*>(data)[index]; }, runs.data());
      EXPECT_EQ(runs, std::vector(count, 1));
    }
  }
}

TEST(ForkJoin, AThiefLooksAtFewEmptySharesAndAtEveryFullOne) {
  for (const uint32_t workers : {2, 64, 192, 1024}) {
    for (const bool are_full : {false, true}) {
      uint32_t looks = 0;
      ForkJoin::ForEachVictim(workers, [&](uint32_t /*distance*/) { return ++looks != 0 && are_full; });
      EXPECT_EQ(looks, are_full ? workers - 1 : std::bit_width(workers - 1));
    }
  }
}

TEST(ForkJoin, LoopsOfAnyWidthThatOverlapAndNestRunEachIndexOnce) {
  Team team(12);
  std::jthread callers[3];
  for (int caller = 0; caller < 3; ++caller) {
    callers[caller] = std::jthread([&, caller] {
      for (int count = 0; count < 100; ++count) {
        if (count % 10 == caller) team.loops.BeginLaunching();
        const uint32_t threads = 1 + count % 13;
        std::vector<int> runs(2 * count);
        std::vector<int> visits(threads);  // Not atomic: a shared worker number would be a race.
        team.ForEach(threads, count, [&](int64_t index, uint32_t worker) {
          ++visits.at(worker);
          const uint32_t inner_threads = index % 16 == 0 ? 2 : 1;
          team.ForEach(inner_threads, 2, [&](int64_t half, uint32_t) { ++runs[2 * index + half]; });
          if (index % 32 == 0) std::this_thread::yield();
        });
        EXPECT_EQ(runs, std::vector(2 * count, 1));
        if (count % 10 == caller + 5) team.loops.EndLaunching();
      }
    });
  }
}

}  // namespace
}  // namespace upflow
