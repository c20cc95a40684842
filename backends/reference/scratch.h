#pragma once

#include <upflow/backend.h>

#include <cstddef>

#include "graph/base/status.h"

namespace upflow::reference {

// The kernels keep doubles and offsets in plain vectors, which can be many times as large as their tensors. While one
// of these exists, what this backend's code allocates on the thread is charged to the budget, and a refusal is a
// std::bad_alloc. The linker routes `new` and `delete` here, so that no kernel can forget.
class ScratchMeter {
 public:
  explicit ScratchMeter(const ufb_budget& budget);
  ~ScratchMeter();
  ScratchMeter(const ScratchMeter&) = delete;
  ScratchMeter& operator=(const ScratchMeter&) = delete;

  // Why an allocation was refused, if one was.
  const Status& status() const { return status_; }

  void Take(size_t size);
  void Give(size_t size) { used_ -= size < used_ ? size : used_; }

 private:
  const ufb_budget& budget_;
  size_t used_ = 0;
  size_t charged_ = 0;
  Status status_;
};

}  // namespace upflow::reference
