#include "backends/ascend/claims.h"

#include <algorithm>

#include "backends/ascend/layouts.h"
#include "backends/ascend/lowering.h"
#include "backends/ascend/operators/fusion.h"
#include "backends/ascend/saturation.h"
#include "backends/kit/aliases.h"

namespace upflow::ascend {
namespace {

// Larger constants would bloat build keys, and keep equal kernels apart for little gain.
constexpr int64_t kMaxPeekedElements = 1024;

bool Has(uint32_t inputs, size_t input) { return input < 32 && (inputs >> input & 1) != 0; }

ufb_binding& BindingOf(kit::Claim& claim, ValueId value) {
  const auto found = std::ranges::find(claim.bindings, value, &ufb_binding::value);
  return found != claim.bindings.end() ? *found : claim.bindings.emplace_back(ufb_binding{.value = value});
}

bool Computes(const Graph& graph, const kit::Claim& claim, ValueId value) {
  return std::ranges::any_of(claim.nodes,
                             [&](NodeId node) { return std::ranges::count(graph.nodes[node].outputs, value) > 0; });
}

// Says for every input whether the host or the device reads it.
void BindInputs(const Graph& graph, kit::Claim& claim) {
  for (const NodeId id : claim.nodes) {
    const Node& node = graph.nodes[id];
    const Operator& lowering = *FindOperator(node);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const ValueId value = node.inputs[input];
      if (value == kNoValue || Computes(graph, claim, value)) continue;
      const Tensor* constant = graph.constant(value);
      uint32_t& uses = BindingOf(claim, value).uses;
      if (Has(lowering.updated_inputs, input))
        uses |= constant != nullptr ? UFB_USE_BAKED : UFB_USE_HOST | UFB_USE_UPDATED;
      if (FindOp(node)->ReadsValueOf(input) || Has(lowering.host_inputs, input)) {
        uses |= constant != nullptr ? UFB_USE_BAKED : UFB_USE_HOST;
        continue;
      }
      uses |= UFB_USE_DEVICE;
      if (constant != nullptr && constant->count() <= kMaxPeekedElements && Has(lowering.peeked_inputs, input)) {
        uses |= UFB_USE_BAKED;
      }
    }
  }
}

// What the runtime would make of the claim.
kit::KernelSpec SpecOf(const Graph& graph, const kit::Claim& claim) {
  kit::KernelSpec spec{.recipe = claim.recipe};
  std::vector<ValueId> originals;
  const auto add = [&](const ufb_binding& binding) {
    const Value& value = graph.values[binding.value];
    originals.push_back(binding.value);
    spec.uses.push_back(binding.uses);
    spec.layouts.push_back(static_cast<Layout>(binding.layout));
    const bool is_baked = (binding.uses & UFB_USE_BAKED) != 0;
    return spec.graph.AddValue({.type = value.type, .constant = is_baked ? value.constant : std::nullopt});
  };
  for (const ufb_binding& binding : claim.bindings) {
    if (!Computes(graph, claim, binding.value)) spec.graph.inputs.push_back({.value = add(binding)});
  }
  for (const NodeId id : claim.nodes) {
    Node& node = spec.graph.nodes.emplace_back(graph.nodes[id]);
    for (ValueId& input : node.inputs) {
      if (input != kNoValue) input = static_cast<ValueId>(std::ranges::find(originals, input) - originals.begin());
    }
    for (ValueId& output : node.outputs) {
      if (output == kNoValue) continue;
      const auto bound = std::ranges::find(claim.bindings, output, &ufb_binding::value);
      output = add(bound != claim.bindings.end() ? *bound : ufb_binding{.value = output});
      if (id == claim.nodes.back()) spec.graph.outputs.push_back({.value = output});
    }
  }
  return spec;
}

// Such a failure belongs to the run that meets them.
bool IsAboutValues(const Status& failure) {
  const ErrorCode code = failure.code();
  return code != ErrorCode::kUnsupported && code != ErrorCode::kDeviceFailure;
}

// The host keeps the original of a weight that a fusion packs, for a substitute at a shape that CANN refuses, unless
// the model is so large that this would cost it its cached plan.
bool KeepsOriginalWeights(const Graph& graph) {
  constexpr size_t kMostBytesKept = size_t{256} << 20;
  size_t bytes = 0;
  for (const Value& value : graph.values) {
    if (value.constant) bytes += value.constant->count() * SizeOf(value.constant->dtype());
  }
  return bytes <= kMostBytesKept;
}

class Claimer {
 public:
  Claimer(kit::Partition& partition, Router& router)
      : partition_(partition),
        graph_(partition.graph()),
        target_(router.target()),
        router_(router),
        layouts_(graph_, target_, router.libraries()) {}

