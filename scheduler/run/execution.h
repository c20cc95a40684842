#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "scheduler/run/flow_graph.h"
#include "scheduler/run/replay.h"

namespace upflow {

// Runs a plan, one run at a time, and keeps what makes the next run cheap: its flow graph, records and arenas.
class Execution {
 public:
  explicit Execution(const Plan& plan) : plan_(plan), frame_(plan), converted_inputs_(plan.inputs.size()) {}

  Status Run(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs);

 private:
  Status Begin(std::span<const Buffer* const> inputs);
  Status AcceptInput(size_t index, const Buffer& given);
  bool StaysOnDevice(size_t output) const;
  void ChooseRecord();

  void RunKernelGraphs();
  void RunKernelGraph(int index);
  Status RunOnLane(int index);
  void Settle(Lane& lane);
  void Fail(Status status);

  Status Deliver(size_t index, Buffer& output) const;
  void End(bool succeeded);

  const Plan& plan_;
  Arenas arenas_;
  Frame frame_;
  std::list<Record> records_;  // The most recently used comes first.
  std::unique_ptr<FlowGraph> flow_graph_;
  std::vector<Buffer> converted_inputs_;
  Extents key_;
  bool replays_ = false;
  std::mutex error_mutex_;
  Status error_;
};

}  // namespace upflow
