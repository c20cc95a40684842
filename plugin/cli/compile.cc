#include <algorithm>
#include <filesystem>

#include "plugin/cli/commands.h"
#include "plugin/cli/json.h"
#include "plugin/cli/session.h"
#include "plugin/cli/text.h"

namespace upflow::cli {

namespace {

// The machine that compiles need not be able to run a CPU target that is asked for.
Request ForAnyTarget(Request request) {
  std::vector<Assignment>& options = request.loading.device_options;
  const std::string& device = request.loading.device;
  const bool names_target = std::ranges::any_of(options, [](const auto& option) { return option.name == "target"; });
  if (names_target && (device == "auto" || device == "cpu" || device == "cpu:0"))
    options.push_back({"compile_only", "on"});
  return request;
}

}  // namespace

int Compile(const Request& request) {
  namespace fs = std::filesystem;
  fs::path beside = request.model;
  if (request.is_downloaded) beside = beside.filename();  // The hub's cache is no place for it.
  const std::string path =
      request.precompiled.empty() ? beside.replace_extension(".upflow").string() : request.precompiled;
  const Session session(ForAnyTarget(request));
  session.Compile(request.model, path);
  const uint64_t size = fs::file_size(path);
  if (request.json) {
    PrintJson({{"path", path}, {"device", session.device().name()}, {"bytes", size}});
  } else {
    Print("Wrote {} for {}: {}\n", path, session.device().name(), SizeText(size));
  }
  return kSuccess;
}

}  // namespace upflow::cli
