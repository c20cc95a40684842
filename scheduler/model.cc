#include "scheduler/model.h"

#include "graph/onnx/loader.h"
#include "graph/passes/extra_outputs.h"
#include "graph/passes/simplify.h"
#include "scheduler/cache/plan_cache.h"
#include "scheduler/eager/op.h"
#include "scheduler/precompiled/precompiled_model.h"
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

Result<Evaluator> EvaluatorOf(Runtime& runtime) {
  UF_ASSIGN_OR_RETURN(const std::shared_ptr<Device> oracle, runtime.OpenOracle());
  return Evaluator(
      [on_oracle = CompileOptions{.device = oracle}](const Node& node, std::span<const Tensor* const> inputs) {
        return Evaluate(on_oracle, node, inputs);
      });
}

Result<Graph> ReadGraph(const ModelSource& source, const std::optional<PrecompiledModel>& precompiled,
                        std::vector<std::string>& external_locations) {
  if (precompiled) {
    UF_ASSIGN_OR_RETURN(const OnnxFiles files, precompiled->ReadFiles());
    return LoadOnnxFromMemory(files.model, files.external);
  }
  return source.path.empty() ? LoadOnnxBytes(source.bytes, source.external_data_dir, &external_locations)
                             : LoadOnnxFile(source.path, source.external_data_dir, &external_locations);
}

struct Compiled {
  std::unique_ptr<const Plan> plan;
  Decisions decisions;
  std::vector<std::string> external_locations;
};

Result<Compiled> Compile(const ModelSource& source, const std::optional<PrecompiledModel>& precompiled,
                         CompileOptions options) {
  Runtime& runtime = options.device->runtime();
  Compiled compiled;
  UF_ASSIGN_OR_RETURN(Graph graph, ReadGraph(source, precompiled, compiled.external_locations));
  UF_RETURN_IF_ERROR(AddOutputs(graph, source.extra_outputs));
  if (source.all_outputs) AddAllResultsAsOutputs(graph);
  if (options.may_fuse) {
    UF_ASSIGN_OR_RETURN(options.evaluate, EvaluatorOf(runtime));
    UF_RETURN_IF_ERROR(Simplify(graph, options.evaluate));
  }
  if (runtime.log().Wants(LogLevel::kDebug)) runtime.log().Write(LogLevel::kDebug, ToString(graph));
  UF_ASSIGN_OR_RETURN(compiled.plan, CompilePlan(std::move(graph), options, compiled.decisions));
  runtime.host_memory().allocator->Trim();  // What folding left behind.
  return compiled;
}

Result<std::unique_ptr<const Plan>> PlanOf(const ModelSource& source,
                                           const std::optional<PrecompiledModel>& precompiled,
                                           const CompileOptions& options) {
  const PlanCache cache(source, options);
  if (std::unique_ptr<const Plan> plan = cache.Load()) return plan;
  UF_ASSIGN_OR_RETURN(Compiled compiled, Compile(source, precompiled, options));
  cache.Save(*compiled.plan, compiled.decisions, compiled.external_locations);
  return std::move(compiled.plan);
}

constexpr std::string_view kKernelsAreMissing =
    "the precompiled model lacks kernels, as another build of Upflow wrote it, or other options did; pass it to "
    "`upflow compile` again";

}  // namespace

Result<std::unique_ptr<Program>> LoadModel(const ModelSource& source, CompileOptions options) {
  UF_ASSIGN_OR_RETURN(const std::optional<PrecompiledModel> precompiled, PrecompiledModel::Open(source));
  if (precompiled) {
    UF_ASSIGN_OR_RETURN(options.bundle, precompiled->ReadKernelsFor(*options.device));
  }
  Result<std::unique_ptr<const Plan>> plan = PlanOf(source, precompiled, options);
  if (precompiled && plan.status().code() == ErrorCode::kBuildFailure) {
    return plan.status().In("{}", kKernelsAreMissing);
  }
  UF_RETURN_IF_ERROR(plan.status());
  if (precompiled && options.stats->built > 0) {
    options.device->runtime().log().Write(LogLevel::kWarning, "{} to save building them", kKernelsAreMissing);
  }
  ReportFallbacks(**plan);
  return std::make_unique<Program>(*std::move(plan));
}

Status PrecompileModel(const ModelSource& source, CompileOptions options, const std::string& path) {
  if (!path.ends_with(kPrecompiledSuffix)) {
    return InvalidArgument("the name of a precompiled model ends in {}, but \"{}\" does not", kPrecompiledSuffix, path);
  }
  UF_ASSIGN_OR_RETURN(const std::optional<PrecompiledModel> precompiled, PrecompiledModel::Open(source));
  options.bundle = std::make_shared<KernelBundle>();
  UF_ASSIGN_OR_RETURN(const Compiled compiled, Compile(source, precompiled, options));
  ReportFallbacks(*compiled.plan);
  UF_ASSIGN_OR_RETURN(const OnnxFiles files,
                      precompiled ? precompiled->ReadFiles() : OnnxFiles::Map(source, compiled.external_locations));
  return PrecompiledModel::Write(path, files, *options.device, *options.bundle);
}

}  // namespace upflow
