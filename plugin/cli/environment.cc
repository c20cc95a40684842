#include "plugin/cli/environment.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "plugin/cli/refuse.h"

namespace upflow::cli {
namespace {

std::string Trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\n\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpace) + 1));
}

// Notes it for errors, as the command's words do not show it.
std::string Read(const char* variable, Request& request) {
  const char* value = std::getenv(variable);
  std::string text = Trimmed(value != nullptr ? value : "");
  if (!text.empty()) request.environment += fmt::format(" {}={}", variable, text);
  return text;
}

}  // namespace

void TakeDeviceFromEnvironment(Request& request) {
  ModelFlags& flags = request.loading;
  if (flags.device != "auto") return;
  if (const std::string device = Read("UPFLOW_DEVICE", request); !device.empty()) flags.device = device;
  const std::string text = Read("UPFLOW_OPTIONS", request);
  std::vector<Assignment> options;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view setting = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(setting.size() + 1, rest.size()));
    if (Trimmed(setting).empty()) continue;
    const size_t equals = setting.find('=');
    const std::string key = Trimmed(setting.substr(0, equals));
    if (key.empty() || equals == std::string_view::npos) {
      Refuse("UPFLOW_OPTIONS is \"{}\", but takes KEY=VALUE, with commas between", text);
    }
    if (std::ranges::count(flags.device_options, key, &Assignment::name) == 0) {
      options.push_back({key, Trimmed(setting.substr(equals + 1))});
    }
  }
  flags.device_options.insert(flags.device_options.begin(), options.begin(), options.end());
}

void TakeThreadsFromEnvironment(Request& request) {
  const std::string text = Read("UPFLOW_THREADS", request);
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), request.runtime.threads);
  if (!text.empty() && (failure != std::errc() || *end != '\0')) {
    Refuse("UPFLOW_THREADS is \"{}\", but takes a whole number, or 0 for all cores", text);
  }
}

}  // namespace upflow::cli
