#include "scheduler/model.h"

#include <filesystem>

#include "graph/base/cancellation.h"
#include "graph/base/lent_threads.h"
#include "graph/onnx/loader.h"
#include "graph/passes/extra_outputs.h"
#include "graph/passes/named_extents.h"
#include "graph/passes/shape_trial.h"
#include "graph/passes/simplify.h"
#include "scheduler/device/custom_op.h"
#include "scheduler/device/runtime.h"
#include "scheduler/eager/op.h"
#include "scheduler/store/plan_cache.h"
#include "scheduler/store/precompiled_model.h"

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

// Opens the oracle only when there is something to fold, which a start from the plan cache seldom has.
Evaluator EvaluatorFor(const CompileOptions& options) {
  if (!options.may_fuse) return nullptr;
  return [runtime = options.device->runtime().shared_from_this()](
             const Node& node, std::span<const Tensor* const> inputs) -> Result<std::vector<Tensor>> {
    UF_RETURN_IF_ERROR(Cancellation::Check());
    UF_ASSIGN_OR_RETURN(const std::shared_ptr<Device> oracle, runtime->OpenOracle());
    return Evaluate({.device = oracle}, node, inputs);
  };
}

// For reading and hashing the model's files.
LentThreads::Loop LoopOn(const Threads& threads) {
  return [&threads](int64_t count, const std::function<void(int64_t)>& body) {
    using Body = std::function<void(int64_t)>;
    const auto call = [](void* data, int64_t index, uint32_t /*worker*/) { (*static_cast<Body*>(data))(index); };
    threads.ParallelFor(threads.count(), count, call, const_cast<Body*>(&body));
  };
}

Result<ModelFiles> OpenFiles(const ModelSource& source) {
  if (source.path.empty()) return ModelFiles(source.bytes, source.external_data_dir);
  return ModelFiles::Open(source.path, source.external_data_dir);
}

Result<Graph> ReadGraph(ModelFiles& files, const std::optional<PrecompiledModel>& precompiled,
                        const ImportOptions& options, const Threads& threads) {
  const Threads::Launching launching(threads);  // Keeps the helpers awake from one weight to the next.
  if (!precompiled) return LoadOnnx(files, options);
  UF_ASSIGN_OR_RETURN(const OnnxFiles stored, precompiled->ReadFiles());
  ModelFiles in_memory(stored.model, stored.external);
  return LoadOnnx(in_memory, options);
}

Result<Graph> LoadGraph(const ModelSource& source, ModelFiles& files,
                        const std::optional<PrecompiledModel>& precompiled, Runtime& runtime) {
  ImportOptions import = source.import;
  if (precompiled) UF_RETURN_IF_ERROR(precompiled->AddChanges(import));
  import.warn = [&](const std::string& message) { runtime.log().Write(LogLevel::kWarning, message); };
  for (const DeviceKind& kind : runtime.backends().kinds()) AddOperatorsOf(kind, runtime, import);
  UF_ASSIGN_OR_RETURN(Graph graph, ReadGraph(files, precompiled, import, runtime.threads()));
  UF_RETURN_IF_ERROR(AddOutputs(graph, source.extra_outputs));
  if (source.all_outputs) AddAllResultsAsOutputs(graph);
  return graph;
}

Result<std::unique_ptr<const Plan>> SimplifyAndCompile(Graph graph, const CompileOptions& options,
                                                       Decisions& decisions) {
  Runtime& runtime = options.device->runtime();
  if (options.may_fuse) UF_RETURN_IF_ERROR(Simplify(graph, options.evaluate));
  if (runtime.log().Wants(LogLevel::kDebug)) runtime.log().Write(LogLevel::kDebug, ToString(graph));
  return CompilePlan(std::move(graph), options, decisions);
}

size_t WeightBytesOf(const Graph& graph) {
  size_t bytes = 0;
  for (const Value& value : graph.values) bytes += value.constant ? value.constant->byte_size() : 0;
  for (const Node& node : graph.nodes) {
    for (const Attributes::Entry& entry : node.attributes.entries()) {
      const auto* body = std::get_if<std::shared_ptr<const Graph>>(&entry.value);
      if (body != nullptr) bytes += WeightBytesOf(**body);
    }
  }
  return bytes;
}

// Where extents with one name are broadcast against each other, the plan takes them as equal. A run in which one of
// them is 1 needs another plan, and for that the graph is kept if its weights are small, and else read again.
bool IsWorthKeeping(const Graph& loaded) {
  constexpr size_t kMostWeightBytes = size_t{1} << 20;
  return SharesInputSymbols(loaded) && WeightBytesOf(loaded) < kMostWeightBytes;
}

