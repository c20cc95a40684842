// Teams of more threads than the machine has cores, judged by counting.

#include "scheduler/queue/fork_join.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <latch>
#include <map>
#include <mutex>
#include <set>
#include <thread>

namespace upflow {
namespace {

thread_local uint32_t node_of_thread = 0;

NumaNodes Faked(std::vector<uint32_t> cpu_counts) {
  return {std::move(cpu_counts), [] { return node_of_thread; }};
}

// Gives each recruit a thread of its own. Those of neighbouring seats are on different nodes.
class Team {
 public:
  explicit Team(uint32_t size, const std::vector<uint32_t>& cpu_counts = {})
      : loops(
            size, [this](uint32_t seat) { Recruit(seat); }, Faked(cpu_counts)),
        node_count_(std::max<size_t>(cpu_counts.size(), 1)) {}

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
      node_of_thread = seat % node_count_;
      loops.Serve(seat);
    });
  }

  static inline thread_local int seat_of_thread = -1;
  const uint32_t node_count_;
  std::mutex mutex_;
  std::vector<std::jthread> threads_;
};

TEST(ForkJoin, AllOf192ThreadsJoinALoopThoughNoneWakesMoreThanAFew) {
  for (const uint32_t nodes : {1, 8}) {
    Team team(192, std::vector(nodes, 192 / nodes));
    std::latch all_in(192);
    const std::vector<int> seats = team.Gather(192, all_in);
    EXPECT_EQ(std::set(seats.begin(), seats.end()).size(), 192);
    for (const auto& [seat, recruits] : team.recruits_by_seat) EXPECT_LE(recruits, ForkJoin::kFanOut);
  }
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
    ForkJoin loops(64, recruit, Faked({32, 32}));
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

void OverlapAndNest(Team& team) {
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

TEST(ForkJoin, LoopsOfAnyWidthThatOverlapAndNestRunEachIndexOnce) {
  // The last has more nodes than threads.
  for (const std::vector<uint32_t>& cpu_counts : {std::vector<uint32_t>{}, {1, 7, 4}, std::vector<uint32_t>(16, 3)}) {
    Team team(12, cpu_counts);
    OverlapAndNest(team);
  }
}

TEST(ForkJoin, AThiefEmptiesTheSharesOfItsOwnNodeFirst) {
  constexpr int kThreads = 9;
  constexpr uint32_t kThief = 4;
  Team team(kThreads, {24, 24, 24});
  std::latch all_in(kThreads);
  std::latch all_stolen(kThreads);
  std::vector<int> shares;
  // Each thread stops in the first index of its share, and leaves the second to the thief.
  team.ForEach(kThreads, 2 * kThreads, [&](int64_t index, uint32_t worker) {
    if (index % 2 == 0) all_in.arrive_and_wait();
    if (worker != kThief) return all_stolen.wait();
    if (index % 2 == 0) return;
    shares.push_back(static_cast<int>(index / 2));
    all_stolen.count_down();
  });
  ASSERT_EQ(shares.size(), kThreads);
  shares.resize(4);
  EXPECT_EQ(shares, (std::vector{4, 5, 3, 6}));
}

TEST(ForkJoin, ARunGetsTheHelpersOnItsOwnNodeWhicheverSeatsTheyWereCalledFor) {
  constexpr int kNodes = 4;
  constexpr int kEach = 3;
  constexpr int kHelpers = kNodes * (kEach - 1);
  ForkJoin loops(kNodes * kEach, [](uint32_t) {}, Faked({kEach, kEach, kEach, kEach}));
  struct Run {
    std::latch* all_in;
    std::latch has_begun{1};
    std::vector<uint32_t> nodes = std::vector<uint32_t>(kEach);
  };
  const auto body = [](void* data, int64_t /*index*/, uint32_t worker) {
    Run& run = *static_cast<Run*>(data);
    run.nodes[worker] = node_of_thread;
    if (worker == 0) run.has_begun.count_down();
    run.all_in->arrive_and_wait();
  };
  std::latch all_in(kNodes * kEach);
  Run runs[kNodes] = {{&all_in}, {&all_in}, {&all_in}, {&all_in}};
  for (int node = 0; node < kNodes; ++node) loops.BeginLaunching();
  {
    std::vector<std::jthread> threads;
    for (const uint32_t node : {0, 3, 1, 2}) {
      threads.emplace_back([&, node] {
        node_of_thread = node;
        loops.Run(kEach, kEach, body, &runs[node]);
      });
      runs[node].has_begun.wait();
    }
    for (uint32_t seat = 0; seat < kHelpers; ++seat) {
      threads.emplace_back([&, seat] {
        node_of_thread = seat % kNodes;
        loops.Serve(seat);
      });
    }
  }
  for (uint32_t node = 0; node < kNodes; ++node) EXPECT_EQ(runs[node].nodes, std::vector(kEach, node));
}

TEST(Seating, AHelperGoesToAnotherNodeOnlyIfItsOwnHasNoVacancy) {
  Seating seating(160, Faked({16, 48, 16}));
  EXPECT_EQ(seating.StretchAround(31), std::pair(0U, 32U));
  EXPECT_EQ(seating.StretchAround(32), std::pair(32U, 128U));
  EXPECT_EQ(seating.StretchAround(159), std::pair(128U, 160U));
  for (const uint32_t seat : {3, 40, 100, 150}) seating.PostVacancy(seat, seat + 1);
  std::vector<uint32_t> taken;
  for (const uint32_t node : {2, 1, 2, 0}) {
    node_of_thread = node;
    taken.push_back(seating.TakeVacancy());
  }
  EXPECT_EQ(taken, (std::vector<uint32_t>{150, 40, 3, 100}));
}

class FakeNodes : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& name, const char* text) const {
    const std::filesystem::path path = root_ + "/sys/devices/system/node/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }

  NumaNodes Read(int first_allowed = 0, int last_allowed = 1000) {
    return NumaNodes::Read(
        root_, [&](int cpu) { return cpu >= first_allowed && cpu <= last_allowed; }, [this] { return cpu_; });
  }

  std::string root_ = ::testing::TempDir() + "upflow-nodes-XXXXXX";
  int cpu_ = 0;
};

TEST_F(FakeNodes, AreThoseWithCpusThatTheProcessMayUse) {
  Write("online", "0-2,8\n");
  Write("node0/cpulist", "0-23,96-119\n");
  Write("node1/cpulist", "\n");  // Only memory.
  Write("node2/cpulist", "24-47,120\n");
  Write("node8/cpulist", "48-95\n");
  const NumaNodes all = Read();
  EXPECT_EQ(all.cpu_counts, (std::vector<uint32_t>{48, 25, 48}));
  for (const auto& [cpu, node] : std::map<int, uint32_t>{{-1, 0}, {119, 0}, {120, 1}, {48, 2}, {5000, 0}}) {
    cpu_ = cpu;
    EXPECT_EQ(all.node_of_this_thread(), node) << cpu;
  }
  EXPECT_EQ(Read(40, 50).cpu_counts, (std::vector<uint32_t>{8, 3}));
  EXPECT_TRUE(Read(48, 95).cpu_counts.empty());
}

TEST_F(FakeNodes, AreNoneIfLinuxTellsOfOneOrMakesNoSense) {
  EXPECT_TRUE(Read().cpu_counts.empty());
  Write("node0/cpulist", "0-63\n");
  for (const char* online : {"0\n", "0-1\n", "", "junk", "5-2,", "-", "0-99999999999999999999"}) {
    Write("online", online);
    EXPECT_TRUE(Read().cpu_counts.empty()) << online;
  }
}

}  // namespace
}  // namespace upflow
