#include "scheduler/os/numa_nodes.h"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "graph/base/system_file.h"

namespace upflow {
namespace {

// The file holds a list such as "0-23,96-119", or nothing.
std::vector<int> ReadList(const std::string& path) {
  const std::string text = ReadSystemFile(path);
  std::vector<int> numbers;
  char* end = nullptr;
  for (const char* next = text.c_str();; next = end + 1) {
    const uint64_t first = std::strtoul(next, &end, 10);
    if (end == next) break;
    const uint64_t last = *end == '-' ? std::strtoul(end + 1, &end, 10) : first;
    for (uint64_t number = first; number <= last && number < CPU_SETSIZE; ++number) {
      numbers.push_back(static_cast<int>(number));
    }
    if (*end != ',') break;
  }
  return numbers;
}

}  // namespace

NumaNodes NumaNodes::OfThisProcess() {
  // The main thread's, which TBB gives its workers. The calling thread may have a narrower one.
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0) return {};
  return Read("", [&](int cpu) { return CPU_ISSET(cpu, &allowed) != 0; }, sched_getcpu);
}

NumaNodes NumaNodes::Read(const std::string& root, const std::function<bool(int)>& is_allowed,
                          std::function<int()> cpu_of_this_thread) {
  const std::string folder = root + "/sys/devices/system/node/";
  const std::vector<int> online = ReadList(folder + "online");
  if (online.size() < 2) return {};

  std::vector<uint32_t> cpu_counts;
  std::vector<uint32_t> node_of_cpu(CPU_SETSIZE);
  for (const int id : online) {
    std::vector<int> cpus = ReadList(folder + "node" + std::to_string(id) + "/cpulist");
    std::erase_if(cpus, [&](int cpu) { return !is_allowed(cpu); });
    for (const int cpu : cpus) node_of_cpu[cpu] = cpu_counts.size();
    if (!cpus.empty()) cpu_counts.push_back(cpus.size());
  }
  if (cpu_counts.size() < 2) return {};
  return {std::move(cpu_counts), [nodes = std::move(node_of_cpu), ask = std::move(cpu_of_this_thread)] {
            const int cpu = ask();
            return cpu >= 0 && cpu < CPU_SETSIZE ? nodes[cpu] : 0;
          }};
}

}  // namespace upflow
