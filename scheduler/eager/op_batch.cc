#include "scheduler/eager/op_batch.h"

#include "scheduler/device/runtime.h"
#include "scheduler/os/clock.h"
#include "scheduler/run/execution.h"

namespace upflow {
namespace {

// No task of a batch ends, and none of its tensors is freed, before the last launch is done.
constexpr size_t kMostLaunches = 32;
constexpr uint64_t kMostBytes = uint64_t{64} << 20;

}  // namespace

// It holds an execution, as no instance may be launched again while the device may be using it.
struct OpBatch::Launched {
  std::shared_ptr<const Executable> executable;
  std::unique_ptr<Execution> execution;
  std::vector<Buffer> output_buffers;
  RunControl control;
  RunOptions options{.control = control, .on_this_thread = true, .keep_on_device = true};
  Status status;
};

OpBatch::OpBatch(std::shared_ptr<Device> device) : device_(std::move(device)) {}

OpBatch::~OpBatch() = default;

std::optional<Status> OpBatch::Launch(const Op& op, std::span<const Buffer* const> inputs,
                                      std::vector<Buffer> output_buffers, std::span<Buffer> outputs) {
  std::shared_ptr<const Executable> executable = op.PlainExecutableFor(inputs);
  if (executable == nullptr || !Execution::CanEnqueue(executable->plan(), *device_, inputs, output_buffers) ||
      !Open()) {
    return std::nullopt;
  }
  std::unique_ptr<Execution> execution = executable->executions().Take();
  Launched& run = launched_.emplace_back();
  run.executable = std::move(executable);
  run.execution = std::move(execution);
  run.output_buffers = std::move(output_buffers);
  run.options.shared_stream = &stream_;
  run.options.output_buffers = run.output_buffers;
  run.status = run.execution->Enqueue(inputs, run.options, outputs);
  for (const Buffer& output : outputs) bytes_ += output.storage != nullptr ? output.storage->size() : 0;
  // By itself, it could wait for memory, or fall back.
  const bool may_do_better =
      run.status.code() == ErrorCode::kOutOfMemory || run.status.code() == ErrorCode::kUnsupported;
  return may_do_better ? std::nullopt : std::optional(run.status);
}

bool OpBatch::Open() {
  if (stream_.handle() != nullptr) return true;
  if (!ticket_.emplace(device_->runtime().admission(), /*uses_device=*/true, Admission::kUnknown).TryEnter())
    return false;
  Result<Stream> stream = device_->LeaseStream();
  if (!stream.ok()) return false;
  stream_ = *std::move(stream);
  return true;
}

bool OpBatch::is_full() const { return launched_.size() >= kMostLaunches || bytes_ >= kMostBytes; }

Status OpBatch::Settle() {
  Status fault = Guarded([&] { return stream_.Synchronize(); });
  if (!fault.ok() && launched_.size() > 1) {
    device_->runtime().log().Write(LogLevel::kWarning, "{}; the queue's last operators are run again, one at a time",
                                   fault);
  }
  for (; !launched_.empty(); launched_.pop_back()) {
    Launched& run = launched_.back();
    (void)Guarded([&] {
      (void)run.execution->EndEnqueued(run.status.ok() ? fault : run.status);
      run.executable->executions().GiveBack(std::move(run.execution));
      device_->memory().allocator->Age(Now);
      return Ok();
    });
  }
  stream_ = {};
  ticket_.reset();
  bytes_ = 0;
  return fault;
}

}  // namespace upflow
