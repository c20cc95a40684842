#include "plugin/cli/session.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "plugin/cli/text.h"

namespace upflow::cli {
namespace {

constexpr char kClearLine[] = "\r\x1b[K";

bool StderrIsTerminal() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void PrintLog(void* /*user_data*/, int32_t level, const char* message) {
  constexpr const char* kLevels[] = {"debug", "info", "warning", "error"};
  std::fprintf(stderr, "%supflow: %s: %s\n", StderrIsTerminal() ? kClearLine : "",
               kLevels[std::clamp<int32_t>(level, UF_LOG_DEBUG, UF_LOG_ERROR) - UF_LOG_DEBUG],
               Printable(message).c_str());
}

// Leaves the line empty however the build ends.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (shown_) std::fputs(kClearLine, stderr);
  }

  static void Update(void* self, const uf_build_progress* progress) {
    constexpr size_t kWidth = 24;
    if (progress->outcome == UF_KERNEL_CACHED) return;  // A warm start would only flicker.
    std::string bar(kWidth * progress->done / progress->total, '#');
    bar.resize(kWidth, '.');
    std::fprintf(stderr, "%sBuilding kernels [%s] %zu/%zu %.24s", kClearLine, bar.c_str(), progress->done,
                 progress->total, progress->kernel);
    static_cast<ProgressBar*>(self)->shown_ = true;
  }

 private:
  bool shown_ = false;
};

std::vector<const char*> Borrow(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers;
  pointers.reserve(texts.size());
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  return pointers;
}

uf_model_options ModelOptions(const ModelFlags& flags, const std::vector<uf_placement>& placements, ProgressBar& bar) {
  return {.flags = flags.switches,
          .placements = placements.data(),
          .placement_count = placements.size(),
          .on_progress = StderrIsTerminal() ? ProgressBar::Update : nullptr,
          .progress_user_data = &bar};
}

}  // namespace

uf::Runtime CreateRuntime(const RuntimeFlags& flags) {
  const std::vector<const char*> backends = Borrow(flags.backends);
  return uf::Runtime::Create({.threads = flags.threads,
                              .flags = flags.switches,
                              .cache_dir = flags.has_cache_dir ? flags.cache_dir.c_str() : nullptr,
                              .memory_limit = flags.memory_limit,
                              .backend_paths = backends.data(),
                              .backend_path_count = backends.size(),
                              .log_level = std::max<int32_t>(UF_LOG_WARNING - flags.verbosity, UF_LOG_DEBUG),
                              .log = PrintLog});
}

Session::Session(const Request& request) try : flags_(request.loading), runtime_(CreateRuntime(request.runtime)) {
  std::vector<uf_option> options;
  options.reserve(flags_.device_options.size());
  for (const auto& [key, value] : flags_.device_options) options.push_back({key.c_str(), value.c_str()});
  devices_[flags_.device] = uf::Device::Open(runtime_, flags_.device, options);
  for (const auto& [prefix, name] : flags_.placements) {
    uf::Device& device = devices_[name];
    if (!device) device = uf::Device::Open(runtime_, name);
    placements_.push_back({prefix.c_str(), device.get()});
  }
} catch (const uf::Error& error) {
  if (request.environment.empty()) throw;
  throw uf::Error(error.code(), fmt::format("{} (the environment has{})", error.what(), request.environment));
}

uf::Model Session::Load(const std::string& path, const std::vector<std::string>& extra_outputs) const {
  ProgressBar bar;
  const std::vector<const char*> names = Borrow(extra_outputs);
  uf_model_options options = ModelOptions(flags_, placements_, bar);
  options.extra_outputs = names.data();
  options.extra_output_count = names.size();
  return uf::Model::Load(device(), path, options);
}

void Session::Compile(const std::string& path, const std::string& out_path, const std::string& target,
                      const std::vector<uf_fixed_extent>& extents) const {
  ProgressBar bar;
  uf_model_options options = ModelOptions(flags_, placements_, bar);
  options.fixed_extents = extents.data();
  options.fixed_extent_count = extents.size();
  options.compile_target = target.c_str();
  uf::Model::Compile(device(), path, out_path, options);
}

void Session::Follow(const uf::Model& model) {
  uf::Device& chosen = devices_.at(flags_.device);
  const uf::Device given = std::exchange(chosen, model.device());
  for (uf_placement& placement : placements_) {
    if (placement.device == given.get()) placement.device = chosen.get();
  }
}

uf::Model Session::LoadReference(const std::string& path) const {
  return uf::Model::Load(uf::Device::Open(runtime_, "reference"), path,
                         {.flags = UF_MODEL_NO_OPTIMIZE | UF_MODEL_ALL_OUTPUTS});
}

std::map<std::string, uf_memory_stats> Session::MemoryUse() const {
  std::map<std::string, uf_memory_stats> use{{"host", uf::Device::Open(runtime_, "reference").Memory()}};
  for (const auto& [spelling, device] : devices_) {
    if (!ComputesOnHost(device.name())) use[device.name()] = device.Memory();
  }
  return use;
}

std::map<std::string, uf_activity> Session::Activity() const {
  std::map<std::string, uf_activity> activity;
  for (const auto& [spelling, device] : devices_) activity[device.name()] = device.Activity();
  return activity;
}

void Session::TrimMemory() const {
  uf::Device::Open(runtime_, "reference").Trim();
  for (const auto& [spelling, device] : devices_) device.Trim();
}

bool Session::ComputesOnHost(const std::string& device_name) const {
  for (const auto& [spelling, device] : devices_) {
    if (device.name() == device_name) return uf::Tensor::Zeros(UF_FLOAT32, {}, device).Describe().host_data != nullptr;
  }
  return true;
}

}  // namespace upflow::cli
