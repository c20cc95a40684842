#include "scheduler/store/precompiled_model.h"

#include <algorithm>
#include <charconv>
#include <deque>

#include "graph/onnx/value_file.h"
#include "scheduler/device/runtime.h"

namespace upflow {
namespace {

constexpr char kModel[] = "model";
constexpr char kTarget[] = "target";
constexpr char kHostPrefix[] = "host/";
constexpr char kBuild[] = "build";
constexpr char kExternalPrefix[] = "external/";
constexpr char kKernelPrefix[] = "kernel/";
constexpr char kNamedExtentPrefix[] = "extent/name/";
constexpr char kDenotedExtentPrefix[] = "extent/denotation/";
constexpr char kInitializerPrefix[] = "initializer/";
constexpr char kFunctionPrefix[] = "function/";
constexpr char kFlagPrefix[] = "flag/";
constexpr char kNoOptimize[] = "no-optimize";
constexpr char kPlacementPrefix[] = "placement/";

using Choices = std::map<std::string, std::string>;

// Such as "cpu (target=avx2)". Which card of a kind it is does not matter.
std::string TargetOf(const Device& device) {
  const char* target = device.info().target;
  return target == nullptr || *target == '\0' ? device.kind().name : fmt::format("{} ({})", device.kind().name, target);
}

// Without those that it was left to choose.
Choices NamedOptionsOf(const Device& device) {
  Choices named;
  for (const auto& [key, value] : device.options()) named[key] = value;
  std::erase_if(named, [](const auto& option) { return option.second.empty() || option.second == "auto"; });
  return named;
}

// A target's words. Those of the form KEY=VALUE are options of its device.
struct TargetParts {
  explicit TargetParts(std::string_view target) {
    while (!target.empty()) {
      const std::string_view word = target.substr(0, target.find_first_of(" ,()"));
      target.remove_prefix(std::min(word.size() + 1, target.size()));
      if (const size_t equals = word.find('='); equals != std::string_view::npos) {
        options.emplace(word.substr(0, equals), word.substr(equals + 1));
      } else if (!word.empty()) {
        hardware.emplace_back(word);
      }
    }
  }

