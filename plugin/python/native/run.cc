#include "plugin/python/native/run.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <exception>
#include <thread>

namespace upflow::python {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// What a run's callbacks use.
struct Run::Watch {
  explicit Watch(const Request& request) : terminate(request.terminate) {}

  // A signal ends the wait early, as it would not a condition variable's.
  void WaitAtMost(std::chrono::nanoseconds span) {
    const timespec timeout{.tv_sec = span / 1s, .tv_nsec = (span % 1s) / 1ns};
    syscall(SYS_futex, &ended, FUTEX_WAIT_PRIVATE, 0, &timeout);
  }

  void End() {
    ended = 1;
    syscall(SYS_futex, &ended, FUTEX_WAKE_PRIVATE, INT_MAX);
  }

  std::shared_ptr<std::atomic<bool>> terminate;
  std::atomic<bool> is_cancelled;
  // For a run that the main thread keeps, and used only there.
  std::thread::id main_thread;
  Clock::time_point next_signal_check;
  std::exception_ptr interruption;

  std::atomic<int> ended;  // A futex.
  int pipe = -1;
  uint64_t ticket = 0;
};

namespace {

// Beyond this, two wake-ups are well under a hundredth of a run.
constexpr auto kBrief = 30ms;
// For signals that the kernel hands to another thread, and for a run that was wrongly taken to be brief.
constexpr auto kSignalInterval = 50ms;
// An interrupted run gets this long to leave its kernel, and so the caller's arrays.
constexpr auto kGrace = 1s;

// Only the main thread uses these.
bool is_handler_inside_run = false;
int runs_on_main_thread = 0;

void RunSignalHandlers(Run::Watch& watch) {
  const nb::gil_scoped_acquire gil;
  is_handler_inside_run = true;
  if (PyErr_CheckSignals() != 0) {
    watch.interruption = std::make_exception_ptr(nb::python_error());
    watch.is_cancelled = true;
  }
  is_handler_inside_run = false;
  watch.next_signal_check = Clock::now() + kSignalInterval;
}

void HandleSignalsHere(Run::Watch& watch) {
  watch.main_thread = std::this_thread::get_id();
  watch.next_signal_check = Clock::now() + kSignalInterval;
}

int32_t ShouldCancel(void* data) {
  auto& watch = *static_cast<Run::Watch*>(data);
  if (watch.main_thread == std::this_thread::get_id() && !watch.is_cancelled &&
      Clock::now() > watch.next_signal_check) {
    RunSignalHandlers(watch);
  }
  const bool is_terminated = watch.terminate != nullptr && *watch.terminate;
  return watch.is_cancelled || is_terminated || IsExiting() ? 1 : 0;
}

void OnDone(void* data, const uf_error* /*error*/) {
  const std::unique_ptr<std::shared_ptr<Run::Watch>> share(static_cast<std::shared_ptr<Run::Watch>*>(data));
  Run::Watch& watch = **share;
  watch.End();
  while (watch.pipe >= 0 && write(watch.pipe, &watch.ticket, sizeof watch.ticket) < 0 && errno == EINTR) {
  }
  EndWork();
}

// Calls `use` with options that last as long as the call.
template <class Use>
void WithOptions(const Request& request, Run::Watch& watch, const Use& use) {
  std::vector<uf_tensor*> buffers;
  buffers.reserve(request.output_buffers.size());
  for (const uf::Tensor& buffer : request.output_buffers) buffers.push_back(buffer.get());
  use(uf_run_options{.flags = request.flags,
                     .timeout_seconds = request.timeout_seconds,
                     .output_buffers = buffers.empty() ? nullptr : buffers.data(),
                     .should_cancel = ShouldCancel,
                     .cancel_user_data = &watch});
}

// An exception from a signal's handler takes the place of the error that it causes.
template <class Work>
void Watched(const Run::Watch& watch, const Work& work) {
  try {
    WithoutGil(work);
  } catch (const uf::Error&) {
    if (!watch.interruption) throw;
  }
  if (watch.interruption) std::rethrow_exception(watch.interruption);
}

nb::list RunWatched(const uf::Model& model, const Request& request, Run::Watch& watch) {
  uf::Tensors outputs;
  Watched(watch, [&] {
    WithOptions(request, watch, [&](const uf_run_options& options) { outputs = model.Run(request.inputs, options); });
  });
  return ListOf(std::move(outputs));
}

nb::list RunOnMainThread(const uf::Model& model, const Request& request) {
  Run::Watch watch(request);
  HandleSignalsHere(watch);
  const auto leave = [](int* runs) { --*runs; };
  const std::unique_ptr<int, decltype(leave)> entry(&++runs_on_main_thread, leave);
  return RunWatched(model, request, watch);
}

}  // namespace

void LoadWatched(uf_model_options options, const Flag& terminate, bool is_interruptible,
                 const std::function<void(const uf_model_options&)>& load) {
  Run::Watch watch({.terminate = terminate.value});
  if (is_interruptible && !is_handler_inside_run) HandleSignalsHere(watch);
  options.should_cancel = ShouldCancel;
  options.cancel_user_data = &watch;
  Watched(watch, [&] { load(options); });
}

nb::list Model::RunHere(const Request& request) const {
  Run::Watch watch(request);
  return RunWatched(handle, request, watch);
}

nb::list Model::RunInterruptibly(const Request& request) {
  int64_t bytes = 0;
  WithoutGil([&] {
    for (const uf::Tensor& input : request.inputs) bytes += input ? input.Describe().size : 0;
  });
  const Clock::time_point start = Clock::now();
  // A handler's own run must not share the thread, and so the scratch memory, of the kernel that it interrupts.
  // A custom operator's must: elsewhere it could wait for its turn behind the run that called the operator.
  const bool stays = !is_handler_inside_run && (runs_on_main_thread > 0 || (is_on_host && bytes <= brief_up_to_bytes));
  nb::list outputs = stays ? RunOnMainThread(handle, request) : Run(handle, request).Outputs();
  const bool was_brief = Clock::now() - start < kBrief;
  brief_up_to_bytes = was_brief ? std::max(brief_up_to_bytes, 2 * bytes) : std::min(brief_up_to_bytes, bytes - 1);
  return outputs;
}

Run::Run(const uf::Model& model, const Request& request, int pipe, uint64_t ticket)
    : watch_(std::make_shared<Watch>(request)), output_count_(model.output_count()) {
  watch_->pipe = pipe;
  watch_->ticket = ticket;
  WithOptions(request, *watch_, [&](uf_run_options options) {
    auto share = std::make_unique<std::shared_ptr<Watch>>(watch_);
    options.on_done = OnDone;
    options.done_user_data = share.get();
    BeginWork();
    try {
      handle_ = model.Start(request.inputs, options);
    } catch (...) {
      EndWork();
      throw;
    }
    std::ignore = share.release();
  });
}

void Run::Cancel() const { watch_->is_cancelled = true; }

void Run::Wait() const {
  while (!handle_.IsDone()) {
    WithoutGil([&] { watch_->WaitAtMost(kSignalInterval); });
    if (PyErr_CheckSignals() == 0) continue;
    const nb::python_error interruption;
    Cancel();
    WithoutGil([&] {
      if (!handle_.IsDone()) watch_->WaitAtMost(kGrace);
    });
    throw nb::python_error(interruption);
  }
  CatchUp();
  handle_.Wait();
}

nb::list Run::Outputs() const {
  Wait();
  uf::Tensors outputs(output_count_);
  for (size_t index = 0; index < output_count_; ++index) outputs[index] = handle_.Output(index);
  return ListOf(std::move(outputs));
}

nb::bytes Run::Profile() const {
  Wait();
  const std::string json = handle_.Profile();
  return nb::bytes(json.data(), json.size());
}

}  // namespace upflow::python
