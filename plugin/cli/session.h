#pragma once

#include <map>
#include <string>
#include <vector>

#include "plugin/cli/commands.h"
#include "upflow/upflow.hpp"

namespace upflow::cli {

// Its warnings go to stderr.
uf::Runtime CreateRuntime(const RuntimeFlags& flags);

// A runtime with the devices that the flags name.
class Session {
 public:
  explicit Session(const Request& request);

  // On a terminal, shows the kernel build as a bar.
  uf::Model Load(const std::string& path, const std::vector<std::string>& extra_outputs = {}) const;
  void Compile(const std::string& path, const std::string& out_path, const std::string& target,
               const std::vector<uf_fixed_extent>& extents) const;
  // Goes on with the device that a precompiled file has chosen.
  void Follow(const uf::Model& model);
  std::string Outline(const std::string& path) const { return uf::Model::Outline(runtime_, path); }
  // On the reference backend, with no pass, and with the result of every node as an output.
  uf::Model LoadReference(const std::string& path) const;
  // By memory: "host", or a device's name.
  std::map<std::string, uf_memory_stats> MemoryUse() const;
  // By the name of each chosen device.
  std::map<std::string, uf_activity> Activity() const;
  void TrimMemory() const;
  uf_run_options run_options() const { return {.timeout_seconds = flags_.timeout_seconds}; }
  const uf::Device& device() const { return devices_.at(flags_.device); }
  // False for a chosen device with memory of its own. Fallbacks compute on the host.
  bool ComputesOnHost(const std::string& device_name) const;

 private:
  const ModelFlags& flags_;
  uf::Runtime runtime_;
  std::map<std::string, uf::Device> devices_;
  std::vector<uf_placement> placements_;
};

}  // namespace upflow::cli
