// The allocator's ageing, on a clock of the test's own, its idle timer, and the tree behind sequences.

#include <cmath>
#include <random>
#include <semaphore>
#include <thread>

#include "scheduler/memory/buffer.h"
#include "scheduler/memory/host_memory.h"
#include "scheduler/os/clock.h"
#include "scheduler/os/idle_timer.h"
#include "tests/support/status_matchers.h"

namespace upflow {
namespace {

double seconds = 0;
double Clock() { return seconds; }

constexpr size_t kLarge = 1 << 20;

struct Ageing : ::testing::Test {
  void Run(size_t size, double pause) {
    seconds += pause;
    const Allocator::Loan arena = *allocator.Lend(size, this);
    allocator.Free(*allocator.Allocate(size));
    allocator.TakeBack(arena);
    allocator.Age(Clock);
  }

  Allocator allocator{HostMemory(false), 0};
};

TEST_F(Ageing, WhatALargeRunLeftGoesAfterSomeSecondsOfSmallOnes) {
  Run(kLarge, 0);
  for (int run = 0; run < 1000; ++run) Run(64, 1e-3);
  EXPECT_GE(allocator.stats().cached_bytes, 2 * kLarge);
  for (int run = 0; run < 50; ++run) Run(64, 0.1);
  EXPECT_EQ(allocator.stats().cached_bytes, 128);
}

TEST_F(Ageing, WhatRunsKeepUsingStaysHoweverSeldomTheyCome) {
  for (int run = 0; run < 100; ++run) Run(run % 4 == 0 ? kLarge : 64, 60);
  EXPECT_EQ(allocator.stats().allocations, 4);
}

TEST_F(Ageing, AnArenasDependentsGoBeforeIt) {
  struct Dependent : ArenaDependent {
    void Drop() override { cached_at_drop = allocator->stats().cached_bytes; }
    Allocator* allocator = nullptr;
    uint64_t cached_at_drop = 0;
  };
  const auto dependent = std::make_shared<Dependent>();
  dependent->allocator = &allocator;
  const Allocator::Loan arena = *allocator.Lend(kLarge, this);
  arena->dependents.push_back(dependent);
  allocator.Trim();
  EXPECT_EQ(dependent->cached_at_drop, 0) << "it is lent";
  allocator.TakeBack(arena);
  allocator.Trim();
  EXPECT_EQ(dependent->cached_at_drop, kLarge);
}

constexpr double kPeriod = 0.01;

void Sleep(double periods) { std::this_thread::sleep_for(std::chrono::duration<double>(periods * kPeriod)); }

TEST(Allocator, WaitsForTheRoomOfAnArenaThatAnotherThreadIsFreeing) {
  struct Slow : ArenaDependent {
    void Drop() override {
      has_begun.release();
      Sleep(5);
    }
    std::binary_semaphore has_begun{0};
  };
  Allocator allocator(HostMemory(false), /*limit=*/kLarge);
  const auto slow = std::make_shared<Slow>();
  const Allocator::Loan arena = *allocator.Lend(kLarge, nullptr);
  arena->dependents.push_back(slow);
  allocator.TakeBack(arena);
  const std::jthread trimmer([&] { allocator.Trim(); });
  slow->has_begun.acquire();
  ASSERT_OK_AND_ASSIGN(const Allocator::Loan next, allocator.Lend(kLarge, nullptr));
  allocator.TakeBack(next);
}

TEST(IdleTimer, CallsOnceForEachSpellOfActivityAndAPeriodAfterIt) {
  std::counting_semaphore<> calls(0);
  double called_at = 0;
  IdleTimer timer(kPeriod, [&] {
    called_at = Now();
    calls.release();
  });
  for (int spell = 0; spell < 3; ++spell) {
    Sleep(5);
    EXPECT_FALSE(calls.try_acquire());
    const double active_at = Now();
    timer.NoteActivity();
    calls.acquire();
    EXPECT_GE(called_at - active_at, kPeriod);
  }
}

TEST(IdleTimer, ItsEndWaitsForACallAndCancelsOneThatIsToCome) {
  std::binary_semaphore has_begun(0);
  std::atomic<int> finished = 0;
  const auto slow_call = [&] {
    has_begun.release();
    Sleep(5);
    ++finished;
  };
  {
    IdleTimer timer(kPeriod, slow_call);
    timer.NoteActivity();
    has_begun.acquire();
  }
  EXPECT_EQ(finished, 1);
  IdleTimer(3600, slow_call).NoteActivity();
  Sleep(10);
  EXPECT_EQ(finished, 1);
}

Buffer Item(int64_t number) { return {.offset = number}; }

std::vector<int64_t> NumbersOf(const Sequence& sequence) {
  std::vector<int64_t> numbers;
  for (const Buffer& item : sequence.ToVector()) numbers.push_back(item.offset);
  return numbers;
}

TEST(Sequence, AgreesWithAVectorAndLeavesEarlierVersionsAlone) {
  std::mt19937 random(3);
  std::vector<std::pair<Sequence, std::vector<int64_t>>> versions(1);
  for (int change = 0; change < 600; ++change) {
    auto [sequence, numbers] = versions[versions.size() - 1 - random() % std::min<size_t>(versions.size(), 2)];
    if (numbers.empty() || random() % 3 != 0) {
      const size_t position = random() % (numbers.size() + 1);
      sequence = sequence.Inserted(position, Item(change));
      numbers.insert(numbers.begin() + position, change);
    } else {
      const size_t position = random() % numbers.size();
      ASSERT_EQ(sequence[position].offset, numbers[position]);
      sequence = sequence.Erased(position);
      numbers.erase(numbers.begin() + position);
    }
    versions.emplace_back(sequence, numbers);
  }
  for (const auto& [sequence, numbers] : versions) ASSERT_EQ(NumbersOf(sequence), numbers);
}

TEST(Sequence, StaysShallowWhereverItGrowsOrIsDrained) {
  for (const size_t halves : {0, 1, 2}) {
    Sequence sequence;
    const auto expect_shallow = [&] { EXPECT_LE(sequence.Depth(), 2.5 * std::log2(sequence.size())); };
    while (sequence.size() < 2000) sequence = sequence.Inserted(sequence.size() * halves / 2, Item(0));
    expect_shallow();
    while (sequence.size() > 100) sequence = sequence.Erased((sequence.size() - 1) * halves / 2);
    expect_shallow();
  }
}

}  // namespace
}  // namespace upflow
