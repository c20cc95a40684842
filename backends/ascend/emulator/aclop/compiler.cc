// aclopCompile checks an operator and files it under a key, by which aclopExecuteV2 finds it.

#include <algorithm>

#include "backends/ascend/cann/aclop_compiler.h"
#include "backends/ascend/cann/aclop_executor.h"
#include "backends/ascend/emulator/aclop/descriptors.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/handles.h"
#include "backends/ascend/emulator/math/formats.h"
#include "backends/ascend/emulator/math/reduce.h"
#include "backends/ascend/emulator/monitor.h"
#include "backends/ascend/emulator/runtime/computation.h"
#include "backends/ascend/emulator/runtime/machine.h"

namespace upflow::emulator {
namespace {

struct Compiler {
  std::mutex mutex;
  std::map<aclCompileOpt, std::string> options;
  std::map<std::string, std::shared_ptr<const Computation>> compiled;
};

Compiler& TheCompiler() {
  static Compiler& compiler = *new Compiler;
  return compiler;
}

std::string Option(aclCompileOpt option) {
  const std::lock_guard lock(TheCompiler().mutex);
  return TheCompiler().options[option];
}

// Null where any text is allowed.
const char* ChoicesOf(aclCompileOpt option) {
  switch (option) {
    case ACL_PRECISION_MODE:
      return " force_fp16 allow_fp32_to_fp16 must_keep_origin_dtype ";
    case ACL_PRECISION_MODE_V2:
      return " fp16 origin ";
    case ACL_OP_COMPILER_CACHE_MODE:
      return " enable force disable ";
    case ACL_OP_JIT_COMPILE:
      return " enable disable ";
    case ACL_ALLOW_HF32:
      return " 00 01 10 11 false true ";
    default:
      return nullptr;
  }
}

Precision CurrentPrecision() {
  const std::string mode = Option(ACL_PRECISION_MODE);
  if (mode != "must_keep_origin_dtype" && Option(ACL_PRECISION_MODE_V2) != "origin") {
    return {mode != "allow_fp32_to_fp16", cann::kCubeUseFloat16, cann::kCubeUseFloat16};
  }
  // One digit for convolutions, then one for matrix products. Convolutions use HF32 unless told otherwise.
  std::string digits = Option(ACL_ALLOW_HF32);
  if (digits.size() != 2) digits = digits.empty() ? "10" : digits == "true" ? "11" : "00";
  const auto math = [](char digit) {
    return digit == '1' && TheChip().has_float32_cube ? cann::kCubeUseHf32 : cann::kCubeKeepType;
  };
  return {false, math(digits[0]), math(digits[1])};
}

struct Request {
  std::string type;
  std::vector<TensorDesc> tensors;  // Inputs, then outputs.
  size_t input_count = 0;
  Attributes attributes;

