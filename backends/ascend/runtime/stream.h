#pragma once

#include <cstddef>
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

class Stream final : public kit::Stream {
 public:
  static Result<std::unique_ptr<kit::Stream>> Create(const Context& context, const Allocations& allocations,
                                                     bool may_capture);
  Stream(const Context& context, const Allocations& allocations, Owned<void> handle, bool may_capture);
  ~Stream() override;

  Status Copy(int32_t direction, void* destination, const void* source, size_t size) override;
  Status Synchronize() override;
  Status Record(kit::Event& event) override;
  Status Wait(kit::Event& event) override;
  Status BeginCapture() override;
  Result<std::unique_ptr<kit::Capture>> EndCapture() override;
  Status Replay(kit::Capture& capture) override;

  // For kernels, inside the context.
  aclrtStream handle() const { return handle_.get(); }
  Scratchpad& scratchpad() { return capturing_ ? capturing_->scratchpad : own_.scratchpad; }
  // A device fault does not say which task it came from, so the stream remembers the suspects.
  void NoteLaunch(const char* label, std::span<void* const> addresses);
  void NoteFailedLaunch();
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
    std::string first_label;
    std::string last_label;
    size_t launches = 0;
    bool is_incomplete = false;  // Some reports may never have been written.
  };

 private:
  struct Download {
    void* destination;
    const void* staged;
    size_t size;
  };

  // Pinned memory for at most one block's worth of bytes, free again after the next Drain().
  Result<void*> Stage(size_t size);
  Status CopyThroughStaging(bool to_device, void* destination, const void* source, size_t size);
  Status Suspects(const Status& fault) const;

  const Context& context_;
  const Allocations& allocations_;
  const bool may_capture_;
  Batch own_;
  std::shared_ptr<Batch> capturing_;
  std::vector<std::shared_ptr<const Batch>> replayed_;
  std::vector<Buffer> staging_blocks_;
  size_t staged_ = 0;  // As an offset into the blocks laid end to end.
  std::vector<Download> downloads_;
  Status failure_;
  bool is_idle_ = true;
  std::thread::id compiled_operators_from_;
  Owned<void> handle_;
};

}  // namespace upflow::ascend