Result<std::unique_ptr<Executable>> CompileGeneral(Graph separated, const CompileOptions& options) {
  Decisions decisions;
  UF_ASSIGN_OR_RETURN(std::unique_ptr<const Plan> plan, SimplifyAndCompile(std::move(separated), options, decisions));
  const OpCompiler compiler(options);
  return Executable::Of(std::move(plan), &compiler);
}

std::vector<FileStamp> StampsOf(ModelFiles& files) {
  std::vector<FileStamp> stamps = {files.model().stamp()};
  for (const auto& [location, file] : files.externals()) stamps.push_back(file->stamp());
  return stamps;
}

// Makes the general plan from the model's files. That is a second copy of the weights, so inputs that are simply wrong
// must not cause it, nor more than one reading.
class Rereader {
 public:
  Rereader(ModelSource source, ModelFiles& files, CompileOptions options)
      : source_(std::move(source)), stamps_(StampsOf(files)), options_(std::move(options)) {
    std::error_code ignored;  // An empty path stays empty.
    for (std::string* path : {&source_.path, &source_.external_data_dir})
      *path = std::filesystem::absolute(*path, ignored);
  }

  Result<std::unique_ptr<Executable>> operator()(std::span<const Buffer* const> inputs) {
    std::vector<std::optional<Extents>> shapes(inputs.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Buffer* input = inputs[index];
      if (input != nullptr && input->present()) shapes[index].emplace(input->dims.begin(), input->dims.end());
    }
    if (trial_) UF_RETURN_IF_ERROR(trial_->Check(shapes));
    Result<Graph> graph = Read();
    if (!graph.ok()) return InvalidArgument("and it cannot be read again for a more general plan: {}", graph.status());
    SeparateInputSymbols(*graph);
    UF_RETURN_IF_ERROR(trial_.emplace(*graph).Check(shapes));
    return CompileGeneral(*std::move(graph), options_);
  }

 private:
  Result<Graph> Read() const {
    const Status changed = InvalidModel("its files have changed");
    UF_ASSIGN_OR_RETURN(ModelFiles files, OpenFiles(source_));
    if (files.model().stamp() != stamps_.front()) return changed;
    UF_ASSIGN_OR_RETURN(const auto precompiled, PrecompiledModel::Open(source_, files.model()));
    Result<Graph> graph = LoadGraph(source_, files, precompiled, options_.device->runtime());
    if (graph.ok() && StampsOf(files) != stamps_) return changed;
    return graph;
  }

  ModelSource source_;
  std::vector<FileStamp> stamps_;
  CompileOptions options_;
  std::optional<ShapeTrial> trial_;
};

Executable::Maker GeneralMakerFor(std::optional<Graph> kept, const ModelSource& source, ModelFiles& files,
                                  CompileOptions options) {
  options.on_progress = nullptr;
  options.bundle = nullptr;
  if (kept) {
    return [loaded = *std::move(kept), options](std::span<const Buffer* const> /*inputs*/) {
      Graph graph = loaded;
      SeparateInputSymbols(graph);
      return CompileGeneral(std::move(graph), options);
    };
  }
  // Bytes and replaced weights are only lent to the load.
  if (source.path.empty() || !source.import.initializers.empty()) return nullptr;
  return Rereader(source, files, std::move(options));
}

struct Compiled {
  std::unique_ptr<const Plan> plan;
  Decisions decisions;
  std::optional<Graph> kept;
};

void ReplaceDevice(CompileOptions& options, const std::shared_ptr<Device>& device) {
  for (CompileOptions::Rule& rule : options.rules) {
    if (rule.device == options.device) rule.device = device;
  }
  options.device = device;
}

Result<Compiled> Compile(const ModelSource& source, ModelFiles& files,
                         const std::optional<PrecompiledModel>& precompiled, const CompileOptions& options) {
  Runtime& runtime = options.device->runtime();
  std::shared_ptr<Device> oracle;  // Stays open from one folded node to the next.
  if (options.may_fuse) {
    UF_ASSIGN_OR_RETURN(oracle, runtime.OpenOracle());
  }
  Compiled compiled;
  UF_ASSIGN_OR_RETURN(Graph graph, LoadGraph(source, files, precompiled, runtime));
  if (IsWorthKeeping(graph)) compiled.kept = graph;
  SeparateUnrelatedInputSymbols(graph);
  UF_ASSIGN_OR_RETURN(compiled.plan, SimplifyAndCompile(std::move(graph), options, compiled.decisions));
  runtime.host_memory().allocator->Trim();  // What folding left behind.
  return compiled;
}

