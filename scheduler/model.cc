#include "scheduler/model.h"

#include "graph/onnx/loader.h"
#include "graph/passes/simplify.h"
#include "scheduler/cache/plan_cache.h"
#include "scheduler/eager/op.h"
#include "scheduler/runtime.h"

namespace upflow {
namespace {

Result<std::vector<Tensor>> Evaluate(const CompileOptions& on_oracle, const Node& node,
                                     std::span<const Tensor* const> inputs) {
  std::vector<Buffer> buffers;
  for (const Tensor* input : inputs) buffers.push_back(input != nullptr ? Buffer::Of(*input) : Buffer());
  RunControl control;
  UF_ASSIGN_OR_RETURN(const std::vector<Buffer> results, Op(node, on_oracle).Run(buffers, control));
  std::vector<Tensor> outputs;
  for (const Buffer& result : results) {
    if (result.is_sequence()) return Unsupported("a sequence cannot be a constant");
    outputs.push_back(result.present() ? result.AsTensor() : Tensor());
  }
  return outputs;
}

Status Optimize(Graph& graph, Runtime& runtime) {
  UF_ASSIGN_OR_RETURN(const std::shared_ptr<Device> oracle, runtime.OpenOracle());
  const CompileOptions on_oracle{.device = oracle};
  return Simplify(graph, [&](const Node& node, std::span<const Tensor* const> inputs) {
    return Evaluate(on_oracle, node, inputs);
  });
}

Result<std::unique_ptr<const Plan>> CompileModel(const ModelSource& source, const CompileOptions& options,
                                                 const PlanCache& cache) {
  Runtime& runtime = options.device->runtime();
  std::vector<std::string> external_locations;
  UF_ASSIGN_OR_RETURN(Graph graph, source.path.empty()
                                       ? LoadOnnxBytes(source.bytes, source.external_data_dir, &external_locations)
                                       : LoadOnnxFile(source.path, source.external_data_dir, &external_locations));
  if (options.may_fuse) UF_RETURN_IF_ERROR(Optimize(graph, runtime));
  if (runtime.log().Wants(LogLevel::kDebug)) runtime.log().Write(LogLevel::kDebug, ToString(graph));
  Decisions decisions;
  UF_ASSIGN_OR_RETURN(std::unique_ptr<const Plan> plan, CompilePlan(std::move(graph), options, decisions));
  runtime.host_memory().allocator->Trim();  // What folding left behind.
  cache.Save(*plan, decisions, external_locations);
  return plan;
}

}  // namespace

Result<std::unique_ptr<Program>> LoadModel(const ModelSource& source, const CompileOptions& options) {
  const PlanCache cache(source, options);
  std::unique_ptr<const Plan> plan = cache.Load();
  if (plan == nullptr) {
    UF_ASSIGN_OR_RETURN(plan, CompileModel(source, options, cache));
  }
  ReportFallbacks(*plan);
  return std::make_unique<Program>(std::move(plan));
}

}  // namespace upflow
