#include "backends/ascend/emulator/handles.h"

#include <mutex>
#include <unordered_map>

#include "backends/ascend/emulator/monitor.h"

namespace upflow::emulator {
namespace {

struct Table {
  struct Entry {
    const char* kind;
    std::shared_ptr<void> object;
  };
  std::mutex mutex;
  std::unordered_map<const void*, Entry> entries;
  uintptr_t last = uintptr_t{0xACE} << 48;  // Not an address, so reading through a handle crashes at once.
};

Table& TheTable() {
  static Table& table = *new Table;
  return table;
}

}  // namespace

void* AddHandle(const char* kind, std::shared_ptr<void> object) {
  Table& table = TheTable();
  const std::lock_guard lock(table.mutex);
  void* handle = reinterpret_cast<void*>(table.last += alignof(std::max_align_t));
  table.entries.emplace(handle, Table::Entry{kind, std::move(object)});
  Count(&Counters::live_handles);
  return handle;
}

std::shared_ptr<void> FindHandle(const char* kind, const void* handle) {
  Table& table = TheTable();
  const std::lock_guard lock(table.mutex);
  const auto found = table.entries.find(handle);
  return found != table.entries.end() && found->second.kind == kind ? found->second.object : nullptr;
}

bool RemoveHandle(const void* handle) {
  Table& table = TheTable();
  const std::lock_guard lock(table.mutex);
  if (table.entries.erase(handle) == 0) return false;
  Count(&Counters::live_handles, -1);
  return true;
}

aclError BadHandle(aclError code, const char* kind, const void* handle) {
  if (handle == nullptr) return Violation(code, "the {} is NULL", kind);
  return Violation(code, "{} {} was already destroyed, or never created", kind, handle);
}

}  // namespace upflow::emulator
