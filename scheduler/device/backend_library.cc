#include "scheduler/device/backend_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <span>

#include "graph/base/delay_fork.h"
#include "scheduler/device/versioned.h"

namespace upflow {
namespace {

namespace fs = std::filesystem;

Result<std::vector<DeviceKind>> KindsOf(const ufb_backend* table, const std::string& path) {
  if (table == nullptr || table->abi_major != UFB_ABI_MAJOR) {
    return Unsupported(
        "built for {}, but this runtime speaks {}.{}; rebuild the plugin against this runtime's headers",
        table == nullptr ? "another backend ABI" : fmt::format("backend ABI {}.{}", table->abi_major, table->abi_minor),
        UFB_ABI_MAJOR, UFB_ABI_MINOR);
  }
  const ufb_backend api = Widened(table);
  UF_RETURN_IF_ERROR(RequireFunctions({{"open_device", api.open_device != nullptr},
                                       {"describe_device", api.describe_device != nullptr},
                                       {"close_device", api.close_device != nullptr},
                                       {"partition", api.partition != nullptr},
                                       {"load_kernel", api.load_kernel != nullptr},
                                       {"release_kernel", api.release_kernel != nullptr},
                                       {"resize", api.resize != nullptr},
                                       {"launch", api.launch != nullptr},
                                       {"release_instance", api.release_instance != nullptr}}));
  for (const ufb_operator* theirs : std::span(api.operators, api.operator_count)) {
    const ufb_operator op = Widened(theirs);
    if (op.domain == nullptr || op.name == nullptr || op.infer == nullptr) {
      return InvalidArgument("one of its operators lacks a domain, a name or a shape rule");
    }
  }
  std::vector<DeviceKind> kinds;
  for (const ufb_device_kind* kind : std::span(api.kinds, api.kind_count)) {
    kinds.push_back({.api = api, .facts = Widened(kind), .path = path});
    if (kinds.back().facts.name == nullptr) return InvalidArgument("one of its device kinds has no name");
  }
  return kinds;
}

void* OpenLibrary(const std::string& path) {
  const DelayFork delay;  // A child would take a half-loaded library for a whole one.
  return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
}

// Found when the library is loaded: a relative path would mean something else once the application changes its
// directory.
const fs::path kOwnLibrary = [] {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&InstalledBackendFolder), &library) == 0) return fs::path();
  std::error_code ignored;
  return fs::weakly_canonical(library.dli_fname, ignored);
}();

}  // namespace

Result<std::vector<DeviceKind>> LoadBackend(const std::string& path) {
  std::error_code ignored;
  const std::string absolute = fs::absolute(path, ignored);
  void* library = OpenLibrary(absolute);
  if (library == nullptr) return NotFound("cannot load a backend: {}", dlerror());
  const auto query = reinterpret_cast<decltype(&uf_backend_query)>(dlsym(library, "uf_backend_query"));
  if (query == nullptr) return InvalidArgument("{} is no Upflow backend: it does not export uf_backend_query", path);
  return KindsOf(query(UFB_ABI_MAJOR), absolute).In("{}", path);
}

std::string InstalledBackendFolder() { return kOwnLibrary.parent_path() / "upflow"; }

std::vector<std::string> BackendsIn(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("libupflow_backend_") && name.ends_with(".so")) paths.push_back(entry.path());
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

}  // namespace upflow
