#include <filesystem>

#include "plugin/cli/commands.h"
#include "plugin/cli/json.h"
#include "plugin/cli/session.h"
#include "plugin/cli/text.h"

namespace upflow::cli {

int Compile(const Request& request) {
  namespace fs = std::filesystem;
  fs::path beside = request.model;
  if (request.is_downloaded) beside = beside.filename();  // The hub's cache is no place for it.
  const std::string path =
      request.precompiled.empty() ? beside.replace_extension(".upflow").string() : request.precompiled;
  const Session session(request);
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
