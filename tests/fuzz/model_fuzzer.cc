// Loads a model and simplifies it. Constants are folded by the reference kernels, so those are fuzzed as well.

#include "backends/reference/families.h"
#include "graph/onnx/loader.h"
#include "graph/ops/op.h"
#include "graph/passes/simplify.h"
#include "tests/fuzz/require.h"

namespace upflow {
namespace {

// Far less than folding allows. A timeout therefore means that the estimate of a node's work is wrong.
constexpr double kMostFlops = 1 << 16;
constexpr int64_t kMostLeftElements = 256;

void Require(bool holds, std::string_view rule, const Node& node) {
  if (!holds) upflow::Require(false, fmt::format("{}, unlike at {}", rule, node));
}

Result<std::vector<Type>> InferFromValues(const Node& node, std::span<const Tensor* const> inputs) {
  std::vector<Type> types(inputs.size());
  std::vector<Operand> operands(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr) operands[i] = {.type = &(types[i] = TypeOf(*inputs[i])), .value = inputs[i]};
  }
  Graph symbols;
  return Infer(*FindOp(node), {node, operands, [&] { return symbols.NewSymbol(); }});
}

// Does what the scheduler does for a kernel, without its threads and its pooled memory, which would hide an overrun.
Result<std::vector<Tensor>> Evaluate(const Node& node, std::span<const Tensor* const> inputs) {
  UF_ASSIGN_OR_RETURN(const std::vector<Type> types, InferFromValues(node, inputs));
  std::vector<Tensor> arguments(inputs.size());
  std::vector<ExtentsView> argument_dims(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr) argument_dims[i] = (arguments[i] = *inputs[i]).dims();
  }
  std::vector<Tensor> results(types.size());
  const auto allocate = [&](size_t i, const Extents& dims) -> Result<Tensor> {
    UF_ASSIGN_OR_RETURN(results[i], Tensor::Allocate(types[i].dtype, dims));
    return results[i];
  };
  bool has_work = false;
  for (size_t i = 0; i < types.size(); ++i) {
    if (node.outputs[i] == kNoValue) continue;
    Require(types[i].shape.has_value(), "constant inputs give outputs of known ranks", node);
    const std::optional<Extents> dims = StaticExtents(*types[i].shape);
    Require(dims || FindOp(node)->Has(kDataDependent), "constant inputs give static shapes", node);
    if (dims && CountOf(*dims) > kMostFlops) return Unsupported("too large");
    if (dims) UF_RETURN_IF_ERROR(allocate(i, *dims).status());
    if (!dims) results[i] = Tensor(types[i].dtype, Extents(types[i].rank(), -1), nullptr);
    has_work |= !dims || CountOf(*dims) > 0;
  }
  if (!has_work) return results;
  if (EstimateFlops(node, argument_dims, results[0].dims()) > kMostFlops) return Unsupported("too slow");

  const reference::KernelDef* kernel = reference::FindKernel(node);
  if (kernel == nullptr) return Unsupported("no kernel");
  const DType input = arguments.empty() ? DType::kUndefined : arguments[0].dtype();
  UF_ASSIGN_OR_RETURN(const reference::Run run, Guarded([&] { return kernel->RunFor(node, input); }));
  std::list<std::string> strings;
  reference::Call call(node, arguments, results, allocate, strings);
  UF_RETURN_IF_ERROR(Guarded([&] { return run(call); }));
  for (Tensor& result : results) {
    if (result.dtype() != DType::kString) continue;
    UF_ASSIGN_OR_RETURN(result, result.Clone());
  }
  return results;
}

void RequireSorted(const Graph& graph) {
  std::vector<bool> is_defined(graph.values.size());
  for (const Port& input : graph.inputs) is_defined[input.value] = true;
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      Require(input == kNoValue || is_defined[input] || graph.constant(input), "inputs come before their readers",
              node);
    }
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) is_defined[output] = true;
    }
  }
}

// Folding leaves some nodes with constant inputs alone: those on strings, classical models, and random ones.
void EvaluateWhatIsLeft(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    std::vector<const Tensor*> inputs;
    bool is_small = !FindOp(node)->Has(kStructural);
    for (const ValueId input : node.inputs) {
      const Tensor* constant = inputs.emplace_back(graph.constant(input));
      is_small &=
          input == kNoValue || (constant != nullptr && constant->count() > 0 && constant->count() <= kMostLeftElements);
    }
    if (is_small) (void)Evaluate(node, inputs);
  }
}

Status LoadAndSimplify(std::span<const std::byte> bytes) {
  UF_ASSIGN_OR_RETURN(Graph graph, LoadOnnxBytes(bytes));
  RequireSorted(graph);
  UF_RETURN_IF_ERROR(Simplify(graph, Evaluate));
  RequireSorted(graph);
  EvaluateWhatIsLeft(graph);
  return Ok();
}

}  // namespace
}  // namespace upflow

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using upflow::ErrorCode;
  const upflow::Status status =
      upflow::Guarded([&] { return upflow::LoadAndSimplify(std::as_bytes(std::span(data, size))); });
  upflow::Require(status.code() != ErrorCode::kInternal, "an error names its cause, unlike: " + status.message());
  return 0;
}
