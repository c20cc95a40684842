#pragma once

#include <vector>

#include "scheduler/plan/plan.h"

namespace upflow {

// Where the bytes of a root slot come from.
enum class Home : uint8_t {
  kGiven,  // An input or a constant; or the slot is no root, or unused.
  kArena,  // The run's arena if it has room there, else the allocator.
  kOwn,    // The allocator, as it may outlive the run: an output, a string, or an operand of a structural step.
  kKept,   // The record: shape arithmetic and its uploads, which change only with the shapes.
};

// How values flow through a plan, given in which memories a run has its inputs and wants its outputs. It holds for any
// shapes. The vectors named "by slot" only mean something at roots.
struct Routing {
  // `on_device` has an entry for each input, and then for each output.
  Routing(const Plan& plan, std::vector<bool> on_device);

  std::vector<bool> on_device;
  std::vector<SlotId> output_slots;
  std::vector<SlotId> roots;     // As in the plan, but an input that is on the device already is its own upload.
  std::vector<bool> is_skipped;  // By step: such uploads, and downloads that nobody wants.
  std::vector<int> uses;         // By slot: how many times a step reads or writes it, plus once if it is an output.
  std::vector<int> output_at;    // By slot: the first output that it holds, or -1.
  std::vector<Home> homes;       // By slot.
};

}  // namespace upflow
