#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace upflow {

// The NUMA nodes on which a process may run, numbered from 0. Both members are empty unless there are several.
struct NumaNodes {
  static NumaNodes OfThisProcess();
  // `root` stands for "/".
  static NumaNodes Read(const std::string& root, const std::function<bool(int cpu)>& is_allowed,
                        std::function<int()> cpu_of_this_thread);

  std::vector<uint32_t> cpu_counts;
  // Where it is at this moment. Linux may move it.
  std::function<uint32_t()> node_of_this_thread;
};

}  // namespace upflow
