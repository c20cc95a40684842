// export_cases FOLDER writes FOLDER/PEER/N.onnx for each case that names a peer, and its text as N.txt.

#include <fmt/format.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "tests/graph/ops/operator_cases.h"

namespace upflow::testing {
namespace {

void Export(const std::filesystem::path& folder) {
  const uf::Device reference = uf::Device::Open(uf::Runtime::Create({.threads = 1, .cache_dir = ""}), "reference");
  size_t count = 0;
  for (const OperatorCase& each : ReadOperatorCases(UPFLOW_OPERATOR_CASES)) {
    if (each.peer.empty()) continue;
    std::filesystem::create_directories(folder / each.peer);
    const std::string stem = folder / each.peer / std::to_string(count++);
    std::ofstream(stem + ".txt") << each.model;
    try {
      std::ofstream(stem + ".onnx") << each.WithoutInputs(reference);
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("{}\n{}", error.what(), each.model));
    }
  }
}

}  // namespace
}  // namespace upflow::testing

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("usage: export_cases FOLDER");
    upflow::testing::Export(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
