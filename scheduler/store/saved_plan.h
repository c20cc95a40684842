#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/base/digest.h"
#include "scheduler/plan/placement.h"

namespace upflow {

// What is slow to find out about one graph. The rest of its plan follows from this in a moment.
struct SavedPlan {
  struct Weight {
    uint64_t offset;
    uint64_t size;
    bool is_original;  // The model's own bytes, neither packed nor uploaded.
  };

  Graph graph;  // Simplified. A constant that is among the weights has a null data pointer.
  std::vector<NodeRole> roles;
  std::vector<Group> groups;            // Without their devices.
  std::vector<uint32_t> group_devices;  // By group: indices of `devices`.
  std::vector<std::string> devices;     // Their identities.
  std::vector<Fallback> fallbacks;
  Digest kernels;                 // Of all build keys: the weights are packed for exactly those kernels.
  std::vector<Weight> weights;    // In the order of Lowering::constants.
  std::vector<SavedPlan> bodies;  // In the order in which they are compiled.
};

// One entry of the plan cache.
struct SavedModel {
  struct ExternalFile {
    std::string location;
    Digest digest;
  };

  SavedPlan plan;
  std::optional<Graph> kept;
  std::vector<ExternalFile> external_files;
  std::optional<Digest> weights_file;  // The entry that holds the weights, unless they are here.
  std::string weights;

  // Empty if it has a custom operator, or a huge constant that is not among the weights.
  std::string ToBytes() const;
  // Checks the encoding, not the meaning: the cache key and the entry's digest ensure that this very library wrote it.
  static Result<SavedModel> FromBytes(std::string_view bytes);
};

}  // namespace upflow
