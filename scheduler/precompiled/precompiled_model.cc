#include "scheduler/precompiled/precompiled_model.h"

#include "graph/onnx/file.h"

namespace upflow {
namespace {

constexpr char kModel[] = "model";
constexpr char kTarget[] = "target";
constexpr char kExternalPrefix[] = "external/";
constexpr char kKernelPrefix[] = "kernel/";

Result<SharedBytes> MapFile(const std::string& path) {
  UF_ASSIGN_OR_RETURN(const std::unique_ptr<onnx::File> file, onnx::File::Open(path));
  return file->Map(0, file->size());
}

Result<SharedBytes> BytesOf(const ModelSource& source) {
  if (source.path.empty()) return SharedBytes{.bytes = source.bytes};
  return MapFile(source.path);
}

std::string_view ViewOf(const SharedBytes& shared) {
  return {reinterpret_cast<const char*>(shared.bytes.data()), shared.bytes.size()};
}

// Such as "cpu (target=avx2)". Which card of a kind it is does not matter.
std::string TargetOf(const Device& device) {
  const char* target = device.info().target;
  return target == nullptr || *target == '\0' ? device.kind().name : fmt::format("{} ({})", device.kind().name, target);
}

}  // namespace

Result<OnnxFiles> OnnxFiles::Map(const ModelSource& source, const std::vector<std::string>& external_locations) {
  UF_ASSIGN_OR_RETURN(const SharedBytes model, BytesOf(source));
  OnnxFiles files{.model = ViewOf(model), .owners = {model.owner}};
  for (const std::string& location : external_locations) {
    UF_ASSIGN_OR_RETURN(const SharedBytes data, MapFile(source.PathOfExternal(location)).In("{}", location));
    files.external[location] = ViewOf(data);
    files.owners.push_back(data.owner);
  }
  return files;
}

Result<std::optional<PrecompiledModel>> PrecompiledModel::Open(const ModelSource& source) {
  UF_ASSIGN_OR_RETURN(const SharedBytes file, BytesOf(source));
  if (!StartsLikeSections(ViewOf(file))) return std::nullopt;
  if (!source.may_be_precompiled && !source.path.ends_with(kPrecompiledSuffix)) {
    return InvalidArgument(
        "this is a precompiled model, which holds machine code; if you trust its source, load it from a path that ends "
        "in {}, or pass UF_MODEL_ALLOW_PRECOMPILED",
        kPrecompiledSuffix);
  }
  UF_ASSIGN_OR_RETURN(Sections sections, Sections::Parse(ViewOf(file)));
  return PrecompiledModel(std::move(sections), file.owner);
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
  OnnxFiles files{.owners = {owner_}};
  UF_ASSIGN_OR_RETURN(files.model, sections_.Read(kModel));
  UF_ASSIGN_OR_RETURN(files.external, sections_.ReadAllUnder(kExternalPrefix));
  return files;
}

Result<std::shared_ptr<KernelBundle>> PrecompiledModel::ReadKernelsFor(const Device& device) const {
  UF_ASSIGN_OR_RETURN(const std::string_view target, sections_.Read(kTarget));
  if (target != TargetOf(device)) {
    return Unsupported(
        "it was compiled for {}, but the device is {}; open a device like that one, or pass this file to `upflow "
        "compile` for this one",
        target, TargetOf(device));
  }
  UF_ASSIGN_OR_RETURN(const SectionMap kernels, sections_.ReadAllUnder(kKernelPrefix));
  return std::make_shared<KernelBundle>(KernelBundle::Artifacts(kernels.begin(), kernels.end()));
}

}  // namespace upflow
