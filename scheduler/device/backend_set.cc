#include "scheduler/device/backend_set.h"

#include <algorithm>

#include "graph/base/code_digest.h"

namespace upflow {
namespace {

const DeviceKind* Named(std::string_view name, std::span<const DeviceKind> kinds) {
  const auto found = std::ranges::find_if(kinds, [&](const DeviceKind& kind) { return name == kind.facts.name; });
  return found != kinds.end() ? &*found : nullptr;
}

}  // namespace

Status BackendSet::Open(std::span<const std::string> own_paths) {
  for (const std::string& path : own_paths) {
    backends_.push_back({.path = path, .is_own = true, .kinds = LoadBackend(path)});
    UF_RETURN_IF_ERROR(backends_.back().kinds->status());
  }
  for (const std::string& path : BackendsIn(InstalledBackendFolder())) backends_.push_back({.path = path});
  return Ok();
}

const DeviceKind* BackendSet::Find(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  return Owner(name);
}

const std::vector<DeviceKind>& BackendSet::kinds() {
  const std::scoped_lock lock(mutex_);
  if (kinds_) return *kinds_;
  std::vector<DeviceKind> kinds;
  for (Backend& backend : backends_) {
    for (const DeviceKind& kind : KindsOf(backend)) {
      if (Owner(kind.facts.name) == &kind) kinds.push_back(kind);
    }
  }
  return kinds_.emplace(std::move(kinds));
}

std::string BackendSet::Failures() {
  const std::scoped_lock lock(mutex_);
  std::string failures;
  for (const Backend& backend : backends_) {
    if (backend.kinds && !backend.kinds->ok()) failures += "; " + backend.kinds->status().message();
  }
  return failures;
}

std::optional<Digest> BackendSet::DigestOfCode() {
  const std::scoped_lock lock(mutex_);
  if (!own_code_) own_code_ = DigestOfCodeAt(reinterpret_cast<const void*>(&Named));
  if (!own_code_) return std::nullopt;
  std::vector<Digest> digests{*own_code_};
  for (Backend& backend : backends_) {
    if (!backend.code) backend.code = DigestOf(backend);
    if (!backend.code) return std::nullopt;
    digests.push_back(*backend.code);
  }
  return upflow::DigestOf(std::as_bytes(std::span(digests)));
}

std::span<const DeviceKind> BackendSet::KindsOf(Backend& backend) const {
  if (!backend.kinds) {
    backend.kinds = LoadBackend(backend.path);
    backend.code.reset();
    if (!backend.kinds->ok()) log_.Write(LogLevel::kWarning, backend.kinds->status().message());
  }
  return backend.kinds->ok() ? std::span<const DeviceKind>(**backend.kinds) : std::span<const DeviceKind>();
}

const DeviceKind* BackendSet::Owner(std::string_view name) {
  const std::string namesake = fmt::format("/libupflow_backend_{}.so", name);
  for (const bool is_picky : {true, false}) {
    for (Backend& backend : backends_) {
      if (is_picky && !backend.is_own && !backend.path.ends_with(namesake)) continue;
      if (const DeviceKind* kind = Named(name, KindsOf(backend))) return kind;
    }
  }
  return nullptr;
}

std::optional<Digest> BackendSet::DigestOf(Backend& backend) const {
  if (const std::optional<Digest> id = backend.kinds ? std::nullopt : DigestOfBuildIdIn(backend.path)) return id;
  const std::span<const DeviceKind> kinds = KindsOf(backend);
  return kinds.empty() ? Digest() : DigestOfCodeAt(reinterpret_cast<const void*>(kinds[0].api.launch));
}

}  // namespace upflow
