// Properties of the scheduler's parts that cannot be seen through the C ABI.

#include <atomic>
#include <random>
#include <set>
#include <thread>

#include "scheduler/device/encoded_graph.h"
#include "scheduler/memory/host_memory.h"
#include "scheduler/plan/segments.h"
#include "scheduler/run/pipeline.h"
#include "tests/support/status_matchers.h"

namespace upflow {
namespace {

TEST(BuildKey, ChangesWithEveryFieldAndNotWithNames) {
  struct Spec {
    Node node{.op = "Elu", .opset = 22};
    Type type{.dtype = DType::kFloat32, .shape = Shape{Dim::Symbol(0), Dim::Symbol(1), 4}};
    Layout layout = Layout::kRowMajor;
    uint32_t uses = UFB_USE_BAKED;
    double baked = 1;
    std::vector<ValueId> inputs{0, 1};
    std::string recipe, kind = "cpu", identity = "avx2";
  };
  const auto key_of = [](const std::function<void(Spec&)>& change) {
    Spec spec;
    change(spec);
    const Tensor constant = Tensor::FromDoubles(DType::kFloat32, {}, {&spec.baked, 1});
    EncodedGraph encoded(spec.recipe);
    encoded.AddValue(spec.type, nullptr, UFB_VALUE_IS_INPUT, UFB_USE_DEVICE, spec.layout);
    encoded.AddValue(TypeOf(constant), &constant, UFB_VALUE_IS_INPUT, spec.uses);
    encoded.AddNode(spec.node, spec.inputs, {});
    return BuildKey(encoded.View(), spec.kind, spec.identity);
  };
  const std::function<void(Spec&)> changes[] = {
      [](Spec&) {},
      [](Spec& s) { s.node.op = "Selu"; },
      [](Spec& s) { s.node.domain = "other"; },
      [](Spec& s) { s.node.opset = 6; },
      [](Spec& s) { s.node.attributes.Set("alpha", 1.0F); },
      [](Spec& s) { s.node.attributes.Set("alpha", 2.0F); },
      [](Spec& s) { s.node.attributes.Set("alpha", std::vector<std::string>{"a", "b"}); },
      [](Spec& s) { s.node.attributes.Set("alpha", std::vector<std::string>{"ab", ""}); },
      [](Spec& s) { s.type.dtype = DType::kFloat16; },
      [](Spec& s) { s.type.shape->back() = 5; },
      [](Spec& s) { s.type.shape->front() = Dim::Symbol(1); },
      [](Spec& s) { s.layout = Layout::kNhwc; },
      [](Spec& s) { s.uses |= UFB_USE_DEVICE; },
      [](Spec& s) { s.baked = 2; },
      [](Spec& s) { s.inputs = {1, 0}; },
      [](Spec& s) { s.recipe = "tiled"; },
      [](Spec& s) { s.kind = "ascend"; },
      [](Spec& s) { s.identity = "avx512"; },
  };
  std::set<Digest> keys;
  for (const auto& change : changes) keys.insert(key_of(change));
  EXPECT_EQ(keys.size(), std::size(changes));
  EXPECT_EQ(key_of([](Spec& s) { s.node.name = "renamed"; }), key_of(changes[0]));
  EXPECT_EQ(key_of([](Spec& s) { s.type.shape->front() = Dim::Symbol(7) * 2; }), key_of(changes[0]));
}

TEST(Pipeline, KeepsItsOrderAndReportsTheSerialErrorWhateverWaitsForWhat) {
  std::mt19937 random(1);
  for (const uint32_t thread_count : {1, 3}) {
    const Threads threads(thread_count);
    for (int trial = 0; trial < 500; ++trial) {
      constexpr int kItems = 6;
      std::vector<int> needs(kItems);
      for (int item = 0; item < kItems; ++item) needs[item] = static_cast<int>(random() % (item + 1));
      const std::set<size_t> failing{random() % 40, random() % 40};
      std::atomic<int> done[3];
      const auto run = [&](Stage stage, int item) {
        const int rank = static_cast<int>(stage);
        EXPECT_EQ(done[rank], item);
        EXPECT_GE(stage == Stage::kInfer ? done[2].load() : done[rank - 1].load(),
                  stage == Stage::kInfer ? needs[item] : item + 1);
        if (failing.contains(3 * item + rank)) return Internal("{}", 3 * item + rank);
        ++done[rank];
        return Ok();
      };
      const Status status = RunPipelined({kItems, run, [&](int item) { return needs[item]; }}, threads);
      const int first = std::min<int>(*failing.begin(), 3 * kItems);
      EXPECT_EQ(ToString(status), first < 3 * kItems ? std::to_string(first) : "ok");
      EXPECT_EQ(done[2], first / 3);
    }
  }
}

TEST(Threads, EachIndexRunsOnceAndNoTwoAtATimeShareAWorker) {
  const Threads threads(3);
  struct Loop {
    std::vector<int> runs;
    int visits[3] = {};  // Not atomic: a shared worker number would lose counts, and is a race.
  };
  std::vector<std::jthread> callers(5);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      const Threads::Launching launching(threads);
      for (int count = 0; count < 300; ++count) {
        Loop loop{std::vector<int>(count)};
        const auto body = [](void* data, int64_t index, uint32_t worker) {
          ++static_cast<Loop*>(data)->runs[index];
          ++static_cast<Loop*>(data)->visits[worker];
        };
        threads.ParallelFor(3, count, body, &loop);
        EXPECT_EQ(loop.runs, std::vector<int>(count, 1));
        EXPECT_EQ(loop.visits[0] + loop.visits[1] + loop.visits[2], count);
      }
    });
  }
}

