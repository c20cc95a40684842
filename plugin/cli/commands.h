#pragma once

// What the command line can ask for. Each command returns the exit status, or throws.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace upflow::cli {

// NAME=VALUE
struct Assignment {
  std::string name;
  std::string value;
};

struct RuntimeFlags {
  uint32_t threads = 0;
  uint32_t switches = 0;  // UF_RUNTIME_*
  bool has_cache_dir = false;
  std::string cache_dir;
  uint64_t memory_limit = 0;
  std::vector<std::string> backends;
  int verbosity = 0;
};

struct ModelFlags {
  std::string device = "auto";
  std::vector<Assignment> device_options;
  std::vector<Assignment> placements;
  uint32_t switches = 0;  // UF_MODEL_*
  double timeout_seconds = 0;
};

struct Request {
  RuntimeFlags runtime;
  ModelFlags loading;
  std::string environment;  // " NAME=VALUE" for each variable that stands in for a flag.
  std::string model;        // A path.
  bool is_downloaded = false;
  std::vector<Assignment> input_files, output_files, shapes, dims;
  std::vector<std::string> input_folders, output_folders, case_folders, fetched;
  double seconds = 1;
  std::optional<double> tolerance;
  std::string trace, picture, precompiled;
  std::string report = "upflow-selftest.txt";
  bool scaled = false;
  bool list_tensors = false;
  bool clear_cache = false;
  bool json = false;
};

inline constexpr int kSuccess = 0, kFailure = 1, kWrongUsage = 2;

int Run(const Request& request);
int Bench(const Request& request);
int Compare(const Request& request);
int Profile(const Request& request);
int Test(const Request& request);
int Inspect(const Request& request);
int Verify(const Request& request);
int Compile(const Request& request);
int Cache(const Request& request);
int Devices(const Request& request);
int Selftest(const Request& request);

}  // namespace upflow::cli