  // Here and below, Unsupported means that the claim is not made; any other error is CANN breaking down.
  Status Claim(NodeId id) {
    UF_RETURN_IF_ERROR(CheckOperatorAndTypes(graph_.nodes[id]));
    const Path first_choice = target_.options.path;
    for (const Fusion& fusion : Fusions()) {
      if (!partition_.may_fuse() || (first_choice == Path::kCompiled && !fusion.has_compiled_form)) continue;
      if (fusion.needs.name != nullptr && router_.libraries().Find(fusion.needs.name) == nullptr) continue;
      std::optional<kit::Claim> match = fusion.match(partition_, id);
      if (!match) continue;
      for (ufb_binding& binding : match->bindings) {
        if (keeps_original_weights_ && (binding.uses & UFB_USE_PACKED) != 0) binding.uses |= UFB_USE_BAKED;
      }
      Status status = Try(*match, first_choice, fusion.name);
      if (status.code() != ErrorCode::kUnsupported) return status;
    }
    const Node& node = graph_.nodes[id];
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (Has(FindOperator(node)->folded_inputs, input) && graph_.constant(node.inputs[input]) != nullptr) {
        return Unsupported("no call of the {} reads these weights as they are", target_.chip.name);
      }
    }
    Status status = Try({.nodes = {id}}, first_choice);
    if (status.code() != ErrorCode::kUnsupported) return status;
    // Prebuilt pieces need no compiler, and compile for no shape.
    if (first_choice == Path::kPrebuilt && FindOp(graph_.nodes[id])->decompose != nullptr) return status;
    Status second = Try({.nodes = {id}}, OtherThan(first_choice));
    return second.code() == ErrorCode::kUnsupported ? status : second;
  }

 private:
  Status CheckOperatorAndTypes(const Node& node) const {
    const Operator* lowering = FindOperator(node);
    if (lowering == nullptr || FindOp(node) == nullptr) return Unsupported("the Ascend backend has no {}", node.op);
    TypeSet on_chip = target_.chip.has_bfloat16 ? kAllTypes : kAllTypes & ~kBf16;
    if (lowering->takes_nibbles) on_chip |= Only(DType::kInt4) | Only(DType::kUint4);
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const ValueId value : *values) {
        if (value != kNoValue && !Contains(on_chip, graph_.type(value).dtype)) {
          return Unsupported("the {} does not compute with {}", target_.chip.name, graph_.type(value).dtype);
        }
      }
    }
    if (node.input(0) == kNoValue) return Ok();
    const DType dtype = graph_.type(node.input(0)).dtype;
    return Contains(lowering->types, dtype) ? Ok() : Unsupported("CANN has no {} for {}", node.op, dtype);
  }

  Status Try(const kit::Claim& claim, Path path, std::string_view fusion = "") {
    if (const auto blocked = partition_.may_fuse() ? layouts_.WithLayouts(claim, path) : std::nullopt) {
      Status status = TryAsBound(*blocked, path, fusion);
      if (status.code() != ErrorCode::kUnsupported) return status;
    }
    return TryAsBound(claim, path, fusion);
  }

  Status TryAsBound(kit::Claim claim, Path path, std::string_view fusion) {
    claim.recipe = RecipeFor(path, fusion);
    claim.prebuilt = true;
    BindInputs(graph_, claim);
    if (claim.nodes.size() == 1) claim.aliases = kit::AliasesOf(graph_.nodes[claim.nodes[0]]);
    if (std::ranges::any_of(claim.nodes, [&](NodeId node) { return needs_infinity_[node]; })) {
      return Unsupported("it passes an infinite constant on to an output, and floats saturate on the {}",
                         target_.chip.name);
    }
    const kit::KernelSpec spec = SpecOf(graph_, claim);
    bool was_tried = false;
    if (const std::optional<std::vector<KernelOperand>> operands = SampleOperands(spec)) {
      // A compiled first choice has aclnn behind it, and so can wait for the parallel build.
      const auto when = target_.options.path == Path::kCompiled ? Router::Compile::kLater : Router::Compile::kNow;
      const Result<Program> program = router_.FindOn(path, spec, *operands, when);
      if (!program.ok() && !IsAboutValues(program.status())) return program.status();
      was_tried = program.ok();
      claim.prebuilt = !was_tried || !IsStatic(spec) || !program->HasCompiledCall();
    }
    const auto is_private = [](Layout layout) { return layout != Layout::kRowMajor; };
    if (!was_tried && std::ranges::any_of(spec.layouts, is_private)) {
      return Unsupported("it has no shapes with which to try the call that reads its layout");
    }
    partition_.Take(claim);
    layouts_.NoteTaken(claim);
    return Ok();
  }

  kit::Partition& partition_;
  const Graph& graph_;
  const bool keeps_original_weights_ = KeepsOriginalWeights(graph_);
  const Target& target_;
  const std::vector<bool> needs_infinity_ =
      target_.chip.has_infinity ? std::vector<bool>(graph_.nodes.size()) : NodesThatOutputInfinity(graph_);
  Router& router_;
  LayoutChooser layouts_;
};

}  // namespace

Status ClaimNodes(kit::Partition& partition, Router& router) {
  Claimer claimer(partition, router);
  for (NodeId id = 0; id < std::ssize(partition.graph().nodes); ++id) {
    if (!partition.is_available(id) || partition.is_view(id)) continue;
    const Status status = claimer.Claim(id);
    if (status.code() == ErrorCode::kUnsupported) {
      partition.Decline(id, status.message());
    } else {
      UF_RETURN_IF_ERROR(status.In("trying {}", partition.graph().nodes[id].op));
    }
  }
  return Ok();
}

}  // namespace upflow::ascend
