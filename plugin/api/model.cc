#include "plugin/api/model.h"

#include "graph/base/cancellation.h"
#include "plugin/api/custom_op.h"
#include "plugin/api/reports.h"
#include "scheduler/device/transfer.h"
#include "scheduler/model.h"
#include "scheduler/store/precompiled_model.h"

using namespace upflow;
using namespace upflow::api;

namespace {

Result<CompileOptions> Decode(const uf_device& device, const uf_model_options& given) {
  CompileOptions options{.device = device.device,
                         .may_fall_back = (given.flags & UF_MODEL_NO_FALLBACK) == 0,
                         .may_fuse = (given.flags & UF_MODEL_NO_OPTIMIZE) == 0};
  UF_ASSIGN_OR_RETURN(const auto placements, ArrayOf("placements", given.placements, given.placement_count));
  for (const uf_placement& placement : placements) {
    UF_REQUIRE(placement.device);
    if (&placement.device->device->runtime() != &device.device->runtime()) {
      return InvalidArgument("the devices of one model must come from one runtime");
    }
    options.rules.push_back({TextOf(placement.node_prefix), placement.device->device});
  }
  if (given.on_progress == nullptr) return options;
  options.on_progress = [given](const BuildProgress& progress) {
    const uf_build_progress report{.struct_size = sizeof(uf_build_progress),
                                   .done = progress.done,
                                   .total = progress.total,
                                   .outcome = static_cast<int32_t>(progress.outcome),
                                   .kernel = progress.request.ops.c_str(),
                                   .device = progress.request.device->name().c_str(),
                                   .worker = progress.worker,
                                   .start_ms = progress.start_seconds * 1e3,
                                   .end_ms = progress.end_seconds * 1e3};
    given.on_progress(given.progress_user_data, &report);
  };
  return options;
}

Result<ImportOptions> DecodeOverrides(const uf_model_options& given) {
  ImportOptions options{.seed = given.seed};
  UF_ASSIGN_OR_RETURN(const auto initializers, ArrayOf("initializers", given.initializers, given.initializer_count));
  for (const uf_initializer& initializer : initializers) {
    UF_REQUIRE(initializer.name);
    UF_ASSIGN_OR_RETURN(const Buffer* value, Await(initializer.value).In("initializer \"{}\"", initializer.name));
    if (value->is_sequence()) return InvalidArgument("initializer \"{}\" must be a tensor", initializer.name);
    UF_ASSIGN_OR_RETURN(Tensor tensor, OnHost(*value));
    if (!options.initializers.emplace(initializer.name, std::move(tensor)).second) {
      return InvalidArgument("initializer \"{}\" is given twice", initializer.name);
    }
  }
  UF_ASSIGN_OR_RETURN(const auto extents, ArrayOf("fixed_extents", given.fixed_extents, given.fixed_extent_count));
  for (const uf_fixed_extent& fixed : extents) {
    const std::string axis = TextOf(fixed.name != nullptr ? fixed.name : fixed.denotation);
    if (axis.empty()) return InvalidArgument("a fixed extent needs a name or a denotation, but both are NULL or empty");
    if (fixed.extent < 0) return InvalidArgument("\"{}\" cannot be fixed at {}, below 0", axis, fixed.extent);
    (fixed.name != nullptr ? options.extents_by_name : options.extents_by_denotation)[axis] = fixed.extent;
  }
  return options;
}

// Completes `source` too.
Result<CompileOptions> Prepare(const uf_device* device, const uf_model_options& given, ModelSource& source) {
  UF_REQUIRE(device);
  UF_RETURN_IF_ERROR(device->device->runtime().fork_guard().Check());
  source.external_data_dir = TextOf(given.external_data_dir);
  source.may_be_precompiled = (given.flags & UF_MODEL_ALLOW_PRECOMPILED) != 0;
  source.all_outputs = (given.flags & UF_MODEL_ALL_OUTPUTS) != 0;
  UF_ASSIGN_OR_RETURN(const auto names, ArrayOf("extra_outputs", given.extra_outputs, given.extra_output_count));
  for (const char* extra_output : names) {
    UF_REQUIRE(extra_output);
    source.extra_outputs.emplace_back(extra_output);
  }
  UF_ASSIGN_OR_RETURN(source.import, DecodeOverrides(given));
  UF_ASSIGN_OR_RETURN(const auto custom_ops, ArrayOf("custom_ops", given.custom_ops, given.custom_op_count));
  UF_RETURN_IF_ERROR(AddCustomOps(*device->device, custom_ops, source.import));
  return Decode(*device, given);
}

std::function<bool()> CancelQueryOf(const uf_model_options& given) {
  if (given.should_cancel == nullptr) return nullptr;
  return [given] { return given.should_cancel(given.cancel_user_data) != 0; };
}

Result<uf_model*> Load(const uf_device* device, ModelSource source, const uf_model_options& given) {
  UF_ASSIGN_OR_RETURN(const CompileOptions options, Prepare(device, given, source));
  Runtime& runtime = device->device->runtime();
  const std::string name = source.path.empty() ? "the model" : source.path;
  const Cancellation cancellation(CancelQueryOf(given));
  UF_ASSIGN_OR_RETURN(const std::shared_ptr<const Executable> executable, LoadModel(source, options).In("{}", name));
  UF_RETURN_IF_ERROR(Cancellation::Check().In("{}", name));
  const Graph& graph = executable->plan().graph;
  return new uf_model{.runtime = runtime.shared_from_this(),
                      .executable = executable,
                      .stats = options.stats,
                      .name = name,
                      .inputs = DescribePorts(graph, graph.inputs, graph.interface->inputs),
                      .outputs = DescribePorts(graph, graph.outputs, graph.interface->outputs)};
}

Result<ModelOutline> Outline(const ModelSource& source) {
  UF_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(source.path));
  UF_ASSIGN_OR_RETURN(const auto precompiled, PrecompiledModel::Open(source, file));
  if (!precompiled) return OutlineOnnx(file, source.import.operators);
  UF_ASSIGN_OR_RETURN(const OnnxFiles stored, precompiled->ReadFiles());
  InputFile in_memory(std::as_bytes(std::span(stored.model)));
  UF_ASSIGN_OR_RETURN(ModelOutline outline, OutlineOnnx(in_memory, source.import.operators));
  outline.external_data.clear();  // It holds them.
  ImportOptions changes;
  UF_RETURN_IF_ERROR(precompiled->AddChanges(changes));
  std::erase_if(outline.missing_operators, [&](const MissingOperator& missing) {
    return changes.functions.contains({missing.domain, missing.op});
  });
  return outline;
}

