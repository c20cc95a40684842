// The Ascend backend's device and its entry point.

#include <charconv>

#include "backends/ascend/claims.h"
#include "backends/ascend/layouts.h"
#include "backends/ascend/lowering.h"
#include "backends/ascend/operators/fusion.h"
#include "backends/ascend/router.h"
#include "backends/ascend/runtime/stream.h"
#include "backends/kit/backend.h"

namespace upflow::ascend {
namespace {

constexpr ufb_device_kind kCard = {.struct_size = sizeof(ufb_device_kind),
                                   .name = "ascend",
                                   .description = "A Huawei Ascend NPU, through CANN; ascend:INDEX picks one",
                                   .auto_priority = 10};
constexpr ufb_device_kind kEmulator = {
    .struct_size = sizeof(ufb_device_kind),
    .name = "ascend-emu",
    .description = "The Ascend backend on a strict, slow emulation of CANN; ascend-emu:CHIP picks the chip"};
constexpr const ufb_device_kind* kKinds[] = {&kCard, &kEmulator};

// The runtime keeps their originals, and gives them to Pack().
kit::KernelSpec WithoutPackedConstants(kit::KernelSpec spec) {
  for (size_t value = 0; value < spec.uses.size(); ++value) {
    if ((spec.uses[value] & UFB_USE_PACKED) != 0) spec.graph.values[value].constant.reset();
  }
  return spec;
}

class Device final : public kit::Device {
 public:
  Device(std::unique_ptr<Context> context, Target target, kit::DeviceInfo info, std::string cache_folder)
      : context_(std::move(context)),
        target_(std::move(target)),
        info_(std::move(info)),
        router_(*context_, target_, std::move(cache_folder)) {}

  kit::DeviceInfo Describe() const override { return info_; }

  Status ClaimNodes(kit::Partition& partition) override { return ascend::ClaimNodes(partition, router_); }

  // CANN keeps the binaries, in a cache of its own inside ours. The artifact only says which operators they are.
  Result<std::string> Build(const kit::KernelSpec& spec) override {
    std::optional<std::vector<KernelOperand>> operands = IsStatic(spec) ? SampleOperands(spec) : std::nullopt;
    if (!operands) return std::string();
    const Result<Program> program = router_.Find(spec, *operands);
    // The run meets the refusal again, and the runtime then finds the nodes another place.
    if (program.status().code() == ErrorCode::kUnsupported) return std::string();
    UF_RETURN_IF_ERROR(program.status());
    std::string operators;
    for (const AnyCall& call : program->calls) {
      if (const auto* compiled = std::get_if<CompiledCall>(&call)) operators += ToString(*compiled) + '\n';
    }
    return operators;
  }

  // A new process has to register each operator again, which CANN then serves from its cache.
  Result<std::unique_ptr<kit::Kernel>> Load(kit::KernelSpec spec, std::string_view artifact) override {
    if (!artifact.empty()) UF_RETURN_IF_ERROR(Build(spec).status());
    return std::make_unique<Kernel>(*this, std::move(spec));
  }

  void ReadActivity(ufb_activity& activity) const override { activity = context_->meter().Read(); }

  Result<void*> Allocate(size_t size) override { return allocations_.Allocate(size); }
  void Deallocate(void* data) override { allocations_.Deallocate(data); }

  Result<std::unique_ptr<kit::Stream>> CreateStream() override {
    return Stream::Create(*context_, allocations_, capture_quota_);
  }

  Result<std::unique_ptr<kit::Event>> CreateEvent() override { return ascend::CreateEvent(*context_); }

 private:
  class Kernel final : public kit::Kernel {
   public:
    Kernel(Device& device, kit::KernelSpec spec) : device_(device), spec_(WithoutPackedConstants(std::move(spec))) {}

    Result<std::unique_ptr<kit::Instance>> Resize(kit::Tensors tensors) const override {
      return device_.router_.Instantiate(spec_, tensors, drawn_);
    }

    Status Pack(ValueId value, const Tensor& constant, const kit::Reserve& reserve) const override {
      for (const Fusion& fusion : Fusions()) {
        if (fusion.pack == nullptr || !spec_.recipe.ends_with(fusion.name)) continue;
        return fusion.pack(spec_.graph, device_.target_.chip, value, constant, reserve);
      }
      return PackFilters(spec_.graph.nodes.front(), constant, reserve);
    }

