#include "scheduler/run/frame.h"

#include <algorithm>

#include "scheduler/device/runtime.h"
#include "scheduler/run/in_place.h"

namespace upflow {

bool Overlap(const Buffer& a, const Buffer& b) {
  if (a.is_sequence() && b.storage != nullptr) {
    return std::ranges::any_of(a.items->ToVector(), [&](const Buffer& item) { return Overlap(item, b); });
  }
  if (a.storage == nullptr || b.storage == nullptr || a.device() != b.device()) return false;
  const auto begin = [](const Buffer& buffer) { return reinterpret_cast<uintptr_t>(buffer.storage->data()); };
  return begin(a) < begin(b) + b.storage->size() && begin(b) < begin(a) + a.storage->size();
}

bool IsDirectlyUsable(const Plan& plan, const Buffer& buffer, Device* space) {
  if (buffer.storage == nullptr || !buffer.is_dense() || buffer.device() != space) return false;
  const size_t alignment = space != nullptr ? space->info().alignment
                                            : std::max(plan.host_alignment, std::min<size_t>(SizeOf(buffer.dtype), 8));
  return reinterpret_cast<uintptr_t>(buffer.data()) % alignment == 0;
}

bool Conforms(const Type& actual, const Type& expected) {
  const auto allows = [](const Dim& real, const Dim& wanted) { return !wanted.is_static() || real == wanted; };
  return actual.dtype == expected.dtype && actual.shape &&
         (!expected.shape || std::equal(actual.shape->begin(), actual.shape->end(), expected.shape->begin(),
                                        expected.shape->end(), allows));
}

Frame::Frame(const Plan& compiled, const Callees& its_callees)
    : plan(compiled),
      callees(its_callees),
      inputs(plan.inputs.size()),
      buffers(plan.slots.size()),
      remaining_uses(plan.slots.size()),
      in_flight(plan.kernel_graphs.size()),
      changed_in(plan.graph.values.size()) {}

Status Frame::SetType(ValueId value, Type type) {
  const Type& expected = plan.graph.type(value);
  if (!Conforms(type, expected)) {
    return InvalidArgument("with these inputs \"{}\" is {}, where the model implies {}", plan.graph.values[value].name,
                           type, expected);
  }
  if (!expected.contents) type.contents.reset();
  NoteType(value, std::move(type));
  return Ok();
}

void Frame::NoteType(ValueId value, Type type) {
  if (plan.has_fixed_type[value] || record->types[value] == type) return;
  record->types[value] = std::move(type);
  changed_in[value] = run_number;
  has_new_types.store(true, std::memory_order_relaxed);
}

Tensor Frame::HostTensor(SlotId slot) const {
  const Type& type = TypeOf(plan.slots[slot].value);
  return {type.dtype, *StaticExtents(*type.shape), AddressOf(slot)};
}

Buffer Frame::BufferOf(SlotId slot) const {
  const SlotId root = routing->roots[slot];
  const ValueId value = plan.slots[slot].value;
  if (plan.graph.type(value).kind != Kind::kTensor) return buffers[root];
  const std::shared_ptr<Storage>& lasting = plan.slots[root].constant ? plan.slots[root].constant : record->kept[root];
  return {.dtype = TypeOf(value).dtype,
          .dims = *StaticExtents(*TypeOf(value).shape),
          .storage = lasting ? lasting : buffers[root].storage};
}

void Frame::Bind(SlotId root, std::shared_ptr<Storage> storage) {
  record->addresses[root] = storage->data();
  buffers[root].storage = std::move(storage);
}

void Frame::Bind(SlotId root, const Buffer& buffer) {
  if (plan.graph.type(plan.slots[root].value).kind != Kind::kTensor) {
    buffers[root] = buffer;
    return;
  }
  record->sizes[root] = CountOf(buffer.dims) * SizeOf(buffer.dtype);
  Bind(root, buffer.storage);
}

Status Frame::Allocate(SlotId root, const ufb_stream* stream) {
  const Slot& slot = plan.slots[root];
  const size_t size = record->sizes[root];
  if (slot.space == nullptr) stream = nullptr;
  if (routing->homes[root] == Home::kArena) {
    record->addresses[root] = arenas.AddressOf(root, size);
    if (record->addresses[root] != nullptr) return Ok();
    UF_ASSIGN_OR_RETURN(std::shared_ptr<Storage> storage, Spill(slot.space, size, stream));
    Bind(root, std::move(storage));
    return Ok();
  }
  if (const int output = routing->output_at[root]; output >= 0 && !options->output_buffers.empty()) {
    const Buffer& given = options->output_buffers[output];
    const bool fits = given.dtype == plan.graph.type(slot.value).dtype && given.dtype != DType::kString &&
                      IsDirectlyUsable(plan, given, slot.space) && CountOf(given.dims) * SizeOf(given.dtype) == size;
    if (fits && MayComputeIn(*this, root, given)) {
      Bind(root, given.storage);
      return Ok();
    }
  }
  UF_ASSIGN_OR_RETURN(std::shared_ptr<Storage> storage, NewStorage(slot.space, size, stream, Allocator::Fit::kTight));
  Bind(root, std::move(storage));
  return Ok();
}

Result<std::shared_ptr<Storage>> Frame::Spill(Device* space, size_t size, const ufb_stream* stream) {
  has_spilled.store(true, std::memory_order_relaxed);
  return NewStorage(space, size, stream, Allocator::Fit::kLoose);
}

Result<std::shared_ptr<Storage>> Frame::NewStorage(Device* space, size_t size, const ufb_stream* stream,
                                                   Allocator::Fit fit) {
  const Memory memory = plan.MemoryOf(space);
  allocated_bytes.fetch_add(size, std::memory_order_relaxed);
  Result<std::shared_ptr<Storage>> storage = Storage::Allocate(memory, size, stream, fit);
  if (!storage.ok() && !memory.allocator->CouldEverHold(size)) options->control.ForbidRetry();
  return storage;
}

void Frame::Release(SlotId slot, const Step& step, InFlight& in_flight) {
  const SlotId root = routing->roots[slot];
  if (!buffers[root].present()) return;
  std::shared_ptr<Storage>& storage = buffers[root].storage;
  const ufb_stream* stream = in_flight.stream.handle();
  // Only what was made on this stream, for this stream, may be reused before the stream is idle.
  const StepId producer = plan.slots[root].producer;
  const bool is_local = producer != kNoStep && plan.steps[producer].kernel_graph == step.kernel_graph &&
                        plan.slots[root].space != nullptr;
  if (stream != nullptr && !is_local && storage != nullptr) in_flight.held.push_back(storage);
  if (--remaining_uses[root] > 0) return;
  if (storage != nullptr && is_local && storage.use_count() == 1) storage->FreeInto(stream);
  buffers[root] = {};
}

}  // namespace upflow
