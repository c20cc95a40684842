#include "backends/ascend/runtime/scratchpad.h"

#include <algorithm>

namespace upflow::ascend {
namespace {

constexpr size_t kBoundSize = PaddedSize(sizeof(int64_t));
constexpr size_t kReportSize = 2 * kBoundSize;
constexpr size_t kReportsPerPage = 256;

Scratchpad::IndexReport ReportIn(const Buffer& page, size_t index) {
  void* lowest = Advance(page.get(), index % kReportsPerPage * kReportSize);
  return {.lowest = lowest, .highest = Advance(lowest, kBoundSize)};
}

}  // namespace

Result<void*> Scratchpad::Workspace(size_t size) {
  if (size == 0) return nullptr;
  if (size > workspace_size_) {
    const size_t grown = std::max(size, 2 * workspace_size_);
    UF_ASSIGN_OR_RETURN(Buffer workspace, context_.AllocateDevice(grown));
    workspaces_.push_back(std::move(workspace));
    workspace_size_ = grown;
  }
  return workspaces_.back().get();
}

Result<Scratchpad::IndexReport> Scratchpad::ExpectIndices(const char* label, int64_t extent) {
  if (expected_ == pages_.size() * kReportsPerPage) {
    ReportPage page;
    UF_ASSIGN_OR_RETURN(page.device, context_.AllocateDevice(kReportsPerPage * kReportSize));
    UF_ASSIGN_OR_RETURN(page.host, context_.AllocatePinned(kReportsPerPage * kReportSize));
    pages_.push_back(std::move(page));
  }
  if (expected_ == expectations_.size()) expectations_.emplace_back();
  const size_t index = expected_++;
  expectations_[index].label = label != nullptr ? label : "a kernel";
  expectations_[index].extent = extent;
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

Status Scratchpad::Verdict() const {
  for (size_t i = 0; i < expected_; ++i) {
    const auto& [label, extent] = expectations_[i];
    const IndexReport report = ReportIn(pages_[i / kReportsPerPage].host, i);
    for (const void* bound : {report.highest, report.lowest}) {
      const int64_t index = *static_cast<const int64_t*>(bound);
      if (index < -extent || index >= extent) {
        return OutOfRange("{}: an index is {}, but its axis accepts {} to {}", label, index, -extent, extent - 1);
      }
    }
  }
  return Ok();
}

void Scratchpad::Reset() {
  expected_ = 0;
  if (workspaces_.size() > 1) workspaces_.erase(workspaces_.begin(), workspaces_.end() - 1);
}

}  // namespace upflow::ascend
