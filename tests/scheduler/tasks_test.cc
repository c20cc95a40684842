// Asynchronous device tasks, and single operators on top of them.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/scheduler/rig.h"

namespace upflow::testing {
namespace {

constexpr std::string_view kNegAbs = "g (float[N] x) => (y) { [neg] t = Neg(x) [abs] y = Abs(t) }";

TEST(Queue, SubmitReturnsWhileTheDeviceIsHeldAndGivesTheResultsOfInlineMode) {
  const auto compute = [](Rig& rig, const std::function<void(const uf::Task&)>& meanwhile) {
    const auto queue = uf::Queue::Create(rig.device);
    const uf::Tensor x = rig.OnDevice({1, -2, 3});
    uf::Task task;
    const uf::Tensors negated = queue.RunOp(rig.Op("Neg"), {x});
    const uf::Tensors product = queue.RunOp(rig.Op("Mul"), {negated[0], x}, 1, &task);
    meanwhile(task);
    return First(product);
  };
  Rig held;
  held.director.Hold("execute");
  const Floats queued = compute(held, [&](const uf::Task& task) {
    EXPECT_TRUE(held.director.Reaches("execute", 1));
    EXPECT_FALSE(task.IsDone());
    held.director.Release();
  });
  Rig at_once("probe", {.flags = UF_RUNTIME_INLINE_TASKS});
  EXPECT_EQ(queued, compute(at_once, [](const uf::Task& task) { EXPECT_TRUE(task.IsDone()); }));
  EXPECT_THAT(queued, ElementsAre(-1, -4, -9));
}

TEST(Queue, AFailureReachesExactlyItsDependents) {
  for (const char* call : {"launch Add", "execute Add"}) {
    Rig rig;
    const auto queue = uf::Queue::Create(rig.device);
    const auto other_queue = uf::Queue::Create(rig.device);
    const uf::Op neg = rig.Op("Neg");
    const uf::Op add = rig.Op("Add");
    uf::Tensors chain{rig.OnDevice({1})};
    rig.director.Break(call);
    for (int task = 1; task <= 10; ++task) {
      const uf::Tensor& last = chain.back();
      chain.push_back((task == 3 ? queue.RunOp(add, {last, last}) : queue.RunOp(neg, {last}))[0]);
    }
    const uf::Tensors unrelated = queue.RunOp(rig.Op("Abs"), {chain[1]});
    const uf::Tensors elsewhere = other_queue.RunOp(rig.Op("Relu"), {chain[2]});
    const uf::Tensors dependent_elsewhere = other_queue.RunOp(rig.Op("Relu"), {chain[10]});

    EXPECT_THAT(chain[1].Download<float>(), ElementsAre(-1));
    EXPECT_THAT(chain[2].Download<float>(), ElementsAre(1));
    const std::string error = ErrorOf([&] { chain[3].Describe(); });
    EXPECT_THAT(error, AllOf(HasSubstr("Add"), HasSubstr("the probe's")));
    for (int task = 4; task <= 10; ++task) EXPECT_EQ(ErrorOf([&] { chain[task].Describe(); }), error);
    EXPECT_EQ(ErrorOf([&] { First(dependent_elsewhere); }), error);
    if (call == std::string_view("launch Add")) {
      EXPECT_EQ(rig.director.Count("launch Neg"), 2);
    }
    EXPECT_THAT(First(unrelated), ElementsAre(1));
    EXPECT_THAT(First(elsewhere), ElementsAre(1));
    EXPECT_THAT(First(queue.RunOp(neg, {chain[2]})), ElementsAre(-1));
  }
}

// Keeps the queue's thread until `submit` has returned, so that it finds all those tasks waiting.
void SubmitAtOnce(Rig& rig, const uf::Queue& queue, const std::function<void()>& submit) {
  rig.director.Hold("gate");
  const auto wait_at_gate = [](void* director) -> uf_error* {
    (void)static_cast<Director*>(director)->Before("gate", "");
    return nullptr;
  };
  queue.Call(wait_at_gate, &rig.director);
  submit();
  rig.director.Release();
  queue.Wait();
}

TEST(Queue, OperatorsThatAreWaitingShareOneWaitForTheDevice) {
  Rig rig("probe", {.flags = UF_RUNTIME_POISON_MEMORY});
  const auto queue = uf::Queue::Create(rig.device);
  const uf::Op add = rig.Op("Add");
  const uf::Tensor one = rig.OnDevice({1, 1});
  const uf::Tensor copy = rig.OnDevice({0, 0});
  uf::Tensor sum = rig.OnDevice({0, 10});
  for (int round = 1; round <= 3; ++round) {
    const int before = rig.director.Count("synchronize");
    SubmitAtOnce(rig, queue, [&] {
      for (int task = 0; task < 20; ++task) sum = queue.RunOp(add, {sum, one})[0];
      queue.Launch(rig.Op("Neg"), {sum}, {copy});
    });
    EXPECT_EQ(rig.director.Count("synchronize") - before, 1);
    EXPECT_THAT(copy.Download<float>(), ElementsAre(-20 * round, -20 * round - 10));
  }
}

TEST(Queue, AFaultInABatchIsTracedToItsTaskAndNoTaskTakesEffectTwice) {
  Rig rig;
  const auto queue = uf::Queue::Create(rig.device);
  const uf::Tensor x = rig.OnDevice({1});
  const uf::Tensor y = rig.OnDevice({0});
  uf::Tensors before, faulty, dependent, after;
  rig.director.Break("execute Relu");
  SubmitAtOnce(rig, queue, [&] {
    queue.Launch(rig.Op("Add"), {x, x}, {y});
    queue.Launch(rig.Op("Add"), {y, y}, {x});
    before = queue.RunOp(rig.Op("Neg"), {x});
    faulty = queue.RunOp(rig.Op("Relu"), before);
    dependent = queue.RunOp(rig.Op("Neg"), faulty);
    after = queue.RunOp(rig.Op("Abs"), before);
  });
  EXPECT_THAT(First(before), ElementsAre(-4));
  EXPECT_THAT(First(after), ElementsAre(4));
  EXPECT_THAT(ErrorOf([&] { First(faulty); }), HasSubstr("Relu"));
  EXPECT_THAT(ErrorOf([&] { First(dependent); }), HasSubstr("Relu"));
}

TEST(Queue, ACallbackThatThrowsAnIntOrReportsAnErrorFailsOnlyItself) {
  const Rig rig;
  const auto queue = uf::Queue::Create(rig.device);
  const uf::Task thrown = queue.Call([](void*) -> uf_error* { throw 7; }, nullptr);  // NOLINT(*-exception-baseclass)
  const uf::Task refused = queue.Call([](void*) { return uf_error_create(UF_NOT_FOUND, "no such thing"); }, nullptr);
  const uf::Task waiting_for_itself =
      queue.Call([](void* own) { return uf_queue_wait(static_cast<uf_queue*>(own)); }, queue.get());
  const uf::Task fine = queue.Call([](void*) -> uf_error* { return nullptr; }, nullptr);
  EXPECT_THAT(ErrorOf([&] { thrown.Wait(); }), HasSubstr("exception of an unknown type"));
  EXPECT_EQ(ErrorOf([&] { refused.Wait(); }), "no such thing");
  EXPECT_THAT(ErrorOf([&] { waiting_for_itself.Wait(); }), HasSubstr("its own queue"));
  EXPECT_EQ(ErrorOf([&] { fine.Wait(); }), "ok");
}

TEST(Queue, FourProducersOnACapacityOfTwoLoseNothingAndKeepTheirOrder) {
  constexpr int kEach = 200;
  struct Item {
    std::vector<int>* seen;
    int number;
  };
  const Rig rig;
  const auto queue = uf::Queue::Create(rig.device, 2);
  std::vector<int> seen[4];
  std::vector<Item> items[4];
  std::vector<std::jthread> producers;
  for (int producer = 0; producer < 4; ++producer) {
    for (int number = 0; number < kEach; ++number) items[producer].push_back({&seen[producer], number});
    producers.emplace_back([&, producer] {
      const auto note = [](void* item) -> uf_error* {
        static_cast<Item*>(item)->seen->push_back(static_cast<Item*>(item)->number);
        return nullptr;
      };
      for (Item& item : items[producer]) queue.Call(note, &item);
    });
  }
  producers.clear();
  queue.Wait();
  for (const std::vector<int>& numbers : seen) {
    EXPECT_EQ(numbers.size(), kEach);
    EXPECT_TRUE(std::is_sorted(numbers.begin(), numbers.end()));
  }
}

TEST(Queue, AFullQueueBlocksItsProducerUntilThereIsRoom) {
  Rig rig;
  const auto queue = uf::Queue::Create(rig.device, 2);
  const uf::Op neg = rig.Op("Neg");
  const uf::Tensor x = rig.OnDevice({1});
  rig.director.Hold("execute");
  queue.RunOp(neg, {x});
  EXPECT_TRUE(rig.director.Reaches("execute", 1));
  for (int task = 0; task < 2; ++task) queue.RunOp(neg, {x});
  const std::jthread producer([&] {
    queue.RunOp(neg, {x});
    EXPECT_GE(rig.director.Count("synchronize"), 2) << "the upload's and the first task's";
  });
  rig.director.Release();
}

TEST(Queue, DroppingInputsCancellingAndReleasingABusyQueueLeaveNothingBehind) {
  Rig rig;
  {
    auto queue = uf::Queue::Create(rig.device);
    uf::Task running;
    uf::Task waiting;
    rig.director.Hold("execute");
    const uf::Tensors first = queue.RunOp(rig.Op("Neg"), {rig.OnDevice({1, 2})}, 1, &running);
    EXPECT_TRUE(rig.director.Reaches("execute", 1));
    const uf::Tensors second = queue.RunOp(rig.Op("Neg"), {first[0]}, 1, &waiting);
    const std::jthread waiter([&] { EXPECT_THAT(ErrorOf([&] { First(second); }), HasSubstr("cancelled")); });
    queue.Cancel();
    EXPECT_TRUE(waiting.IsDone());
    EXPECT_FALSE(running.IsDone());

    const uf::Tensors third = queue.RunOp(rig.Op("Abs"), {first[0]});
    const std::jthread releaser([&] { queue.reset(); });
    rig.director.Release();
    EXPECT_THAT(First(first), ElementsAre(-1, -2));
    EXPECT_THAT(First(third), ElementsAre(1, 2));
  }
  EXPECT_EQ(rig.device.Memory().live_bytes, 0);
}

TEST(Queue, AWaitCoversTheTaskInProgress) {
  Rig rig;
  const auto queue = uf::Queue::Create(rig.device);
  uf::Task task;
  rig.director.Hold("execute");
  queue.RunOp(rig.Op("Neg"), {Vector({1})}, 1, &task);
  EXPECT_TRUE(rig.director.Reaches("execute", 1));
  const std::jthread releaser([&] { rig.director.Release(); });
  queue.Wait();
  EXPECT_TRUE(task.IsDone());
}

TEST(Queue, AnUploadWaitsForEarlierReadersAndADownloadForEarlierWriters) {
  Rig rig;
  const auto queue = uf::Queue::Create(rig.device);
  const uf::Tensor x = rig.OnDevice({1, 2});
  const uf::Tensor y = rig.OnDevice({0, 0});
  rig.director.Hold("execute");
  queue.Launch(rig.Op("Neg"), {x}, {y});
  const std::jthread writer([&] { x.View({1}, {1}, 1).Upload<float>({9}); });
  const std::jthread reader([&] { EXPECT_THAT(y.Download<float>(), ElementsAre(-1, -2)); });
  EXPECT_TRUE(rig.director.Reaches("execute", 1));
  rig.director.Release();
}

TEST(Fork, ADeviceThatCannotSurviveGivesTheChildErrorsAndTheParentKeepsWorking) {
  const Rig rig;
  auto model = rig.Load(kNegAbs);
  auto queue = uf::Queue::Create(rig.device);
  const uf::Op neg = rig.Op("Neg");
  const uf::Tensor x = Vector({-1});
  const uf::Tensors earlier = queue.RunOp(neg, {x});
  model.Start({x}).Wait();
  queue.Wait();
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    const auto refuses = [](const std::function<void()>& call) {
      return ErrorOf(call).find("fork()") != std::string::npos;
    };
    const bool refused = refuses([&] { model.Run({x}); }) && refuses([&] { model.Start({x}); }) &&
                         refuses([&] { queue.RunOp(neg, {x}); }) && refuses([&] { queue.Wait(); }) &&
                         refuses([&] { First(earlier); }) && refuses([&] { rig.Load(kNegAbs); });
    queue.reset();
    model.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(First(model.Run({x})), ElementsAre(1));
  EXPECT_THAT(First(queue.RunOp(neg, {x})), ElementsAre(1));
}

TEST(AsyncRun, ManyAreInFlightAtOnceAndOutliveTheirModel) {
  Rig rig;
  auto model = rig.Load(kNegAbs);
  const auto count_success = [](void* hooks, const uf_error* error) {
    if (error == nullptr) (void)static_cast<Director*>(hooks)->Before("done", "");
  };
  rig.director.Hold("execute Neg");
  std::vector<uf::Run> runs;
  for (int run = 1; run <= 6; ++run) {
    runs.push_back(
        model.Start({Vector(Floats(run, -run))}, {.on_done = count_success, .done_user_data = &rig.director}));
  }
  model.reset();
  EXPECT_TRUE(rig.director.Reaches("execute Neg", 6));
  EXPECT_FALSE(runs[0].IsDone());
  rig.director.Release();
  for (int run = 1; run <= 6; ++run) EXPECT_EQ(runs[run - 1].Output(0).Download<float>(), Floats(run, run));
  EXPECT_TRUE(rig.director.Reaches("done", 6));
}

TEST(AsyncRun, CancellingAndTimingOutStopBeforeTheNextKernel) {
  Rig rig;
  const auto model = rig.Load(kNegAbs);
  rig.director.Hold("launch Neg");
  const uf::Run run = model.Start({Vector({1})});
  EXPECT_TRUE(rig.director.Reaches("launch Neg", 1));
  run.Cancel();
  rig.director.Release();
  EXPECT_THAT(ErrorOf([&] { run.Wait(); }), HasSubstr("cancelled"));
  EXPECT_THAT(ErrorOf([&] { model.Run({Vector({1})}, {.timeout_seconds = 1e-12}); }), HasSubstr("timeout"));
  EXPECT_EQ(rig.director.Count("launch Abs"), 0);
  EXPECT_THAT(First(model.Run({Vector({-1})})), ElementsAre(1));
}

class OnEveryDevice : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Tasks, OnEveryDevice, EveryDevice());

TEST_P(OnEveryDevice, ThreadsShareOneModelWithChangingShapes) {
  const Rig rig(GetParam());
  const auto model = rig.Load(kNegAbs);
  std::jthread threads[4];
  for (int thread = 0; thread < 4; ++thread) {
    threads[thread] = std::jthread([&, thread] {
      for (int run = 0; run < 60; ++run) {
        const uf::Tensor x = Vector(Floats(run * (thread + 1) % 23, -run));
        const uf::Tensor y = run % 2 == 0 ? model.Run({x})[0] : model.Start({x}).Output(0);
        EXPECT_EQ(y.Download<float>(), Floats(x.dims()[0], run));
      }
    });
  }
}

TEST_P(OnEveryDevice, AnOpAloneEqualsTheSameOpInAModel) {
  const Rig rig(GetParam());
  const auto queue = uf::Queue::Create(rig.device);
  const auto x = uf::Tensor::From<float>({2, 2}, {0.5, -1, 0, 3}, rig.device);
  const auto y = uf::Tensor::From<float>({2, 2}, {2, 4, -1, 0.25}, rig.device);
  const auto axes = uf::Tensor::From<int64_t>({1}, {1}, rig.device);
  const std::pair<const char*, std::string> cases[] = {
      {"Add", "x, y"},  {"MatMul", "x, y"}, {"Softmax", "x"},     {"Transpose", "x"},    {"Greater", "x, y"},
      {"NonZero", "x"}, {"Shape", "x"},     {"Gather", "x, i"},   {"ReduceSum", "x, i"}, {"Unsqueeze", "x, i"},
      {"Flatten", "x"}, {"TopK", "x, i"},   {"CastLike", "x, i"}, {"Det", "y"}};
  for (const auto& [op, inputs] : cases) {
    const size_t outputs = std::string_view(op) == "TopK" ? 2 : 1;
    const std::string text = fmt::format("g (float[2, 2] x, float[2, 2] y, int64[1] i) => (z) {{ z{} = {}({}) }}",
                                         outputs == 2 ? ", w" : "", op, inputs);
    uf::Tensors arguments{inputs[0] == 'x' ? x : y};
    if (inputs.size() > 1) arguments.push_back(inputs.back() == 'y' ? y : axes);
    const uf::Tensors alone =
        queue.RunOp(uf::Op::Create(rig.device, {.name = op, .output_count = outputs}), arguments, outputs);
    const uf::Tensors in_model = rig.Load(text).Run({x, y, axes});
    EXPECT_EQ(alone[0].SerializeOnnx(UF_KIND_TENSOR, "").view(), in_model[0].SerializeOnnx(UF_KIND_TENSOR, "").view())
        << op;
  }
}

TEST_P(OnEveryDevice, AnUploadedScalarHasTheTensorsOwnPrecisionAndMayBeOverwrittenAtOnce) {
  const Rig rig(GetParam());
  const auto queue = uf::Queue::Create(rig.device);
  const uf::Op mul = rig.Op("Mul");
  const std::pair<int32_t, double> cases[] = {
      {UF_FLOAT16, 0.333251953125}, {UF_FLOAT32, 1.0F / 3}, {UF_FLOAT64, 1.0 / 3}};
  for (const auto& [dtype, third] : cases) {
    const auto gradient = uf::Tensor::Zeros(dtype, {2}, rig.device);
    const auto scalar = uf::Tensor::Zeros(dtype, {}, rig.device);
    gradient.Upload<double>({1, -4});
    scalar.Upload<double>({1.0 / 3});
    queue.Launch(mul, {gradient, scalar}, {gradient});
    scalar.Upload<double>({100});
    EXPECT_THAT(gradient.Download<double>(), ElementsAre(third, -4 * third)) << uf_dtype_name(dtype);
  }
}

TEST_P(OnEveryDevice, AThousandLaunchesBuildAtMostOnceAndDoNotGrow) {
  const Rig rig(GetParam());
  const auto queue = uf::Queue::Create(rig.device);
  const uf::Op add = rig.Op("Add");
  const uf::Tensor one = rig.OnDevice({1, 1, 1});
  uf::Tensor sum = rig.OnDevice({0, 0, 0});
  uf_memory_stats settled{};
  for (int launch = 0; launch < 1000; ++launch) {
    sum = queue.RunOp(add, {sum, one})[0];
    queue.Wait();
    if (launch == 10) settled = rig.device.Memory();
  }
  EXPECT_THAT(sum.Download<float>(), Each(1000));
  EXPECT_EQ(add.BuildStats().kernels_built, rig.device.name() == "ascend-emu" ? 0 : 1)
      << "aclnn's kernels are prebuilt";
  EXPECT_EQ(rig.device.Memory().peak_bytes, settled.peak_bytes);
  EXPECT_EQ(rig.device.Memory().allocations, settled.allocations);
}

TEST(SingleOp, AWrongTypeOrCountOrNameIsAnErrorAndLaunchesNothing) {
  Rig rig;
  const auto queue = uf::Queue::Create(rig.device);
  const auto strict = uf::Op::Create(rig.device, {.name = "Neg", .flags = UF_MODEL_NO_FALLBACK});
  const uf::Tensor x = Vector({1});
  EXPECT_THAT(ErrorOf([&] { First(queue.RunOp(strict, {uf::Tensor::From<double>({1}, {1})})); }), HasSubstr("float64"));
  EXPECT_THAT(ErrorOf([&] { First(queue.RunOp(strict, {x, x})); }), AllOf(HasSubstr("Neg"), HasSubstr("input")));
  EXPECT_THAT(ErrorOf([&] { queue.RunOp(strict, {x}, 2); }), HasSubstr("1 outputs"));
  EXPECT_THAT(ErrorOf([&] { First(queue.RunOp(rig.Op("Nag"), {x})); }), HasSubstr("Nag"));
  EXPECT_EQ(rig.director.Count("launch"), 0);
}

TEST(SingleOp, FailingEachAllocationInTurnLeaksNothing) {
  int failed = 0;
  for (bool injected = true; injected; ++failed) {
    Rig rig;
    rig.director.Fail("allocate", failed);
    const std::string error =
        ErrorOf([&] { First(uf::Queue::Create(rig.device).RunOp(rig.Op("Add"), {Vector({1}), Vector({2})})); });
    injected = !rig.director.Disarm();
    EXPECT_THAT(error, HasSubstr(injected ? "the probe's allocate failed" : "ok"));
    EXPECT_EQ(rig.device.Memory().live_bytes, 0);
  }
  EXPECT_EQ(failed, 5) << "two inputs, an output, a workspace, and the run that succeeds";
}

}  // namespace
}  // namespace upflow::testing
