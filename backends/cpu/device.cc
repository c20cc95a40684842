// The CPU backend: its options, its device, and its one export.

#include <charconv>

#include "backends/cpu/code_space.h"
#include "backends/cpu/compiler/build_id.h"
#include "backends/cpu/compiler_pool.h"
#include "backends/cpu/family.h"

namespace upflow::cpu {
namespace {

struct Options {
  std::string target;
  Precision precision = Precision::kFloat32;
  std::string compiler;
  double compile_timeout = 60;
  bool compile_only = false;
};

Result<double> ParseTimeout(std::string_view text) {
  constexpr double kLongest = 1e6;
  double seconds = 0;
  const bool is_number = std::from_chars(text.begin(), text.end(), seconds).ptr == text.end();
  if (is_number && seconds > 0 && seconds <= kLongest) return seconds;
  return InvalidArgument("compile_timeout is \"{}\", but must be seconds above 0 and up to {}", text, kLongest);
}

Result<Precision> ParsePrecision(std::string_view text) {
  if (text == "fp32") return Precision::kFloat32;
  if (text == "bf16") return Precision::kBfloat16;
  return InvalidArgument("precision is \"{}\", but on the device cpu it must be fp32 or bf16", text);
}

Result<bool> ParseCompileOnly(std::string_view text) {
  if (text == "on" || text == "off") return text == "on";
  return InvalidArgument("compile_only is \"{}\", but must be on or off", text);
}

Result<Options> ParseOptions(const ufb_device_request& request) {
  Options options{.compiler = fmt::format("{}/upflow-cpu-compiler", request.backend_folder)};
  for (const ufb_option& option : std::span(request.options, request.option_count)) {
    const std::string_view key = option.key;
    if (key == "target") {
      options.target = option.value;
    } else if (key == "precision") {
      UF_ASSIGN_OR_RETURN(options.precision, ParsePrecision(option.value));
    } else if (key == "compiler") {
      options.compiler = option.value;
    } else if (key == "compile_timeout") {
      UF_ASSIGN_OR_RETURN(options.compile_timeout, ParseTimeout(option.value));
    } else if (key == "compile_only") {
      UF_ASSIGN_OR_RETURN(options.compile_only, ParseCompileOnly(option.value));
    } else {
      return InvalidArgument(
          "the device cpu has no option \"{}\"; it has target, precision, compiler, compile_timeout and compile_only",
          key);
    }
  }
  return options;
}

// Notes what a kernel asks for, and answers from the code that is at hand, if any.
class DeviceCodegen final : public Codegen {
 public:
  DeviceCodegen(kit::Host host, const Target& target, Precision precision, std::span<const EntryPoint> code)
      : Codegen(host, target, precision), code_(code) {}
  const std::vector<CompileRequest>& requests() const { return requests_; }

 private:
  EntryPoint Provide(CompileRequest request) override {
    requests_.push_back(std::move(request));
    return requests_.size() <= code_.size() ? code_[requests_.size() - 1] : nullptr;
  }

  std::span<const EntryPoint> code_;
  std::vector<CompileRequest> requests_;
};

// Keeps a kernel's code mapped.
class LoadedKernel final : public kit::Kernel {
 public:
  LoadedKernel(std::vector<CodeSpace::Code> code, std::unique_ptr<kit::Kernel> kernel)
      : code_(std::move(code)), kernel_(std::move(kernel)) {}

  InstanceResult Resize(kit::Tensors tensors) const override { return kernel_->Resize(tensors); }
  Status Pack(ValueId value, const Tensor& constant, const kit::Reserve& reserve) const override {
    return kernel_->Pack(value, constant, reserve);
  }

 private:
  const std::vector<CodeSpace::Code> code_;
  const std::unique_ptr<kit::Kernel> kernel_;
};

// Stands for a kernel whose code this machine may be unable to run. A precompiled model holds no packed weights.
class CompiledOnlyKernel final : public kit::Kernel {
 public:
  InstanceResult Resize(kit::Tensors /*tensors*/) const override {
    return InvalidArgument("the device was opened with compile_only=on, so it runs nothing");
  }
  Status Pack(ValueId /*value*/, const Tensor& /*constant*/, const kit::Reserve& reserve) const override {
    return reserve(1).status();
  }
};

// An artifact is the code for each of a kernel's requests, and then the compiler's build id. That id is no part of the
// device's identity, so that cached and precompiled kernels still load where there is no compiler.
class Device final : public kit::Device {
 public:
  Device(kit::Host host, const Target& target, const Options& options)
      : host_(host),
        target_(target),
        precision_(target.has_bf16_dot ? options.precision : Precision::kFloat32),
        compile_only_(options.compile_only),
        compiler_path_(options.compiler),
        compiler_id_(BuildIdOf(options.compiler)),
        compilers_(options.compiler, options.compile_timeout) {}

