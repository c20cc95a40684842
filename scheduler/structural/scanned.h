#pragma once

// The tensors that a loop takes apart and puts together, one slice at each turn, on the host or on a device.

#include <vector>

#include "scheduler/structural/structural_op.h"

namespace upflow::structural {

class ScanInput {
 public:
  static Result<ScanInput> Of(const Buffer& whole, size_t axis, const Memory& host, const DeviceGather& gather,
                              RunControl& control);
  Result<Buffer> At(int64_t index) const;

 private:
  Buffer whole_;  // On a device, its storage has the slices one after another, each on an aligned address.
  size_t axis_ = 0;
  size_t pitch_ = 0;
  Memory host_;
};

// The results of the turns, copied one after another. Kept as buffers, those of an endless loop would fill the machine
// with bookkeeping that no limit counts.
class ScanOutput {
 public:
  ScanOutput(Memory host, const DeviceGather& gather) : memory_(std::move(host)), gather_(&gather) {}

  bool empty() const { return count_ == 0; }
  // They stay in the memory of the first.
  Status Add(const Buffer& slice);
  // Along a new axis. There must be a slice.
  Result<Buffer> Stack(int64_t axis, bool backwards, RunControl& control) const;

 private:
  Status CopyTo(const std::shared_ptr<Storage>& storage, size_t offset, const std::shared_ptr<Storage>& source,
                size_t size) const;
  Result<Buffer> StackOnHost(Extents dims, size_t axis, bool backwards) const;

  Memory memory_;
  const DeviceGather* gather_;
  DType dtype_ = DType::kUndefined;
  Extents dims_;  // Of each.
  size_t pitch_ = 0;
  int64_t count_ = 0;
  std::shared_ptr<Storage> bytes_;
  std::vector<std::shared_ptr<Storage>> characters_;  // Of strings.
};

}  // namespace upflow::structural