TEST(Allocator, ABlockFreedIntoAStreamIsThatStreamsAloneUntilItIsIdle) {
  Allocator allocator(HostMemory(false), 0);
  const int streams[2] = {};
  const auto* first = reinterpret_cast<const ufb_stream*>(&streams[0]);
  const auto* second = reinterpret_cast<const ufb_stream*>(&streams[1]);
  const Allocator::Block block = *allocator.Allocate(100, first);
  allocator.Free(block, first);
  allocator.Trim();
  const Allocator::Block other = *allocator.Allocate(100, second);
  EXPECT_NE(other.data, block.data);
  EXPECT_EQ(allocator.Allocate(100, first)->data, block.data);
  allocator.Free(block, first);
  allocator.StreamIsIdle(first);
  EXPECT_EQ(allocator.Allocate(100, second)->data, block.data);
  allocator.Free(block);
  allocator.Free(other);
}

TEST(Dim, SimplifyingNeverChangesTheValue) {
  using Binary = Dim (*)(const Dim&, const Dim&);
  const Binary operations[] = {[](const Dim& a, const Dim& b) { return a + b; },
                               [](const Dim& a, const Dim& b) { return a - b; },
                               [](const Dim& a, const Dim& b) { return a * b; },
                               FloorDiv,
                               CeilDiv,
                               Min,
                               Max};
  std::mt19937 random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const int64_t symbols[] = {static_cast<int64_t>(random() % 9), static_cast<int64_t>(random() % 9)};
    const int64_t constant = static_cast<int64_t>(random() % 11) - 4;
    std::vector<std::pair<Dim, Dim>> pool{
        {Dim::Symbol(0), symbols[0]}, {Dim::Symbol(1), symbols[1]}, {constant, constant}, {2, 2}};
    for (int step = 0; step < 5; ++step) {
      const Binary operation = operations[random() % std::size(operations)];
      const auto [a, a_value] = pool[random() % pool.size()];
      const auto [b, b_value] = pool[random() % pool.size()];
      if (b_value == 0 && (operation == FloorDiv || operation == CeilDiv)) continue;
      const auto& [dim, value] = pool.emplace_back(operation(a, b), operation(a_value, b_value));
      ASSERT_EQ(dim.Substitute([&](SymbolId id) { return symbols[id]; }), value) << ToString(dim);
      std::vector<int64_t> words;
      dim.Encode(words);
      std::span<const int64_t> unread(words);
      ASSERT_EQ(Dim::Decode(unread)->Substitute([&](SymbolId id) { return symbols[id]; }), value) << ToString(dim);
    }
  }
  const Dim height = Dim::Symbol(0);
  EXPECT_EQ(FloorDiv(height + 2 - 3, 2) + 1, CeilDiv(height, 2));
  EXPECT_EQ(FloorDiv(height * Dim::Symbol(1) * 12, height * 4), Dim::Symbol(1) * 3);
}

TEST(Segments, AConversionDependsOnTheViewThatItReads) {
  Plan plan;
  const ValueId base = plan.graph.AddValue({.name = "base"});
  const ValueId view = plan.graph.AddValue({.name = "view"});
  plan.has_fixed_type = {true, false};
  plan.slots = {{.value = base, .root = 0}, {.value = view, .root = 0}};
  plan.steps.push_back({.kind = StepKind::kKernel, .inputs = {1}});
  plan.kernel_graphs.push_back({.steps = {0}});
  FindSegments(plan);
  EXPECT_EQ(plan.kernel_graphs[0].segments.at(0).depends_on, std::vector{view});
}

}  // namespace
}  // namespace upflow
