#include "backends/ascend/lowering.h"

#include <algorithm>

#include "backends/ascend/layouts.h"
#include "backends/ascend/operators/fusion.h"

namespace upflow::ascend {
namespace {

std::optional<std::vector<KernelOperand>> OperandsIfUnknownExtentsAre(int64_t guess, const kit::KernelSpec& spec) {
  Graph graph = spec.graph;
  for (const Port& input : graph.inputs) {
    Value& value = graph.values[input.value];
    for (Dim& extent : *value.type.shape) {
      if (!extent.is_static()) extent = guess;
    }
    if ((spec.uses[input.value] & UFB_USE_UPDATED) == 0) continue;
    const Extents dims = *StaticExtents(*value.type.shape);
    value.constant = Tensor::FromInts(value.type.dtype, dims, Extents(CountOf(dims), 0));
  }
  for (const Node& node : graph.nodes) {
    if (!InferNode(graph, node).ok()) return std::nullopt;
  }
  std::vector<KernelOperand> operands;
  for (const Value& value : graph.values) {
    if (!value.type.shape) return std::nullopt;
    KernelOperand& operand = operands.emplace_back(KernelOperand{.dtype = value.type.dtype, .known = value.constant});
    for (const Dim& extent : *value.type.shape) operand.dims.push_back(extent.is_static() ? extent.value() : -1);
  }
  return operands;
}

bool IsOpen(const KernelOperand& operand) {
  return std::ranges::any_of(operand.dims, [](int64_t extent) { return extent < 0; });
}

bool HasNoResults(const Graph& graph, const std::vector<KernelOperand>& operands) {
  const auto is_empty = [&](const Port& port) { return std::ranges::count(operands[port.value].dims, 0) > 0; };
  return std::ranges::all_of(graph.outputs, is_empty) && !IsOpen(operands[graph.outputs.back().value]);
}

Result<Array> LowerNodes(std::string_view recipe, std::span<const Op> ops) {
  if (recipe.empty()) return ops[0][0];  // The runtime's, between two layouts.
  for (const Fusion& fusion : Fusions()) {
    if (!recipe.ends_with(fusion.name)) continue;
    // Compiled operators would take blocked weights for a plain matrix.
    if (ops[0].builder().compiles() && !fusion.has_compiled_form)
      return Unsupported("{} cannot be compiled", fusion.name);
    return fusion.lower(ops);
  }
  const Operator* lowering = ops.size() == 1 ? FindOperator(ops[0].node()) : nullptr;
  if (lowering == nullptr) return Internal("no Ascend kernel has the recipe \"{}\"", recipe);
  return lowering->lower(ops[0]);
}

}  // namespace

std::string RecipeFor(Path path, std::string_view fusion) {
  return fmt::format("{}{}{}", path, fusion.empty() ? "" : " ", fusion);
}

Path PathOf(const kit::KernelSpec& spec) {
  return spec.recipe.empty() || spec.recipe.starts_with(ToString(Path::kCompiled)) ? Path::kCompiled : Path::kPrebuilt;
}

std::vector<KernelOperand> OperandsFor(const kit::KernelSpec& spec, kit::Tensors tensors) {
  std::vector<KernelOperand> operands;
  operands.reserve(tensors.size());
  for (size_t value = 0; value < tensors.size(); ++value) {
    const ExtentsView dims = kit::DimsOf(tensors[value]);
    KernelOperand& operand =
        operands.emplace_back(KernelOperand{kit::DTypeOf(tensors[value]), {dims.begin(), dims.end()}});
    operand.known = spec.graph.values[value].constant;
    if (!operand.known && (spec.uses[value] & UFB_USE_HOST) != 0) operand.known = kit::HostTensor(tensors[value]);
  }
  return operands;
}

bool WaitsForHostValue(const kit::KernelSpec& spec) {
  return std::ranges::any_of(spec.graph.inputs, [&](const Port& input) {
    return (spec.uses[input.value] & UFB_USE_HOST) != 0 && spec.graph.constant(input.value) == nullptr;
  });
}

bool IsStatic(const kit::KernelSpec& spec) {
  return !WaitsForHostValue(spec) && std::ranges::all_of(spec.graph.inputs, [&](const Port& input) {
    return StaticExtents(*spec.graph.type(input.value).shape).has_value();
  });
}

std::optional<std::vector<KernelOperand>> SampleOperands(const kit::KernelSpec& spec) {
  // Any program would do for an updated input, so zeros stand for it.
  const auto is_unknown = [](uint32_t uses) { return (uses & (UFB_USE_HOST | UFB_USE_UPDATED)) == UFB_USE_HOST; };
  if (std::ranges::any_of(spec.uses, is_unknown)) return std::nullopt;
  // One extent that is ordinary, one that broadcasts with anything, one that any window fits in, and those that an
  // unknown one may have to equal.
  Extents guesses = {16, 1, 256};
  for (const Port& input : spec.graph.inputs) {
    for (const Dim& extent : *spec.graph.type(input.value).shape) {
      if (extent.is_static() && std::ranges::count(guesses, extent.value()) == 0) guesses.push_back(extent.value());
    }
  }
  for (const int64_t guess : guesses) {
    std::optional<std::vector<KernelOperand>> operands = OperandsIfUnknownExtentsAre(guess, spec);
    // An empty result takes no call, and so proves nothing.
    if (operands && (IsStatic(spec) || !HasNoResults(spec.graph, *operands))) return operands;
  }
  return std::nullopt;
}

Result<Program> Lower(const kit::KernelSpec& spec, Path path, std::vector<KernelOperand> operands, const Target& target,
                      const Libraries& libraries, std::span<const std::string_view> refused) {
  const Graph& graph = spec.graph;
  if (HasNoResults(graph, operands)) return Program{};

  const bool has_block_axis = ViewBlocksAsAxes(spec, operands);
  Builder builder(target, libraries, path, refused);
  for (ValueId value = 0; value < std::ssize(operands); ++value) {
    if ((spec.uses[value] & UFB_USE_DEVICE) == 0) continue;
    KernelOperand& operand = operands[value];
    const bool is_nibble = operand.dtype == DType::kInt4 || operand.dtype == DType::kUint4;
    operand.array = is_nibble ? builder.Value(value, DType::kInt8, operand.dims)
                              : Readable(BoundValue(builder, spec, value, operand));
  }
  std::vector<Op> ops;
  ops.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) ops.emplace_back(node, operands, builder);
  const bool is_blocked_mean = has_block_axis && IsMean(graph.nodes[0]);  // Its own axes are for rank 4.
  UF_ASSIGN_OR_RETURN(const Array result,
                      is_blocked_mean ? Reduce(Reduction::kMean, ops[0][0], {2, 3}) : LowerNodes(spec.recipe, ops));
  if (result) ops.back().Set(0, result);
  UF_RETURN_IF_ERROR(builder.status());

  for (const Port& output : graph.outputs) {
    const KernelOperand& operand = operands[output.value];
    if (IsOpen(operand)) continue;
    if (!operand.array) return Internal("{} left an output unwritten", graph.nodes.back().op);
    StoreInLayout(operand.array, BoundValue(builder, spec, output.value, operand));
  }
  UF_ASSIGN_OR_RETURN(Program program, std::move(builder).Finish());
  for (const Port& output : graph.outputs) program.outputs.push_back(output.value);
  return program;
}

}  // namespace upflow::ascend