  std::string Key() const {
    std::string key = fmt::format("{} {}", type, input_count);
    for (const TensorDesc& tensor : tensors) {
      key += fmt::format("|{}{}{}", NameOf(tensor.type), Show(tensor.dims), static_cast<int>(tensor.format));
      key += fmt::format("as{}{}", static_cast<int>(tensor.storage_format), Show(tensor.storage_dims));
      for (const Cell& cell : tensor.constant.value_or(Cells()))
        key.append(reinterpret_cast<const char*>(&cell), sizeof(cell));
    }
    for (const auto& [name, value] : attributes) {
      key += fmt::format("|{}:{}{}{}{}", name, value.kind, Show(value.integers), Joined(value.reals), value.text);
    }
    return key;
  }
};

aclError AddTensors(int count, const aclTensorDesc* const* handles, Request& request) {
  if (count != 0) UF_CANN_TRY(RequirePointer(handles, "an array of descriptors"));
  for (int i = 0; i < count; ++i) {
    std::shared_ptr<TensorDesc> desc;
    UF_CANN_TRY(Require(handles[i], desc, cann::kInvalidParameter));
    request.tensors.push_back(*desc);
  }
  return cann::kSuccess;
}

aclError ReadRequest(const char* type, int input_count, const aclTensorDesc* const* inputs, int output_count,
                     const aclTensorDesc* const* outputs, const aclopAttr* attributes, Request& request) {
  UF_CANN_TRY(RequirePointer(type, "opType"));
  request.type = type;
  UF_CANN_TRY(AddTensors(input_count, inputs, request));
  request.input_count = request.tensors.size();
  UF_CANN_TRY(AddTensors(output_count, outputs, request));
  if (attributes == nullptr) return cann::kSuccess;
  std::shared_ptr<AttributeSet> set;
  UF_CANN_TRY(Require(attributes, set, cann::kInvalidParameter));
  request.attributes = set->values;
  return cann::kSuccess;
}

Value TensorValue(const TensorDesc& desc, size_t tensor_index) {
  if (desc.type == ACL_DT_UNDEFINED) return {};
  UF_EMU_REQUIRE(kAllTypes.Has(desc.type) && (desc.type != ACL_BF16 || TheChip().has_bfloat16),
                 "{} does not have type {}", TheChip().soc_name, static_cast<int>(desc.type));
  UF_EMU_REQUIRE(desc.dims.size() <= 8 && std::ranges::all_of(desc.dims, [](int64_t dim) { return dim >= 0; }),
                 "the shape is {}, but the emulator compiles static shapes of rank 8 at most", Show(desc.dims));
  UF_EMU_REQUIRE(!IsPrivate(desc.format), "NC1HWC0, FRACTAL_Z and FRACTAL_NZ are set with aclSetTensorFormat");
  if (IsPrivate(desc.storage_format)) {
    UF_EMU_REQUIRE(desc.format == (desc.storage_format == ACL_FORMAT_FRACTAL_NZ ? ACL_FORMAT_ND : ACL_FORMAT_NCHW),
                   "FRACTAL_NZ stores an ND tensor, and the other private formats an NCHW one");
    const Value stored = Value::Argument(tensor_index, desc.type, desc.storage_dims, desc.storage_format);
    return FromFormat(stored, desc.storage_format, desc.dims);
  }
  if (desc.constant) return Value::Constant(desc.type, desc.dims, *desc.constant);
  UF_EMU_REQUIRE(desc.placement == ACL_MEMTYPE_DEVICE, "the emulator takes host values only through aclSetTensorConst");
  return Value::Argument(tensor_index, desc.type, desc.dims, desc.format);
}

// The compiler puts a TransData wherever a tensor is not stored as the operator's kernel reads it.
void NoteConversions(const Request& request, const Precision& precision, Computation& computation) {
  const std::string& type = request.type;
  if (type == "Cast") ++computation.conversions.casts;
  if (type == "Identity") {
    if (request.tensors.front().storage_format != request.tensors.back().storage_format)
      ++computation.conversions.layouts;
    return;
  }
  const bool is_product = type.ends_with("MatMulV2");
  const bool is_convolution = type.starts_with("Conv2D");
  const size_t weight = type == "Conv2DTranspose" ? 2 : 1;
  const int8_t math = is_product       ? precision.matmul_math
                      : is_convolution ? precision.convolution_math
                                       : cann::kCubeKeepType;
  for (size_t index = 0; index < request.tensors.size(); ++index) {
    const TensorDesc& tensor = request.tensors[index];
    const bool is_weight = index == weight && (is_convolution || type == "MatMulV2");
    bool is_native = !IsPrivate(tensor.storage_format);
    if (is_product && tensor.dims.size() > 1) {
      is_native = tensor.storage_format == ACL_FORMAT_FRACTAL_NZ || !ChipIs(k310P | k310B);
    } else if ((is_convolution || type == "MaxPoolV3" || type == "AvgPoolV2") && tensor.dims.size() == 4) {
      is_native = tensor.storage_format == (is_weight ? ACL_FORMAT_FRACTAL_Z : ACL_FORMAT_NC1HWC0);
    }
    computation.NoteCubeOperand(tensor.type, math, !is_native, is_weight);
  }
}

Result<Computation> Compile(const IrOperator& op, const Request& request) {
  const Precision precision = CurrentPrecision();
  const auto lowered = [&](const Value& x) {
    return precision.lowers_vectors && x.type() == ACL_FLOAT ? Relabel(Cast(x, ACL_FLOAT16), ACL_FLOAT) : x;
  };
  Computation computation{.name = request.type};
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  for (const TensorDesc& desc : request.tensors) {
    const size_t tensor_index = computation.tensors.size();
    const Value value = TensorValue(desc, tensor_index);
    UF_RETURN_IF_ERROR(value.status().In("tensor {}", tensor_index));
    const Dims& stored = IsPrivate(desc.storage_format) ? desc.storage_dims : desc.dims;
    computation.tensors.push_back(desc.constant ? Layout{} : Layout::Contiguous(desc.type, stored));
    if (tensor_index < request.input_count) {
      inputs.push_back(lowered(value));
    } else {
      outputs.push_back(value);
    }
  }
  Operation operation(std::move(inputs), request.attributes, precision);
  for (size_t i = 0; i < request.input_count; ++i) operation.formats.push_back(request.tensors[i].format);
  UF_RETURN_IF_ERROR(RequireType("the input", operation[op.data_input], op.types));
  const Value first = op.rule(operation);
  UF_RETURN_IF_ERROR(operation.status);
  UF_RETURN_IF_ERROR(first.status());
  UF_RETURN_IF_ERROR(operation.CheckEverythingWasUsed());
  // That needs a sub-format, which no published caller sets.
  UF_EMU_REQUIRE(operation.Int("groups", 1) == 1 || request.tensors[1].storage_format != ACL_FORMAT_FRACTAL_Z,
                 "filters in groups cannot be FRACTAL_Z");
  std::vector<Value>& results = operation.later_outputs;
  results.insert(results.begin(), first);
  UF_EMU_REQUIRE(results.size() == outputs.size(), "there are {} outputs, but must be {}", outputs.size(),
                 results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    UF_RETURN_IF_ERROR(results[i].status());
    UF_EMU_REQUIRE(outputs[i] && outputs[i].constant().empty(), "output {} is absent or constant", i);
    UF_RETURN_IF_ERROR(RequireLike("an output", outputs[i], results[i].type(), results[i].dims()));
    const aclFormat format = request.tensors[request.input_count + i].storage_format;
    const Value stored = IsPrivate(format) ? ToFormat(lowered(results[i]), format) : lowered(results[i]);
    UF_RETURN_IF_ERROR(stored.status());
    computation.outputs.push_back({request.input_count + i, stored});
  }
  NoteConversions(request, precision, computation);
  return computation;
}

aclError ClaimStream(aclrtStream handle) {
  const Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  if (stream->is_default) return Violation(cann::kInvalidParameter, "compiled operators cannot use the default stream");
  // torch_npu forbids it, so nobody knows what CANN would do.
  if (stream->capture)
    return Invalidate(*stream->capture, cann::kStreamIsCaptured, "compiled operators cannot be captured");
  Schedule::Queue& queue = machine->schedule.QueueOf(handle);
  const bool is_busy = !queue.entries.empty() && queue.retired < stream->aclop_tasks;
  if (is_busy && stream->aclop_thread != std::this_thread::get_id()) {
    return Violation(cann::kInvalidParameter, "another thread has unsynchronised compiled operators on this stream");
  }
  stream->aclop_thread = std::this_thread::get_id();
  stream->aclop_tasks = queue.clock[handle] + 1;
  return cann::kSuccess;
}

}  // namespace

extern "C" {

aclError aclSetCompileopt(aclCompileOpt option, const char* value) {
  UF_CANN_TRY(RequirePointer(value, "value"));
  const char* choices = ChoicesOf(option);
  if (choices != nullptr && std::string_view(choices).find(fmt::format(" {} ", value)) == std::string_view::npos) {
    return Refuse(cann::kInvalidParameter, "the emulator takes one of{}for option {}, not {}", choices,
                  static_cast<int>(option), value);
  }
  const std::lock_guard lock(TheCompiler().mutex);
  TheCompiler().options[option] = value;
  return cann::kSuccess;
}

size_t aclGetCompileoptSize(aclCompileOpt option) {
  if (option == ACL_OP_JIT_COMPILE) return 256;
  const std::string value = Option(option);
  return value.empty() ? 0 : value.size() + 1;
}

// Whatever the manual says, CANN's source tells only this option, and only its default.
aclError aclGetCompileopt(aclCompileOpt option, char* buffer, size_t size) {
  UF_CANN_TRY(RequirePointer(buffer, "value"));
  if (option != ACL_OP_JIT_COMPILE) return Refuse(cann::kApiUnsupported, "the option cannot be read back");
  const std::string value = ChipIs(k310P | k310B) ? "enable" : "disable";
  if (size <= value.size()) return Refuse(cann::kInvalidParameter, "the buffer is too small");
  std::copy_n(value.c_str(), value.size() + 1, buffer);
  return cann::kSuccess;
}

aclError aclopCompile(const char* type, int input_count, const aclTensorDesc* const inputs[], int output_count,
                      const aclTensorDesc* const outputs[], const aclopAttr* attributes, aclopEngineType /*engine*/,
                      aclopCompileType flag, const char* path) {
  if (flag != ACL_COMPILE_SYS || path != nullptr)
    return Violation(cann::kInvalidParameter, "compileFlag must be 0, and opPath NULL");
  std::shared_ptr<Context> context;
  UF_CANN_TRY(Machine().CurrentContext(context));
  Request request;
  UF_CANN_TRY(ReadRequest(type, input_count, inputs, output_count, outputs, attributes, request));
  if (ChipIs(k950)) return Refuse(cann::kGraphEngineFailure, "{} has no single-operator compiler", TheChip().soc_name);
  const IrOperator* op = FindIrOperator(type);
  if (op == nullptr) return Refuse(cann::kGraphEngineFailure, "there is no operator {}", type);
  RunCompileHook(type);
  Result<Computation> computation = Compile(*op, request);
  if (!computation.ok()) return Refuse(cann::kGraphEngineFailure, "{}: {}", type, computation.status().message());
  Count(&Counters::compiles);
  const std::lock_guard lock(TheCompiler().mutex);
  TheCompiler().compiled[request.Key()] = std::make_shared<Computation>(*std::move(computation));
  return cann::kSuccess;
}

aclError aclopExecuteV2(const char* type, int input_count, aclTensorDesc* input_descs[], aclDataBuffer* inputs[],
                        int output_count, aclTensorDesc* output_descs[], aclDataBuffer* outputs[],
                        aclopAttr* attributes, aclrtStream stream) {
  Request request;
  UF_CANN_TRY(ReadRequest(type, input_count, input_descs, output_count, output_descs, attributes, request));
  std::shared_ptr<Computation> computation;
  {
    const std::lock_guard lock(TheCompiler().mutex);
    const auto found = TheCompiler().compiled.find(request.Key());
    if (found == TheCompiler().compiled.end()) {
      return Violation(cann::kOperatorNotFound,
                       "{} was never compiled with these descriptors, constants and attributes", type);
    }
    computation = std::make_shared<Computation>(*found->second);
  }
  std::vector<void*> addresses;
  for (Layout& layout : computation->tensors) {
    const size_t tensor_index = addresses.size();
    const bool is_input = tensor_index < request.input_count;
    UF_CANN_TRY(RequirePointer(is_input ? inputs : outputs, "an array of buffers"));
    std::shared_ptr<DataBuffer> buffer;
    UF_CANN_TRY(Require(is_input ? inputs[tensor_index] : outputs[tensor_index - request.input_count], buffer,
                        cann::kInvalidParameter));
    addresses.push_back(buffer->data);
    if (layout.type == ACL_DT_UNDEFINED) continue;
    const size_t needed = std::max<size_t>(1, layout.storage_count * SizeOf(layout.type));
    if (buffer->data == nullptr || buffer->size < needed) {
      return Violation(cann::kInvalidParameter, "buffer {} is NULL or holds {} bytes, but needs {}", tensor_index,
                       buffer->size, needed);
    }
    layout.storage_count = buffer->size / SizeOf(layout.type);
  }
  UF_CANN_TRY(ClaimStream(stream));
  return Launch(computation, addresses, nullptr, stream);
}

void upflow_emu_forget_operators() {
  const std::lock_guard lock(TheCompiler().mutex);
  TheCompiler().compiled.clear();
}

void upflow_emu_restart_compiler() {
  const std::lock_guard lock(TheCompiler().mutex);
  TheCompiler().compiled.clear();
  TheCompiler().options.clear();
}

const char* upflow_emu_compile_option(int32_t option) {
  thread_local std::string text;
  text = Option(static_cast<aclCompileOpt>(option));
  return text.c_str();
}

}  // extern "C"

const bool kExported = AddExports({
    UF_EMU_EXPORT(aclSetCompileopt),
    UF_EMU_EXPORT_AS(aclGetCompileoptSize, kNeverFails),
    UF_EMU_EXPORT(aclGetCompileopt),
    UF_EMU_EXPORT(aclopCompile),
    UF_EMU_EXPORT(aclopExecuteV2),
    UF_EMU_EXPORT_AS(upflow_emu_restart_compiler, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_compile_option, kNeverFails),
    UF_EMU_EXPORT_AS(upflow_emu_forget_operators, kNeverFails),
});

}  // namespace upflow::emulator
