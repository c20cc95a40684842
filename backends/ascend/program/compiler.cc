#include "backends/ascend/program/compiler.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <string_view>

#include "backends/ascend/cann/aclop_compiler.h"

namespace upflow::ascend {
namespace {

Result<aclTensorDesc*> AddDescriptor(const Cann& cann, DType dtype, const Extents& dims, aclFormat format,
                                     OperatorDescription& description) {
  UF_ASSIGN_OR_RETURN(aclTensorDesc* const descriptor,
                      cann.aclCreateTensorDesc(AclTypeOf(dtype), static_cast<int>(dims.size()), dims.data(), format));
  description.owners.push_back(cann.aclDestroyTensorDesc.Later(descriptor));
  return descriptor;
}

// CANN wants the tensor described as ONNX has it, and then told how it is stored.
Result<aclTensorDesc*> AddArray(const Cann& cann, const Array& array, OperatorDescription& description) {
  if (!array.is_blocked()) return AddDescriptor(cann, array.dtype, array.dims, array.format, description);
  const aclFormat origin = array.format == ACL_FORMAT_FRACTAL_NZ ? ACL_FORMAT_ND : ACL_FORMAT_NCHW;
  UF_ASSIGN_OR_RETURN(aclTensorDesc* const descriptor,
                      AddDescriptor(cann, array.dtype, array.dims, origin, description));
  const Extents stored = array.stored_dims();
  UF_RETURN_IF_ERROR(cann.aclSetTensorFormat(descriptor, array.format));
  UF_RETURN_IF_ERROR(cann.aclSetTensorShape(descriptor, static_cast<int>(stored.size()), stored.data()));
  return descriptor;
}

Result<aclTensorDesc*> AddInput(const Cann& cann, const CompiledInput& input, OperatorDescription& description) {
  if (const auto* array = std::get_if<Array>(&input)) return AddArray(cann, *array, description);
  const auto& constant = std::get<Tensor>(input);
  UF_ASSIGN_OR_RETURN(aclTensorDesc* const descriptor,
                      AddDescriptor(cann, constant.dtype(), constant.dims(), ACL_FORMAT_ND, description));
  UF_RETURN_IF_ERROR(cann.aclSetTensorConst(descriptor, constant.mutable_data(), constant.byte_size()));
  return descriptor;
}

Status SetAttribute(const Cann& cann, aclopAttr* attributes, const CompiledAttribute& attribute) {
  const auto& [name, value] = attribute;
  if (const auto* flag = std::get_if<bool>(&value)) return cann.aclopSetAttrBool(attributes, name, *flag);
  if (const auto* integer = std::get_if<int64_t>(&value)) return cann.aclopSetAttrInt(attributes, name, *integer);
  if (const auto* real = std::get_if<float>(&value)) return cann.aclopSetAttrFloat(attributes, name, *real);
  if (const auto* text = std::get_if<const char*>(&value)) return cann.aclopSetAttrString(attributes, name, *text);
  const auto& list = std::get<Extents>(value);
  return cann.aclopSetAttrListInt(attributes, name, static_cast<int>(list.size()), list.data());
}

bool MakeFolders(const std::string& path) {
  if (mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST) return true;
  const size_t slash = path.find_last_of('/');
  if (errno != ENOENT || slash == std::string::npos || !MakeFolders(path.substr(0, slash))) return false;
  return mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST;
}

// CANN tells only the length of an option's value, so these are spellings that no other value has the length of.
constexpr std::string_view kKeepTypes = "must_keep_origin_dtype";
constexpr std::string_view kKeepTypesV2 = "origin";
constexpr std::string_view kNoHf32 = "false";
// It lowers only what the chip has no float32 for.
constexpr std::string_view kLowerWhereNeeded = "allow_fp32_to_fp16";

bool ComputesWithFloat32(const CompiledCall& call) {
  const auto is_float32 = [](const CompiledInput& input) {
    return std::holds_alternative<Array>(input) && std::get<Array>(input).dtype == DType::kFloat32;
  };
  return std::ranges::any_of(call.inputs, is_float32) ||
         std::ranges::count(call.outputs, DType::kFloat32, &Array::dtype) > 0;
}

bool UsesMatrixUnit(std::string_view type) {
  return type.find("MatMul") != std::string_view::npos || type.find("Conv") != std::string_view::npos ||
         type.starts_with("AvgPool");
}

}  // namespace

Result<OperatorDescription> OperatorDescription::Of(const Cann& cann, const CompiledCall& call) {
  OperatorDescription description;
  for (const CompiledInput& input : call.inputs) {
    UF_ASSIGN_OR_RETURN(aclTensorDesc* const descriptor, AddInput(cann, input, description));
    if (call.has_input_list) {
      UF_RETURN_IF_ERROR(cann.aclSetTensorDescName(descriptor, fmt::format("x{}", description.inputs.size()).c_str()));
    }
    description.inputs.push_back(descriptor);
  }
  for (const Array& output : call.outputs) {
    UF_ASSIGN_OR_RETURN(description.outputs.emplace_back(), AddArray(cann, output, description));
  }
  UF_ASSIGN_OR_RETURN(description.attributes, cann.aclopDestroyAttr.Later(cann.aclopCreateAttr()));
  for (const CompiledAttribute& attribute : call.attributes) {
    UF_RETURN_IF_ERROR(SetAttribute(cann, description.attributes.get(), attribute));
  }
  return description;
}

struct Compiler::Functions {
  explicit Functions(Libraries opened) : libraries(std::move(opened)) {}

