#pragma once

#include <memory>
#include <mutex>

#include "scheduler/run/flow_graph.h"
#include "scheduler/run/frame.h"
#include "scheduler/run/record_cache.h"

namespace upflow {

// Runs a plan, one run at a time, and keeps what makes the next run cheap: its flow graph and its records.
class Execution {
 public:
  explicit Execution(const Plan& plan)
      : plan_(plan), frame_(plan), records_(plan), converted_inputs_(plan.inputs.size()) {}

  Status Run(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs);

 private:
  Status Begin(std::span<const Buffer* const> inputs);
  Status AcceptInput(size_t index, const Buffer& given);
  bool StaysOnDevice(size_t output) const;
  void MakeKey();
  Status AddRecord();
  Status BorrowArenas();

  void RunKernelGraphs();
  void RunKernelGraph(int index);
  Status RunOnLane(int index);
  void Settle(Lane& lane);
  void Fail(Status status);

  Status Deliver(size_t index, Buffer& output) const;
  Status End(Status status);
  void ReleaseMemory(bool succeeded);
  void UpdateBounds();
  void ForgetWhatIsSpoilt(const Status& failure);

  // Whether the run is launches and nothing else.
  bool only_launches() const { return replays_ && plan_.is_predictable; }

  const Plan& plan_;
  Frame frame_;
  RecordCache records_;
  std::unique_ptr<FlowGraph> flow_graph_;
  std::vector<Buffer> converted_inputs_;
  Extents key_;
  bool replays_ = false;
  std::mutex error_mutex_;
  Status error_;
};

}  // namespace upflow
