#include "backends/ascend/runtime/stream.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <variant>

namespace upflow::ascend {
namespace {

// Blocks are long enough to use the bus well. Their number is bounded, so that loading weights pins little.
constexpr size_t kStagingBlockSize = size_t{2} << 20;
constexpr size_t kMaxStagingBlocks = 32;

struct Event final : kit::Event {
  Owned<void> handle;
};

aclrtEvent HandleOf(kit::Event& event) { return static_cast<Event&>(event).handle.get(); }

}  // namespace

// Captured models, with the calls that cannot be captured between them.
struct Stream::Capture final : kit::Capture {
  std::shared_ptr<const Batch> batch;
  std::vector<Task> preludes;
  std::vector<std::variant<Owned<void>, Task>> pieces;  // They end before the memory that they refer to.
};

Result<std::unique_ptr<kit::Event>> CreateEvent(const Context& context) {
  const Cann& cann = context.cann();
  auto event = std::make_unique<Event>();
  aclrtEvent handle = nullptr;
  // The only kind that can be recorded again without a reset.
  UF_RETURN_IF_ERROR(context.Inside([&] { return cann.aclrtCreateEventExWithFlag(&handle, cann::kEventSync); }));
  event->handle = context.Own(handle, cann.aclrtDestroyEvent);
  return event;
}

std::string Stream::Batch::Describe() const {
  if (launches == 1) return first_label;
  return fmt::format("one of the {} kernels from {} to {}", launches, first_label, last_label);
}

Result<std::unique_ptr<kit::Stream>> Stream::Create(const Context& context, const Allocations& allocations,
                                                    CaptureQuota& quota) {
  const Cann& cann = context.cann();
  aclrtStream handle = nullptr;
  UF_RETURN_IF_ERROR(context.Inside([&] { return cann.aclrtCreateStream(&handle); }));
  return std::make_unique<Stream>(context, allocations, context.Own(handle, cann.aclrtDestroyStream), quota);
}

Stream::Stream(const Context& context, const Allocations& allocations, Owned<void> handle, CaptureQuota& quota)
    : context_(context), allocations_(allocations), quota_(quota), own_(context), handle_(std::move(handle)) {}

Stream::~Stream() {
  if (is_idle_) return;
  const Cann& cann = context_.cann();
  cann.libraries.Warn(context_.Inside([&] { return cann.aclrtSynchronizeStream(handle()); }));
}

Status Stream::Copy(int32_t direction, void* destination, const void* source, size_t size) {
  if (size == 0) return Ok();
  NoteWrite(destination);
  context_.meter().Add(direction == UFB_COPY_TO_DEVICE ? &ufb_activity::bytes_to_device
                       : direction == UFB_COPY_TO_HOST ? &ufb_activity::bytes_to_host
                                                       : &ufb_activity::bytes_on_device,
                       size);
  return context_.Inside([&] {
    if (direction != UFB_COPY_ON_DEVICE) {
      return CopyThroughStaging(direction == UFB_COPY_TO_DEVICE, destination, source, size);
    }
    is_idle_ = false;
    return context_.cann().aclrtMemcpyAsync(destination, size, source, size, ACL_MEMCPY_DEVICE_TO_DEVICE, handle());
  });
}

Status Stream::CopyThroughStaging(bool to_device, void* destination, const void* source, size_t size) {
  const auto& copy = context_.cann().aclrtMemcpyAsync;
  for (size_t done = 0; done < size; done += kStagingBlockSize) {
    const size_t piece = std::min(size - done, kStagingBlockSize);
    void* to = Advance(destination, done);
    const void* from = static_cast<const std::byte*>(source) + done;
    UF_ASSIGN_OR_RETURN(void* staged, Stage(piece));
    is_idle_ = false;
    if (to_device) {
      std::memcpy(staged, from, piece);
      UF_RETURN_IF_ERROR(copy(to, piece, staged, piece, ACL_MEMCPY_HOST_TO_DEVICE, handle()));
      if (piece == size) uploads_[to] = {static_cast<const std::byte*>(staged), size};
    } else {
      UF_RETURN_IF_ERROR(copy(staged, piece, from, piece, ACL_MEMCPY_DEVICE_TO_HOST, handle()));
      downloads_.push_back({.destination = to, .staged = staged, .size = piece});
    }
  }
  return Ok();
}

Result<void*> Stream::Stage(size_t size) {
  if (staged_ % kStagingBlockSize + size > kStagingBlockSize) staged_ = RoundUp(staged_, kStagingBlockSize);
  if (staged_ == kMaxStagingBlocks * kStagingBlockSize) UF_RETURN_IF_ERROR(Drain());
  if (staged_ == staging_blocks_.size() * kStagingBlockSize) {
    UF_ASSIGN_OR_RETURN(Buffer block, context_.AllocatePinned(kStagingBlockSize + kAlignment));
    staging_blocks_.push_back(std::move(block));
  }
  // Boards that share memory with the host do not promise to align it.
  const auto block = reinterpret_cast<uintptr_t>(staging_blocks_[staged_ / kStagingBlockSize].get());
  const uintptr_t address = RoundUp(block, kAlignment) + staged_ % kStagingBlockSize;
  staged_ += RoundUp(size, kAlignment);
  return reinterpret_cast<void*>(address);
}

void Stream::NoteLaunch(const char* label, std::span<void* const> addresses) {
  Batch& batch = capturing_ ? *capturing_ : own_;
  batch.last_label = label != nullptr ? label : "a kernel";
  if (batch.launches++ == 0) batch.first_label = batch.last_label;
  is_idle_ = false;
  if (!capturing_) return;
  for (const void* address : addresses) batch.retained.insert(allocations_.Retain(address));
}

void Stream::NoteCall() {
  if (capturing_) {
    ++capturing_->calls;
  } else {
    context_.meter().Add(&ufb_activity::calls);
  }
}

void Stream::NoteWrite(const void* address) {
  if (capturing_) {
    capturing_->written.insert(address);
  } else {
    uploads_.erase(address);
  }
}

const void* Stream::UploadedTo(const void* address, size_t size) const {
  if (capturing_ && capturing_->written.contains(address)) return nullptr;
  const auto upload = uploads_.find(address);
  return upload != uploads_.end() && upload->second.size() == size ? upload->second.data() : nullptr;
}

Status Stream::ReserveForCompiledOperator() {
  const std::thread::id self = std::this_thread::get_id();
  if (compiled_operators_from_ != std::thread::id() && compiled_operators_from_ != self) {
    UF_RETURN_IF_ERROR(Drain());
  }
  compiled_operators_from_ = self;
  is_idle_ = false;
  return Ok();
}

Status Stream::Suspects(const Status& fault) const {
  if (fault.ok()) return fault;
  std::vector<std::string> suspects;
  if (own_.launches > 0) suspects.push_back(own_.Describe());
  for (const auto& batch : replayed_) suspects.push_back(batch->Describe());
  return suspects.empty() ? fault : fault.In("{}", Joined(suspects, " or "));
}

Status Stream::Drain() {
  const auto keep_first = [this](const Status& status) {
    if (failure_.ok()) failure_ = status;
  };
  const Status fetched = own_.scratchpad.FetchReports(handle());
  keep_first(Suspects(context_.cann().aclrtSynchronizeStream(handle())));
  keep_first(fetched);
  context_.meter().Add(&ufb_activity::waits);
  context_.meter().Add(&ufb_activity::bytes_to_host, own_.scratchpad.report_bytes());
  if (failure_.ok()) {
    for (const Download& download : downloads_) std::memcpy(download.destination, download.staged, download.size);
    for (const auto& batch : replayed_) keep_first(batch->scratchpad.Verdict());
    keep_first(own_.scratchpad.Verdict());
  }
  own_.scratchpad.Reset();
  own_.launches = 0;
  replayed_.clear();
  downloads_.clear();
  uploads_.clear();
  staged_ = 0;
  is_idle_ = true;
  compiled_operators_from_ = {};
  return failure_;
}

Status Stream::Synchronize() {
  // The caller is about to free memory, so try to wait whatever else has failed.
  const Context::Scope scope(context_);
  const Status drained = Drain();
  failure_ = Ok();
  return scope.status().ok() ? drained : scope.status();
}

// Across an event, another stream may write what this one uploaded.
Status Stream::Record(kit::Event& event) {
  uploads_.clear();
  is_idle_ = false;
  return context_.Inside([&] { return context_.cann().aclrtRecordEvent(HandleOf(event), handle()); });
}

Status Stream::Wait(kit::Event& event) {
  uploads_.clear();
  is_idle_ = false;
  return context_.Inside([&] { return context_.cann().aclrtStreamWaitEvent(handle(), HandleOf(event)); });
}

Status Stream::BeginModel() {
  // The stricter modes would forbid copies on threads that have nothing to do with this stream.
  const Status begun = quota_-- > 0 ? context_.cann().aclmdlRICaptureBegin(handle(), ACL_MODEL_RI_CAPTURE_MODE_RELAXED)
                                    : Unsupported("capture is off, or the device holds enough captures");
  if (!begun.ok()) ++quota_;
  model_is_open_ = begun.ok();
  model_has_work_ = false;
  return begun;
}

Status Stream::EndModel() {
  if (!std::exchange(model_is_open_, false)) return DeviceFailure("the capture broke off");
  const Cann& cann = context_.cann();
  aclmdlRI handle = nullptr;
  const Status ended = cann.aclmdlRICaptureEnd(handle_.get(), &handle);
  if (handle == nullptr) ++quota_;
  Owned<void> model(handle, [&context = context_, &quota = quota_](void* doomed) {
    context.Own(doomed, context.cann().aclmdlRIDestroy).reset();
    ++quota;
  });
  if (ended.ok() && model_has_work_) capture_->pieces.emplace_back(std::move(model));
  return ended;
}

Status Stream::BeginCapture() {
  auto capture = std::make_unique<Capture>();
  auto batch = std::make_shared<Batch>(context_);
  UF_RETURN_IF_ERROR(context_.Inside([&] { return BeginModel(); }));
  capture->batch = capturing_ = std::move(batch);
  capture_ = std::move(capture);
  return Ok();
}

Status Stream::Defer(Task task) {
  const bool splits = model_has_work_;
  if (splits) UF_RETURN_IF_ERROR(EndModel());
  capture_->pieces.emplace_back(std::move(task));
  return splits ? BeginModel() : Ok();
}

void Stream::BeforeReplay(Task task) { capture_->preludes.push_back(std::move(task)); }

Status Stream::CaptureUpdatable(Task call, const uint64_t& version) {
  const Cann& cann = context_.cann();
  if (can_update_tasks_) {
    const Status begun = cann.aclmdlRICaptureTaskGrpBegin(handle());
    cann.libraries.Forgive(begun);
    can_update_tasks_ = begun.ok();
  }
  if (!can_update_tasks_) return Defer(std::move(call));
  const Status called = Guarded([&] { return call(*this); });
  aclrtTaskGrp group = nullptr;
  const Status ended = cann.aclmdlRICaptureTaskGrpEnd(handle(), &group);
  BeforeReplay(
      [call = std::move(call), group, batch = capturing_.get(), &version, issued = version](Stream& on) mutable {
        return std::exchange(issued, version) == version ? Ok() : on.Reissue(call, group, *batch);
      });
  return called.ok() ? ended : called;
}

// An old driver cannot do this. The next capture is then made in pieces, around such calls.
Status Stream::Reissue(const Task& call, aclrtTaskGrp group, Batch& batch) {
  const Cann& cann = context_.cann();
  Status status = cann.aclmdlRICaptureTaskUpdateBegin(handle(), group);
  if (status.ok()) {
    is_idle_ = false;
    updating_ = &batch;
    status = Guarded([&] { return call(*this); });
    updating_ = nullptr;
    const Status ended = cann.aclmdlRICaptureTaskUpdateEnd(handle());
    if (status.ok()) status = ended;
  }
  if (status.ok()) return status;
  cann.libraries.Forgive(status);
  can_update_tasks_ = false;
  return Unsupported("{}", status.message());
}

Result<std::unique_ptr<kit::Capture>> Stream::EndCapture() {
  const std::shared_ptr<Batch> batch = std::exchange(capturing_, nullptr);
  if (batch == nullptr) return Internal("the stream is not capturing");
  // Whatever fails, the stream must leave capture mode.
  const Context::Scope scope(context_);
  const bool has_reports = model_is_open_ && batch->scratchpad.expected() > 0;
  const Status fetched = has_reports ? batch->scratchpad.FetchReports(handle()) : Ok();
  const Status ended = EndModel();
  std::unique_ptr<kit::Capture> capture = std::move(capture_);
  for (const Status& status : {scope.status(), fetched, ended}) UF_RETURN_IF_ERROR(status);
  return capture;
}

Status Stream::Replay(kit::Capture& capture) {
  const auto& recorded = static_cast<Capture&>(capture);
  const Cann& cann = context_.cann();
  const Context::Scope scope(context_);
  UF_RETURN_IF_ERROR(scope.status());
  for (const Task& prelude : recorded.preludes) UF_RETURN_IF_ERROR(prelude(*this));
  uploads_.clear();
  for (const auto& piece : recorded.pieces) {
    is_idle_ = false;
    const auto* model = std::get_if<Owned<void>>(&piece);
    const Status status = model == nullptr
                              ? std::get<Task>(piece)(*this)
                              : cann.libraries.CheckOffer("aclmdlRIExecuteAsync",
                                                          cann.aclmdlRIExecuteAsync.raw()(model->get(), handle()));
    if (status.code() == ErrorCode::kUnsupported) {
      // The device captures no more. Plain launches can take over only while nothing is queued.
      quota_ = -kMaxCapturedModels;
      if (&piece != &recorded.pieces.front()) return DeviceFailure("{}", status.message());
    }
    UF_RETURN_IF_ERROR(status);
    if (model != nullptr) context_.meter().Add(&ufb_activity::replays);
  }
  context_.meter().Add(&ufb_activity::replayed_calls, recorded.batch->calls);
  context_.meter().Add(&ufb_activity::bytes_to_host, recorded.batch->scratchpad.report_bytes());
  replayed_.push_back(recorded.batch);
  return Ok();
}

}  // namespace upflow::ascend