  kit::DeviceInfo Describe() const override {
    const std::string_view precision = precision_ == Precision::kBfloat16 ? " precision=bf16" : "";
    return {.description =
                fmt::format("generated {}{} kernels on {} threads", target_.name, precision, host_.thread_count()),
            .build_identity = fmt::format("cpu {}{} backend {}", target_.name, precision, OwnBuildId()),
            .target = fmt::format("target={}{}", PrecompiledName(target_), precision),
            .flags = UFB_DEVICE_IS_HOST | UFB_DEVICE_SURVIVES_FORK};
  }

  Status ClaimNodes(kit::Partition& partition) override {
    Planner::ClaimNodes(partition, target_);
    return Ok();
  }

  Result<std::string> Build(const kit::KernelSpec& spec) override {
    UF_ASSIGN_OR_RETURN(const Family* family, FamilyOf(spec));
    DeviceCodegen codegen(host_, target_, precision_, {});
    UF_RETURN_IF_ERROR(family->make(spec, codegen).status());
    UF_ASSIGN_OR_RETURN(std::vector<std::string> pieces, compilers_->Compile(codegen.requests()));
    // The compiler may have been upgraded since the device was opened, and its code must not pass for the old one's.
    const std::string installed = BuildIdOf(compiler_path_);
    pieces.push_back(installed.empty() ? compiler_id_ : installed);
    return Serialize(pieces);
  }

  KernelResult Load(kit::KernelSpec spec, std::string_view artifact) override {
    UF_ASSIGN_OR_RETURN(const Family* family, FamilyOf(spec));
    std::vector<std::string> pieces;
    if (!artifact.empty()) {  // A prebuilt kernel has none.
      UF_ASSIGN_OR_RETURN(pieces, Decode<std::vector<std::string>>(artifact));
      if (pieces.empty() ||
          (!compiler_id_.empty() && pieces.back() != compiler_id_ && pieces.back() != BuildIdOf(compiler_path_))) {
        return NotFound("another compiler built it");
      }
      pieces.pop_back();
    }
    if (compile_only_) return std::make_unique<CompiledOnlyKernel>();
    std::vector<CodeSpace::Code> mappings;
    std::vector<EntryPoint> code;
    for (const std::string& piece : pieces) {
      UF_ASSIGN_OR_RETURN(mappings.emplace_back(), code_space_.Map(piece));
      code.push_back(reinterpret_cast<EntryPoint>(const_cast<char*>(mappings.back().get())));
    }
    DeviceCodegen codegen(host_, target_, precision_, code);
    UF_ASSIGN_OR_RETURN(std::unique_ptr<kit::Kernel> kernel, family->make(spec, codegen));
    if (codegen.requests().size() != code.size()) {
      return Internal("the kernel needs {} pieces of code, but was built with {}", codegen.requests().size(),
                      code.size());
    }
    return std::make_unique<LoadedKernel>(std::move(mappings), std::move(kernel));
  }

 private:
  kit::Host host_;
  Target target_;
  Precision precision_;
  bool compile_only_;
  std::string compiler_path_;
  std::string compiler_id_;
  ForkSafeCompilerPool compilers_;
  CodeSpace code_space_;
};

// A device that only compiles need not be able to run its target.
Result<Target> TargetFor(const Options& options) {
  if (!options.compile_only || options.target.empty() || options.target == "auto") return ChooseTarget(options.target);
  UF_ASSIGN_OR_RETURN(const Target best, ChooseTarget("auto"));
  UF_ASSIGN_OR_RETURN(const Target target, TargetNamed(options.target));
  if ((target.isa == Isa::kNeon) == (best.isa == Isa::kNeon)) return target;
  return Unsupported("target is {}, but kernels serve only the build of Upflow that made them, and this one is for {}",
                     target.name, best.isa == Isa::kNeon ? "AArch64" : "x86-64");
}

Result<std::unique_ptr<kit::Device>> Open(kit::Host host, const ufb_device_request& request) {
  if (const std::string_view selector = request.selector; !selector.empty() && selector != "0") {
    return NotFound("there is no device cpu:{}; all processors together are the device cpu", selector);
  }
  UF_ASSIGN_OR_RETURN(const Options options, ParseOptions(request));
  UF_ASSIGN_OR_RETURN(const Target target, TargetFor(options));
  return std::make_unique<Device>(host, target, options);
}

constexpr ufb_device_kind kCpu = {.struct_size = sizeof(ufb_device_kind),
                                  .name = "cpu",
                                  .description = "This machine's processors, with kernels generated for them",
                                  .auto_priority = 1,
                                  .fallback_rank = 2};
constexpr const ufb_device_kind* kKinds[] = {&kCpu};

}  // namespace
}  // namespace upflow::cpu

const ufb_backend* uf_backend_query(uint32_t runtime_abi_major) {
  return upflow::kit::ExportBackend(runtime_abi_major, upflow::cpu::kKinds, upflow::cpu::Open);
}
