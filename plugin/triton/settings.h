// How a model is to be run: the server's --backend-config, and over that the model's own configuration.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace upflow::triton {

struct RuntimeSettings {
  uint32_t threads = 0;
  std::optional<std::string> cache_dir;
  uint64_t memory_limit = 0;
  std::vector<std::string> backends;

  bool operator==(const RuntimeSettings&) const = default;
};

struct Settings {
  RuntimeSettings runtime;
  std::string device = "auto";
  std::map<std::string, std::string> device_options;
  bool may_fall_back = true;
  bool optimizes = true;
  bool trims_after_batches = false;
  double timeout_seconds = 0;
  // Only the server has these.
  int32_t default_max_batch_size = 0;
  bool has_global_thread_pool = false;
};

Settings ServerSettings(const nlohmann::json& backend_config);
// Refuses ONNX Runtime's libraries of operators.
Settings ModelSettings(const Settings& server, const nlohmann::json& config);

}  // namespace upflow::triton
