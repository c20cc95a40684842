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
  Execution(const Plan& plan, const Callees& callees)
      : plan_(plan), frame_(plan, callees), records_(plan), converted_inputs_(plan.inputs.size()) {}

  Status Run(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs);

  // Whether a run would be launches on one stream of `device`, with nothing for the host to wait for or do after them.
  static bool CanEnqueue(const Plan& plan, const Device& device, std::span<const Buffer* const> inputs,
                         std::span<const Buffer> output_buffers);
  // The two halves of such a run. Between them the caller waits for `options.shared_stream`, whatever the first
  // returns, and passes on the first error. The options must last until the second.
  Status Enqueue(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs);
  Status EndEnqueued(Status status);

 private:
  Status Begin(std::span<const Buffer* const> inputs);
  Status AcceptInput(size_t index, const Buffer& given);
  Result<Buffer> Convert(const Buffer& given, const PlanInput& input) const;
  bool StaysOnDevice(size_t output) const;
  void MakeKey();
  void AddRecord();
  void NoteInputTypes();
  Status BorrowArenas();

  void RunKernelGraphs();
  void RunKernelGraph(int index);
  Status RunOnStream(int index);
  Status RunSteps(int index);
  void Settle(InFlight& in_flight);
  void Fail(Status status);

  bool OwnsAlone(size_t index, const Buffer& output) const;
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
