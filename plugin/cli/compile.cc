#include <algorithm>
#include <array>
#include <filesystem>

#include "plugin/cli/commands.h"
#include "plugin/cli/json.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/session.h"
#include "plugin/cli/text.h"
#include "plugin/cli/values.h"

namespace upflow::cli {

namespace {

// The machine that compiles need not be able to open the CPU with the target that is asked for.
std::string TakeCpuTarget(ModelFlags& flags) {
  if (flags.device != "auto" && flags.device != "cpu" && flags.device != "cpu:0") return "";
  std::string target;
  for (const auto& [key, value] : flags.device_options) {
    if (key == "target") target = value;
  }
  std::erase_if(flags.device_options, [](const Assignment& option) { return option.name == "target"; });
  if (!target.empty() && flags.device == "auto") flags.device = "cpu";
  return target;
}

// A name that no input has would fix nothing, and pass unnoticed.
std::vector<uf_fixed_extent> FixedExtents(const Request& request, const Session& session) {
  std::vector<uf_fixed_extent> extents;
  if (request.dims.empty()) return extents;
  std::string types;
  const Json outline = Json::parse(session.Outline(request.model));
  for (const Json& input : outline.at("inputs")) types += "\n  " + input.at("type").get<std::string>();
  for (const auto& [name, text] : request.dims) {
    const auto is_axis = [&](const char* form) {
      return types.find(fmt::format(fmt::runtime(form), name)) != types.npos;
    };
    if (std::ranges::none_of(std::array{"[{}]", "[{},", ", {},", ", {}]"}, is_axis)) {
      Refuse("no input has an extent named \"{}\"; they are{}", name, types);
    }
    const uf::Dims extent = ParseDims(text);
    if (extent.size() != 1) Refuse("--dim {}={}: expected one number", name, text);
    extents.push_back({.name = name.c_str(), .extent = extent[0]});
  }
  return extents;
}

}  // namespace

int Compile(const Request& request) {
  namespace fs = std::filesystem;
  fs::path beside = request.model;
  if (request.is_downloaded) beside = beside.filename();  // The hub's cache is no place for it.
  const std::string path =
      request.precompiled.empty() ? beside.replace_extension(".upflow").string() : request.precompiled;
  Request without_target = request;
  const std::string target = TakeCpuTarget(without_target.loading);
  const Session session(without_target);
  session.Compile(request.model, path, target, FixedExtents(request, session));
  const uint64_t size = fs::file_size(path);
  if (request.json) {
    PrintJson({{"path", path}, {"device", session.device().name()}, {"bytes", size}});
  } else {
    Print("Wrote {} for {}: {}\n", path, session.device().name(), SizeText(size));
  }
  return kSuccess;
}

}  // namespace upflow::cli
