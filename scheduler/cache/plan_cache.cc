#include "scheduler/cache/plan_cache.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "graph/base/mapped_file.h"
#include "scheduler/cache/file_digest.h"
#include "scheduler/cache/saved_plan.h"
#include "scheduler/runtime.h"

namespace upflow {
namespace {

// A model with fewer bytes of weights loads about as fast as its entry would.
constexpr size_t kLeastWeights = size_t{1} << 20;

Digest KeyOfWeights(const Digest& key) { return DigestOf(fmt::format("weights {}", key)); }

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

Result<std::vector<std::shared_ptr<Storage>>> MapWeights(const File& file, const SavedPlan& saved) {
  size_t size = 0;
  for (const SavedPlan::Extent& weight : saved.weights) size = std::max<size_t>(size, weight.offset + weight.size);
  UF_ASSIGN_OR_RETURN(const auto mapped, MappedFile::Of(file.descriptor(), "the cache"));
  UF_ASSIGN_OR_RETURN(const SharedBytes mapping, mapped->Map(0, size));
  auto* data = const_cast<std::byte*>(mapping.bytes.data());
  madvise(data, size, MADV_HUGEPAGE);
  std::vector<std::shared_ptr<Storage>> weights;
  weights.reserve(saved.weights.size());
  for (const SavedPlan::Extent& weight : saved.weights) {
    weights.push_back(std::make_shared<Storage>(data + weight.offset, weight.size, mapping.owner));
  }
  return weights;
}

}  // namespace

PlanCache::PlanCache(const ModelSource& source, const CompileOptions& options)
    : source_(source),
      options_(options),
      cache_(options.device->runtime().cache()),
      start_(time(nullptr)),
      key_(KeyOfModel()) {}

std::optional<Digest> PlanCache::KeyOfModel() const {
  const Device& device = *options_.device;
  // Mapped weights would escape a memory limit.
  if (!cache_.enabled() || !device.is_host() || !options_.rules.empty() ||
      device.runtime().options().memory_limit != 0) {
    return std::nullopt;
  }
  const std::optional<Digest> model =
      source_.path.empty() ? DigestOf(source_.bytes) : DigestOfFile(source_.path, cache_);
  const std::optional<Digest> code = device.runtime().DigestOfCode();
  if (!model || !code) return std::nullopt;
  std::string key = fmt::format("plan {} {} {} {} {} {} {} {}", *model, *code, options_.may_fall_back,
                                options_.may_fuse, source_.all_outputs, device.runtime().threads().count(),
                                device.identity(), device.info().build_identity);
  for (const std::string& name : source_.extra_outputs) key += fmt::format(" {}", DigestOf(name));
  return DigestOf(key);
}

std::unique_ptr<const Plan> PlanCache::Load() const {
  const std::optional<std::string> entry = key_ ? cache_.Read(*key_) : std::nullopt;
  if (!entry) return nullptr;
  Result<std::unique_ptr<const Plan>> plan = Guarded([&] { return Restore(*entry); });
  if (plan.ok()) return *std::move(plan);
  options_.device->runtime().log().Write(LogLevel::kInfo, "the cached plan is of no use: {}", plan.status());
  return nullptr;
}

Result<std::unique_ptr<const Plan>> PlanCache::Restore(std::string_view entry) const {
  UF_ASSIGN_OR_RETURN(SavedPlan saved, Deserialize(entry));
  for (const SavedPlan::ExternalFile& file : saved.external_files) {
    if (DigestOfFile(source_.PathOfExternal(file.location), cache_) != file.digest)
      return NotFound("{} has changed", file.location);
  }
  const File file = cache_.OpenFile(KeyOfWeights(*key_));
  if (DigestOfFile(file, cache_) != saved.weights_file) return NotFound("its weights are missing or damaged");
  UF_ASSIGN_OR_RETURN(const auto weights, MapWeights(file, saved));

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

void PlanCache::Save(const Plan& plan, const Decisions& decisions,
                     const std::vector<std::string>& external_locations) const {
  if (!key_ || decisions.has_unfused || plan.blocks_on != nullptr || !IsSerializable(plan.graph)) return;
  SavedPlan saved{.kernels = decisions.kernels};
  const std::vector<std::string_view> parts = LayOutWeights(plan, decisions, saved);
  size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  if (size < kLeastWeights || size > plan.runtime().options().cache_limit) return;

  saved.roles = decisions.placement.roles;
  saved.groups = decisions.placement.groups;
  saved.fallbacks = decisions.placement.fallbacks;
  saved.graph = plan.graph;
  for (const ValueId released : decisions.released_constants) {
    Value& value = saved.graph.values[released];
    value.constant.emplace(value.type.dtype, *StaticExtents(*value.type.shape), nullptr);
  }
  for (const Group& group : saved.groups) saved.group_devices.push_back(group.device->name());
  // A file that changed during the load may not be what the plan was made from.
  if (KeyOfModel() != key_) return;
  for (const std::string& location : external_locations) {
    struct stat facts{};
    const std::optional<Digest> digest = DigestOfFile(source_.PathOfExternal(location), cache_);
    if (!digest || stat(source_.PathOfExternal(location).c_str(), &facts) != 0 || facts.st_ctime >= start_) return;
    saved.external_files.push_back({location, *digest});
  }
  if (!cache_.WriteFile(KeyOfWeights(*key_), parts)) return;
  const std::optional<Digest> weights_file = DigestOfFile(cache_.OpenFile(KeyOfWeights(*key_)), cache_);
  if (!weights_file) return;
  saved.weights_file = *weights_file;
  if (const std::optional<std::string> entry = Serialize(saved)) cache_.Write(*key_, *entry);
  cache_.Evict();
}

}  // namespace upflow