Status Describe(const std::vector<PortInfo>& ports, size_t index, uf_port_info* info) {
  UF_REQUIRE(info);
  if (index >= ports.size()) return OutOfRange("the index is {}, but there are {}", index, ports.size());
  return Narrow(ports[index].View(), info);
}

}  // namespace

uf_error* uf_model_load(uf_device* device, const char* path, const uf_model_options* options, uf_model** out_model) {
  return Create(out_model, [&]() -> Result<uf_model*> {
    if (TextOf(path).empty()) return InvalidArgument("the model's path is empty");
    return Load(device, {.path = path}, Widened(options));
  });
}

uf_error* uf_model_load_memory(uf_device* device, const void* data, size_t size, const uf_model_options* options,
                               uf_model** out_model) {
  return Create(out_model, [&]() -> Result<uf_model*> {
    UF_ASSIGN_OR_RETURN(const auto bytes, ArrayOf("data", static_cast<const std::byte*>(data), size));
    return Load(device, {.bytes = bytes}, Widened(options));
  });
}

uf_error* uf_model_compile(uf_device* device, const char* path, const uf_model_options* options, const char* out_path) {
  return Call([&]() -> Status {
    ModelSource source{.path = TextOf(path)};
    if (source.path.empty()) return InvalidArgument("the model's path is empty");
    UF_REQUIRE(out_path);
    const uf_model_options given = Widened(options);
    UF_ASSIGN_OR_RETURN(const CompileOptions decoded, Prepare(device, given, source));
    const Cancellation cancellation(CancelQueryOf(given));
    return PrecompileModel(source, decoded, TextOf(given.compile_target), out_path).In("{}", source.path);
  });
}

void uf_model_release(uf_model* model) {
  if (model != nullptr) Release(model, model->runtime.get());
}

uf_error* uf_model_device(const uf_model* model, uf_device** out_device) {
  return Create(out_device, [&]() -> Result<uf_device*> {
    UF_REQUIRE(model);
    return new uf_device{model->executable->plan().devices.front()};
  });
}

size_t uf_model_input_count(const uf_model* model) { return model != nullptr ? model->inputs.size() : 0; }
size_t uf_model_output_count(const uf_model* model) { return model != nullptr ? model->outputs.size() : 0; }

uf_error* uf_model_input(const uf_model* model, size_t index, uf_port_info* info) {
  return Call([&]() -> Status {
    UF_REQUIRE(model);
    return Describe(model->inputs, index, info);
  });
}

uf_error* uf_model_output(const uf_model* model, size_t index, uf_port_info* info) {
  return Call([&]() -> Status {
    UF_REQUIRE(model);
    return Describe(model->outputs, index, info);
  });
}

uf_error* uf_model_metadata(const uf_model* model, uf_bytes** out_json) {
  return Create(out_json, [&]() -> Result<uf_bytes*> {
    UF_REQUIRE(model);
    return new uf_bytes{MetadataReport(*model->executable->plan().graph.interface)};
  });
}

uf_error* uf_model_build_stats(const uf_model* model, uf_build_stats* stats) {
  return Call([&]() -> Status {
    UF_REQUIRE(model);
    return Report(*model->stats, stats);
  });
}

uf_error* uf_model_describe(const uf_model* model, uf_bytes** out_json) {
  return Create(out_json, [&]() -> Result<uf_bytes*> {
    UF_REQUIRE(model);
    return new uf_bytes{PlanReport(model->executable->plan(), *model->runtime)};
  });
}

uf_error* uf_model_extent_relations(const uf_model* model, uf_bytes** out_json) {
  return Create(out_json, [&]() -> Result<uf_bytes*> {
    UF_REQUIRE(model);
    return new uf_bytes{RelationsReport(model->executable->plan().graph)};
  });
}

uf_error* uf_model_outline(uf_runtime* runtime, const char* path, uf_bytes** out_json) {
  return Create(out_json, [&]() -> Result<uf_bytes*> {
    if (TextOf(path).empty()) return InvalidArgument("the model's path is empty");
    ModelSource source{.path = path};
    if (runtime != nullptr) {
      Runtime& opened = *runtime->runtime;
      UF_RETURN_IF_ERROR(opened.fork_guard().Check());
      for (const DeviceKind& kind : opened.backends().kinds()) AddOperatorsOf(kind, opened, source.import);
    }
    UF_ASSIGN_OR_RETURN(const ModelOutline outline, Outline(source).In("{}", source.path));
    return new uf_bytes{OutlineReport(outline)};
  });
}
