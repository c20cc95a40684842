#include "scheduler/store/precompiled_model.h"

#include <algorithm>

#include "scheduler/device/runtime.h"

namespace upflow {
namespace {

constexpr char kModel[] = "model";
constexpr char kTarget[] = "target";
constexpr char kHostPrefix[] = "host/";
constexpr char kBuild[] = "build";
constexpr char kExternalPrefix[] = "external/";
constexpr char kKernelPrefix[] = "kernel/";

// Such as "cpu (target=avx2)". Which card of a kind it is does not matter.
std::string TargetOf(const Device& device) {
  const char* target = device.info().target;
  return target == nullptr || *target == '\0' ? device.kind().name : fmt::format("{} ({})", device.kind().name, target);
}

// What follows the device's name in its identity: " KEY=VALUE" for each option, where a value may hold spaces.
BackendOptions OptionsOf(const Device& device) {
  BackendOptions options;
  for (std::string_view rest = std::string_view(device.identity()).substr(device.name().size()); !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(' ', 1));
    rest.remove_prefix(word.size());
    if (const size_t equals = word.find('='); equals != std::string_view::npos) {
      options.emplace_back(word.substr(1, equals - 1), word.substr(equals + 1));
    } else if (!options.empty()) {
      options.back().second += word;
    }
  }
  return options;
}

// Empty if the device was left to choose.
std::string NamedTargetOf(const Device& device) {
  std::string named;
  for (const auto& [key, value] : OptionsOf(device)) {
    if (key == kTarget) named = value == "auto" ? "" : value;
  }
  return named;
}

// A target's text, taken apart: "cpu (target=avx2)" has the instruction set "avx2".
struct TargetParts {
  std::string instruction_set;
  std::string rest;
};

TargetParts PartsOf(std::string_view target) {
  constexpr std::string_view kOpening = "(target=";
  const size_t opening = target.find(kOpening);
  if (opening == std::string_view::npos) return {.instruction_set = "", .rest = std::string(target)};
  const size_t start = opening + kOpening.size();
  const size_t end = std::min(target.find_first_of(" )", start), target.size());
  return {.instruction_set = std::string(target.substr(start, end - start)),
          .rest = fmt::format("{}{}", target.substr(0, start), target.substr(end))};
}

}  // namespace

Result<OnnxFiles> OnnxFiles::Read(ModelFiles& files) {
  OnnxFiles read;
  UF_ASSIGN_OR_RETURN(read.model, ViewOf(files.model(), 0, files.model().size(), read.owners));
  for (const auto& [location, unopened] : files.externals()) {
    UF_ASSIGN_OR_RETURN(InputFile* const file, files.External(location).In("{}", location));
    UF_ASSIGN_OR_RETURN(read.external[location], ViewOf(*file, 0, file->size(), read.owners).In("{}", location));
  }
  UF_RETURN_IF_ERROR(files.CheckUnchanged());
  return read;
}

Result<std::optional<PrecompiledModel>> PrecompiledModel::Open(const ModelSource& source, InputFile& file) {
  UF_ASSIGN_OR_RETURN(const bool is_precompiled, StartsLikeSections(file));
  if (!is_precompiled) return std::nullopt;
  if (!source.may_be_precompiled && !source.path.ends_with(kPrecompiledSuffix)) {
    return InvalidArgument(
        "this is a precompiled model, which holds machine code; if you trust its source, load it from a path that ends "
        "in {}, or pass UF_MODEL_ALLOW_PRECOMPILED",
        kPrecompiledSuffix);
  }
  UF_ASSIGN_OR_RETURN(Sections sections, Sections::Parse(file));
  return PrecompiledModel(std::move(sections));
}

Status PrecompiledModel::Write(const std::string& path, const OnnxFiles& files, const Device& device,
                               const KernelBundle& kernels) {
  const std::string target = TargetOf(device);
  SectionMap sections{{kModel, files.model}, {kTarget, target}};
  const std::string named = NamedTargetOf(device);
  if (device.is_host()) sections[std::string(kHostPrefix) + kBuild] = device.info().build_identity;
  if (!named.empty()) sections[std::string(kHostPrefix) + kTarget] = named;
  for (const auto& [location, bytes] : files.external) sections[kExternalPrefix + location] = bytes;
  for (const auto& [key, artifact] : kernels.artifacts()) sections[kKernelPrefix + key] = artifact;
  return WriteSections(path, sections);
}

Result<OnnxFiles> PrecompiledModel::ReadFiles() const {
  OnnxFiles files;
  UF_ASSIGN_OR_RETURN(files.model, sections_.Read(kModel, files.owners));
  UF_ASSIGN_OR_RETURN(files.external, sections_.ReadAllUnder(kExternalPrefix, files.owners));
  return files;
}

Result<std::shared_ptr<Device>> PrecompiledModel::ChooseDevice(const std::shared_ptr<Device>& given) const {
  Owners owners;
  UF_ASSIGN_OR_RETURN(const std::string_view target, sections_.Read(kTarget, owners));
  UF_ASSIGN_OR_RETURN(SectionMap host, sections_.ReadAllUnder(kHostPrefix, owners));
  const auto made_the_kernels = [&](const Device& device) { return host[kBuild] == device.info().build_identity; };
  // Only the host's devices share their memory, so that one can stand in for another.
  if (given->is_host() && NamedTargetOf(*given).empty() && !made_the_kernels(*given)) {
    const TargetParts parts = PartsOf(target);
    BackendOptions options = OptionsOf(*given);
    options.emplace_back(kTarget, host.contains(kTarget) ? std::string(host[kTarget]) : parts.instruction_set);
    const Result<std::shared_ptr<Device>> twin = given->runtime().OpenDevice(given->name(), options);
    const bool fits = twin.ok() && TargetOf(**twin) == target;
    if (fits && made_the_kernels(**twin)) return *twin;
    // Kernels that must be built anyway may as well be the best for this machine.
    if (fits || parts.rest == PartsOf(TargetOf(*given)).rest) return given;
  }
  if (target == TargetOf(*given)) return given;
  return Unsupported(
      "it was compiled for {}, but the device is {}; open a device like that one, or pass this file to `upflow "
      "compile` for this one",
      target, TargetOf(*given));
}

Result<std::shared_ptr<KernelBundle>> PrecompiledModel::ReadKernels() const {
  Owners owners;
  UF_ASSIGN_OR_RETURN(const SectionMap kernels, sections_.ReadAllUnder(kKernelPrefix, owners));
  return std::make_shared<KernelBundle>(KernelBundle::Artifacts(kernels.begin(), kernels.end()));
}

}  // namespace upflow
