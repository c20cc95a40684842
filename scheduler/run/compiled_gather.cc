#include "scheduler/run/compiled_gather.h"

#include <algorithm>

#include "scheduler/device/transfer.h"
#include "scheduler/run/executable.h"

namespace upflow {
namespace {

constexpr int kOpset = 21;

// Gather(elements, Add(rows, columns))
Result<Graph> GatherGraph(DType dtype) {
  Graph graph;
  const auto input = [&](const char* name, Type type) {
    graph.inputs.push_back({.name = name, .value = graph.AddValue({.name = name, .type = std::move(type)})});
    return graph.inputs.back().value;
  };
  const ValueId elements = input("elements", {.dtype = dtype, .shape = Shape{graph.NewSymbol()}});
  const ValueId rows = input("rows", {.dtype = DType::kInt64, .shape = Shape{graph.NewSymbol(), 1}});
  const ValueId columns = input("columns", {.dtype = DType::kInt64, .shape = Shape{graph.NewSymbol()}});
  const ValueId offsets = graph.AddValue({.name = "offsets"});
  const ValueId dense = graph.AddValue({.name = "dense"});
  graph.nodes.push_back(
      {.name = "view", .op = "Add", .opset = kOpset, .inputs = {rows, columns}, .outputs = {offsets}});
  graph.nodes.push_back(
      {.name = "view", .op = "Gather", .opset = kOpset, .inputs = {elements, offsets}, .outputs = {dense}});
  graph.outputs.push_back({.name = "dense", .value = dense});
  for (const Node& node : graph.nodes) UF_RETURN_IF_ERROR(InferNode(graph, node));
  return graph;
}

Result<Buffer> PickOnHost(const Buffer& elements, const Extents& rows, const Extents& columns) {
  UF_ASSIGN_OR_RETURN(const Tensor all, OnHost(elements));
  UF_ASSIGN_OR_RETURN(const Tensor picked, Tensor::Allocate(elements.dtype, {std::ssize(rows), std::ssize(columns)}));
  const size_t size = SizeOf(elements.dtype);
  std::byte* next = picked.mutable_data();
  for (const int64_t row : rows) {
    for (const int64_t column : columns) next = std::copy_n(all.data() + (row + column) * size, size, next);
  }
  return Duplicate(Buffer::Of(picked), elements.device()->memory());
}

}  // namespace

Result<Buffer> CompiledGather::Pick(const Buffer& source, const Extents& rows, const Extents& columns,
                                    RunControl& control) const {
  const Buffer elements{.dtype = source.dtype,
                        .dims = {static_cast<int64_t>(source.storage->size() / SizeOf(source.dtype))},
                        .storage = source.storage};
  UF_ASSIGN_OR_RETURN(const Executable* executable, ExecutableFor(*source.device(), source.dtype));
  if (executable == nullptr) return PickOnHost(elements, rows, columns);
  const Buffer inputs[] = {elements, Buffer::Of(Tensor(DType::kInt64, {std::ssize(rows), 1}, rows.data())),
                           Buffer::Of(Tensor(DType::kInt64, {std::ssize(columns)}, columns.data()))};
  Buffer dense;
  UF_RETURN_IF_ERROR(
      executable->Run(PointersTo(inputs), {.control = control, .nested = true, .keep_on_device = true}, {&dense, 1}));
  return dense;
}

Result<const Executable*> CompiledGather::ExecutableFor(Device& device, DType dtype) const {
  const std::scoped_lock lock(mutex_);
  if (const auto known = executables_.find({&device, dtype}); known != executables_.end()) return known->second.get();
  UF_ASSIGN_OR_RETURN(Graph graph, GatherGraph(dtype));
  Result<std::unique_ptr<Executable>> executable =
      Executable::Compile(std::move(graph), {.device = device.shared_from_this(), .may_fall_back = false});
  if (executable.status().code() != ErrorCode::kUnsupported) UF_RETURN_IF_ERROR(executable.status());
  std::shared_ptr<const Executable>& kept = executables_[{&device, dtype}];
  if (executable.ok()) kept = *std::move(executable);
  return kept.get();
}

}  // namespace upflow
