#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "graph/base/digest.h"

namespace upflow {

// The built kernels that travel in a precompiled model, by their build keys as text.
class KernelBundle {
 public:
  using Artifacts = std::map<std::string, std::string>;

  // An empty one, which collects every kernel of a build.
  KernelBundle() : is_collecting_(true) {}
  explicit KernelBundle(Artifacts artifacts) : is_collecting_(false), artifacts_(std::move(artifacts)) {}

  bool is_collecting() const { return is_collecting_; }
  // Once the build has ended.
  const Artifacts& artifacts() const { return artifacts_; }

  std::optional<std::string> Find(const Digest& key) const {
    const std::scoped_lock lock(mutex_);
    const auto found = artifacts_.find(ToString(key));
    return found != artifacts_.end() ? std::optional(found->second) : std::nullopt;
  }

  void Offer(const Digest& key, std::string_view artifact) {
    const std::scoped_lock lock(mutex_);
    if (is_collecting_) artifacts_[ToString(key)] = artifact;
  }

 private:
  const bool is_collecting_;
  mutable std::mutex mutex_;
  Artifacts artifacts_;
};

}  // namespace upflow
