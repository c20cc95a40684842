#include <filesystem>

#include "plugin/cli/commands.h"
#include "plugin/cli/json.h"
#include "plugin/cli/session.h"
#include "plugin/cli/text.h"

namespace upflow::cli {

int Compile(const Request& request) {
  namespace fs = std::filesystem;
  const std::string path =
      request.precompiled.empty() ? fs::path(request.model).replace_extension(".upflow").string() : request.precompiled;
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
