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
  // Under the digests of the bytes that the load has read. Large weights are written after this returns, by the result,
  // which must go before the plan does.
  std::unique_ptr<WriteBehind> Save(const Decisions& decisions, std::optional<Graph> kept) const;

 private:
  std::optional<std::string> DescribeLoad(const ModelSource& source) const;
  std::optional<Digest> KeyOf(const Digest& model) const;
  std::optional<Hit> LoadEntry(const Digest& key) const;
  Result<Hit> Restore(std::string_view entry) const;
  Result<std::unique_ptr<WriteBehind>> Store(const Decisions& decisions, std::optional<Graph> kept) const;

  ModelFiles& files_;
  const CompileOptions& options_;
  const DiskCache& cache_;
  const std::optional<std::string> load_;  // What decides the plan besides model and code. Nothing if not cached.
};

}  // namespace upflow
