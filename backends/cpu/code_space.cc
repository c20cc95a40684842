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
  if (mprotect(pages, code.size(), PROT_READ | PROT_EXEC) != 0) {
    const std::string reason = std::generic_category().message(errno);
    munmap(pages, code.size());
    return DeviceFailure("this process may not run generated code ({}); the device \"reference\" needs none", reason);
  }
  __builtin___clear_cache(start, start + code.size());
  return std::string_view(start, code.size());
}

}  // namespace

CodeSpace::~CodeSpace() {
  for (const std::string_view mapping : mappings_) munmap(const_cast<char*>(mapping.data()), mapping.size());
}

Result<EntryPoint> CodeSpace::Map(std::string_view code) {
  const std::lock_guard lock(mutex_);
  auto mapping = mappings_.find(code);
  if (mapping == mappings_.end()) {
    UF_ASSIGN_OR_RETURN(const std::string_view copy, MapCopyOf(code));
    mapping = mappings_.insert(copy).first;
  }
  return reinterpret_cast<EntryPoint>(const_cast<char*>(mapping->data()));
}

}  // namespace upflow::cpu
