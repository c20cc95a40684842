#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "scheduler/run/arena_bounds.h"
#include "scheduler/run/capture.h"
#include "scheduler/run/substitute.h"

namespace upflow {

// A kernel instance, with the arguments that it was resized for.
struct Instance {
  std::vector<Extents> dims;        // By operand.
  std::vector<Tensor> host_values;  // By operand; copies, for those that are used on the host.
  std::vector<ufb_tensor> tensors;
  Owned<ufb_instance> handle{nullptr, nullptr};  // Null until it is resized.
  std::optional<Substitute> substitute;          // In place of `handle`, if the device has refused.
  size_t workspace_size = 0;
  bool has_nothing_to_do = false;
};

// What is left of a predictable segment once its shapes are known.
struct LaunchList {
  // An input, an output or the like among the operands of the kernels.
  struct Outsider {
    SlotId root;
    bool is_written;
    void* address = nullptr;  // In the last run.
    bool has_moved = false;
  };

  LaunchList() = default;
  LaunchList(const LaunchList&) = delete;
  LaunchList& operator=(const LaunchList&) = delete;
  ~LaunchList() { DropCapture(); }

  void DropCapture() {
    if (capture != nullptr) std::exchange(capture, nullptr)->Drop();
  }

  std::vector<StepId> steps;
  std::vector<SlotId> to_allocate;
  std::vector<std::pair<SlotId, StepId>> to_release;
  // steps[begin, end) are all its kernels, if no copy lies between them.
  size_t begin = 0;
  size_t end = 0;
  bool can_capture = false;
  std::vector<Outsider> outsiders;
  std::shared_ptr<Capture> capture;
};

// What the latest run with certain input shapes found out. A run with new shapes starts from a copy of that of the run
// before, and brings up to date what depends on a type that differs.
struct Findings {
  std::vector<Type> types;  // By value, where the plan's is not fixed.
  // By step: the outputs whose extents only its launch tells, with what its shape rule says of them.
  std::vector<std::vector<std::pair<ValueId, Type>>> open_types;
  std::vector<size_t> sizes;                         // By root.
  std::vector<void*> addresses;                      // By arena item.
  std::vector<std::shared_ptr<Storage>> kept;        // By root.
  std::vector<std::shared_ptr<Instance>> instances;  // By step.
  bool is_blank = true;
};

// What the records of one routing share.
struct RecordFamily {
  const Routing routing;
  ArenaBounds bounds;  // For the runs whose shapes are new.
};

// All that an execution keeps for one set of input shapes.
struct Record : Findings {
  // The bytes that its latest run needed in arenas, by item.
  std::vector<size_t> ArenaNeeds(const Plan& plan) const;

  Extents key;
  std::shared_ptr<RecordFamily> family;
  bool is_complete = false;
  bool has_recurred = false;

  // These are made when the shapes first repeat.
  ArenaBounds bounds;
  bool fits_bounds = false;
  // The version of the bounds, or 0, and the ids of the arenas that `addresses` is for.
  uint64_t placed_for = 0;
  std::vector<uint64_t> placed_in;
  std::vector<std::unique_ptr<LaunchList>> launch_lists;  // By segment. They end before the instances.
};

}  // namespace upflow
