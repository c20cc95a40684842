#include "backends/cpu/code_space.h"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>

namespace upflow::cpu {
namespace {

Result<std::string_view> MapCopyOf(std::string_view code) {
  void* pages = mmap(nullptr, code.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return OutOfMemory("cannot map {} bytes of generated code", code.size());
  char* start = static_cast<char*>(pages);
  code.copy(start, code.size());
  // Arm's instruction caches do not follow stores. This reaches those of all cores, and as it comes before any core may
  // fetch from these pages, none has a stale instruction in its pipeline either.
  __builtin___clear_cache(start, start + code.size());
  if (mprotect(pages, code.size(), PROT_READ | PROT_EXEC) != 0) {
    const std::string reason = std::generic_category().message(errno);
    munmap(pages, code.size());
    return DeviceFailure("this process may not run generated code ({}); the device \"reference\" needs none", reason);
  }
  return std::string_view(start, code.size());
}

}  // namespace

Result<CodeSpace::Code> CodeSpace::Map(std::string_view code) {
  Code mapped;  // Before the lock, which its deleter takes.
  std::unique_lock lock(mutex_);
  if (const auto known = mappings_.find(code); known != mappings_.end()) mapped = known->second.lock();
  if (mapped != nullptr) return mapped;
  lock.unlock();
  UF_ASSIGN_OR_RETURN(const std::string_view copy, MapCopyOf(code));
  mapped = Code(&copy.front(), [this, copy](const char*) { Unmap(copy); });
  lock.lock();
  mappings_.erase(copy);  // Its key is another copy, which may be about to go.
  mappings_.emplace(copy, mapped);
  return mapped;
}

void CodeSpace::Unmap(std::string_view mapping) {
  const std::scoped_lock lock(mutex_);
  const auto known = mappings_.find(mapping);
  if (known != mappings_.end() && known->first.data() == mapping.data()) mappings_.erase(known);
  munmap(const_cast<char*>(mapping.data()), mapping.size());
}

}  // namespace upflow::cpu
