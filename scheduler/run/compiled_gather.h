#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "scheduler/structural/structural_op.h"

namespace upflow {

class Executable;

// Picks with the device's own Add and Gather. On a device that lacks them, the elements go by way of the host.
class CompiledGather final : public DeviceGather {
 public:
  Result<Buffer> Pick(const Buffer& source, const Extents& rows, const Extents& columns,
                      RunControl& control) const override;

 private:
  // Null if the device lacks them.
  Result<const Executable*> ExecutableFor(Device& device, DType dtype) const;

  mutable std::mutex mutex_;
  mutable std::map<std::pair<Device*, DType>, std::shared_ptr<const Executable>> executables_;
};

}  // namespace upflow
