#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "graph/onnx/model_files.h"
#include "scheduler/os/disk_cache.h"
#include "scheduler/plan/compile.h"
#include "scheduler/store/model_source.h"

namespace upflow {

// The cache's second level: one model's simplified graph, placement and packed weights. A start from it parses no
// protobuf, runs no pass and packs no weight. On the host, processes share the weights' pages.
//
// Anything amiss is a miss.
class PlanCache {
 public:
  struct Hit {
    std::unique_ptr<const Plan> plan;
    std::optional<Graph> kept;  // The graph as it was loaded, if another plan may have to be made of it.
  };

  PlanCache(const ModelSource& source, ModelFiles& files, const CompileOptions& options);

  std::optional<Hit> Load() const;
  // Under the digests of the bytes that the load has read.
  void Save(const Decisions& decisions, const std::optional<Graph>& kept) const;

 private:
  std::optional<std::string> DescribeLoad(const ModelSource& source) const;
  Digest KeyOf(const Digest& model) const;
  Status Store(const Decisions& decisions, const std::optional<Graph>& kept) const;
  Result<Hit> Restore(std::string_view entry) const;

  ModelFiles& files_;
  const CompileOptions& options_;
  const DiskCache& cache_;
  const std::optional<std::string> load_;  // All but the model that decides the plan. Nothing if it is not cached.
};

}  // namespace upflow
