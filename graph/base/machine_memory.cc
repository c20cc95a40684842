#include "graph/base/machine_memory.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

namespace upflow {
namespace {

constexpr uint64_t kBytesBetweenLooks = uint64_t{16} << 20;
// For what is allocated between looks, and without asking.
constexpr uint64_t kHeadroom = uint64_t{64} << 20;
// A small block comes with bookkeeping that is larger than itself.
constexpr uint64_t kLeastCost = 512;

// Where one version of cgroups keeps its figures.
struct Hierarchy {
  std::string_view marker;  // What precedes the group's path in /proc/self/cgroup.
  const char* root;
  const char* limit;
  const char* usage;
  std::string_view cache_keys[2];  // In memory.stat: the page cache, which yields.
};

constexpr Hierarchy kHierarchies[] = {
    {"\n0::", "/sys/fs/cgroup", "/memory.max", "/memory.current", {"\nactive_file ", "\ninactive_file "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "/memory.limit_in_bytes",
     "/memory.usage_in_bytes",
     {"\ntotal_active_file ", "\ntotal_inactive_file "}},
};

// With a newline in front, so that every line follows one.
std::string ReadText(const std::string& path) {
  std::string text = "\n";
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return text;
  char piece[4096];
  for (ssize_t size = 0; (size = read(file, piece, sizeof piece)) > 0;) text.append(piece, size);
  close(file);
  return text;
}

std::optional<uint64_t> NumberAfter(std::string_view key, const std::string& text) {
  const size_t at = text.find(key);
  if (at == std::string::npos) return std::nullopt;
  const char* start = text.c_str() + at + key.size();
  char* end = nullptr;
  const uint64_t number = std::strtoull(start, &end, 10);
  return end != start ? std::optional(number) : std::nullopt;
}

uint64_t RoomInGroup(const Hierarchy& hierarchy, const std::string& folder) {
  constexpr uint64_t kNoLimit = uint64_t{1} << 60;
  const uint64_t limit = NumberAfter("", ReadText(folder + hierarchy.limit)).value_or(kNoLimit);
  if (limit >= kNoLimit) return UINT64_MAX;
  uint64_t used = NumberAfter("", ReadText(folder + hierarchy.usage)).value_or(0);
  const std::string figures = ReadText(folder + "/memory.stat");
  for (const std::string_view key : hierarchy.cache_keys) used -= std::min(used, NumberAfter(key, figures).value_or(0));
  return limit - std::min(limit, used);
}

// The least that this process's cgroup and those above it leave.
uint64_t RoomInContainer() {
  const std::string groups = ReadText("/proc/self/cgroup");
  uint64_t room = UINT64_MAX;
  for (const Hierarchy& hierarchy : kHierarchies) {
    const size_t marker = groups.find(hierarchy.marker);
    if (marker == std::string::npos) continue;
    const size_t start = marker + hierarchy.marker.size();
    const std::string path = groups.substr(start, groups.find('\n', start) - start) + '/';
    for (size_t slash = 0; slash != std::string::npos; slash = path.find('/', slash + 1)) {
      room = std::min(room, RoomInGroup(hierarchy, hierarchy.root + path.substr(0, slash)));
    }
  }
  return room;
}

uint64_t RoomInSystem() {
  const std::string figures = ReadText("/proc/meminfo");
  const std::optional<uint64_t> kilobytes = NumberAfter("\nMemAvailable:", figures);
  return kilobytes ? (*kilobytes + NumberAfter("\nSwapFree:", figures).value_or(0)) << 10 : UINT64_MAX;
}

}  // namespace

Status CheckRoomOnMachine(size_t size, const std::function<uint64_t()>& untouched) {
  static std::atomic<uint64_t> since_last_look;
  const uint64_t cost = std::clamp<uint64_t>(size, kLeastCost, kBytesBetweenLooks);
  if (since_last_look.fetch_add(cost) + cost < kBytesBetweenLooks) return Ok();
  // In this order, a page that is touched meanwhile counts twice rather than not at all.
  const uint64_t spoken_for = kHeadroom + (untouched ? untouched() : 0);
  const uint64_t in_system = RoomInSystem();
  const uint64_t in_container = RoomInContainer();
  const uint64_t room = std::max(std::min(in_system, in_container), spoken_for) - spoken_for;
  // After a refusal, the next request looks again.
  since_last_look = size <= room ? 0 : kBytesBetweenLooks;
  if (size <= room) return Ok();
  return OutOfMemory("the {} has too little memory: it can spare {} bytes",
                     in_container < in_system ? "container" : "machine", room);
}

}  // namespace upflow