  std::vector<std::string> hardware;
  Choices options;
};

bool AgreeOn(const Choices& named, TargetParts one, TargetParts other) {
  const auto is_equal = [&](const auto& option) { return one.options[option.first] == other.options[option.first]; };
  return one.hardware == other.hardware && std::ranges::all_of(named, is_equal);
}

Result<std::shared_ptr<Device>> OpenWith(const Device& device, const Choices& choices) {
  BackendOptions options = device.options();
  std::erase_if(options, [&](const auto& option) { return choices.contains(option.first); });
  options.insert(options.end(), choices.begin(), choices.end());
  return device.runtime().OpenDevice(device.name(), options);
}

// Its name, and then those options that its kernels depend on, as far as they were named.
std::string PlaceOf(const Device& device) {
  std::string place = device.name();
  const TargetParts target(TargetOf(device));
  for (const auto& [key, value] : NamedOptionsOf(device)) {
    if (target.options.contains(key)) place += fmt::format(" {}={}", key, value);
  }
  return place;
}

Result<std::shared_ptr<Device>> OpenPlace(Runtime& runtime, std::string_view place) {
  const TargetParts parts(place);
  if (parts.hardware.size() != 1) return InvalidModel("the precompiled model is damaged in its placements");
  return runtime.OpenDevice(parts.hardware[0], BackendOptions(parts.options.begin(), parts.options.end()));
}

Status AddExtents(const Sections& sections, const std::string& prefix, std::map<std::string, int64_t>& extents) {
  Owners owners;
  UF_ASSIGN_OR_RETURN(const SectionMap stored, sections.ReadAllUnder(prefix, owners));
  for (const auto& [axis, text] : stored) {
    int64_t extent = -1;
    if (std::from_chars(text.begin(), text.end(), extent).ptr != text.end() || extent < 0) {
      return InvalidModel("the precompiled model is damaged in its extent \"{}\"", axis);
    }
    extents.try_emplace(axis, extent);
  }
  return Ok();
}

}  // namespace

Result<std::shared_ptr<Device>> OpenCompilerFor(const Device& device, const std::string& target) {
  return OpenWith(device, {{kTarget, target}, {"compile_only", "on"}});
}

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

Status PrecompiledModel::Write(const std::string& path, const OnnxFiles& files, const ImportOptions& changes,
                               const CompileOptions& options) {
  const Device& device = *options.device;
  SectionMap sections{{kModel, files.model}};
  std::deque<std::string> made;
  const auto add = [&](const std::string& name, std::string bytes) {
    sections[name] = made.emplace_back(std::move(bytes));
  };
  add(kTarget, TargetOf(device));
  if (device.is_host()) add(std::string(kHostPrefix) + kBuild, device.info().build_identity);
  if (const auto named = NamedOptionsOf(device).extract(kTarget)) {
    add(std::string(kHostPrefix) + kTarget, named.mapped());
  }
  for (const auto& [location, bytes] : files.external) sections[kExternalPrefix + location] = bytes;
  for (const auto& [key, artifact] : options.bundle->artifacts()) sections[kKernelPrefix + key] = artifact;

  for (const auto& [axis, extent] : changes.extents_by_name) add(kNamedExtentPrefix + axis, std::to_string(extent));
  for (const auto& [axis, extent] : changes.extents_by_denotation) {
    add(kDenotedExtentPrefix + axis, std::to_string(extent));
  }
  for (const auto& [name, tensor] : changes.initializers) {
    UF_ASSIGN_OR_RETURN(std::string message, SerializeValueFile({.tensors = {tensor}}).In("initializer \"{}\"", name));
    add(kInitializerPrefix + name, std::move(message));
  }
  for (const auto& [name, bytes] : changes.functions) {
    sections[kFunctionPrefix + name.first + "/" + name.second] = bytes;
  }
  if (!options.may_fuse) add(std::string(kFlagPrefix) + kNoOptimize, "");
  for (size_t index = 0; index < options.rules.size(); ++index) {
    const auto& [prefix, place] = options.rules[index];
    add(fmt::format("{}{:08}/{}", kPlacementPrefix, index, prefix), place == options.device ? "" : PlaceOf(*place));
  }
  const bool changes_results = !changes.initializers.empty() || !changes.functions.empty();
  return WriteSections(path, sections, changes_results ? kNewestFormat : kFirstFormat);
}

Result<OnnxFiles> PrecompiledModel::ReadFiles() const {
  OnnxFiles files;
  UF_ASSIGN_OR_RETURN(files.model, sections_.Read(kModel, files.owners));
  UF_ASSIGN_OR_RETURN(files.external, sections_.ReadAllUnder(kExternalPrefix, files.owners));
  return files;
}

Status PrecompiledModel::AddChanges(ImportOptions& changes) const {
  UF_RETURN_IF_ERROR(AddExtents(sections_, kNamedExtentPrefix, changes.extents_by_name));
  UF_RETURN_IF_ERROR(AddExtents(sections_, kDenotedExtentPrefix, changes.extents_by_denotation));
  Owners owners;
  UF_ASSIGN_OR_RETURN(const SectionMap initializers, sections_.ReadAllUnder(kInitializerPrefix, owners));
  for (const auto& [name, bytes] : initializers) {
    if (changes.initializers.contains(name)) continue;
    UF_ASSIGN_OR_RETURN(const ValueFile value,
                        ParseValueFile(Kind::kTensor, std::as_bytes(std::span(bytes))).In("initializer \"{}\"", name));
    changes.initializers.emplace(name, value.tensors[0]);
  }
  UF_ASSIGN_OR_RETURN(const SectionMap functions, sections_.ReadAllUnder(kFunctionPrefix, owners));
  for (const auto& [path, bytes] : functions) {
    const size_t slash = path.rfind('/');
    const OperatorName name(path.substr(0, slash), path.substr(slash + 1));
    if (!changes.operators.contains(name)) changes.functions.try_emplace(name, bytes);
  }
  return Ok();
}

Result<std::shared_ptr<Device>> PrecompiledModel::ChooseDevice(const std::shared_ptr<Device>& given) const {
  Owners owners;
  UF_ASSIGN_OR_RETURN(const std::string_view target, sections_.Read(kTarget, owners));
  UF_ASSIGN_OR_RETURN(SectionMap host, sections_.ReadAllUnder(kHostPrefix, owners));
  const auto takes_the_kernels = [&](const Device& device) {
    return TargetOf(device) == target && (!device.is_host() || host[kBuild] == device.info().build_identity);
  };
  if (takes_the_kernels(*given)) return given;

  const TargetParts parts(target);
  const Choices named = NamedOptionsOf(*given);
  Choices left_open = parts.options;
  if (host.contains(kTarget)) left_open[kTarget] = host[kTarget];  // The text may name only its group.
  std::erase_if(left_open, [&](const auto& option) { return named.contains(option.first); });
  Result<std::shared_ptr<Device>> twin = OpenWith(*given, left_open);
  if (twin.ok() && takes_the_kernels(**twin)) return twin;
  if (given->is_host()) {
    left_open.erase(kTarget);  // Kernels that must be built anyway may as well be the best for this machine.
    twin = OpenWith(*given, left_open);
    if (twin.ok() && AgreeOn(named, parts, TargetParts(TargetOf(**twin)))) return twin;
  }
  if (target == TargetOf(*given)) return given;
  return Unsupported(
      "it was compiled for {}, but the device is {}; open a device like that one, or pass this file to `upflow "
      "compile` for this one",
      target, TargetOf(*given));
}

Status PrecompiledModel::AddChoices(CompileOptions& options) const {
  Owners owners;
  UF_ASSIGN_OR_RETURN(const SectionMap flags, sections_.ReadAllUnder(kFlagPrefix, owners));
  if (flags.contains(kNoOptimize)) options.may_fuse = false;
  if (!options.rules.empty()) return Ok();
  UF_ASSIGN_OR_RETURN(const SectionMap placements, sections_.ReadAllUnder(kPlacementPrefix, owners));
  std::map<std::string_view, std::shared_ptr<Device>> devices = {{"", options.device}};
  for (const auto& [name, place] : placements) {
    const std::string prefix = name.substr(name.find('/') + 1);
    if (!devices.contains(place)) {
      UF_ASSIGN_OR_RETURN(devices[place],
                          OpenPlace(options.device->runtime(), place)
                              .In("it places \"{}\" on {}, unless the load has placements", prefix, place));
    }
    options.rules.push_back({prefix, devices[place]});
  }
  return Ok();
}

Result<std::shared_ptr<KernelBundle>> PrecompiledModel::ReadKernels() const {
  Owners owners;
  UF_ASSIGN_OR_RETURN(const SectionMap kernels, sections_.ReadAllUnder(kKernelPrefix, owners));
  return std::make_shared<KernelBundle>(KernelBundle::Artifacts(kernels.begin(), kernels.end()));
}

}  // namespace upflow
