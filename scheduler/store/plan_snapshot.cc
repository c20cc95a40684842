#include "scheduler/store/plan_snapshot.h"

#include <algorithm>
#include <map>

#include "scheduler/device/runtime.h"
#include "scheduler/device/transfer.h"

namespace upflow {
namespace {

size_t PaddingAfter(size_t size) { return kHostAlignment - size % kHostAlignment; }

std::vector<SavedPlan::Weight> LayOut(const Decisions& decisions, WeightsImage& image) {
  std::vector<SavedPlan::Weight> laid_out;
  std::map<const Storage*, uint64_t> offsets;
  for (const auto& [slot, is_original] : decisions.weights.slots) {
    const Storage& storage = *decisions.plan->slots[slot].constant;
    const auto [entry, is_new] = offsets.try_emplace(&storage, image.size);
    laid_out.push_back({.offset = entry->second, .size = storage.size(), .is_original = is_original});
    if (!is_new) continue;
    image.weights.push_back(&storage);
    image.size += storage.size() + PaddingAfter(storage.size());
  }
  return laid_out;
}

// A device with options is one that the caller has named. The others are fallbacks.
Result<std::shared_ptr<Device>> DeviceWith(const std::string& identity, const CompileOptions& options) {
  if (options.device->identity() == identity) return options.device;
  for (const CompileOptions::Rule& rule : options.rules) {
    if (rule.device->identity() == identity) return rule.device;
  }
  return options.device->runtime().OpenDevice(identity);
}

Result<PlanRecipe> RecipeOf(SavedPlan saved, std::span<const std::byte> image, const CompileOptions& options) {
  PlanRecipe recipe{.graph = std::move(saved.graph),
                    .placement = {.roles = std::move(saved.roles),
                                  .groups = std::move(saved.groups),
                                  .fallbacks = std::move(saved.fallbacks)},
                    .kernels = saved.kernels};
  Placement& placement = recipe.placement;
  for (const std::string& identity : saved.devices) {
    UF_ASSIGN_OR_RETURN(placement.devices.emplace_back(), DeviceWith(identity, options));
  }
  for (size_t index = 0; index < placement.groups.size(); ++index) {
    placement.groups[index].device = placement.devices.at(saved.group_devices.at(index)).get();
  }
  for (const auto& [offset, size, is_original] : saved.weights) {
    recipe.weights.push_back({image.subspan(offset, size), is_original});
  }
  for (SavedPlan& body : saved.bodies) {
    UF_ASSIGN_OR_RETURN(recipe.bodies.emplace_back(), RecipeOf(std::move(body), image, options));
  }
  return recipe;
}

}  // namespace

Result<std::vector<std::string_view>> WeightsImage::Parts(std::vector<Tensor>& copies) const {
  static constexpr char kPadding[kHostAlignment] = {};
  std::vector<std::string_view> parts;
  for (const Storage* weight : weights) {
    const void* data = weight->data();
    if (weight->device() != nullptr) {
      UF_ASSIGN_OR_RETURN(const Tensor copy, Tensor::Allocate(DType::kUint8, {static_cast<int64_t>(weight->size())}));
      UF_RETURN_IF_ERROR(DownloadStorage(*weight, copy.mutable_data()));
      data = copies.emplace_back(copy).data();
    }
    parts.emplace_back(static_cast<const char*>(data), weight->size());
    parts.emplace_back(kPadding, PaddingAfter(weight->size()));
  }
  return parts;
}

Result<SavedPlan> Snapshot(const Decisions& decisions, WeightsImage& image) {
  if (decisions.has_unfused) return Unsupported("a fused kernel failed to build");
  const auto& [roles, groups, fallbacks, devices] = decisions.placement;
  SavedPlan saved{.graph = decisions.plan->graph,
                  .roles = roles,
                  .groups = groups,
                  .fallbacks = fallbacks,
                  .kernels = decisions.kernels,
                  .weights = LayOut(decisions, image)};
  for (const ValueId released : decisions.weights.released) {
    Value& value = saved.graph.values[released];
    value.constant.emplace(value.type.dtype, *StaticExtents(*value.type.shape), nullptr);
  }
  for (const std::shared_ptr<Device>& device : devices) saved.devices.push_back(device->identity());
  for (const Group& group : groups) {
    saved.group_devices.push_back(std::ranges::find(saved.devices, group.device->identity()) - saved.devices.begin());
  }
  for (const Decisions& body : decisions.bodies) {
    UF_ASSIGN_OR_RETURN(saved.bodies.emplace_back(), Snapshot(body, image));
  }
  return saved;
}

Result<std::unique_ptr<const Plan>> Revive(SavedPlan saved, const SharedBytes& image, bool may_share,
                                           const CompileOptions& options) {
  UF_ASSIGN_OR_RETURN(PlanRecipe recipe, RecipeOf(std::move(saved), image.bytes, options));
  return RestorePlan(std::move(recipe), may_share ? image.owner : nullptr, options);
}

}  // namespace upflow
