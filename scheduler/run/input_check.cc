#include "scheduler/run/input_check.h"

#include <map>

#include "scheduler/run/frame.h"

namespace upflow {
namespace {

// With the model's names for its extents.
std::string Spell(const Graph& graph, const Type& type) {
  if (type.kind != Kind::kTensor || !type.shape) return ToString(type);
  std::vector<std::string> extents;
  for (const Dim& dim : *type.shape) {
    const std::string name = dim.AsSymbol() ? graph.symbol_names[*dim.AsSymbol()] : "";
    extents.push_back(dim.is_static() ? ToString(dim) : name.empty() ? "?" : name);
  }
  return fmt::format("{}[{}]", type.dtype, Joined(extents));
}

Status CheckInput(const Graph& graph, const Port& port, const Buffer& input) {
  const Type& expected = graph.type(port.value);
  if (!input.present()) {
    const bool is_optional = expected.kind == Kind::kOptionalTensor || expected.kind == Kind::kOptionalSequence;
    return is_optional
               ? Ok()
               : InvalidArgument("input \"{}\" is missing; the model takes {}", port.name, Spell(graph, expected));
  }
  const bool wants_sequence = expected.kind == Kind::kSequence || expected.kind == Kind::kOptionalSequence;
  const Type actual{.dtype = input.dtype,
                    .shape = ShapeOf(input.dims),
                    .kind = input.is_sequence() ? Kind::kSequence : Kind::kTensor};
  if (input.is_sequence() == wants_sequence &&
      (wants_sequence ? input.items->empty() || input.dtype == expected.dtype : Conforms(actual, expected))) {
    return Ok();
  }
  return InvalidArgument("input \"{}\" is {}, but the model takes {}", port.name, actual, Spell(graph, expected));
}

// Passes over an input that is absent or has another rank.
Status CheckSharedExtents(const Graph& graph, std::span<const Buffer* const> inputs) {
  std::map<SymbolId, std::pair<size_t, size_t>> first_seen;  // Input and axis.
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Port& port = graph.inputs[index];
    const Type& expected = graph.type(port.value);
    if (expected.kind != Kind::kTensor || !expected.shape || inputs[index]->dims.size() != expected.rank()) continue;
    for (size_t axis = 0; axis < expected.rank(); ++axis) {
      const std::optional<SymbolId> symbol = expected[axis].AsSymbol();
      if (!symbol) continue;
      const auto [other, other_axis] = first_seen.try_emplace(*symbol, index, axis).first->second;
      if (inputs[other]->dims[other_axis] == inputs[index]->dims[axis]) continue;
      return InvalidArgument(
          "axis {} of input \"{}\" is {} and axis {} of input \"{}\" is {}, but the model needs them equal", other_axis,
          graph.inputs[other].name, inputs[other]->dims[other_axis], axis, port.name, inputs[index]->dims[axis]);
    }
  }
  return Ok();
}

}  // namespace

Status CheckInputs(const Graph& graph, std::span<const Buffer* const> inputs) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    UF_RETURN_IF_ERROR(CheckInput(graph, graph.inputs[index], *inputs[index]));
  }
  return CheckSharedExtents(graph, inputs);
}

bool IsAboutSharedExtents(const Status& refusal, const Plan& plan, std::span<const Buffer* const> inputs) {
  std::vector<const Buffer*> given(inputs.begin(), inputs.end());
  for (size_t index = 0; index < given.size(); ++index) {
    if (given[index] == nullptr || !given[index]->present()) given[index] = &plan.inputs[index].default_value;
  }
  const Status shared = CheckSharedExtents(plan.graph, given);
  return !shared.ok() && shared.message() == refusal.message();
}

}  // namespace upflow
