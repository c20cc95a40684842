#include "backends/ascend/emulator/aclnn/plan.h"

#include <algorithm>

#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/handles.h"
#include "backends/ascend/emulator/math/formats.h"
#include "backends/ascend/emulator/math/movement.h"
#include "backends/ascend/emulator/runtime/machine.h"

namespace upflow::emulator {
namespace {

constexpr size_t kMaxRank = 8;

// Any size would do. This one grows with the tensors, and is zero for the simplest kernels, as on the device.
uint64_t WorkspaceSize(const Computation& computation) {
  bool is_needed = false;
  uint64_t largest = 0;
  for (const Computation::Output& output : computation.outputs) is_needed |= output.value.Has(Value::kNeedsWorkspace);
  for (const Layout& tensor : computation.tensors) {
    is_needed |= !tensor.IsContiguous();
    largest = std::max<uint64_t>(largest, CountOf(tensor.dims) * SizeOf(tensor.type));
  }
  return is_needed ? 512 + std::min<uint64_t>(largest, 1 << 16) / 512 * 512 : 0;
}

aclnnStatus CodeOf(const Status& status) {
  if (status.code() == ErrorCode::kNotFound) return cann::kNnNullArgument;
  return status.code() == ErrorCode::kUnsupported ? cann::kNnRuntimeError : cann::kNnInvalidArgument;
}

Status CheckMemory(const Layout& layout, int use) {
  for (size_t axis = 0; axis < layout.dims.size(); ++axis) {
    UF_EMU_REQUIRE(layout.dims[axis] >= 0 && layout.strides[axis] >= 0,
                   "a dimension of {} or a stride of {} is negative", Show(layout.dims), Show(layout.strides));
  }
  if (CountOf(layout.dims) == 0) return Ok();
  UF_EMU_REQUIRE(layout.offset >= 0 && layout.offset + layout.Span() <= layout.storage_count,
                 "the view spans {} elements from offset {}, but its storage holds {}", layout.Span(), layout.offset,
                 layout.storage_count);
  UF_EMU_REQUIRE((use & kWritten) == 0 || layout.Span() >= CountOf(layout.dims), "the output overlaps itself");
  return Ok();
}

// The only view of FRACTAL_NZ that a product understands.
bool IsTransposedFractal(const Tensor& tensor) {
  const Layout& layout = tensor.layout;
  return tensor.format == ACL_FORMAT_FRACTAL_NZ && layout.dims.size() == 2 && !layout.IsContiguous() &&
         layout.strides == Dims{1, layout.dims[0]};
}

}  // namespace

Status Output::Is(const Value& result) const {
  UF_RETURN_IF_ERROR(result.status());
  UF_RETURN_IF_ERROR(RequireLike("an output", *this, result.type(), result.dims()));
  return Takes(result);
}

Status Output::Takes(const Value& result) const {
  UF_RETURN_IF_ERROR(result.status());
  if (!*this) return Ok();
  UF_EMU_REQUIRE(dims() == result.dims() && ClassOf(type()) >= ClassOf(result.type()),
                 "the output is {}, which cannot hold the result {}", static_cast<const Value&>(*this), result);
  plan->computation.outputs.push_back({tensor_index, result});
  if (type() != result.type()) ++plan->computation.conversions.casts;
  return Ok();
}

void Output::TilesOnlyIf(bool fits, std::string_view otherwise) const {
  if (!fits) plan->tiling_failure = otherwise;
}

Status Output::TakesAndReshapes(const Value& result) const {
  UF_RETURN_IF_ERROR(Is(result));
  plan->computation.outputs.back().report_shape =
      [tensor = Find<Tensor>(plan->bindings[tensor_index].handle)](const Dims& dims) {
        tensor->layout.dims = dims;
        tensor->layout.strides = ContiguousStrides(dims);
      };
  plan->copies = true;
  return Ok();
}

Plan::Plan(const char* name, TypeSet first_types) : computation{.name = name}, first_types_(first_types) {}

void Plan::Fail(const Status& error) {
  if (status.ok()) status = error;
}

template <class T>
std::shared_ptr<T> Plan::Add(const void* handle, bool may_be_null) {
  const auto object = Find<T>(handle);
  if (object) {
    descriptors.emplace_back(T::kKind, handle);
  } else if (handle != nullptr) {
    broke_a_rule_ = true;
    Fail(InvalidArgument("{} {} was already destroyed, or never created", T::kKind, handle));
  } else if (!may_be_null) {
    Fail(NotFound("a required {} is NULL", T::kKind));
  }
  return object;
}

Status Plan::CheckTensor(const Tensor& tensor, int use) {
  const Layout& layout = tensor.layout;
  TypeSet types = bindings.size() == 1 ? first_types_ : kAllTypes;
  if (!TheChip().has_bfloat16) types = types - "bf16";
  UF_EMU_REQUIRE(types.Has(layout.type), "its type is {} ({}), but {} accepts {}", NameOf(layout.type),
                 static_cast<int>(layout.type), TheChip().soc_name, types);
  UF_EMU_REQUIRE(layout.dims.size() <= kMaxRank, "its rank is {}, but at most {} works", layout.dims.size(), kMaxRank);
  if (const Status memory = CheckMemory(layout, use); !memory.ok()) {
    broke_a_rule_ = true;
    return memory;
  }
  UF_EMU_REQUIRE((use & kMustBeContiguous) == 0 || layout.IsContiguous(), "it must be contiguous");
  UF_EMU_REQUIRE(tensor.format != ACL_FORMAT_NC1HWC0, "no aclnn operator takes NC1HWC0");
  UF_EMU_REQUIRE(tensor.format != ACL_FORMAT_FRACTAL_Z || ((use & kMayBeFractalZ) != 0 && layout.IsContiguous()),
                 "this argument cannot be FRACTAL_Z, or a view of it");
  if (tensor.format != ACL_FORMAT_FRACTAL_NZ) return Ok();
  UF_EMU_REQUIRE((use & kMayBeFractal) != 0, "this argument cannot be FRACTAL_NZ");
  UF_EMU_REQUIRE(layout.dims.size() == 2 && layout.IsContiguous() && SizeOf(layout.type) <= 2 &&
                     tensor.storage_dims == FractalDims(layout.dims, layout.type),
                 "storage {} is not FRACTAL_NZ for a narrow matrix {}", Show(tensor.storage_dims), Show(layout.dims));
  return Ok();
}

Output Plan::AddTensor(const aclTensor* handle, int use) {
  auto tensor = Add<Tensor>(handle, (use & kMayBeNull) != 0);
  const bool is_transposed = tensor && IsTransposedFractal(*tensor);
  if (is_transposed) {
    tensor = std::make_shared<Tensor>(*tensor);
    std::ranges::reverse(tensor->layout.dims);
    std::ranges::reverse(tensor->layout.strides);
  }
  const size_t tensor_index = bindings.size();
  bindings.push_back({handle, use, tensor ? tensor->data : nullptr});
  computation.tensors.push_back(tensor ? tensor->layout : Layout{});
  if (tensor) Fail(CheckTensor(*tensor, use).In("tensor {}", tensor_index));
  if (!tensor || !status.ok()) return {};
  const Layout& layout = tensor->layout;
  if (!IsPrivate(tensor->format)) {
    return {Value::Argument(tensor_index, layout.type, layout.dims, tensor->format), this, tensor_index};
  }
  computation.tensors[tensor_index] = Layout::Contiguous(layout.type, tensor->storage_dims);
  const Value stored = Value::Argument(tensor_index, layout.type, tensor->storage_dims, tensor->format);
  if (tensor->format == ACL_FORMAT_FRACTAL_Z) return {stored, this, tensor_index};
  const Value matrix = FromFractal(stored, layout.dims);
  return {is_transposed ? Transpose(matrix) : matrix, this, tensor_index};
}

void Plan::NoteCubeCall(int8_t math_type, bool needs_blocks, std::optional<size_t> weight_index) {
  for (size_t index = 0; index < bindings.size(); ++index) {
    const auto tensor = Find<Tensor>(bindings[index].handle);
    if (!tensor) continue;
    const bool changes_format = needs_blocks && tensor->layout.dims.size() > 1 && !IsPrivate(tensor->format);
    computation.NoteCubeOperand(tensor->layout.type, math_type, changes_format, index == weight_index);
  }
}

std::vector<Output> Plan::AddList(const aclTensorList* handle, int use) {
  std::vector<Output> members;
  if (const auto list = Add<TensorList>(handle, (use & kMayBeNull) != 0)) {
    for (const aclTensor* member : list->members) members.push_back(AddTensor(member, use));
  }
  return members;
}

Value Plan::AddScalar(const aclScalar* handle, bool may_be_null) {
  const auto scalar = Add<ScalarObject>(handle, may_be_null);
  return scalar ? scalar->value : Value();
}

Dims Plan::AddInts(const aclIntArray* handle, bool may_be_null) {
  const auto array = Add<IntArray>(handle, may_be_null);
  return array ? array->values : Dims();
}

std::vector<float> Plan::AddFloats(const aclFloatArray* handle) {
  const auto array = Add<FloatArray>(handle, /*may_be_null=*/false);
  return array ? array->values : std::vector<float>();
}

std::string_view Plan::AddText(const char* text) {
  if (text == nullptr) Fail(NotFound("a required string is NULL"));
  return text != nullptr ? text : "";
}

aclnnStatus Plan::Finish(uint64_t* workspace_size, aclOpExecutor** executor) {
  UF_CANN_TRY(RequirePointer(workspace_size, "workspaceSize", cann::kNnNullArgument));
  UF_CANN_TRY(RequirePointer(executor, "executor", cann::kNnNullArgument));
  std::shared_ptr<Context> context;
  UF_CANN_TRY(Machine().CurrentContext(context));
  if (const aclnnStatus code = CodeForMissingKernel(computation.name); code != cann::kSuccess) {
    return Refuse(code, "{} does not have this operator", TheChip().soc_name);
  }
  if (!status.ok()) return (broke_a_rule_ ? Violation : Refuse)(CodeOf(status), "{}", status.message());
  *workspace_size = computation.workspace_size = tiling_failure.empty() ? WorkspaceSize(computation) : 0;
  *executor = NewExecutor(std::move(*this));
  return cann::kSuccess;
}

}  // namespace upflow::emulator
