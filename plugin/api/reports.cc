#include "plugin/api/reports.h"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "graph/ir/model_interface.h"
#include "graph/passes/extent_relations.h"
#include "scheduler/device/runtime.h"

namespace upflow::api {
namespace {

using Json = nlohmann::json;

// A model's names need not be UTF-8.
std::string Spell(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json Describe(const Plan& plan, const KernelGraph& graph) {
  Json kernels = Json::array();
  std::string device = graph.space != nullptr ? graph.space->name() : "";
  for (const StepId id : graph.steps) {
    const Step& step = plan.steps[id];
    if (step.kind != StepKind::kKernel && step.kind != StepKind::kStructural) continue;
    const std::string runs_on = step.device != nullptr ? step.device->name() : "host";
    Json outputs = Json::array();
    Json types = Json::array();
    for (const SlotId slot : step.outputs) {
      if (slot == kNoSlot || step.nodes.empty()) continue;
      const Value& value = plan.graph.values[plan.slots[slot].value];
      outputs.push_back(value.name);
      types.push_back(ToString(value.type.dtype));
    }
    kernels.push_back({{"node", plan.NameOf(step)},
                       {"ops", plan.OpsOf(step)},
                       {"recipe", step.recipe},
                       {"device", runs_on},
                       {"outputs", std::move(outputs)},
                       {"output_types", std::move(types)}});
    if (device.empty() && step.device != nullptr) device = runs_on;
  }
  return {{"device", device.empty() ? "host" : device}, {"after", graph.after}, {"kernels", std::move(kernels)}};
}

Json WeightsOf(const Plan& plan) {
  std::set<const void*> counted;
  std::map<std::string, size_t> bytes;
  for (const Slot& slot : plan.slots) {
    if (slot.constant == nullptr || !counted.insert(slot.constant->data()).second) continue;
    bytes[slot.space != nullptr ? slot.space->name() : "host"] += slot.constant->size();
  }
  Json weights = Json::array();
  for (const auto& [memory, size] : bytes) weights.push_back({{"memory", memory}, {"bytes", size}});
  return weights;
}

Json Describe(const std::vector<ModelOutline::Port>& ports) {
  Json list = Json::array();
  for (const auto& [name, type, has_default] : ports) {
    list.push_back({{"name", name}, {"type", type}, {"has_default", has_default}});
  }
  return list;
}

}  // namespace

std::string CacheReport(const Runtime& runtime) {
  const DiskCache& cache = runtime.cache();
  const DiskCache::Usage entries = cache.UsageOfEntries();
  return Spell({{"folder", cache.folder()},
                {"limit", runtime.options().cache_limit},
                {"entries", entries.files},
                {"bytes", entries.bytes},
                {"vendor_bytes", cache.UsageOfVendors().bytes}});
}

std::string DevicesReport(Runtime& runtime) {
  Json report = Json::array();
  for (const DeviceKind& kind : runtime.backends().kinds()) {
    const Result<std::shared_ptr<Device>> device = runtime.OpenDevice(kind.facts.name);
    report.push_back({{"name", kind.facts.name},
                      {"description", kind.facts.description != nullptr ? kind.facts.description : ""},
                      {"available", device.ok()},
                      {"detail", device.ok() ? (*device)->info().description : device.status().message()}});
  }
  return Spell(report);
}

std::string MetadataReport(const ModelInterface& interface) {
  Json properties = Json::object();
  for (const auto& [key, value] : interface.properties) properties[key] = value;
  return Spell({{"producer_name", interface.producer_name},
                {"domain", interface.domain},
                {"version", interface.version},
                {"description", interface.description},
                {"graph_name", interface.graph_name},
                {"graph_description", interface.graph_description},
                {"custom_metadata_map", std::move(properties)}});
}

std::string OutlineReport(const ModelOutline& outline) {
  Json operators = Json::array();
  for (const MissingOperator& missing : outline.missing_operators) {
    operators.push_back({{"domain", missing.domain},
                         {"op", missing.op},
                         {"reason", missing.reason},
                         {"count", missing.count},
                         {"first_node", missing.first_node}});
  }
  return Spell({{"inputs", Describe(outline.inputs)},
                {"outputs", Describe(outline.outputs)},
                {"external_data", outline.external_data},
                {"unsupported_operators", std::move(operators)}});
}

std::string RelationsReport(const Graph& graph) {
  Json report = Json::array();
  for (const ExtentRelation& relation : FindExtentRelations(graph)) {
    Json when = Json::array();
    for (const auto& [input, is] : relation.when) when.push_back({{"input", input}, {"is", is}});
    report.push_back({{"left", ToString(relation.left)}, {"right", ToString(relation.right)}, {"when", when}});
  }
  return Spell(report);
}

std::string PlanReport(const Plan& plan, const Runtime& runtime) {
  Json report{{"kernel_graphs", Json::array()},
              {"fallbacks", Json::array()},
              {"weights", WeightsOf(plan)},
              {"threads", runtime.threads().count()}};
  for (const KernelGraph& graph : plan.kernel_graphs) report["kernel_graphs"].push_back(Describe(plan, graph));
  for (const Fallback& fallback : plan.fallbacks) {
    report["fallbacks"].push_back(
        {{"node", fallback.node}, {"op", fallback.op}, {"device", fallback.device}, {"reason", fallback.reason}});
  }
  return Spell(report);
}

std::string ProfileReport(const std::vector<ProfileEntry>& profile) {
  Json report = Json::array();
  for (const ProfileEntry& entry : profile) {
    report.push_back({{"node", entry.node},
                      {"ops", entry.ops},
                      {"recipe", entry.recipe},
                      {"device", entry.device},
                      {"kernel_graph", entry.kernel_graph},
                      {"start_us", entry.start_seconds * 1e6},
                      {"duration_us", entry.seconds * 1e6},
                      {"flops", entry.flops},
                      {"bytes", entry.bytes}});
  }
  return Spell(report);
}

}  // namespace upflow::api
