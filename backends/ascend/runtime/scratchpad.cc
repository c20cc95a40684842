#include "backends/ascend/runtime/scratchpad.h"

#include <algorithm>

namespace upflow::ascend {
namespace {

constexpr size_t kBoundSize = PaddedSize(sizeof(int64_t));
constexpr size_t kReportSize = 2 * kBoundSize;
constexpr size_t kReportsPerPage = 256;
// A large workspace goes once this many batches in a row have done with a fraction of it.
constexpr size_t kLargeWorkspace = size_t{1} << 20;
constexpr int kPatience = 128;

Scratchpad::Report ReportIn(const Buffer& page, size_t index) {
  void* lowest = Advance(page.get(), index % kReportsPerPage * kReportSize);
  return {.lowest = lowest, .highest = Advance(lowest, kBoundSize)};
}

}  // namespace

Result<void*> Scratchpad::Workspace(size_t size) {
  if (size == 0) return nullptr;
  if (size > workspace_size_) {
    size_t grown = std::max(size, 2 * workspace_size_);
    Result<Buffer> workspace = context_.AllocateScratch(grown);
    if (workspace.status().code() == ErrorCode::kOutOfMemory && grown > size) {
      grown = size;
      workspace = context_.AllocateScratch(grown);
    }
    UF_RETURN_IF_ERROR(workspace.status());
    workspaces_.push_back(*std::move(workspace));
    workspace_size_ = grown;
  }
  if (size >= workspace_size_ / 4) resets_since_needed_ = 0;
  return workspaces_.back().get();
}

Result<Scratchpad::Report> Scratchpad::Expect(const char* label, BoundsCheck check) {
  if (expected_ == pages_.size() * kReportsPerPage) {
    ReportPage page;
    UF_ASSIGN_OR_RETURN(page.device, context_.AllocateScratch(kReportsPerPage * kReportSize));
    UF_ASSIGN_OR_RETURN(page.host, context_.AllocatePinned(kReportsPerPage * kReportSize));
    pages_.push_back(std::move(page));
  }
  if (expected_ == expectations_.size()) expectations_.emplace_back();
  const size_t index = expected_++;
  expectations_[index].label = label != nullptr ? label : "a kernel";
  expectations_[index].check = check;
  return ReportIn(pages_[index / kReportsPerPage].device, index);
}

Status Scratchpad::FetchReports(aclrtStream stream) const {
  for (size_t first = 0; first < expected_; first += kReportsPerPage) {
    const ReportPage& page = pages_[first / kReportsPerPage];
    const size_t size = std::min(expected_ - first, kReportsPerPage) * kReportSize;
    UF_RETURN_IF_ERROR(context_.cann().aclrtMemcpyAsync(page.host.get(), size, page.device.get(), size,
                                                        ACL_MEMCPY_DEVICE_TO_HOST, stream));
  }
  return Ok();
}

size_t Scratchpad::report_bytes() const { return expected_ * kReportSize; }

Status Scratchpad::Verdict() const {
  for (size_t i = 0; i < expected_; ++i) {
    const Report report = ReportIn(pages_[i / kReportsPerPage].host, i);
    const auto read = [](const void* bound) { return *static_cast<const int64_t*>(bound); };
    UF_RETURN_IF_ERROR(
        expectations_[i].check.Judge(read(report.lowest), read(report.highest)).In("{}", expectations_[i].label));
  }
  return Ok();
}

void Scratchpad::Reset() {
  expected_ = 0;
  if (workspaces_.size() > 1) workspaces_.erase(workspaces_.begin(), workspaces_.end() - 1);
  if (workspace_size_ < kLargeWorkspace || ++resets_since_needed_ < kPatience) return;
  workspaces_.clear();
  workspace_size_ = 0;
}

}  // namespace upflow::ascend
