#include "graph/base/machine_memory.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>

#include "graph/base/cgroup.h"
#include "graph/base/system_file.h"

namespace upflow {
namespace {

constexpr uint64_t kBytesBetweenLooks = uint64_t{16} << 20;
// For what is allocated between looks, and without asking.
constexpr uint64_t kHeadroom = uint64_t{64} << 20;
// A small block comes with bookkeeping that is larger than itself.
constexpr uint64_t kLeastCost = 512;

uint64_t RoomInSystem() {
  const std::string figures = ReadSystemFile("/proc/meminfo");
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
  const uint64_t in_container = Cgroups::OfThisProcess().MemoryRoom().value_or(UINT64_MAX);
  const uint64_t room = std::max(std::min(in_system, in_container), spoken_for) - spoken_for;
  // After a refusal, the next request looks again.
  since_last_look = size <= room ? 0 : kBytesBetweenLooks;
  if (size <= room) return Ok();
  return OutOfMemory("the {} has too little memory: it can spare {} bytes",
                     in_container < in_system ? "container" : "machine", room);
}

}  // namespace upflow
