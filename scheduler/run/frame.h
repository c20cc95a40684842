#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "scheduler/run/record.h"
#include "scheduler/run/run_options.h"

namespace upflow {

// What one kernel graph holds while the device may still be working on it.
struct Lane {
  Stream stream;
  std::vector<std::shared_ptr<Storage>> held;
  Owned<ufb_event> event{nullptr, nullptr};
};

// The state of one run, which its kernel graphs share. They touch different elements, as the plan's edges order them.
struct Frame {
  explicit Frame(const Plan& compiled);

  const Type& TypeOf(ValueId value) const {
    return plan.has_fixed_type[value] ? plan.graph.type(value) : record->types[value];
  }
  // Refuses a type that contradicts what the plan was built for.
  Status SetType(ValueId value, Type type);
  void* AddressOf(SlotId slot) const { return record->addresses[record->roots[slot]]; }
  // Borrows the elements of a slot on the host.
  Tensor HostTensor(SlotId slot) const;
  Buffer BufferOf(SlotId slot) const;

  void Bind(SlotId root, std::shared_ptr<Storage> storage);
  void Bind(SlotId root, const Buffer& buffer);
  // Gives a root `record->sizes[root]` bytes: the caller's if it is an output that can be written in place.
  Status Allocate(SlotId root, const ufb_stream* stream = nullptr);
  // Counts one use as done, and frees the memory after the last.
  void Release(SlotId slot, const Step& step, Lane& lane);

  const Plan& plan;
  Record* record = nullptr;
  const RunOptions* options = nullptr;
  std::vector<const Buffer*> inputs;
  std::vector<Buffer> buffers;  // By root. A tensor has only its storage here; its shape is in its type.
  std::vector<std::atomic<int>> remaining_uses;
  std::vector<std::shared_ptr<Instance>> latest_instances;  // By step, from whichever record.
  std::vector<Lane> lanes;                                  // By kernel graph.
  std::atomic<bool> has_failed;
};

// Whether a kernel of `plan` can use the buffer's bytes where they are.
bool IsDirectlyUsable(const Plan& plan, const Buffer& buffer, Device* space);

// Whether `actual` is a tensor type that `expected` allows, leaving aside which unknown extents are equal.
bool Conforms(const Type& actual, const Type& expected);

}  // namespace upflow