   private:
    Device& device_;
    const kit::KernelSpec spec_;
    mutable std::atomic<int64_t> drawn_ = 0;
  };

  const std::unique_ptr<Context> context_;
  const Target target_;
  const kit::DeviceInfo info_;
  Allocations allocations_{*context_};
  CaptureQuota capture_quota_{target_.Captures() ? kMaxCapturedModels : 0};
  Router router_;
};

Result<int32_t> ParseIndex(std::string_view selector) {
  int32_t index = 0;
  const auto [end, error] = std::from_chars(selector.begin(), selector.end(), index);
  if (selector.empty() || (error == std::errc() && end == selector.end() && index >= 0)) return index;
  return InvalidArgument("\"{}\" is not the index of an Ascend device; write ascend:0, ascend:1 and so on", selector);
}

// The call is deprecated, so a release may lack it.
Result<std::string> AclVersion(const Cann& cann) {
  if (cann.aclrtGetVersion.raw() == nullptr) return "unknown";
  int32_t major = 0;
  int32_t minor = 0;
  int32_t patch = 0;
  UF_RETURN_IF_ERROR(cann.aclrtGetVersion(&major, &minor, &patch));
  return fmt::format("{}.{}.{}", major, minor, patch);
}

Result<std::unique_ptr<kit::Device>> Open(kit::Host host, const ufb_device_request& request) {
  const bool is_emulator = std::string_view(request.kind) == kEmulator.name;
  UF_ASSIGN_OR_RETURN(const int32_t index, ParseIndex(is_emulator ? "" : request.selector));
  UF_ASSIGN_OR_RETURN(const std::string folder,
                      is_emulator ? FindEmulatedCann(request.backend_folder, request.selector) : FindInstalledCann());
  UF_ASSIGN_OR_RETURN(Libraries libraries, Libraries::Open(host, folder));
  UF_ASSIGN_OR_RETURN(std::unique_ptr<Context> context, Context::Open(std::move(libraries), index, *request.budget));

  // Not before: `auto` offers the options of `cpu` to a card that is not there.
  Target target;
  UF_ASSIGN_OR_RETURN(target.options, Options::Parse(request));
  UF_ASSIGN_OR_RETURN(const char* chip_name, context->Inside([&] { return context->cann().aclrtGetSocName(); }));
  UF_ASSIGN_OR_RETURN(target.chip, Chip::Named(chip_name));
  UF_RETURN_IF_ERROR(target.Validate());
  UF_ASSIGN_OR_RETURN(const std::string version, AclVersion(context->cann()));
  // Either package may be added later, and a cached plan would not use it.
  const bool has_kernels = context->cann().libraries.Find("aclnnMatmul") != nullptr;
  const bool has_compiler = context->cann().libraries.RequireCompiler().ok();
  kit::DeviceInfo info = {
      .description = fmt::format("{} {}, ACL {} in {}", target.chip.name, index, version, folder),
      .build_identity = fmt::format("{} {} {} {} {} {} {}", target.chip.name, version, folder, target.options.path,
                                    target.options.precision, has_kernels, has_compiler),
      .target =
          fmt::format("{}, path={}, precision={}", target.chip.name, target.options.path, target.options.precision),
      .flags = target.options.precision == Precision::kFp16 ? uint32_t{UFB_DEVICE_COMPUTES_IN_FLOAT16} : 0,
      .alignment = kAlignment,
      .tail_padding = kTailPadding};
  const std::string_view cache = request.cache_folder;
  std::string cann_cache = cache.empty() ? "" : fmt::format("{}/cann-{}", cache, target.options.precision);
  return std::make_unique<Device>(std::move(context), std::move(target), std::move(info), std::move(cann_cache));
}

}  // namespace
}  // namespace upflow::ascend

const ufb_backend* uf_backend_query(uint32_t runtime_abi_major) {
  return upflow::kit::ExportBackend(runtime_abi_major, upflow::ascend::kKinds, upflow::ascend::Open);
}
