#include "backends/ascend/program/compiler.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstring>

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

Result<aclTensorDesc*> AddInput(const Cann& cann, const CompiledInput& input, OperatorDescription& description) {
  if (const auto* array = std::get_if<Array>(&input)) {
    return AddDescriptor(cann, array->dtype, array->dims, array->format, description);
  }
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
    UF_ASSIGN_OR_RETURN(description.outputs.emplace_back(),
                        AddDescriptor(cann, output.dtype, output.dims, output.format, description));
  }
  UF_ASSIGN_OR_RETURN(description.attributes, cann.aclopDestroyAttr.Later(cann.aclopCreateAttr()));
  for (const CompiledAttribute& attribute : call.attributes) {
    UF_RETURN_IF_ERROR(SetAttribute(cann, description.attributes.get(), attribute));
  }
  return description;
}

struct Compiler::Functions {
  explicit Functions(Libraries opened) : libraries(std::move(opened)) {}

  // Options belong to the process, and compiled operators are looked up without them. So they can never change.
  Status Settle(aclCompileOpt option, const char* wanted, Precision precision) const {
    const size_t size = aclGetCompileoptSize.raw() != nullptr ? aclGetCompileoptSize.raw()(option) : 0;
    std::string current(size, '\0');
    if (size > 0) UF_RETURN_IF_ERROR(aclGetCompileopt(option, current.data(), size));
    current.resize(std::strlen(current.c_str()));
    if (current.empty()) return aclSetCompileopt(option, wanted);
    if (current == wanted) return Ok();
    return InvalidArgument(
        "CANN compiles with one precision for the whole process: its option {} is already \"{}\", but precision={} "
        "needs \"{}\". Use the same precision everywhere, or another process",
        static_cast<int>(option), current, precision, wanted);
  }

  const Libraries libraries;
  UF_CANN_FUNCTION(aclopCompile);
  UF_CANN_FUNCTION(aclSetCompileopt);
  UF_CANN_FUNCTION(aclGetCompileopt);
  UF_CANN_FUNCTION(aclGetCompileoptSize);
};

Compiler::Compiler(const Context& context, Options options, std::string cache_folder)
    : context_(context), options_(options), cache_folder_(std::move(cache_folder)) {}

Compiler::~Compiler() = default;

Result<const Compiler::Functions*> Compiler::Start() {
  const std::lock_guard lock(mutex_);
  if (functions_) return functions_.get();
  UF_ASSIGN_OR_RETURN(Libraries libraries, context_.cann().libraries.WithCompiler());
  auto functions = std::make_unique<Functions>(std::move(libraries));
  // Left alone, CANN would compute float32 in float16.
  const Precision precision = options_.precision;
  UF_RETURN_IF_ERROR(functions->Settle(
      ACL_PRECISION_MODE, precision == Precision::kFp16 ? "allow_fp32_to_fp16" : "must_keep_origin_dtype", precision));
  UF_RETURN_IF_ERROR(functions->Settle(ACL_ALLOW_HF32, precision == Precision::kExact ? "00" : "11", precision));
  // A cache that cannot be written costs time, and nothing else.
  const bool has_cache = !cache_folder_.empty() && MakeFolders(cache_folder_);
  if (has_cache) UF_RETURN_IF_ERROR(functions->aclSetCompileopt(ACL_OP_COMPILER_CACHE_DIR, cache_folder_.c_str()));
  UF_RETURN_IF_ERROR(functions->aclSetCompileopt(ACL_OP_COMPILER_CACHE_MODE, has_cache ? "enable" : "disable"));
  functions_ = std::move(functions);
  return functions_.get();
}

Status Compiler::Compile(const Program& program) {
  for (const auto& call : program.calls) {
    if (const auto* compiled = std::get_if<CompiledCall>(&call)) UF_RETURN_IF_ERROR(CompileOnce(*compiled));
  }
  return Ok();
}

Status Compiler::CompileOnce(const CompiledCall& call) {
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
  UF_ASSIGN_OR_RETURN(const Functions* functions, Start());
  UF_ASSIGN_OR_RETURN(const OperatorDescription description, OperatorDescription::Of(context_.cann(), call));
  std::unique_lock turn(serial_mutex_, std::defer_lock);
  if (!options_.parallel_compile) turn.lock();
  const Status status =
      functions->aclopCompile(call.type, static_cast<int>(description.inputs.size()), description.inputs.data(),
                              static_cast<int>(description.outputs.size()), description.outputs.data(),
                              description.attributes.get(), ACL_ENGINE_SYS, ACL_COMPILE_SYS, nullptr);
  return status.ok() ? status : BuildFailure("{}: {}", call, status.message());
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

Status CompiledLauncher::Execute(Stream& stream) {
  const int input_count = static_cast<int>(call_.inputs.size());
  return cann_.aclopExecuteV2(call_.type, input_count, description_->inputs.data(), buffers_.data(),
                              static_cast<int>(call_.outputs.size()), description_->outputs.data(),
                              buffers_.data() + input_count, description_->attributes.get(), stream.handle());
}

Status CompiledLauncher::Run(Addresses addresses, Stream& stream) {
  if (!description_) UF_RETURN_IF_ERROR(Prepare());
  const size_t input_count = call_.inputs.size();
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Array* array = i < input_count ? std::get_if<Array>(&call_.inputs[i]) : &call_.outputs[i - input_count];
    if (array == nullptr) continue;
    UF_RETURN_IF_ERROR(
        cann_.aclUpdateDataBuffer(buffers_[i], addresses[array->storage], array->count() * SizeOf(array->dtype)));
  }
  Status status = Execute(stream);
  if (status.code() != ErrorCode::kNotFound) return status;
  UF_RETURN_IF_ERROR(compiler_.Recompile(call_));
  return Execute(stream);
}

}  // namespace upflow::ascend
