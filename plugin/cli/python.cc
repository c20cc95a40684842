#include "plugin/cli/python.h"

#include <cstdlib>

#include "plugin/cli/json.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/subprocess.h"

namespace upflow::cli {
namespace {

constexpr std::string_view kIsMissing = "missing from ";

// `python -c` would import from the working folder, which may be a download. So nothing is imported until that is
// undone.
constexpr char kLauncher[] = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop(1))";
// The system's Python may be too old for our annotations.
constexpr char kPrelude[] = R"(from __future__ import annotations
import importlib.util, sys
if importlib.util.find_spec("{}") is None:
    print("{}" + sys.executable)
    sys.exit(1)
)";

}  // namespace

std::string RunScript(const Script& script, const std::vector<std::string>& arguments) {
  const char* chosen = std::getenv("UPFLOW_PYTHON");
  const std::string python = chosen != nullptr && *chosen != '\0' ? chosen : "python3";
  std::vector<std::string> command{python, "-c", kLauncher,
                                   fmt::format(kPrelude, script.package, kIsMissing).append(script.source)};
  command.insert(command.end(), arguments.begin(), arguments.end());
  auto [output, fault] = ExecuteAloud(command);
  if (output.ends_with('\n')) output.pop_back();
  std::string line = output.substr(output.rfind('\n') + 1);
  if (fault.empty()) return line;
  if (line.starts_with(kIsMissing)) {
    Refuse(
        "{0} needs the Python package {1}; run `{2} -m pip install {1}`, or set UPFLOW_PYTHON to a Python that has it",
        script.purpose, script.package, line.substr(kIsMissing.size()));
  }
  if (!line.empty()) Refuse("{}", line);
  if (!fault.starts_with("could not start")) Refuse("{} {} while it used {}", python, fault, script.package);
  Refuse("{} needs Python with the package {}, but {} {}; put one on PATH, or name it in UPFLOW_PYTHON", script.purpose,
         script.package, python, fault);
}

std::string LocalPathOf(const std::string& name) {
  if (name.starts_with("http://") || name.starts_with("https://")) {
    Refuse("{}: download the file first, or name one on Hugging Face as hf://OWNER/REPO/FILE", name);
  }
  if (!name.starts_with("hf://")) return name;
  std::vector<std::string> arguments{name};
  std::string path = RunScript(kHubScript, arguments);
  const Json outline = Json::parse(uf::Model::Outline({}, path));
  for (const Json& location : outline.at("external_data")) arguments.push_back(location);
  return arguments.size() > 1 ? RunScript(kHubScript, arguments) : path;
}

}  // namespace upflow::cli
