#include "scheduler/store/saved_plan.h"

#include "scheduler/store/graph_fields.h"

namespace upflow {

// As in graph_fields.h, a new member does not compile until it is listed.

void Fields(auto& visit, ufb_alias& alias) { visit(alias.output, alias.input); }

void Fields(auto& visit, Group& group) {
  auto& [device, nodes, bindings, recipe, prebuilt, aliases] = group;
  visit(nodes, bindings, recipe, prebuilt, aliases);
}

void Fields(auto& visit, ufb_binding& binding) { visit(binding.value, binding.layout, binding.uses); }

void Fields(auto& visit, Fallback& fallback) {
  auto& [node, op, device, reason] = fallback;
  visit(node, op, device, reason);
}

void Fields(auto& visit, SavedPlan::Weight& weight) {
  auto& [offset, size, is_original] = weight;
  visit(offset, size, is_original);
}

void Fields(auto& visit, SavedPlan& plan) {
  auto& [graph, roles, groups, group_devices, devices, fallbacks, kernels, weights, bodies] = plan;
  visit(graph, roles, groups, group_devices, devices, fallbacks, kernels, weights, bodies);
}

void Fields(auto& visit, SavedModel::ExternalFile& file) {
  auto& [location, digest] = file;
  visit(location, digest);
}

void Fields(auto& visit, SavedModel& model) {
  auto& [plan, kept, external_files, weights_file, weights] = model;
  visit(plan, kept, external_files, weights_file, weights);
}

std::string SavedModel::ToBytes() const { return Serialize(*this); }

Result<SavedModel> SavedModel::FromBytes(std::string_view bytes) {
  std::optional<SavedModel> model = Deserialize<SavedModel>(bytes);
  if (!model) return InvalidModel("it is damaged");
  return *std::move(model);
}

}  // namespace upflow
