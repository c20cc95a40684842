#include "scheduler/cache/plan_cache.h"

#include <sys/mman.h>

#include <algorithm>
#include <map>

#include "graph/base/piecewise_digest.h"
#include "scheduler/cache/file_digest.h"
#include "scheduler/cache/saved_plan.h"
#include "scheduler/runtime.h"

namespace upflow {
namespace {

// A model with fewer bytes of weights loads about as fast as its entry would.
constexpr size_t kLeastWeights = size_t{1} << 20;

// Each on an aligned offset, and a shared one once.
std::vector<std::string_view> LayOutWeights(const Plan& plan, const Decisions& decisions, SavedPlan& saved) {
  static constexpr char kPadding[kHostAlignment] = {};
  std::vector<std::string_view> parts;
  std::map<const Storage*, uint64_t> offsets;
  uint64_t end = 0;
  for (const SlotId slot : decisions.weights) {
    const Storage& storage = *plan.slots[slot].constant;
    const auto [entry, is_new] = offsets.try_emplace(&storage, end);
    saved.weights.push_back({.offset = entry->second, .size = storage.size()});
    if (!is_new) continue;
    parts.emplace_back(static_cast<const char*>(storage.data()), storage.size());
    parts.emplace_back(kPadding, kHostAlignment - storage.size() % kHostAlignment);
    end += storage.size() + parts.back().size();
  }
  return parts;
}

Result<std::vector<std::shared_ptr<Storage>>> MapWeights(const SavedPlan& saved, const DiskCache& cache) {
  UF_ASSIGN_OR_RETURN(InputFile file, cache.OpenFile(saved.weights_file));
  UF_ASSIGN_OR_RETURN(const SharedBytes mapping, file.Map(0, file.size()));
  UF_ASSIGN_OR_RETURN(const Digest digest, RecallDigest(file, cache));
  if (digest != saved.weights_file) return NotFound("its weights are damaged");
  auto* data = const_cast<std::byte*>(mapping.bytes.data());
  madvise(data, file.size(), MADV_HUGEPAGE);
  std::vector<std::shared_ptr<Storage>> weights;
  weights.reserve(saved.weights.size());
  for (const SavedPlan::Extent& weight : saved.weights) {
    weights.push_back(std::make_shared<Storage>(data + weight.offset, weight.size, mapping.owner));
  }
  return weights;
}

}  // namespace

PlanCache::PlanCache(const ModelSource& source, ModelFiles& files, const CompileOptions& options)
    : files_(files), options_(options), cache_(options.device->runtime().cache()), load_(DescribeLoad(source)) {}

std::optional<std::string> PlanCache::DescribeLoad(const ModelSource& source) const {
  const Device& device = *options_.device;
  // Mapped weights would escape a memory limit.
  if (!cache_.enabled() || !device.is_host() || !options_.rules.empty() ||
      device.runtime().options().memory_limit != 0) {
    return std::nullopt;
  }
  const std::optional<Digest> code = device.runtime().DigestOfCode();
  if (!code) return std::nullopt;
  std::string load =
      fmt::format("{} {} {} {} {} {} {}", *code, options_.may_fall_back, options_.may_fuse, source.all_outputs,
                  device.runtime().threads().count(), device.identity(), device.info().build_identity);
  for (const std::string& name : source.extra_outputs) load += fmt::format(" {}", DigestOf(name));
  return load;
}

Digest PlanCache::KeyOf(const Digest& model) const { return DigestOf(fmt::format("plan {} {}", model, *load_)); }

std::unique_ptr<const Plan> PlanCache::Load() const {
  if (!load_) return nullptr;
  const Result<Digest> model = RecallDigest(files_.model(), cache_);
  const std::optional<std::string> entry = model.ok() ? cache_.Read(KeyOf(*model)) : std::nullopt;
  if (!entry) return nullptr;
  Result<std::unique_ptr<const Plan>> plan = Guarded([&] { return Restore(*entry); });
  if (plan.ok()) return *std::move(plan);
  options_.device->runtime().log().Write(LogLevel::kInfo, "the cached plan is of no use: {}", plan.status());
  return nullptr;
}

Result<std::unique_ptr<const Plan>> PlanCache::Restore(std::string_view entry) const {
  UF_ASSIGN_OR_RETURN(SavedPlan saved, Deserialize(entry));
  for (const auto& [location, expected] : saved.external_files) {
    UF_ASSIGN_OR_RETURN(InputFile* const file, files_.External(location).In("{}", location));
    UF_ASSIGN_OR_RETURN(const Digest digest, RecallDigest(*file, cache_).In("{}", location));
    if (digest != expected) return NotFound("{} has changed", location);
  }
  UF_ASSIGN_OR_RETURN(const auto weights, MapWeights(saved, cache_));

  Decisions decisions{
      .placement = {std::move(saved.roles), std::move(saved.groups), std::move(saved.fallbacks), {options_.device}},
      .kernels = saved.kernels};
  std::vector<std::shared_ptr<Device>>& devices = decisions.placement.devices;
  for (size_t index = 0; index < saved.group_devices.size(); ++index) {
    const auto is_named = [&](const std::shared_ptr<Device>& device) {
      return device->name() == saved.group_devices[index];
    };
    if (std::none_of(devices.begin(), devices.end(), is_named)) {
      UF_ASSIGN_OR_RETURN(devices.emplace_back(), options_.device->runtime().OpenDevice(saved.group_devices[index]));
    }
    decisions.placement.groups[index].device = std::find_if(devices.begin(), devices.end(), is_named)->get();
  }
  return RestorePlan(std::move(saved.graph), decisions, weights, options_);
}

void PlanCache::Save(const Plan& plan, const Decisions& decisions) const {
  if (!load_ || decisions.has_unfused || plan.blocks_on != nullptr || !IsSerializable(plan.graph)) return;
  const Status status = Guarded([&] { return Store(plan, decisions); });
  if (!status.ok()) plan.runtime().log().Write(LogLevel::kInfo, "the plan is not cached: {}", status);
}

Status PlanCache::Store(const Plan& plan, const Decisions& decisions) const {
  SavedPlan saved{.kernels = decisions.kernels};
  const std::vector<std::string_view> parts = LayOutWeights(plan, decisions, saved);
  size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  if (size < kLeastWeights || size > plan.runtime().options().cache_limit) return Ok();

  saved.roles = decisions.placement.roles;
  saved.groups = decisions.placement.groups;
  saved.fallbacks = decisions.placement.fallbacks;
  saved.graph = plan.graph;
  for (const ValueId released : decisions.released_constants) {
    Value& value = saved.graph.values[released];
    value.constant.emplace(value.type.dtype, *StaticExtents(*value.type.shape), nullptr);
  }
  for (const Group& group : saved.groups) saved.group_devices.push_back(group.device->name());
  UF_ASSIGN_OR_RETURN(const Digest model, HashAndRemember(files_.model(), cache_));
  for (const auto& [location, file] : files_.externals()) {
    UF_ASSIGN_OR_RETURN(const Digest digest, HashAndRemember(*file, cache_).In("{}", location));
    saved.external_files.push_back({location, digest});
  }
  // Named by their contents, so that no other writer can put other weights under this plan.
  PiecewiseDigest weights;
  for (const std::string_view part : parts) weights.Add(std::as_bytes(std::span(part)));
  saved.weights_file = std::move(weights).Finish();
  if (!cache_.WriteFile(saved.weights_file, parts)) return Ok();
  if (const std::optional<std::string> entry = Serialize(saved)) cache_.Write(KeyOf(model), *entry);
  cache_.Evict();
  return Ok();
}

}  // namespace upflow
