#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "scheduler/plan/plan.h"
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

// Where everything lies when a run is replayed.
struct ArenaPlan {
  struct Place {
    int arena;
    size_t offset;
  };
  std::vector<std::pair<Device*, size_t>> arenas;  // Memory and size.
  std::vector<std::pair<SlotId, Place>> slots;
  std::vector<std::pair<StepId, Place>> workspaces;
};

// What is left of a kernel graph once its shapes are known.
struct Script {
  std::vector<StepId> steps;
  // steps[begin, end) are all its kernels, if no copy lies between them.
  size_t begin = 0;
  size_t end = 0;
  bool can_capture = false;
  std::vector<SlotId> moving;   // Operands whose addresses may differ from run to run.
  std::vector<void*> captured;  // Their addresses in `capture`.
  Owned<ufb_capture> capture{nullptr, nullptr};
};

// What a run with certain input shapes found out, for later runs with the same. The vectors named "by slot" only mean
// something at roots.
struct Record {
  Record(const Plan& plan, Extents key, const std::vector<bool>& input_is_on_device, std::vector<SlotId> output_slots);

  Extents key;
  std::vector<SlotId> output_slots;
  std::vector<SlotId> roots;     // As in the plan, but an input that is on the device already is its own upload.
  std::vector<bool> is_skipped;  // By step: such uploads, and downloads that nobody wants.
  std::vector<int> uses;         // By slot: how many times a step reads or writes it, plus once if it is an output.
  std::vector<int> output_at;    // By slot: the first output that it holds, or -1.

  std::vector<Type> types;       // By value, where the plan's is not fixed.
  std::vector<size_t> sizes;     // By slot.
  std::vector<void*> addresses;  // By slot.
  std::vector<std::shared_ptr<Storage>>
      kept;  // By slot: shape arithmetic and its uploads, which are the same every time.
  std::vector<std::shared_ptr<Instance>> instances;  // By step.
  bool is_complete = false;

  // These are made when the shapes first repeat.
  std::optional<ArenaPlan> arena_plan;
  std::vector<void*> workspaces;  // By step.
  uint64_t arena_generation = 0;
  std::vector<SlotId> fresh_slots;  // Those of outputs, which each run allocates anew.
  std::vector<Script> scripts;      // By kernel graph.
};

// Gives each intermediate and workspace of a complete record an offset. Two share bytes only if one is dead before the
// other is born in every order that the flow graph allows.
ArenaPlan PlanArenas(const Plan& plan, const Record& record);

}  // namespace upflow
