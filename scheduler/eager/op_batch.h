#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "scheduler/eager/op.h"
#include "scheduler/queue/admission.h"
#include "scheduler/queue/task_queue.h"

namespace upflow {

// Operators that a queue has launched on one stream of its device, behind one wait. Only the queue's thread uses it.
class OpBatch final : public Batch {
 public:
  explicit OpBatch(std::shared_ptr<Device> device);
  ~OpBatch() override;

  // Gives nothing if the operator has to run by itself, once the batch is settled. The outputs are as for Op::Run(),
  // but only later launches of the batch may read them until then.
  std::optional<Status> Launch(const Op& op, std::span<const Buffer* const> inputs, std::vector<Buffer> output_buffers,
                               std::span<Buffer> outputs);
  bool is_full() const override;
  Status Settle() override;

 private:
  struct Launched;

  bool Open();

  const std::shared_ptr<Device> device_;
  std::optional<Admission::Ticket> ticket_;  // The batch counts as one run.
  Stream stream_;
  std::list<Launched> launched_;
  uint64_t bytes_ = 0;
};

}  // namespace upflow
