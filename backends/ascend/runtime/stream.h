#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "backends/ascend/runtime/allocations.h"
#include "backends/ascend/runtime/context.h"
#include "backends/ascend/runtime/scratchpad.h"
#include "backends/kit/backend.h"

namespace upflow::ascend {

Result<std::unique_ptr<kit::Event>> CreateEvent(const Context& context);

// How many more models the streams of a device may capture. Each holds at least one of the chip's streams, of which
// runs and other programs need some too.
using CaptureQuota = std::atomic<int>;
inline constexpr int kMaxCapturedModels = 256;

class Stream final : public kit::Stream {
 public:
  using Task = std::function<Status(Stream&)>;

  static Result<std::unique_ptr<kit::Stream>> Create(const Context& context, const Allocations& allocations,
                                                     CaptureQuota& quota);
  Stream(const Context& context, const Allocations& allocations, Owned<void> handle, CaptureQuota& quota);
  ~Stream() override;

  Status Copy(int32_t direction, void* destination, const void* source, size_t size) override;
  Status Synchronize() override;
  Status Record(kit::Event& event) override;
  Status Wait(kit::Event& event) override;
  Status BeginCapture() override;
  Result<std::unique_ptr<kit::Capture>> EndCapture() override;
  Status Replay(kit::Capture& capture) override;

  // For kernels, inside the context.
  aclrtStream handle() {  // To queue work with.
    model_has_work_ = true;
    return handle_.get();
  }
  bool is_capturing() const { return capturing_ != nullptr; }
  Scratchpad& scratchpad() { return (capturing_ ? *capturing_ : updating_ != nullptr ? *updating_ : own_).scratchpad; }
  // A device fault does not say which task it came from, so the stream remembers the suspects.
  void NoteLaunch(const char* label, std::span<void* const> addresses);
  // For each operator that is queued or captured.
  void NoteCall();
  // While capturing, for calls that must stay out of a model: each replay makes them anew, at this place.
  Status Defer(Task task);
  // While capturing: runs on the host at the start of each replay, which its failure prevents.
  void BeforeReplay(Task task);
  bool can_update_tasks() const { return can_update_tasks_; }
  // While capturing, for an aclnn call whose host arguments change, and with them `version`. A replay then first issues
  // it again, in place of the captured one.
  Status CaptureUpdatable(Task call, const uint64_t& version);
  // The host's copy of `size` bytes that this stream has just uploaded to `address`, or null.
  const void* UploadedTo(const void* address, size_t size) const;
  void NoteWrite(const void* address);
  // CANN forbids compiled operators from two threads on one stream, so this waits for those of another.
  Status ReserveForCompiledOperator();
  // Waits for queued work. A failure is also kept for the next Synchronize().
  Status Drain();

  // What a stream or a capture knows about the launches in it.
  struct Batch {
    explicit Batch(const Context& context) : scratchpad(context) {}
    std::string Describe() const;

    Scratchpad scratchpad;
    std::set<std::shared_ptr<void>> retained;  // By a capture.
    std::set<const void*> written;             // By a capture, so far.
    std::string first_label;
    std::string last_label;
    size_t launches = 0;
    size_t calls = 0;  // Of a capture.
  };

 private:
  struct Capture;
  struct Download {
    void* destination;
    const void* staged;
    size_t size;
  };

  // Pinned memory for at most one block's worth of bytes, free again after the next Drain().
  Result<void*> Stage(size_t size);
  Status CopyThroughStaging(bool to_device, void* destination, const void* source, size_t size);
  Status Suspects(const Status& fault) const;
  Status BeginModel();
  Status EndModel();
  Status Reissue(const Task& call, aclrtTaskGrp group, Batch& batch);

  const Context& context_;
  const Allocations& allocations_;
  CaptureQuota& quota_;
  Batch own_;
  std::shared_ptr<Batch> capturing_;
  std::unique_ptr<Capture> capture_;  // Its pieces so far.
  Batch* updating_ = nullptr;
  bool can_update_tasks_ = true;
  bool model_is_open_ = false;
  bool model_has_work_ = false;
  std::vector<std::shared_ptr<const Batch>> replayed_;
  std::vector<Buffer> staging_blocks_;
  size_t staged_ = 0;  // As an offset into the blocks laid end to end.
  std::vector<Download> downloads_;
  std::map<const void*, std::span<const std::byte>> uploads_;  // What may since have changed is left out.
  Status failure_;
  bool is_idle_ = true;
  std::thread::id compiled_operators_from_;
  Owned<void> handle_;
};

}  // namespace upflow::ascend
