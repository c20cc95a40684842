#include "scheduler/store/precompiled_model.h"

namespace upflow {
namespace {

constexpr char kModel[] = "model";
constexpr char kTarget[] = "target";
constexpr char kExternalPrefix[] = "external/";
constexpr char kKernelPrefix[] = "kernel/";

// Such as "cpu (target=avx2)". Which card of a kind it is does not matter.
std::string TargetOf(const Device& device) {
  const char* target = device.info().target;
  return target == nullptr || *target == '\0' ? device.kind().name : fmt::format("{} ({})", device.kind().name, target);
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

Result<std::shared_ptr<KernelBundle>> PrecompiledModel::ReadKernelsFor(const Device& device) const {
  Owners owners;
  UF_ASSIGN_OR_RETURN(const std::string_view target, sections_.Read(kTarget, owners));
  if (target != TargetOf(device)) {
    return Unsupported(
        "it was compiled for {}, but the device is {}; open a device like that one, or pass this file to `upflow "
        "compile` for this one",
        target, TargetOf(device));
  }
  UF_ASSIGN_OR_RETURN(const SectionMap kernels, sections_.ReadAllUnder(kKernelPrefix, owners));
  return std::make_shared<KernelBundle>(KernelBundle::Artifacts(kernels.begin(), kernels.end()));
}

}  // namespace upflow
