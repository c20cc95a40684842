#include "plugin/triton/settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <ranges>
#include <type_traits>

#include "plugin/triton/server.h"

namespace upflow::triton {
namespace {

using Json = nlohmann::json;
using Parameters = std::map<std::string, std::string>;

constexpr std::string_view kDeviceOption = "option.";

// These only tune ONNX Runtime, but for the last, which is Triton's own.
constexpr auto kWithoutEffect = std::to_array<std::string_view>(
    {"arena_extend_strategy", "cudnn_conv_algo_search", "do_copy_in_default_stream", "enable_mem_arena",
     "enable_mem_pattern", "execution_mode", "gpu_mem_limit", "inter_op_thread_count",
     "session.use_device_allocator_for_initializers", "TRITON_BATCH_STRATEGY_PATH"});

std::optional<std::string> Take(Parameters& parameters, const std::string& key) {
  const auto entry = parameters.extract(key);
  return entry ? std::optional(entry.mapped()) : std::nullopt;
}

template <class Number>
Number TakeNumber(Parameters& parameters, const std::string& key, Number if_absent) {
  const std::optional<std::string> text = Take(parameters, key);
  if (!text) return if_absent;
  Number number{};
  const char* const last = text->data() + text->size();
  const auto [end, error] = std::from_chars(text->data(), last, number);
  if (error != std::errc() || end != last) {
    Refuse("the parameter {} is \"{}\", but takes a {}", key, *text,
           std::is_unsigned_v<Number>   ? "whole number from 0"
           : std::is_integral_v<Number> ? "whole number"
                                        : "number");
  }
  return number;
}

bool TakeFlag(Parameters& parameters, const std::string& key, bool if_absent) {
  const std::optional<std::string> text = Take(parameters, key);
  if (!text) return if_absent;
  if (text == "1" || text == "true" || text == "True" || text == "on") return true;
  if (text == "0" || text == "false" || text == "False" || text == "off") return false;
  Refuse("the parameter {} is \"{}\", but takes true or false", key, *text);
}

// Takes what both the server and a model can say.
void TakeCommon(Parameters& parameters, Settings& settings) {
  RuntimeSettings& runtime = settings.runtime;
  const auto intra_op_threads = TakeNumber<int32_t>(parameters, "intra_op_thread_count", 0);
  if (intra_op_threads > 0 && !settings.has_global_thread_pool) runtime.threads = intra_op_threads;
  runtime.threads = TakeNumber(parameters, "threads", runtime.threads);
  runtime.memory_limit = TakeNumber(parameters, "memory_limit", runtime.memory_limit);
  if (auto folder = Take(parameters, "cache_dir")) runtime.cache_dir = std::move(folder);
  if (const auto paths = Take(parameters, "backend")) {
    runtime.backends.clear();
    for (const auto path : std::views::split(*paths, ':')) runtime.backends.emplace_back(path.begin(), path.end());
  }

  settings.may_fall_back = TakeFlag(parameters, "fallback", settings.may_fall_back);
  settings.timeout_seconds = TakeNumber(parameters, "timeout", settings.timeout_seconds);
  if (!(settings.timeout_seconds >= 0)) {
    Refuse("the parameter timeout is {}, but takes seconds from 0", settings.timeout_seconds);
  }

  // The server's options are meant for the server's device.
  if (const auto device = Take(parameters, "device"); device && device != settings.device) {
    settings.device = *device;
    settings.device_options.clear();
  }
  for (const auto& [key, value] : parameters) {
    if (key.starts_with(kDeviceOption)) settings.device_options[key.substr(kDeviceOption.size())] = value;
  }
}

// They only say where ONNX Runtime would compute, as `device` does here.
void WarnOfAccelerators(const Json& config) {
  for (const char* list : {"cpu_execution_accelerator", "gpu_execution_accelerator"}) {
    const Json accelerators = config.value("/optimization/execution_accelerators"_json_pointer / list, Json());
    if (accelerators.empty()) continue;
    const std::string warning =
        fmt::format("model {}: Upflow does not use the {} {}; the parameter device says where it computes",
                    config.value("name", ""), list, accelerators[0].at("name").dump());
    Log(LogLevel::kWarning, warning.c_str());
  }
}

void RefuseForeignCode(const Json& config) {
  const Json libraries = config.value("/model_operations/op_library_filename"_json_pointer, Json());
  if (!libraries.empty()) {
    Refuse(
        "op_library_filename asks for {}, but Upflow cannot load ONNX Runtime's custom operators; bring yours in a "
        "plugin, and name that in the parameter backend",
        libraries[0].dump());
  }
}

}  // namespace

Settings ServerSettings(const Json& backend_config) {
  Parameters parameters = backend_config.value("cmdline", Parameters());
  Settings settings;
  TakeCommon(parameters, settings);
  settings.default_max_batch_size = std::max(TakeNumber<int32_t>(parameters, "default-max-batch-size", 0), 0);
  settings.has_global_thread_pool = TakeFlag(parameters, "enable-global-threadpool", false);
  return settings;
}

Settings ModelSettings(const Settings& server, const Json& config) {
  RefuseForeignCode(config);
  WarnOfAccelerators(config);
  Parameters parameters;
  const Json given = config.value("parameters", Json::object());
  for (const auto& [key, value] : given.items()) parameters[key] = value.value("string_value", "");

  Settings settings = server;
  TakeCommon(parameters, settings);
  constexpr int kDisableAll = 2;
  settings.optimizes = config.value("/optimization/graph/level"_json_pointer, 0) != kDisableAll;
  settings.trims_after_batches = !Take(parameters, "memory.enable_memory_arena_shrinkage").value_or("").empty();

  // Not an error, as repositories keep notes for their clients here.
  for (const auto& [key, value] : parameters) {
    if (key.starts_with(kDeviceOption) || std::ranges::count(kWithoutEffect, key) != 0) continue;
    const std::string warning =
        fmt::format("model {}: Upflow does not read the parameter {}; an option of the device would be {}{}",
                    config.value("name", ""), key, kDeviceOption, key);
    Log(LogLevel::kWarning, warning.c_str());
  }
  return settings;
}

}  // namespace upflow::triton
