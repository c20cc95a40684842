#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "scheduler/build/kernel_bundle.h"
#include "scheduler/device/encoded_graph.h"
#include "scheduler/device/kernel.h"

namespace upflow {

// The numbers are those of UF_KERNEL_*; a shared kernel is no work, and is not reported as progress.
enum class BuildOutcome : uint8_t { kShared = 0, kBuilt = 1, kCached = 2, kFailed = 3 };

// Of one model, with its bodies and deferred kernels.
struct BuildStats {
  std::atomic<uint64_t> built;
  std::atomic<uint64_t> shared;
  std::atomic<uint64_t> cached;
  std::atomic<double> seconds;
};

struct BuildRequest {
  Device* device;
  std::shared_ptr<EncodedGraph> spec;
  bool prebuilt = false;
  std::string ops;         // "Conv+Relu"
  bool is_random = false;  // Its kernel knows how far its series has got, so no other node or model may share it.
};

struct BuildProgress {
  size_t done;
  size_t total;
  BuildOutcome outcome;
  const BuildRequest& request;
  uint32_t worker;
  double start_seconds;
  double end_seconds;
};

using OnProgress = std::function<void(const BuildProgress&)>;

// Gets each distinct kernel once: from the device's table, from a bundle, from the disk cache, or from the backend's
// compiler.
class ParallelBuild {
 public:
  // `bundle` may be null.
  ParallelBuild(Runtime& runtime, BuildStats& stats, OnProgress on_progress, KernelBundle* bundle);

  // One result for each request. A later call reuses the results of earlier ones, failures too.
  std::vector<Result<KernelPtr>> Run(std::span<const BuildRequest> requests);
  // Adds what the last call made use of to the stats.
  void Count() const;
  // Of the last call's keys, in order.
  Digest DigestOfKeys() const { return DigestOf(std::as_bytes(std::span(keys_))); }

 private:
  struct Job {
    const BuildRequest* request;
    Digest key;
    BuildOutcome outcome = BuildOutcome::kShared;
    std::optional<Result<KernelPtr>> result;
  };

  void RunJobs(std::span<Job* const> jobs);
  Result<KernelPtr> FindOrMake(Job& job) const;
  Result<KernelPtr> Make(Job& job) const;

  Runtime& runtime_;
  BuildStats& stats_;
  const OnProgress on_progress_;
  KernelBundle* const bundle_;
  const double start_;
  std::map<std::pair<Device*, Digest>, Job> jobs_;
  std::vector<Digest> keys_;
  size_t compiled_requests_ = 0;
};

}  // namespace upflow
