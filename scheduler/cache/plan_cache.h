#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "graph/onnx/model_files.h"
#include "scheduler/cache/disk_cache.h"
#include "scheduler/model_source.h"
#include "scheduler/plan/compile.h"

namespace upflow {

// The cache's second level: one model's simplified graph, placement and packed weights. A start from it parses no
// protobuf, runs no pass and copies no weight, and processes share the weights' pages.
//
// It serves models of some size on one host device. Anything amiss is a miss.
class PlanCache {
 public:
  PlanCache(const ModelSource& source, ModelFiles& files, const CompileOptions& options);

  std::unique_ptr<const Plan> Load() const;
  // Under the digests of the bytes that the load has read.
  void Save(const Plan& plan, const Decisions& decisions) const;

 private:
  std::optional<std::string> DescribeLoad(const ModelSource& source) const;
  Digest KeyOf(const Digest& model) const;
  Status Store(const Plan& plan, const Decisions& decisions) const;
  Result<std::unique_ptr<const Plan>> Restore(std::string_view entry) const;

  ModelFiles& files_;
  const CompileOptions& options_;
  const DiskCache& cache_;
  const std::optional<std::string> load_;  // All but the model that decides the plan. Nothing if it is not cached.
};

}  // namespace upflow