struct LoadedModel {
  std::unique_ptr<Executable> executable;
  std::unique_ptr<WriteBehind> cache_write;  // It reads the executable's weights, and so ends first.
};

Result<LoadedModel> RestoreOrCompile(const ModelSource& source, ModelFiles& files,
                                     const std::optional<PrecompiledModel>& precompiled,
                                     const CompileOptions& options) {
  const PlanCache cache(source, files, options);
  const OpCompiler compiler(options);
  LoadedModel model;
  if (std::optional<PlanCache::Hit> hit = cache.Load()) {
    UF_ASSIGN_OR_RETURN(
        model.executable,
        Executable::Of(std::move(hit->plan), &compiler, GeneralMakerFor(std::move(hit->kept), source, files, options)));
    return model;
  }
  UF_ASSIGN_OR_RETURN(Compiled compiled, Compile(source, files, precompiled, options));
  UF_ASSIGN_OR_RETURN(model.executable, Executable::Of(std::move(compiled.plan), &compiler,
                                                       GeneralMakerFor(compiled.kept, source, files, options)));
  model.cache_write = cache.Save(compiled.decisions, std::move(compiled.kept));
  return model;
}

constexpr std::string_view kKernelsAreMissing =
    "the precompiled model lacks kernels, as it was written by another build of Upflow, with other options, or for a "
    "target that this machine cannot run; pass it to "
    "`upflow compile` again";

}  // namespace

void AddOperatorsOf(const DeviceKind& kind, const Runtime& runtime, ImportOptions& options) {
  for (const std::shared_ptr<const OpDef>& op : OperatorsOf(kind, runtime.host_table())) {
    const OperatorName name(op->domain, op->name);
    if (!options.functions.contains(name)) options.operators.try_emplace(name, op);
  }
}

Result<std::shared_ptr<const Executable>> LoadModel(const ModelSource& source, CompileOptions options) {
  const LentThreads lent(LoopOn(options.device->runtime().threads()));
  UF_ASSIGN_OR_RETURN(ModelFiles files, OpenFiles(source));
  UF_ASSIGN_OR_RETURN(const auto precompiled, PrecompiledModel::Open(source, files.model()));
  if (precompiled) {
    UF_ASSIGN_OR_RETURN(const std::shared_ptr<Device> chosen, precompiled->ChooseDevice(options.device));
    ReplaceDevice(options, chosen);
    UF_RETURN_IF_ERROR(precompiled->AddChoices(options));
    UF_ASSIGN_OR_RETURN(options.bundle, precompiled->ReadKernels());
  }
  options.evaluate = EvaluatorFor(options);
  Result<LoadedModel> loaded = RestoreOrCompile(source, files, precompiled, options);
  if (precompiled && loaded.status().code() == ErrorCode::kBuildFailure) {
    return loaded.status().In("{}", kKernelsAreMissing);
  }
  UF_RETURN_IF_ERROR(loaded.status());
  if (precompiled && options.stats->built > 0) {
    options.device->runtime().log().Write(LogLevel::kWarning, "{} to save building them", kKernelsAreMissing);
  }
  const auto model = std::make_shared<LoadedModel>(*std::move(loaded));
  ReportFallbacks(model->executable->plan());
  return std::shared_ptr<const Executable>(model, model->executable.get());
}

Status PrecompileModel(const ModelSource& source, CompileOptions options, const std::string& target,
                       const std::string& path) {
  if (!path.ends_with(kPrecompiledSuffix)) {
    return InvalidArgument("the name of a precompiled model ends in {}, but \"{}\" does not", kPrecompiledSuffix, path);
  }
  if (!target.empty()) {
    UF_ASSIGN_OR_RETURN(const std::shared_ptr<Device> compiler, OpenCompilerFor(*options.device, target));
    ReplaceDevice(options, compiler);
  }
  UF_ASSIGN_OR_RETURN(ModelFiles files, OpenFiles(source));
  options.evaluate = EvaluatorFor(options);
  UF_ASSIGN_OR_RETURN(const auto precompiled, PrecompiledModel::Open(source, files.model()));
  options.bundle = std::make_shared<KernelBundle>();
  UF_ASSIGN_OR_RETURN(const Compiled compiled, Compile(source, files, precompiled, options));
  ReportFallbacks(*compiled.plan);
  UF_ASSIGN_OR_RETURN(const OnnxFiles stored, precompiled ? precompiled->ReadFiles() : OnnxFiles::Read(files));
  ImportOptions changes = source.import;
  if (precompiled) UF_RETURN_IF_ERROR(precompiled->AddChanges(changes));
  return PrecompiledModel::Write(path, stored, changes, options);
}

}  // namespace upflow