  size_t SizeOf(aclCompileOpt option) const { return aclGetCompileoptSize.raw()(option); }
  bool Holds(aclCompileOpt option, std::string_view value) const { return SizeOf(option) == value.size() + 1; }

  // The options belong to the process. Another device may have set them first, and torch_npu may at any time.
  Status CheckOptionsFor(const CompiledCall& call, Precision precision) const {
    const bool keeps_types = Holds(ACL_PRECISION_MODE, kKeepTypes) || Holds(ACL_PRECISION_MODE_V2, kKeepTypesV2);
    const bool keeps_enough = precision == Precision::kFp16
                                  ? keeps_types || Holds(ACL_PRECISION_MODE, kLowerWhereNeeded)
                                  : keeps_types && (precision == Precision::kHf32 || !UsesMatrixUnit(call.type) ||
                                                    Holds(ACL_ALLOW_HF32, kNoHf32));
    if (keeps_enough || !ComputesWithFloat32(call)) return Ok();
    return Unsupported(
        "another user of CANN in this process has set compile options that may keep less than precision={}", precision);
  }

  const Libraries libraries;
  UF_CANN_FUNCTION(aclopCompile);
  UF_CANN_FUNCTION(aclSetCompileopt);
  UF_CANN_FUNCTION(aclGetCompileoptSize);
};

Compiler::Compiler(const Context& context, Options options, std::string cache_folder)
    : context_(context), options_(options), cache_folder_(std::move(cache_folder)) {}

Compiler::~Compiler() = default;

// What somebody has set is never changed: their operators depend on it.
Status Compiler::SetVacantOptions(const Functions& functions) const {
  static std::mutex between_devices;
  const std::lock_guard lock(between_devices);
  const auto& set = functions.aclSetCompileopt;
  if (functions.SizeOf(ACL_PRECISION_MODE) == 0 && functions.SizeOf(ACL_PRECISION_MODE_V2) == 0) {
    // Left alone, CANN would compute float32 in float16, and on the small chips build a kernel for each new shape.
    const std::string mode(options_.precision == Precision::kFp16 ? kLowerWhereNeeded : kKeepTypes);
    UF_RETURN_IF_ERROR(set(ACL_OP_JIT_COMPILE, "disable"));
    UF_RETURN_IF_ERROR(set(ACL_PRECISION_MODE, mode.c_str()));
  }
  if (functions.SizeOf(ACL_ALLOW_HF32) == 0) {
    UF_RETURN_IF_ERROR(set(ACL_ALLOW_HF32, options_.precision == Precision::kExact ? "false" : "true"));
  }
  if (functions.SizeOf(ACL_OP_COMPILER_CACHE_MODE) > 0 || functions.SizeOf(ACL_OP_COMPILER_CACHE_DIR) > 0) return Ok();
  // A cache that cannot be written costs time, and nothing else.
  if (cache_folder_.empty() || !MakeFolders(cache_folder_)) return Ok();
  UF_RETURN_IF_ERROR(set(ACL_OP_COMPILER_CACHE_DIR, cache_folder_.c_str()));
  return set(ACL_OP_COMPILER_CACHE_MODE, "enable");
}

Result<const Compiler::Functions*> Compiler::Start() {
  const std::lock_guard lock(mutex_);
  if (functions_) return functions_.get();
  UF_ASSIGN_OR_RETURN(Libraries libraries, context_.cann().libraries.WithCompiler());
  auto functions = std::make_unique<Functions>(std::move(libraries));
  if (functions->aclopCompile.raw() == nullptr) return functions->libraries.Missing("aclopCompile");
  if (functions->aclGetCompileoptSize.raw() == nullptr) return functions->libraries.Missing("aclGetCompileoptSize");
  UF_RETURN_IF_ERROR(SetVacantOptions(*functions));
  functions_ = std::move(functions);
  return functions_.get();
}

Status Compiler::Compile(const CompiledCall& call) {
  std::unique_lock table_lock(mutex_);
  Entry& entry = entries_[ToString(call)];
  table_lock.unlock();
  const std::lock_guard entry_lock(entry.mutex);
  if (!entry.is_compiled) UF_RETURN_IF_ERROR(Recompile(call));
  entry.is_compiled = true;
  return Ok();
}

Status Compiler::Recompile(const CompiledCall& call) {
  const Context::Scope scope(context_);
  UF_RETURN_IF_ERROR(scope.status());
  const Result<const Functions*> started = Start();
  if (!started.ok()) return Unsupported("{} must be compiled: {}", call.type, started.status().message());
  const Functions& functions = **started;
  UF_ASSIGN_OR_RETURN(const OperatorDescription description, OperatorDescription::Of(context_.cann(), call));
  std::unique_lock turn(serial_mutex_, std::defer_lock);
  if (!options_.parallel_compile) turn.lock();
  UF_RETURN_IF_ERROR(functions.CheckOptionsFor(call, options_.precision).In("{}", call));
  const aclError code =
      functions.aclopCompile.raw()(call.type, static_cast<int>(description.inputs.size()), description.inputs.data(),
                                   static_cast<int>(description.outputs.size()), description.outputs.data(),
                                   description.attributes.get(), ACL_ENGINE_SYS, ACL_COMPILE_SYS, nullptr);
  UF_RETURN_IF_ERROR(functions.libraries.CheckOffer("aclopCompile", code).In("{}", call));
  // They may have changed meanwhile.
  return functions.CheckOptionsFor(call, options_.precision).In("{}", call);
}

Status CompiledLauncher::Prepare() {
  owners_.clear();
  buffers_.clear();
  for (size_t i = 0; i < call_.inputs.size() + call_.outputs.size(); ++i) {
    const Tensor* constant = i < call_.inputs.size() ? std::get_if<Tensor>(&call_.inputs[i]) : nullptr;
    UF_ASSIGN_OR_RETURN(aclDataBuffer* const buffer,
                        constant != nullptr ? cann_.aclCreateDataBuffer(constant->mutable_data(), constant->byte_size())
                                            : cann_.aclCreateDataBuffer(nullptr, 0));
    owners_.push_back(cann_.aclDestroyDataBuffer.Later(buffer));
    buffers_.push_back(buffer);
  }
  UF_ASSIGN_OR_RETURN(description_, OperatorDescription::Of(cann_, call_));
  return Ok();
}

aclError CompiledLauncher::Execute(Stream& stream) {
  const int input_count = static_cast<int>(call_.inputs.size());
  return cann_.aclopExecuteV2.raw()(call_.type, input_count, description_->inputs.data(), buffers_.data(),
                                    static_cast<int>(call_.outputs.size()), description_->outputs.data(),
                                    buffers_.data() + input_count, description_->attributes.get(), stream.handle());
}

Status CompiledLauncher::Run(Addresses addresses, Stream& stream) {
  if (cann_.aclopExecuteV2.raw() == nullptr) return cann_.libraries.Missing("aclopExecuteV2");
  if (!description_) UF_RETURN_IF_ERROR(Prepare());
  const size_t input_count = call_.inputs.size();
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Array* array = i < input_count ? std::get_if<Array>(&call_.inputs[i]) : &call_.outputs[i - input_count];
    if (array == nullptr) continue;
    const int64_t count = array->is_blocked() ? CountOf(array->stored_dims()) : array->count();
    UF_RETURN_IF_ERROR(cann_.aclUpdateDataBuffer(buffers_[i], addresses[array->storage], count * SizeOf(array->dtype)));
  }
  stream.NoteCall();
  aclError code = Execute(stream);
  if (code == cann::kOperatorNotFound) {
    cann_.libraries.Forgive(cann_.libraries.Check("aclopExecuteV2", code));
    UF_RETURN_IF_ERROR(compiler_.Recompile(call_));
    code = Execute(stream);
  }
  return cann_.libraries.CheckOffer("aclopExecuteV2", code);
}

}  // namespace upflow::ascend
