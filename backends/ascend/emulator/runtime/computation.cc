#include "backends/ascend/emulator/runtime/computation.h"

#include <algorithm>

#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/entry.h"
#include "backends/ascend/emulator/monitor.h"
#include "backends/ascend/emulator/runtime/machine.h"

namespace upflow::emulator {
namespace {

// aclCreateTensor asks for 32, but whoever carves tensors out of an allocation must keep 64.
constexpr uintptr_t kTensorAlignment = 64;

struct Bound {
  std::vector<View> tensors;
  std::vector<Access> scratch;  // What a real kernel may leave in any state.
};

// Fits a result to the type of its destination.
View Finish(const Value& value, const View& computed, aclDataType destination) {
  const int64_t count = CountOf(computed.dims);
  const bool is_private = computed.owner.use_count() == 1 && computed.IsContiguous() &&
                          computed.data == reinterpret_cast<std::byte*>(computed.owner.get());
  const View result = is_private ? computed : View::New(value.type(), computed.dims);
  Cell* cells = result.owner.get();
  if (!is_private) computed.Merged().Read(0, count, cells);
  Convert(value.type(), value.type(), cells, count);
  if (destination != value.type()) Convert(value.type(), destination, cells, count);
  if (TheChip().saturates && value.Has(Value::kArithmetic)) Saturate(destination, cells, count);
  return result;
}

Fault Run(const Computation& computation, const Bound& bound) {
  if (NextLaunchFaults()) return {cann::kAiCoreException, computation.name + ": fault injected by the emulator"};
  CountConversions(computation.conversions);
  // Every result is complete before any is stored, so an output may be an input.
  std::vector<View> results;
  Evaluator evaluator(bound.tensors);
  for (const Computation::Output& output : computation.outputs) {
    const Result<View> computed = evaluator.Evaluate(output.value);
    if (!computed.ok()) return {cann::kVectorCoreException, computation.name + ": " + computed.status().message()};
    results.push_back(Finish(output.value, *computed, computation.tensors[output.tensor_index].type));
  }
  for (const Access& scratch : bound.scratch) FillWithGarbage(scratch.data, scratch.size);
  for (size_t i = 0; i < results.size(); ++i) {
    const Computation::Output& output = computation.outputs[i];
    bound.tensors[output.tensor_index].Merged().Write(0, CountOf(results[i].dims), results[i].owner.get());
    if (output.report_shape) output.report_shape(results[i].dims);
  }
  return {};
}

// A kernel that reads an element more than once would find it already overwritten.
bool CanWorkInPlace(const Computation& computation) {
  return std::ranges::none_of(
      computation.outputs, [](const Computation::Output& output) { return output.value.Has(Value::kNeedsWorkspace); });
}

aclError Bind(const Machine& machine, int device, const Computation& computation, size_t tensor_index, void* address,
              Bound& bound, Task& task) {
  const Layout& layout = computation.tensors[tensor_index];
  View& view = bound.tensors.emplace_back(View{layout.type, nullptr, layout.dims, layout.strides});
  if (layout.type == ACL_DT_UNDEFINED || CountOf(layout.dims) == 0) return cann::kSuccess;
  const std::string what = fmt::format("tensor {}", tensor_index);
  if (reinterpret_cast<uintptr_t>(address) % kTensorAlignment != 0) {
    return Violation(cann::kUnalignedAddress, "{} at {} is not 64-byte aligned; use an offset", what, address);
  }
  const size_t element = SizeOf(layout.type);
  Access storage{.size = layout.storage_count * element};
  UF_CANN_TRY(machine.Locate(what.c_str(), address, device, storage));
  view.data = storage.data + layout.offset * element;
  const bool writes = std::ranges::count(computation.outputs, tensor_index, &Computation::Output::tensor_index) != 0;
  const Access access{storage.allocation, view.data, layout.Span() * element, writes,
                      layout.Span() > CountOf(layout.dims)};
  for (const Access& other : task.accesses) {
    if (!access.ConflictsWith(other)) continue;
    if (other.data != access.data || other.size != access.size) {
      return Violation(cann::kRuntimeInvalidParameter, "{} partly overlaps another, and one of them is written", what);
    }
    if (!CanWorkInPlace(computation)) {
      return Violation(cann::kRuntimeInvalidParameter, "{} is also another, but this operator cannot work in place",
                       what);
    }
  }
  task.accesses.push_back(access);
  if (writes) {
    const size_t room = storage.allocation->bytes + storage.allocation->size - storage.data;
    bound.scratch.push_back(
        {.data = storage.data + storage.size, .size = std::min(room, PaddedSize(storage.size)) - storage.size});
  }
  return cann::kSuccess;
}

}  // namespace

void Computation::NoteCubeOperand(aclDataType type, int8_t math_type, bool changes_format, bool is_weight) {
  const bool lowers = math_type == cann::kCubeUseFloat16 ||
                      (math_type == cann::kCubeAllowLowerPrecision && !TheChip().has_float32_cube);
  const int casts = lowers && type == ACL_FLOAT ? 1 : 0;
  const int layouts = changes_format ? 1 : 0;
  conversions.casts += casts;
  conversions.layouts += layouts;
  if (is_weight) conversions.of_weights += casts + layouts;
}

Layout Layout::Contiguous(aclDataType type, const Dims& dims) {
  return {type, dims, ContiguousStrides(dims), 0, CountOf(dims)};
}

bool Layout::IsContiguous() const { return View{type, nullptr, dims, strides}.IsContiguous(); }

int64_t Layout::Span() const {
  if (CountOf(dims) == 0) return 0;
  int64_t span = 1;
  for (size_t axis = 0; axis < dims.size(); ++axis) span += (dims[axis] - 1) * strides[axis];
  return span;
}

aclError Launch(const std::shared_ptr<const Computation>& computation, const std::vector<void*>& addresses,
                void* workspace, aclrtStream stream_handle) {
  Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(stream_handle, stream));
  for (const Computation::Output& output : computation->outputs) {
    if (output.report_shape && stream->capture) {
      return Invalidate(*stream->capture, cann::kStreamIsCaptured, "a shape cannot be read from the device");
    }
  }
  Task task{.name = computation->name};
  Bound bound;
  for (size_t tensor_index = 0; tensor_index < addresses.size(); ++tensor_index) {
    UF_CANN_TRY(Bind(machine, stream->device, *computation, tensor_index, addresses[tensor_index], bound, task));
  }
  if (computation->workspace_size > 0) {
    Access access{.size = computation->workspace_size, .writes = true};
    UF_CANN_TRY(machine.Locate("the workspace", workspace, stream->device, access));
    for (const Access& tensor : task.accesses) {
      if (access.ConflictsWith(tensor))
        return Violation(cann::kRuntimeInvalidParameter, "the workspace overlaps a tensor");
    }
    task.accesses.push_back(access);
    bound.scratch.push_back(access);
  }
  task.run = [computation, bound = std::move(bound)] { return Run(*computation, bound); };
  UF_CANN_TRY(machine.Submit(*stream, std::move(task)));
  Count(&Counters::launches);
  return cann::kSuccess;
}

}  // namespace upflow::emulator
