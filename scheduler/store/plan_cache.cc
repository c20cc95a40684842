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
// Fewer bytes are hashed and written in a few milliseconds.
constexpr size_t kLeastLarge = size_t{8} << 20;

// An empty entry under this key says that a large model of that size has been seen. Without one, a load need not read
// the model an extra time to look for its plan.
Digest KeyOfSize(const InputFile& model) { return DigestOf(fmt::format("size {}", model.size())); }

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

Digest DigestOfParts(std::span<const std::string_view> parts, const Pause& pause) {
  constexpr size_t kPiece = size_t{4} << 20;
  PiecewiseDigest digest;
  size_t since_pause = 0;
  for (const std::string_view part : parts) {
    for (size_t at = 0; at < part.size(); at += kPiece) {
      const std::string_view piece = part.substr(at, kPiece);
      digest.Add(std::as_bytes(std::span(piece)));
      since_pause += piece.size();
      if (pause && since_pause >= kPiece) pause();
      since_pause %= kPiece;
    }
  }
  return std::move(digest).Finish();
}

Status CheckStillMapped(const WeightsImage& image) {
  for (const Storage* weight : image.weights) {
    if (const auto file = MappedFile::Behind(weight->owner())) UF_RETURN_IF_ERROR(file->CheckUnchanged());
  }
  return Ok();
}

// Only a plan that cannot be cached at all is kUnsupported.
Status WritePlan(const Runtime& runtime, const Digest& key, SavedModel& saved, const WeightsImage& image,
                 const Pause& pause) {
  std::vector<Tensor> downloads;
  UF_ASSIGN_OR_RETURN(const std::vector<std::string_view> parts, image.Parts(downloads));
  if (image.size < kLeastInFile) {
    for (const std::string_view part : parts) saved.weights += part;
  } else {
    // Named by their contents, so that no other writer can put other weights under this plan.
    saved.weights_file = DigestOfParts(parts, pause);
  }
  const std::string entry = saved.ToBytes();
  if (entry.empty() || entry.size() > runtime.options().cache_limit) {
    return Unsupported("it has a custom operator, or huge attributes or defaults");
  }
  const DiskCache& cache = runtime.cache();
  Status status = saved.weights_file ? cache.TryWriteFile(*saved.weights_file, parts, pause) : Ok();
  if (status.ok()) status = CheckStillMapped(image);  // Else some of what was hashed or written is zeros.
  if (status.ok()) status = cache.TryWrite(key, entry);
  cache.Evict();
  return status;
}

void ReportUnwritten(const Runtime& runtime, const Status& failure) {
  if (failure.code() != ErrorCode::kUnsupported) return runtime.cache().Warn(failure);
  runtime.log().Write(LogLevel::kInfo, "the plan is not cached: {}", failure);
}

}  // namespace

PlanCache::PlanCache(const ModelSource& source, ModelFiles& files, const CompileOptions& options)
    : files_(files), options_(options), cache_(options.device->runtime().cache()), load_(DescribeLoad(source)) {}

std::optional<std::string> PlanCache::DescribeLoad(const ModelSource& source) const {
  const std::optional<Digest> changes = cache_.enabled() ? source.import.digest() : std::nullopt;
  if (!changes) return std::nullopt;
  std::string load = Serialize(*changes, options_.device->runtime().threads().count(), Describe(*options_.device),
                               options_.may_fall_back, options_.may_fall_back_at_load, options_.may_fuse,
                               source.all_outputs, source.extra_outputs, options_.rules.size());
  for (const CompileOptions::Rule& rule : options_.rules) load += Serialize(rule.node_prefix, Describe(*rule.device));
  return load;
}

std::optional<Digest> PlanCache::KeyOf(const Digest& model) const {
  const std::optional<Digest> code = options_.device->runtime().backends().DigestOfCode();
  return code ? std::optional(DigestOf(fmt::format("plan {} {} {}", model, *code, *load_))) : std::nullopt;
}

std::optional<PlanCache::Hit> PlanCache::Load() const {
  InputFile& file = files_.model();
  if (!load_ || (file.size() >= kLeastLarge && !cache_.Read(KeyOfSize(file)))) return std::nullopt;
  const Result<Digest> model = RecallDigest(file, cache_);
  const std::optional<Digest> key = model.ok() ? KeyOf(*model) : std::nullopt;
  if (!key) return std::nullopt;
  if (std::optional<Hit> hit = LoadEntry(*key)) return hit;
  // A compile loads every backend, and one that then fails to load gives its plan another key.
  options_.device->runtime().backends().kinds();
  const std::optional<Digest> final_key = KeyOf(*model);
  return final_key && final_key != key ? LoadEntry(*final_key) : std::nullopt;
}

std::optional<PlanCache::Hit> PlanCache::LoadEntry(const Digest& key) const {
  WriteBehind::Finish(key);
  const std::optional<std::string> entry = cache_.Read(key);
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

std::unique_ptr<WriteBehind> PlanCache::Save(const Decisions& decisions, std::optional<Graph> kept) const {
  if (!load_) return nullptr;
  Result<std::unique_ptr<WriteBehind>> write = Guarded([&] { return Store(decisions, std::move(kept)); });
  if (write.ok()) return *std::move(write);
  options_.device->runtime().log().Write(LogLevel::kInfo, "the plan is not cached: {}", write.status());
  return nullptr;
}

Result<std::unique_ptr<WriteBehind>> PlanCache::Store(const Decisions& decisions, std::optional<Graph> kept) const {
  const Runtime& runtime = options_.device->runtime();
  SavedModel saved{.kept = std::move(kept)};
  WeightsImage image;
  UF_ASSIGN_OR_RETURN(saved.plan, Snapshot(decisions, image));
  if (image.size > runtime.options().cache_limit) return Unsupported("its weights are larger than the cache");
  UF_ASSIGN_OR_RETURN(const Digest model, HashAndRemember(files_.model(), cache_));
  for (const auto& [location, file] : files_.externals()) {
    UF_ASSIGN_OR_RETURN(const Digest digest, HashAndRemember(*file, cache_).In("{}", location));
    saved.external_files.push_back({location, digest});
  }
  const std::optional<Digest> key = KeyOf(model);
  if (!key) return Unsupported("the code of a backend cannot be identified");
  if (files_.model().size() >= kLeastLarge) cache_.Write(KeyOfSize(files_.model()), "");

  // Weights on a device have to be downloaded, which neither a fork nor an exit can wait for.
  const auto is_on_host = [](const Storage* weight) { return weight->device() == nullptr; };
  const bool may_wait =
      image.size >= kLeastLarge && std::ranges::all_of(image.weights, is_on_host) && !runtime.options().inline_tasks;
  WriteBehind::Job job{
      .key = *key,
      .write = [&runtime, key = *key, saved = std::move(saved), image = std::move(image)](
                   const Pause& pause) mutable { return WritePlan(runtime, key, saved, image, pause); },
      .has_been_busy = [&runtime, mark = 0U]() mutable { return runtime.threads().HaveLaunchedSince(mark); },
      .report_error = [&runtime](const Status& failure) { ReportUnwritten(runtime, failure); }};
  if (may_wait) return std::make_unique<WriteBehind>(std::move(job));
  if (const Status status = job.write(nullptr); !status.ok()) job.report_error(status);
  return std::unique_ptr<WriteBehind>();
}

}  // namespace upflow
