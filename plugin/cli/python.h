#pragma once

// Work that only a Python package can do. The scripts are part of this program, so Python need not have Upflow.

#include <string>
#include <string_view>
#include <vector>

namespace upflow::cli {

struct Script {
  std::string_view purpose;  // Such as "an hf:// name".
  std::string_view package;  // That it needs.
  std::string_view source;
};

extern const Script kHubScript, kOnnxRuntimeScript;

// Runs it in $UPFLOW_PYTHON, else in the python3 of $PATH, and gives the last line that it prints. If it fails, that
// line is the error. Its stderr is ours.
std::string RunScript(const Script& script, const std::vector<std::string>& arguments);

// Downloads the model and its external data if `name` starts with hf://. Any other name is a path already.
std::string LocalPathOf(const std::string& name);

}  // namespace upflow::cli
