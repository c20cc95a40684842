#include "scheduler/build/parallel_build.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <utility>

#include "graph/base/cancellation.h"
#include "scheduler/device/runtime.h"
#include "scheduler/os/clock.h"

namespace upflow {
namespace {

Result<KernelPtr> Load(const BuildRequest& request, std::string_view artifact) {
  Device& device = *request.device;
  const ufb_graph spec = request.spec->View();
  ufb_kernel* handle = nullptr;
  UF_RETURN_IF_ERROR(
      Check(device.api().load_kernel(device.handle(), &spec, artifact.data(), artifact.size(), &handle)));
  return std::make_shared<const Kernel>(Kernel{device.shared_from_this(), {handle, device.api().release_kernel}});
}

Result<std::shared_ptr<Storage>> Compile(const BuildRequest& request) {
  Device& device = *request.device;
  if (device.api().build_kernel == nullptr) return Internal("the backend's table lacks the slot build_kernel");
  const ufb_graph spec = request.spec->View();
  ByteSink artifact([&](size_t size) { return Storage::AllocateLasting(device.runtime().host_memory(), size); });
  return artifact.Fill(
      [&](const ufb_byte_sink* sink) { return device.api().build_kernel(device.handle(), &spec, sink); });
}

}  // namespace

ParallelBuild::ParallelBuild(Runtime& runtime, BuildStats& stats, OnProgress on_progress, KernelBundle* bundle)
    : runtime_(runtime), stats_(stats), on_progress_(std::move(on_progress)), bundle_(bundle), start_(Now()) {}

std::vector<Result<KernelPtr>> ParallelBuild::Run(std::span<const BuildRequest> requests) {
  const double start = Now();
  std::vector<const Job*> job_of_request;
  std::vector<Job*> to_compile;
  compiled_requests_ = 0;
  keys_.clear();
  for (const BuildRequest& request : requests) {
    Device& device = *request.device;
    const Digest key = BuildKey(request.spec->View(), device.kind().name, device.info().build_identity);
    const auto [entry, is_new] = jobs_.try_emplace({&device, key}, Job{.request = &request, .key = key});
    Job& job = entry->second;
    job_of_request.push_back(&job);
    keys_.push_back(key);
    if (!request.prebuilt) ++compiled_requests_;
    if (is_new && request.prebuilt) job.result = device.kernels().FindOrMake(key, [&] { return Load(request, {}); });
    if (!job.result && is_new) to_compile.push_back(&job);
  }
  RunJobs(to_compile);
  runtime_.cache().Evict();
  stats_.seconds += Now() - start;

  std::vector<Result<KernelPtr>> results;
  results.reserve(requests.size());
  for (size_t index = 0; index < requests.size(); ++index) {
    const BuildRequest& request = requests[index];
    results.push_back(request.is_random && request.prebuilt ? Load(request, {}) : *job_of_request[index]->result);
  }
  return results;
}

void ParallelBuild::Count() const {
  const auto count = [&](BuildOutcome outcome) -> size_t {
    return std::count_if(jobs_.begin(), jobs_.end(), [&](const auto& job) { return job.second.outcome == outcome; });
  };
  const size_t built = count(BuildOutcome::kBuilt);
  const size_t cached = count(BuildOutcome::kCached);
  stats_.built += built;
  stats_.cached += cached;
  stats_.shared += compiled_requests_ - std::min(compiled_requests_, built + cached);
}

// A build waits for a compiler, so it has threads of its own rather than TBB's, which runs of other models are using.
void ParallelBuild::RunJobs(std::span<Job* const> jobs) {
  std::mutex mutex;
  std::deque<Job*> waiting(jobs.begin(), jobs.end());
  std::condition_variable job_ended;
  size_t done = 0;
  const auto work = [&](uint32_t worker) {
    for (std::unique_lock lock(mutex); !waiting.empty();) {
      Job& job = *waiting.front();
      waiting.pop_front();
      lock.unlock();
      const bool is_retry = job.result.has_value();
      const double start = Now() - start_;
      job.result = Guarded([&] { return FindOrMake(job); });
      const double end = Now() - start_;
      const Status cancellation = Cancellation::Check();  // Only the load's own thread learns of it.
      lock.lock();
      if (!cancellation.ok()) {
        for (Job* unstarted : std::exchange(waiting, {})) unstarted->result = cancellation;
        break;
      }
      // The backend has put it off, as it needs code that another call is making.
      if (job.result->status().code() == ErrorCode::kCancelled) {
        // A backend that will not wait by itself may need a kernel of another load, whose end is not announced here.
        if (is_retry) job_ended.wait_for(lock, std::chrono::milliseconds(1));
        waiting.push_back(&job);
        continue;
      }
      job_ended.notify_all();
      if (!job.result->ok()) job.outcome = BuildOutcome::kFailed;
      const BuildOutcome shown = job.outcome == BuildOutcome::kShared ? BuildOutcome::kCached : job.outcome;
      if (on_progress_) on_progress_({++done, jobs.size(), shown, *job.request, worker, start, end});
    }
    return Ok();
  };
  const size_t workers = std::min<size_t>(runtime_.threads().count(), jobs.size());
  TaskQueue helpers({.width = workers});
  for (uint32_t worker = 1; worker < workers; ++worker) {
    helpers.Submit(std::make_shared<Task>([&work, worker] { return work(worker); }));
  }
  (void)work(0);
}

Result<KernelPtr> ParallelBuild::FindOrMake(Job& job) const {
  // A kernel that is loaded already no longer has its artifact.
  if (bundle_ != nullptr && bundle_->is_collecting()) return Make(job);
  return job.request->device->kernels().FindOrMake(job.key, [&] { return Make(job); });
}

Result<KernelPtr> ParallelBuild::Make(Job& job) const {
  const BuildRequest& request = *job.request;
  const auto load = [&](std::string_view artifact) {
    Result<KernelPtr> kernel = Load(request, artifact);
    if (kernel.ok() && bundle_ != nullptr) bundle_->Offer(job.key, artifact);
    return kernel;
  };
  std::optional<std::string> stored = bundle_ != nullptr ? bundle_->Find(job.key) : std::nullopt;
  if (!stored) stored = runtime_.cache().Read(job.key);
  if (stored) {
    job.outcome = BuildOutcome::kCached;
    Result<KernelPtr> kernel = load(*stored);
    if (kernel.ok()) return kernel;
    runtime_.log().Write(LogLevel::kWarning, "rebuilding the cached kernel {}: {}", request.ops, kernel.status());
  }
  job.outcome = BuildOutcome::kBuilt;
  UF_ASSIGN_OR_RETURN(const std::shared_ptr<Storage> storage, Compile(request));
  const std::string_view artifact(static_cast<const char*>(storage->data()), storage->size());
  UF_ASSIGN_OR_RETURN(KernelPtr kernel, load(artifact));
  runtime_.cache().Write(job.key, artifact);
  return kernel;
}

}  // namespace upflow
