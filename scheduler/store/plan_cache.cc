#include "scheduler/store/plan_cache.h"

#include <sys/mman.h>

#include <algorithm>

#include "graph/base/archive.h"
#include "graph/base/piecewise_digest.h"
#include "scheduler/device/runtime.h"
#include "scheduler/store/file_digest.h"
#include "scheduler/store/plan_snapshot.h"

namespace upflow {
namespace {

// Fewer bytes of weights are not worth a file and a mapping of their own.
constexpr size_t kLeastInFile = size_t{1} << 20;

Result<SharedBytes> WeightsOf(const SavedModel& saved, const DiskCache& cache) {
  if (!saved.weights_file) return SharedBytes{.bytes = std::as_bytes(std::span(saved.weights))};
  UF_ASSIGN_OR_RETURN(InputFile file, cache.OpenFile(*saved.weights_file));
  UF_ASSIGN_OR_RETURN(SharedBytes mapping, file.Map(0, file.size()));
  UF_ASSIGN_OR_RETURN(const Digest digest, RecallDigest(file, cache));
  if (digest != saved.weights_file) return NotFound("its weights are damaged");
  madvise(const_cast<std::byte*>(mapping.bytes.data()), file.size(), MADV_HUGEPAGE);
  return mapping;
}

// Shared weights would escape a memory limit. Beside a device's, the few for the host would keep the whole file mapped.
bool MayShareWeights(const CompileOptions& options) {
  const auto is_on_host = [](const CompileOptions::Rule& rule) { return rule.device->is_host(); };
  return options.device->runtime().options().memory_limit == 0 && options.device->is_host() &&
         std::ranges::all_of(options.rules, is_on_host);
}

std::string Describe(const Device& device) {
  return Serialize(device.identity(), std::string_view(device.info().build_identity));
}

}  // namespace

PlanCache::PlanCache(const ModelSource& source, ModelFiles& files, const CompileOptions& options)
    : files_(files), options_(options), cache_(options.device->runtime().cache()), load_(DescribeLoad(source)) {}

std::optional<std::string> PlanCache::DescribeLoad(const ModelSource& source) const {
  Runtime& runtime = options_.device->runtime();
  const std::optional<Digest> code = cache_.enabled() ? runtime.DigestOfCode() : std::nullopt;
  const std::optional<Digest> changes = code ? source.import.digest() : std::nullopt;
  if (!changes) return std::nullopt;
  std::string load = Serialize(*code, *changes, runtime.threads().count(), Describe(*options_.device),
                               options_.may_fall_back, options_.may_fall_back_at_load, options_.may_fuse,
                               source.all_outputs, source.extra_outputs, options_.rules.size());
  for (const CompileOptions::Rule& rule : options_.rules) load += Serialize(rule.node_prefix, Describe(*rule.device));
  return load;
}

Digest PlanCache::KeyOf(const Digest& model) const { return DigestOf(fmt::format("plan {} {}", model, *load_)); }

std::optional<PlanCache::Hit> PlanCache::Load() const {
  if (!load_) return std::nullopt;
  const Result<Digest> model = RecallDigest(files_.model(), cache_);
  const std::optional<std::string> entry = model.ok() ? cache_.Read(KeyOf(*model)) : std::nullopt;
  if (!entry) return std::nullopt;
  Result<Hit> hit = Guarded([&] { return Restore(*entry); });
  const Log& log = options_.device->runtime().log();
  if (!hit.ok()) {
    log.Write(LogLevel::kInfo, "the cached plan is of no use: {}", hit.status());
    return std::nullopt;
  }
  log.Write(LogLevel::kInfo, "the plan comes from the cache");
  return *std::move(hit);
}

Result<PlanCache::Hit> PlanCache::Restore(std::string_view entry) const {
  UF_ASSIGN_OR_RETURN(SavedModel saved, SavedModel::FromBytes(entry));
  for (const auto& [location, expected] : saved.external_files) {
    UF_ASSIGN_OR_RETURN(InputFile* const file, files_.External(location).In("{}", location));
    UF_ASSIGN_OR_RETURN(const Digest digest, RecallDigest(*file, cache_).In("{}", location));
    if (digest != expected) return NotFound("{} has changed", location);
  }
  UF_ASSIGN_OR_RETURN(const SharedBytes weights, WeightsOf(saved, cache_));
  UF_ASSIGN_OR_RETURN(std::unique_ptr<const Plan> plan,
                      Revive(std::move(saved.plan), weights, MayShareWeights(options_), options_));
  // Copies of a mapping that could not be kept would be zeros.
  if (const auto file = MappedFile::Behind(weights.owner)) UF_RETURN_IF_ERROR(file->CheckUnchanged());
  return Hit{std::move(plan), std::move(saved.kept)};
}

void PlanCache::Save(const Decisions& decisions, const std::optional<Graph>& kept) const {
  const Status status = load_ ? Guarded([&] { return Store(decisions, kept); }) : Ok();
  if (!status.ok()) options_.device->runtime().log().Write(LogLevel::kInfo, "the plan is not cached: {}", status);
}

Status PlanCache::Store(const Decisions& decisions, const std::optional<Graph>& kept) const {
  const uint64_t limit = options_.device->runtime().options().cache_limit;
  SavedModel saved{.kept = kept};
  WeightsImage image;
  UF_ASSIGN_OR_RETURN(saved.plan, Snapshot(decisions, image));
  if (image.size > limit) return Unsupported("its weights are larger than the cache");
  UF_ASSIGN_OR_RETURN(const Digest model, HashAndRemember(files_.model(), cache_));
  for (const auto& [location, file] : files_.externals()) {
    UF_ASSIGN_OR_RETURN(const Digest digest, HashAndRemember(*file, cache_).In("{}", location));
    saved.external_files.push_back({location, digest});
  }

  std::vector<Tensor> downloads;
  UF_ASSIGN_OR_RETURN(const std::vector<std::string_view> parts, image.Parts(downloads));
  if (image.size < kLeastInFile) {
    for (const std::string_view part : parts) saved.weights += part;
  } else {
    // Named by their contents, so that no other writer can put other weights under this plan.
    PiecewiseDigest digest;
    for (const std::string_view part : parts) digest.Add(std::as_bytes(std::span(part)));
    saved.weights_file = std::move(digest).Finish();
  }
  const std::string entry = saved.ToBytes();
  if (entry.empty() || entry.size() > limit)
    return Unsupported("it has a custom operator, or huge attributes or defaults");
  if (!saved.weights_file || cache_.WriteFile(*saved.weights_file, parts)) cache_.Write(KeyOf(model), entry);
  cache_.Evict();
  return Ok();
}

}  // namespace upflow
