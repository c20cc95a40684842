#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/base/digest.h"
#include "scheduler/plan/placement.h"

namespace upflow {

// What is slow to find out about a model. The rest of its plan follows from this in a moment.
struct SavedPlan {
  struct ExternalFile {
    std::string location;
    Digest digest;
  };
  struct Extent {
    uint64_t offset;
    uint64_t size;
  };

  Graph graph;  // Simplified. A constant that is in the weights file has a null data pointer.
  std::vector<NodeRole> roles;
  std::vector<Group> groups;               // Without their devices.
  std::vector<std::string> group_devices;  // By group.
  std::vector<Fallback> fallbacks;
  Digest kernels;  // Of all build keys: the weights are packed for exactly those kernels.
  std::vector<ExternalFile> external_files;
  Digest weights_file;
  std::vector<Extent> weights;  // In the order of Lowering::constants.
};

// Not if it has bodies or string constants.
bool IsSerializable(const Graph& graph);
// Nothing unless the graph is serializable.
std::optional<std::string> Serialize(SavedPlan& plan);
// Checks the encoding, not the meaning: the cache key and the entry's digest ensure that this very library wrote it.
Result<SavedPlan> Deserialize(std::string_view bytes);

}  // namespace upflow
