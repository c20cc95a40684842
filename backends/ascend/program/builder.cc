#include "backends/ascend/program/builder.h"

#include <algorithm>
#include <string_view>

#include "backends/ascend/runtime/context.h"

namespace upflow::ascend {
namespace {

constexpr int64_t kMaxRank = 8;

// For each alternative of AclnnArgument, the parameter that it fits.
constexpr std::string_view kParameterLetters = "TTLASirsFi";

bool Fits(const AclnnArgument& argument, char parameter) {
  const auto* array = std::get_if<Array>(&argument);
  const bool is_null = array != nullptr && !*array;
  return kParameterLetters[argument.index()] == parameter || (is_null && parameter != 'i' && parameter != 'r');
}

}  // namespace

bool Builder::Has(const AclnnFunction& function) const {
  return std::ranges::count(refused_, function.name) == 0 && libraries_.Find(function.name) != nullptr;
}

Array Builder::NewStorage(Storage::Kind kind, size_t place, DType dtype, Extents dims) {
  if (AclTypeOf(dtype) == ACL_DT_UNDEFINED || (dtype == DType::kBfloat16 && !chip().has_bfloat16)) {
    Fail(Unsupported("the {} has no {}", chip().name, dtype));
  }
  const Result<size_t> size = ByteSize(dtype, dims);
  if (!size.ok()) {
    Fail(size.status());
    dims.assign(dims.size(), 1);
  }
  program_.storages.push_back({.kind = kind, .place = place, .size = size.ok() ? *size : 0});
  Extents strides = RowMajorStrides(dims);
  return {.builder = this,
          .storage = static_cast<StorageId>(program_.storages.size() - 1),
          .dtype = dtype,
          .dims = std::move(dims),
          .strides = std::move(strides)};
}

Array Builder::Value(ValueId value, DType dtype, Extents dims) {
  return NewStorage(Storage::Kind::kValue, value, dtype, std::move(dims));
}

Array Builder::Part(ValueId value, size_t offset, DType dtype, Extents dims) {
  Array part = Value(value, dtype, std::move(dims));
  program_.storages[part.storage].offset = offset;
  return part;
}

Array Builder::Temporary(DType dtype, Extents dims) {
  return NewStorage(Storage::Kind::kTemporary, 0, dtype, std::move(dims));
}

Array Builder::InFormat(Array whole, aclFormat format) {
  whole.format = format;
  const Result<size_t> size = ByteSize(whole.dtype, whole.stored_dims());
  Fail(size.status());
  if (size.ok()) program_.storages[whole.storage].size = *size;
  return whole;
}

Array Builder::Constant(const Tensor& tensor) {
  std::string& constants = program_.constants;
  const size_t place = constants.size();
  constants.append(tensor.data<char>(), tensor.byte_size());
  constants.resize(place + PaddedSize(tensor.byte_size()));
  return NewStorage(Storage::Kind::kConstant, place, tensor.dtype(), tensor.dims());
}

Array Builder::Constant(DType dtype, Number value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return Constant(Tensor::FromInts(dtype, {}, {integer, 1}));
  return Constant(Tensor::FromDoubles(dtype, {}, {&std::get<double>(value), 1}));
}

Array Builder::Indices(std::span<const int64_t> values) {
  return Constant(Tensor(DType::kInt64, {std::ssize(values)}, values.data()));
}

void Builder::Call(const AclnnFunction& function, std::vector<AclnnArgument> arguments, CallTraits traits) {
  const std::string_view parameters = function.parameters;
  if (!std::equal(arguments.begin(), arguments.end(), parameters.begin(), parameters.end(), Fits)) {
    Fail(Internal("the arguments of {} do not match its parameters, {}", function.name, parameters));
    return;
  }
  bool writes = false;
  for (const AclnnArgument& argument : arguments) {
    const auto* out = std::get_if<Out>(&argument);
    const Array* array = out != nullptr ? &out->array : std::get_if<Array>(&argument);
    writes |= out != nullptr && out->array.count() > 0;
    if (array != nullptr && array->rank() > kMaxRank) {
      Fail(Unsupported("{} takes at most {} axes, not {}", function.name, kMaxRank, FormatExtents(array->dims)));
    }
  }
  if (!Has(function)) Fail(libraries_.Missing(function.name));
  if (writes)
    program_.calls.emplace_back(AclnnCall{.function = function, .arguments = std::move(arguments), .traits = traits});
}

void Builder::Call(CompiledCall call) {
  if (!chip().has_compiler) Fail(Unsupported("{} must be compiled, which the {} rules out", call.type, chip().name));
  Fail(libraries_.RequireCompiler().In("{} must be compiled", call.type));
  for (const CompiledInput& input : call.inputs) {
    const auto* array = std::get_if<Array>(&input);
    if (array == nullptr) continue;
    if (!array->is_dense()) Fail(Internal("{} was given a view", call.type));
    if (array->rank() > kMaxRank) Fail(Unsupported("{} takes at most {} axes", call.type, kMaxRank));
  }
  if (call.outputs.front().count() > 0) program_.calls.emplace_back(std::move(call));
}

bool Builder::Redirect(const Array& result, const Array& destination) {
  Storage& from = program_.storages[result.storage];
  const Storage& to = program_.storages[destination.storage];
  if (from.kind != Storage::Kind::kTemporary || !result.is_dense() || from.size != to.size) return false;
  from = to;
  return true;
}

Builder::Report Builder::Expect(BoundsCheck check) {
  const size_t number = program_.checks.size();
  program_.checks.push_back({.bounds = check, .begin = program_.calls.size()});
  return {.lowest = NewStorage(Storage::Kind::kLowest, number, DType::kInt64, {1}),
          .highest = NewStorage(Storage::Kind::kHighest, number, DType::kInt64, {1})};
}

void Builder::EndReport(const Array& integers) {
  Program::Check& check = program_.checks.back();
  check.end = program_.calls.size();
  const bool is_input = program_.storages[integers.storage].kind == Storage::Kind::kValue;
  const bool is_index_type = integers.dtype == DType::kInt32 || integers.dtype == DType::kInt64;
  if (is_input && is_index_type && integers.is_contiguous()) check.input = integers;
}

void Builder::Fail(const Status& status) {
  if (status_.ok()) status_ = status;
}

Result<Program> Builder::Finish() && {
  UF_RETURN_IF_ERROR(status_);
  for (Storage& storage : program_.storages) {
    if (storage.kind != Storage::Kind::kTemporary) continue;
    storage.place = program_.workspace_size;
    if (__builtin_add_overflow(storage.place, PaddedSize(storage.size), &program_.workspace_size)) {
      return OutOfMemory("the kernel's temporaries exceed the address space");
    }
  }
  return std::move(program_);
}

}  // namespace upflow::ascend
