#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "scheduler/run/arena_lease.h"
#include "scheduler/run/callees.h"
#include "scheduler/run/record.h"
#include "scheduler/run/run_options.h"

namespace upflow {

// What one kernel graph holds while the device may still be working on it.
struct InFlight {
  Stream stream;
  std::vector<std::shared_ptr<Storage>> held;
  Owned<ufb_event> event{nullptr, nullptr};
};

// The state of one run, which its kernel graphs share. They touch different elements, as the plan's edges order them.
struct Frame {
  Frame(const Plan& compiled, const Callees& its_callees);

  const Type& TypeOf(ValueId value) const {
    return plan.has_fixed_type[value] ? plan.graph.type(value) : record->types[value];
  }
  // Refuses a type that contradicts what the plan was built for.
  Status SetType(ValueId value, Type type);
  void NoteType(ValueId value, Type type);
  // Whether this run has given the value another type than the record had.
  bool HasChanged(ValueId value) const { return changed_in[value] == run_number || record->is_blank; }
  void* AddressOf(SlotId slot) const { return record->addresses[routing->roots[slot]]; }
  // Borrows the elements of a slot on the host.
  Tensor HostTensor(SlotId slot) const;
  Buffer BufferOf(SlotId slot) const;

  void Bind(SlotId root, std::shared_ptr<Storage> storage);
  void Bind(SlotId root, const Buffer& buffer);
  // Gives a root `record->sizes[root]` bytes: its place in an arena, the caller's if it is an output that can be
  // written in place, or the allocator's.
  Status Allocate(SlotId root, const ufb_stream* stream = nullptr);
  // For an arena item that has no place, or one that is too small.
  Result<std::shared_ptr<Storage>> Spill(Device* space, size_t size, const ufb_stream* stream);
  // Counts one use as done, and frees the memory after the last.
  void Release(SlotId slot, const Step& step, InFlight& in_flight);

  const Plan& plan;
  const Callees& callees;
  Record* record = nullptr;
  const Routing* routing = nullptr;  // The record's.
  const RunOptions* options = nullptr;
  ArenaLease arenas;
  std::vector<const Buffer*> inputs;
  std::vector<Buffer> buffers;  // By root. A tensor has only its storage here; its shape is in its type.
  std::vector<std::atomic<int>> remaining_uses;
  std::vector<InFlight> in_flight;  // By kernel graph.
  uint64_t run_number = 0;
  std::vector<uint64_t> changed_in;  // By value: a run's number.
  std::atomic<bool> has_new_types;
  std::atomic<bool> has_spilled;
  std::atomic<bool> has_failed;
  std::atomic<uint64_t> allocated_bytes;

 private:
  Result<std::shared_ptr<Storage>> NewStorage(Device* space, size_t size, const ufb_stream* stream, Allocator::Fit fit);
};

// Whether their storages share bytes.
bool Overlap(const Buffer& a, const Buffer& b);

// Whether a kernel of `plan` can use the buffer's bytes where they are.
bool IsDirectlyUsable(const Plan& plan, const Buffer& buffer, Device* space);

// Whether `actual` is a tensor type that `expected` allows, leaving aside which unknown extents are equal.
bool Conforms(const Type& actual, const Type& expected);

}  // namespace upflow
