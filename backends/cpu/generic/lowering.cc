#include "backends/cpu/generic/lowering.h"

#include <algorithm>

namespace upflow::cpu {
namespace {

Status RequireGeneratedType(const Graph& graph, std::span<const ValueId> values) {
  for (const ValueId value : values) {
    if (value == kNoValue) continue;
    const DType dtype = graph.type(value).dtype;
    if (dtype == DType::kString || dtype == DType::kComplex64 || dtype == DType::kComplex128 ||
        dtype == DType::kFloat8E8M0) {
      return Unsupported("no code is generated for {} elements", dtype);
    }
  }
  return Ok();
}

}  // namespace

Result<kit::Claim> LoweringContext::Claim(const Planner& planner, std::vector<NodeId> nodes, Lowering lower) {
  LoweringContext context(planner.graph(), std::move(nodes));
  context.planner_ = &planner;
  std::vector<ValueId> inner;
  for (const NodeId id : context.nodes()) {
    const Node& node = planner.node(id);
    UF_RETURN_IF_ERROR(RequireGeneratedType(planner.graph(), node.inputs));
    UF_RETURN_IF_ERROR(RequireGeneratedType(planner.graph(), node.outputs));
    for (const ValueId value : id == context.nodes().back() ? node.outputs : std::vector<ValueId>()) {
      if (value != kNoValue && planner.layout(value) != Layout::kRowMajor) context.BindingOf(value);
    }
    for (const ValueId value : node.inputs) {
      const bool is_outside = value != kNoValue && std::count(inner.begin(), inner.end(), value) == 0;
      if (is_outside && planner.layout(value) != Layout::kRowMajor) context.BindingOf(value);
    }
    inner.insert(inner.end(), node.outputs.begin(), node.outputs.end());
  }
  UF_RETURN_IF_ERROR(lower(context).status());
  return std::move(context.claim_);
}

KernelResult LoweringContext::Make(const kit::KernelSpec& spec, Codegen& codegen, Lowering lower) {
  const Extents all = AxisRange(0, spec.graph.nodes.size());
  LoweringContext context(spec.graph, {all.begin(), all.end()});
  context.spec_ = &spec;
  context.codegen_ = &codegen;
  UF_ASSIGN_OR_RETURN(ScheduleBuilder build, lower(context));
  return ScheduledKernel(codegen.host(), spec, std::move(build));
}

Layout LoweringContext::layout(ValueId value) const {
  if (spec_ != nullptr) return spec_->layouts[value];
  for (const ufb_binding& binding : claim_.bindings) {
    if (binding.value == value) return static_cast<Layout>(binding.layout);
  }
  return planner_->layout(value);
}

std::optional<size_t> LoweringContext::InnermostAxis(ValueId value) const {
  const Type& type = graph_.type(value);
  const Extents order = MemoryOrder(type.rank(), layout(value));
  const auto axis = std::find_if(order.rbegin(), order.rend(), [&](int64_t at) { return type[at] != 1; });
  return axis == order.rend() ? std::nullopt : std::optional<size_t>(*axis);
}

bool LoweringContext::IsDenseAlong(ValueId value, ExtentsView axes) const {
  const std::optional<size_t> axis = InnermostAxis(value);
  return axis && std::count(axes.begin(), axes.end(), static_cast<int64_t>(*axis)) != 0;
}

ufb_binding& LoweringContext::BindingOf(ValueId value) {
  for (ufb_binding& binding : claim_.bindings) {
    if (binding.value == value) return binding;
  }
  claim_.Bind(value, UFB_USE_DEVICE, layout(value));
  return claim_.bindings.back();
}

void LoweringContext::Require(ValueId value, Layout wanted) {
  if (layout(value) != wanted) BindingOf(value).layout = static_cast<int32_t>(wanted);
}

void LoweringContext::UseOnHost(size_t input) {
  if (has_input(input)) BindingOf(node().inputs[input]).uses |= UFB_USE_HOST;
}

const Tensor* LoweringContext::Bake(ValueId value) {
  const Tensor* constant = graph_.constant(value);
  if (constant != nullptr) BindingOf(value).uses |= UFB_USE_BAKED;
  return constant;
}

Routine LoweringContext::Compile(const FormulaBuilder& builder) {
  using enum Routine::Loops;
  const Formula& formula = builder.formula();
  Routine routine{.code = Code(formula), .loops = formula.in_order ? kInOrder : kAnyOrder};
  std::vector<Access>& accesses = routine.accesses;
  for (const Instruction& instruction : formula.instructions) {
    if (instruction.op == "Fold") routine.loops = formula.folds_columns ? kFoldsColumns : kFoldsLanes;
    // What follows a fold of the columns does not move along them.
    if (instruction.takes_operand())
      accesses.push_back(routine.loops == kFoldsColumns ? Access::kAny : instruction.access);
  }
  // A fold reads far more than it writes.
  const auto first_dense = std::find(accesses.begin(), accesses.end() - 1, Access::kDense);
  const bool folds = routine.loops == kFoldsLanes || routine.loops == kFoldsColumns;
  routine.leader = folds ? first_dense - accesses.begin() : accesses.size() - 1;
  routine.cost = 2 * formula.instructions.size();
  return routine;
}

Layout FollowInputs(const Planner& planner, const Node& node) {
  for (const ValueId input : node.inputs) {
    if (input == kNoValue || planner.layout(input) != Layout::kNhwc) continue;
    const Type& type = planner.type(input);
    if (type.rank() == planner.type(node.outputs[0]).rank() && !LayoutsCoincide(type)) return Layout::kNhwc;
  }
  return Layout::kRowMajor;
}

}  // namespace upflow::cpu
