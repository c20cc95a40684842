#include "scheduler/memory/host_memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>

#include "graph/base/machine_memory.h"

namespace upflow {
namespace {

constexpr size_t kLeastMapped = size_t{128} << 10;

// Large blocks bypass malloc, so that freeing them really shrinks the process, and start on a huge page.
void* MapPages(size_t size) {
  const size_t page = getpagesize();
  // What one page of a page table maps: 2 MiB with pages of 4 KiB, and 512 MiB with pages of 64 KiB.
  const size_t huge_page = page / sizeof(uint64_t) * page;
  const size_t slack = size >= huge_page ? huge_page : 0;
  void* mapping = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (slack == 0) return mapping;
  const size_t lead = -reinterpret_cast<size_t>(mapping) % huge_page;
  char* data = static_cast<char*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(data + size + -size % page, slack - lead);
  madvise(data, size, MADV_HUGEPAGE);
  return data;
}

// The mapped blocks, which the system counts as free until their pages are touched. Without this, a kernel whose
// outputs each fit the machine would get them all.
class Promises {
 public:
  void Add(void* data, size_t size) {
    const std::scoped_lock lock(mutex_);
    open_[data] = {static_cast<char*>(data), size};
  }

  void Remove(void* data) {
    const std::scoped_lock lock(mutex_);
    open_.erase(data);
  }

  uint64_t Untouched() {
    const std::scoped_lock lock(mutex_);
    const size_t page = getpagesize();
    uint64_t pages = 0;
    std::vector<unsigned char> states;
    const auto is_untouched = [](unsigned char state) { return (state & 1) == 0; };
    for (auto& [data, rest] : open_) {
      states.resize(rest.size() / page);
      if (states.empty() || mincore(rest.data(), states.size() * page, states.data()) != 0) continue;
      pages += std::ranges::count_if(states, is_untouched);
      rest = rest.subspan((std::ranges::find_if(states, is_untouched) - states.begin()) * page);
    }
    return pages * page;
  }

 private:
  std::mutex mutex_;
  std::map<void*, std::span<char>> open_;  // Each block, from its first page that may be untouched.
};

}  // namespace

Allocator::Source HostMemory(bool poison) {
  const auto promises = std::make_shared<Promises>();
  Allocator::Source source{.name = "the host", .alignment = kHostAlignment, .tail_padding = 0};
  if (struct sysinfo machine{}; sysinfo(&machine) == 0) {
    source.capacity = (uint64_t{machine.totalram} + machine.totalswap) * machine.mem_unit;
  }
  source.admit = [promises](size_t size) { return CheckRoomOnMachine(size, [&] { return promises->Untouched(); }); };
  source.allocate = [promises](size_t size) -> Result<void*> {
    void* data = size >= kLeastMapped ? MapPages(size) : std::aligned_alloc(kHostAlignment, size);
    if (data == nullptr) return OutOfMemory("the machine has too little memory");
    if (size >= kLeastMapped) promises->Add(data, size);
    return data;
  };
  source.deallocate = [promises](void* data, size_t size) {
    if (size < kLeastMapped) return std::free(data);
    promises->Remove(data);
    munmap(data, size);
  };
  if (poison) source.on_free = [](void* data, size_t size) { std::memset(data, 0xFF, size); };
  return source;
}

}  // namespace upflow
