#include "backends/ascend/runtime/library.h"

#include <dirent.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace upflow::ascend {
namespace {

constexpr std::string_view kDefaultEmulatedChip = "910B4";
constexpr std::string_view kCompiler = "libacl_op_compiler.so";

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool HoldsRuntime(const std::string& folder) {
  return Exists(folder + "/libacl_rt.so") || Exists(folder + "/libascendcl.so");
}

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::string> ListFolder(const std::string& path) {
  std::vector<std::string> names;
  if (const Owned<DIR> folder{opendir(path.c_str()), closedir}) {
    while (const dirent* entry = readdir(folder.get())) {
      if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
    }
  }
  std::sort(names.begin(), names.end());
  return names;
}

ErrorCode Classify(aclError code) {
  switch (code) {
    case cann::kAllocationFailed:
    case cann::kDeviceOutOfMemory:
      return ErrorCode::kOutOfMemory;
    case cann::kFeatureUnsupported:
      return ErrorCode::kUnsupported;
    case cann::kNoDevice:
    case cann::kOperatorNotFound:
      return ErrorCode::kNotFound;
    default:
      return ErrorCode::kDeviceFailure;
  }
}

}  // namespace

Result<std::string> FindInstalledCann() {
  constexpr std::string_view kRemedy =
      "Install CANN and source its set_env.sh, or use the device \"ascend-emu\" to check a model without "
      "a card";
  // A variable that is set is a choice: another installation would be a surprise.
  for (const char* variable : {"ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "ASCEND_NNAE_HOME", "ASCEND_NNRT_HOME"}) {
    const std::string root = Environment(variable);
    if (root.empty()) continue;
    if (HoldsRuntime(root + "/lib64")) return root + "/lib64";
    return NotFound("CANN was not found: {} is {}, but its lib64 has neither libacl_rt.so nor libascendcl.so. {}",
                    variable, root, kRemedy);
  }
  std::vector<std::string> prefixes = {"/usr/local/Ascend"};
  if (const std::string home = Environment("HOME"); !home.empty()) prefixes.push_back(home + "/Ascend");
  std::vector<std::string> tried;
  for (const std::string& prefix : prefixes) {
    for (const char* root : {"/cann", "/ascend-toolkit/latest", "/nnae/latest", "/nnrt/latest"}) {
      tried.push_back(prefix + root);
      if (HoldsRuntime(tried.back() + "/lib64")) return tried.back() + "/lib64";
    }
  }
  return NotFound("CANN was not found: ASCEND_HOME_PATH is not set, and there is no installation in {}. {}",
                  Joined(tried), kRemedy);
}

Result<std::string> FindEmulatedCann(const std::string& backend_folder, std::string_view chip) {
  if (chip.empty()) chip = kDefaultEmulatedChip;
  const std::string root = backend_folder + "/ascend-emu";
  const std::vector<std::string> chips = ListFolder(root);
  if (chips.empty()) return NotFound("the Ascend emulator is not installed: {} is missing or empty", root);
  if (std::find(chips.begin(), chips.end(), chip) == chips.end()) {
    return NotFound("the Ascend emulator has no chip \"{}\"; it has {}", chip, Joined(chips));
  }
  return fmt::format("{}/{}/lib64", root, chip);
}

Result<Libraries> Libraries::Open(kit::Host host, std::string folder) {
  Libraries libraries(host, std::move(folder));
  libraries.has_compiler_ = Exists(fmt::format("{}/{}", libraries.folder_, kCompiler));
  for (const char* name : {"libacl_rt.so", "libacl_op_executor.so", "libascendcl.so", "libnnopbase.so"}) {
    UF_RETURN_IF_ERROR(libraries.LoadIfPresent(name));
  }
  // The two families of operator libraries must not meet in a process, so follow whoever came first.
  const bool whole_is_loaded = dlopen((libraries.folder_ + "/libopapi.so").c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  if (whole_is_loaded || !Exists(libraries.folder_ + "/libopapi_math.so")) {
    UF_RETURN_IF_ERROR(libraries.LoadIfPresent("libopapi.so"));
    return libraries;
  }
  for (const char* name : {"libopapi_math.so", "libopapi_nn.so", "libopapi_cv.so", "libopapi_transformer.so"}) {
    UF_RETURN_IF_ERROR(libraries.LoadIfPresent(name));
  }
  return libraries;
}

Result<Libraries> Libraries::WithCompiler() const {
  Libraries libraries = *this;
  UF_RETURN_IF_ERROR(libraries.Load(kCompiler));
  return libraries;
}

Status Libraries::RequireCompiler() const { return has_compiler_ ? Ok() : Missing(kCompiler); }

Status Libraries::Load(std::string_view name) {
  void* handle = dlopen(fmt::format("{}/{}", folder_, name).c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) {
    return NotFound("CANN's {} does not load: {}. Source CANN's set_env.sh, and check that the driver is installed",
                    name, dlerror());
  }
  handles_.push_back(handle);
  return Ok();
}

Status Libraries::LoadIfPresent(std::string_view name) {
  return Exists(fmt::format("{}/{}", folder_, name)) ? Load(name) : Ok();
}

void* Libraries::Find(const char* symbol) const {
  for (void* handle : handles_) {
    if (void* address = dlsym(handle, symbol)) return address;
  }
  return nullptr;
}

Status Libraries::Missing(std::string_view symbol) const {
  return Unsupported("the CANN in {} has no {}", folder_, symbol);
}

std::string Libraries::Explanation() const {
  const auto recent = reinterpret_cast<decltype(&aclGetRecentErrMsg)>(Find("aclGetRecentErrMsg"));
  const char* text = recent != nullptr ? recent() : nullptr;
  std::string explanation = text != nullptr ? text : "";
  explanation.erase(explanation.find_last_not_of(" \r\n") + 1);
  return explanation.empty() ? "CANN gave no explanation" : explanation;
}

Status Libraries::Check(std::string_view function, aclError code) const {
  if (code == cann::kSuccess) return Ok();
  return {Classify(code), fmt::format("{} failed with CANN error {}: {}", function, code, Explanation())};
}

Status Libraries::CheckOffer(std::string_view function, aclError code) const {
  const Status status = Check(function, code);
  const bool is_refusal = !status.ok() && status.code() != ErrorCode::kOutOfMemory &&
                          code != cann::kNnOperatorPathMissing && code / 1000 != cann::kDriverError / 1000;
  return is_refusal ? Unsupported("{}", status.message()) : status;
}

Status Libraries::NullResult(std::string_view function) const {
  return DeviceFailure("{} failed: {}", function, Explanation());
}

void Libraries::Warn(const Status& status) const {
  if (!status.ok()) host_.Log(UFB_LOG_WARNING, status.message());
}

void Libraries::Forgive(const Status& status) const {
  if (!status.ok()) host_.Log(UFB_LOG_DEBUG, status.message());
}

}  // namespace upflow::ascend
