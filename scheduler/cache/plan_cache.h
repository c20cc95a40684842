#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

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
  PlanCache(const ModelSource& source, const CompileOptions& options);

  std::unique_ptr<const Plan> Load() const;
  void Save(const Plan& plan, const Decisions& decisions, const std::vector<std::string>& external_locations) const;

 private:
  std::optional<Digest> KeyOfModel() const;
  Result<std::unique_ptr<const Plan>> Restore(std::string_view entry) const;

  const ModelSource& source_;
  const CompileOptions& options_;
  const DiskCache& cache_;
  const time_t start_;
  const std::optional<Digest> key_;
};

}  // namespace upflow
