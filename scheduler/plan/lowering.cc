#include "scheduler/plan/lowering.h"

#include <algorithm>
#include <functional>
#include <map>
#include <memory_resource>
#include <queue>
#include <ranges>
#include <tuple>

namespace upflow {
namespace {

constexpr int kNoGroup = -1;

using Bindings = std::map<ValueId, ufb_binding>;

template <class T>
void AddOnce(std::vector<T>& items, T item) {
  if (std::find(items.begin(), items.end(), item) == items.end()) items.push_back(item);
}

// One node for each group and each ungrouped node, such that producers come first. It keeps the model's order if it
// can.
Result<std::vector<NodeId>> OrderOfLeaders(const Graph& graph, const UseDef& use_def,
                                           const std::vector<NodeId>& leader) {
  std::vector<int> pending(graph.nodes.size());
  std::vector<std::vector<NodeId>> successors(graph.nodes.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) {
      const NodeId producer = input != kNoValue ? use_def.producer(input) : kNoNode;
      if (producer == kNoNode || leader[producer] == leader[id]) continue;
      successors[leader[producer]].push_back(leader[id]);
      ++pending[leader[id]];
    }
  }
  std::priority_queue<NodeId, std::vector<NodeId>, std::greater<>> ready;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (leader[id] == id && pending[id] == 0) ready.push(id);
  }
  std::vector<NodeId> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const NodeId successor : successors[order.back()]) {
      if (--pending[successor] == 0) ready.push(successor);
    }
  }
  const auto stuck = std::find_if(pending.begin(), pending.end(), [](int count) { return count > 0; });
  if (stuck == pending.end()) return order;
  return Internal("a backend fused nodes into a kernel that needs its own result, near {}",
                  graph.nodes[stuck - pending.begin()]);
}

class Lowerer {
 public:
  Lowerer(const Placement& placement, Plan& plan)
      : placement_(placement), plan_(plan), graph_(plan.graph), use_def_(graph_), origins_(graph_.values.size()) {}

  Result<Lowering> Run() {
    plan_.slots = {};
    plan_.steps = {};
    plan_.inputs = {};
    plan_.outputs = {};
    for (const Port& port : graph_.inputs) {
      origins_[port.value].slot = AddSlot(port.value, nullptr, Layout::kRowMajor);
      plan_.inputs.push_back(
          {origins_[port.value].slot, port.default_value ? Buffer::Of(*port.default_value) : Buffer()});
    }
    UF_RETURN_IF_ERROR(LowerNodes());
    for (const Port& port : graph_.outputs) {
      plan_.outputs.push_back(
          {.on_host = Dense(port.value, nullptr), .where_computed = Dense(port.value, HomeOf(port.value))});
    }
    return std::move(result_);
  }

 private:
  // How a value comes about.
  struct Origin {
    StepId step = kNoStep;  // Gives it its type.
    SlotId slot = kNoSlot;
    Device* device = nullptr;
    ValueId view_of = kNoValue;  // Never itself a view.
  };

  Status LowerNodes() {
    std::vector<int> group_of(graph_.nodes.size(), kNoGroup);
    std::vector<NodeId> leader(graph_.nodes.size());
    for (NodeId id = 0; id < std::ssize(leader); ++id) leader[id] = id;
    for (int group = 0; group < std::ssize(placement_.groups); ++group) {
      for (const NodeId node : placement_.groups[group].nodes) {
        group_of[node] = group;
        leader[node] = placement_.groups[group].nodes.back();
      }
    }
    UF_ASSIGN_OR_RETURN(const std::vector<NodeId> order, OrderOfLeaders(graph_, use_def_, leader));
    plan_.steps.reserve(order.size());
    for (const NodeId id : order) {
      const NodeRole role = placement_.roles[id];
      if (group_of[id] != kNoGroup && MovesNothing(placement_.groups[group_of[id]])) {
        LowerRenaming(placement_.groups[group_of[id]]);
      } else if (group_of[id] != kNoGroup) {
        UF_RETURN_IF_ERROR(LowerKernel(group_of[id]).In("{}", graph_.nodes[id]));
      } else if (role == NodeRole::kView || role == NodeRole::kArithmetic) {
        LowerInferred(id);
      } else {
        LowerStructural(id);
      }
    }
    return Ok();
  }

  void LowerInferred(NodeId id) {
    const Node& node = graph_.nodes[id];
    Step step = StepFor(StepKind::kInfer, {id});
    if (graph_.type(node.outputs[0]).kind != Kind::kTensor) step.nodes.clear();  // Containers have no run-time type.
    AddStep(std::move(step));
    for (const ValueId output : node.outputs) {
      if (output == kNoValue) continue;
      origins_[output].step = LastStep();
      if (placement_.roles[id] == NodeRole::kView) origins_[output].view_of = BaseOf(node.inputs[0]);
    }
  }

  // A kernel that only rearranges elements, and can leave them all where they lie, has nothing to do.
  bool MovesNothing(const Group& group) const {
    const Node& node = graph_.nodes[group.nodes[0]];
    return group.nodes.size() == 1 && group.aliases.size() == 1 && group.aliases[0].input == node.input(0) &&
           group.aliases[0].output == node.output(0) && graph_.constant(node.inputs[0]) == nullptr &&
           (node.Is("Transpose") || placement_.roles[group.nodes[0]] == NodeRole::kView);
  }

  // The result is a view of the input, each in the layout that the claim binds.
  void LowerRenaming(const Group& group) {
    const auto [output, input] = group.aliases[0];
    Bindings bindings = BindingsOf(group);
    const SlotId source = SlotFor(input, *group.device, static_cast<Layout>(bindings[input].layout));
    AddStep(StepFor(StepKind::kInfer, group.nodes));
    const SlotId view = AddSlot(output, group.device->space(), static_cast<Layout>(bindings[output].layout));
    plan_.slots[view].root = plan_.slots[source].root;
    origins_[output] = {.step = LastStep(), .slot = view, .device = group.device};
  }

  void LowerStructural(NodeId id) {
    const Node& node = graph_.nodes[id];
    Step step{.kind = StepKind::kStructural, .label = ToString(node), .nodes = {id}, .shapes_from_launch = true};
    step.is_deferred = placement_.roles[id] == NodeRole::kDeferred;
    const auto found = plan_.bodies.find(id);
    const Bodies* bodies = found != plan_.bodies.end() ? &found->second : nullptr;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const ValueId input = node.inputs[index];
      Device* space =
          bodies != nullptr && input != kNoValue ? bodies->input_spaces[index].value_or(HomeOf(input)) : nullptr;
      step.inputs.push_back(input != kNoValue ? Dense(input, space) : kNoSlot);
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const ValueId output = node.outputs[index];
      Device* space = bodies != nullptr ? bodies->output_spaces[index] : nullptr;
      step.outputs.push_back(output != kNoValue ? AddSlot(output, space, Layout::kRowMajor) : kNoSlot);
    }
    AddStep(std::move(step));
    SetOrigins(nullptr);
  }

  Status LowerKernel(int index) {
    const Group& group = placement_.groups[index];
    Step step = StepFor(StepKind::kKernel, group.nodes);
    step.device = group.device;
    step.recipe = group.recipe;
    step.shapes_from_launch = plan_.ops[group.nodes.back()]->Has(kDataDependent);
    auto spec = std::make_shared<EncodedGraph>(group.recipe);
    std::vector<int32_t> packed;
    Bindings bindings = BindingsOf(group);
    std::map<ValueId, ValueId> local{{kNoValue, kNoValue}};
    const auto localise = [&](std::vector<ValueId> values, bool are_outputs) -> Result<std::vector<ValueId>> {
      for (ValueId& value : values) {
        const auto [entry, is_new] = local.try_emplace(value, std::ssize(step.operands));
        if (is_new && are_outputs) AddResult(group, value, bindings[value], step, *spec);
        if (is_new && !are_outputs) UF_RETURN_IF_ERROR(AddArgument(group, value, bindings[value], step, *spec, packed));
        value = entry->second;
      }
      return values;
    };
    for (const NodeId id : group.nodes) {
      UF_ASSIGN_OR_RETURN(const std::vector<ValueId> inputs, localise(graph_.nodes[id].inputs, false));
      UF_ASSIGN_OR_RETURN(const std::vector<ValueId> outputs, localise(graph_.nodes[id].outputs, true));
      spec->AddNode(graph_.nodes[id], inputs, outputs);
    }
    step.has_packed_weights = std::ranges::any_of(
        packed, [&](int32_t operand) { return (bindings[step.operands[operand].value].uses & UFB_USE_BAKED) == 0; });
    for (const ufb_alias& alias : group.aliases) UF_RETURN_IF_ERROR(NoteAlias(group, alias, step));
    AddKernel(std::move(step), std::move(spec), index);
    for (const int32_t operand : packed) {
      result_.constants.push_back({plan_.steps.back().operands[operand].slot, LastStep(), operand});
    }
    SetOrigins(group.device);
    return Ok();
  }

  Status NoteAlias(const Group& group, const ufb_alias& alias, const Step& step) {
    const auto output = std::ranges::find(step.operands, alias.output, &KernelOperand::value);
    const auto input = std::ranges::find(step.operands, alias.input, &KernelOperand::value);
    if (output == step.operands.end() || input == step.operands.end() || !output->is_output || input->is_output) {
      return Internal("{} claimed an alias that is not from an output to an input", group.device->name());
    }
    // A value that the kernel also reads in another role must stay as it is.
    int64_t reads = 0;
    for (const NodeId id : group.nodes) reads += std::ranges::count(graph_.nodes[id].inputs, alias.input);
    if (reads == 1) plan_.slots[output->slot].updates = input->slot;
    return Ok();
  }

  // The backend's, and for the other inputs what their operators imply.
  Bindings BindingsOf(const Group& group) const {
    Bindings bindings;
    for (const NodeId id : group.nodes) {
      const std::vector<ValueId>& inputs = graph_.nodes[id].inputs;
      for (size_t index = 0; index < inputs.size(); ++index) {
        bindings[inputs[index]].uses |= plan_.ops[id]->ReadsValueOf(index) ? UFB_USE_HOST : UFB_USE_DEVICE;
      }
    }
    for (const ufb_binding& binding : std::views::reverse(group.bindings)) bindings[binding.value] = binding;
    return bindings;
  }

  Status AddArgument(const Group& group, ValueId value, const ufb_binding& binding, Step& step, EncodedGraph& spec,
                     std::vector<int32_t>& packed) {
    const auto uses = [&](uint32_t mask) { return (binding.uses & mask) != 0; };
    const auto layout = static_cast<Layout>(binding.layout);
    const Tensor* constant = graph_.constant(value);
    if (constant == nullptr && uses(UFB_USE_BAKED | UFB_USE_PACKED)) {
      return Internal("{} wants to bake or pack \"{}\", which is no constant", group.device->name(),
                      graph_.values[value].name);
    }
    KernelOperand operand =
        Operand(value, spec.AddValue(graph_.type(value), uses(UFB_USE_BAKED) ? constant : nullptr,
                                     UFB_VALUE_IS_INPUT | (constant != nullptr ? UFB_VALUE_IS_CONSTANT : 0),
                                     binding.uses, layout));
    if (uses(UFB_USE_PACKED)) {
      operand.slot = AddSlot(value, group.device->space(), layout);
      packed.push_back(static_cast<int32_t>(step.operands.size()));
    } else if (uses(UFB_USE_DEVICE)) {
      operand.slot = SlotFor(value, *group.device, layout);
      step.inputs.push_back(operand.slot);
    }
    if (uses(UFB_USE_BAKED)) result_.baked.push_back(value);
    if (uses(UFB_USE_HOST)) operand.host = ReadOnHost(value, step);
    operand.is_updated = uses(UFB_USE_HOST) && uses(UFB_USE_UPDATED);
    step.operands.push_back(std::move(operand));
    return Ok();
  }

  void AddResult(const Group& group, ValueId value, const ufb_binding& binding, Step& step, EncodedGraph& spec) {
    const std::vector<NodeId>& readers = use_def_.consumers(value);
    const auto is_outside = [&](NodeId node) {
      return !std::binary_search(group.nodes.begin(), group.nodes.end(), node);
    };
    if (use_def_.is_output(value) || readers.empty() || std::any_of(readers.begin(), readers.end(), is_outside)) {
      AddOutput(value, static_cast<Layout>(binding.layout), step, spec);
    } else {
      step.operands.push_back(Operand(value, spec.AddValue(graph_.type(value), nullptr, 0)));
    }
  }

  void AddOutput(ValueId value, Layout layout, Step& step, EncodedGraph& spec) {
    KernelOperand operand = Operand(value, spec.AddValue(graph_.type(value), nullptr, UFB_VALUE_IS_OUTPUT, 0, layout));
    operand.slot = step.outputs.emplace_back(AddSlot(value, step.device->space(), layout));
    operand.is_output = true;
    step.operands.push_back(std::move(operand));
  }

  static KernelOperand Operand(ValueId value, const ufb_value& encoded) {
    return {.value = value, .spec_dims = Extents(encoded.tensor.dims, encoded.tensor.dims + encoded.tensor.rank)};
  }

  // With what the nodes' shape rules need: the types of all inputs, and the elements of some.
  Step StepFor(StepKind kind, const std::vector<NodeId>& nodes) {
    Step step{.kind = kind, .label = ToString(graph_.nodes[nodes[0]]), .nodes = nodes};
    for (const NodeId id : nodes) {
      const std::vector<ValueId>& inputs = graph_.nodes[id].inputs;
      for (size_t index = 0; index < inputs.size(); ++index) {
        const ValueId input = inputs[index];
        if (input == kNoValue || graph_.constant(input) != nullptr) continue;
        if (std::binary_search(nodes.begin(), nodes.end(), use_def_.producer(input))) continue;
        if (origins_[input].step != kNoStep) step.after.push_back(origins_[input].step);
        if (plan_.ops[id]->ReadsValueOf(index)) ReadOnHost(input, step);
      }
    }
    return step;
  }

  SlotId ReadOnHost(ValueId value, Step& step) {
    const SlotId slot = Dense(value, nullptr);
    AddOnce(step.read_on_host, slot);
    AddOnce(step.inputs, slot);
    return slot;
  }

  ValueId BaseOf(ValueId value) const { return origins_[value].view_of != kNoValue ? origins_[value].view_of : value; }

  // The memory in which a value comes about.
  Device* HomeOf(ValueId value) const {
    Device* device = origins_[BaseOf(value)].device;
    return device != nullptr ? device->space() : nullptr;
  }

  SlotId SlotFor(ValueId value, Device& device, Layout layout) {
    if (layout == Layout::kRowMajor) return Dense(value, device.space());
    if (const SlotId known = Known(value, device.space(), layout); known != kNoSlot) return known;
    if (graph_.constant(value) != nullptr) return AddConstant(value, device.space(), layout);
    return Convert(Dense(value, device.space()), device, layout);
  }

  // The value in row-major order in that memory.
  SlotId Dense(ValueId value, Device* space) {
    if (const SlotId known = Known(value, space, Layout::kRowMajor); known != kNoSlot) return known;
    if (graph_.constant(value) != nullptr) return AddConstant(value, space, Layout::kRowMajor);
    const Origin origin = origins_[value];
    if (origin.view_of != kNoValue) {
      const SlotId source = Dense(origin.view_of, space);
      const SlotId view = AddSlot(value, space, Layout::kRowMajor);
      plan_.slots[view].root = plan_.slots[source].root;
      return view;
    }
    Device* home = HomeOf(value);
    if (space != home) return Copy(Dense(value, space == nullptr ? home : nullptr), space);
    if (origin.slot != kNoSlot) return Convert(origin.slot, *origin.device, Layout::kRowMajor);
    // Shape arithmetic becomes a tensor only when something reads it as one.
    const SlotId slot = AddSlot(value, nullptr, Layout::kRowMajor);
    plan_.slots[slot].producer = origin.step;
    plan_.steps[origin.step].outputs.push_back(slot);
    return slot;
  }

  SlotId Copy(SlotId source, Device* space) {
    const ValueId value = plan_.slots[source].value;
    Device* device = space != nullptr ? space : plan_.slots[source].space;
    const SlotId copy = AddSlot(value, space, Layout::kRowMajor);
    AddStep({.kind = StepKind::kCopy,
             .label = fmt::format("copying \"{}\" {} {}", graph_.values[value].name, space != nullptr ? "to" : "from",
                                  device->name()),
             .inputs = {source},
             .outputs = {copy},
             .device = device});
    return copy;
  }

  SlotId Convert(SlotId source, Device& device, Layout layout) {
    static const Node kIdentity{.op = "Identity", .opset = 1};
    const ValueId value = plan_.slots[source].value;
    Step step{.kind = StepKind::kKernel,
              .label = fmt::format("converting \"{}\" to {}", graph_.values[value].name, layout),
              .inputs = {source},
              .device = &device};
    auto spec = std::make_shared<EncodedGraph>();
    step.operands.push_back(Operand(value, spec->AddValue(graph_.type(value), nullptr, UFB_VALUE_IS_INPUT,
                                                          UFB_USE_DEVICE, plan_.slots[source].layout)));
    step.operands[0].slot = source;
    AddOutput(value, layout, step, *spec);
    spec->AddNode(kIdentity, {0}, {1});
    AddKernel(std::move(step), std::move(spec), kNoGroup);
    return plan_.steps.back().outputs[0];
  }

  SlotId Known(ValueId value, Device* space, Layout layout) const {
    const auto found = forms_.find({value, space, layout});
    return found != forms_.end() ? found->second : kNoSlot;
  }

  SlotId AddSlot(ValueId value, Device* space, Layout layout) {
    const auto slot = static_cast<SlotId>(plan_.slots.size());
    plan_.slots.push_back({.value = value, .space = space, .layout = layout, .root = slot});
    // A constant's slot may be packed for one kernel, so AddConstant() decides what others may find.
    if (graph_.constant(value) == nullptr) forms_[{value, space, layout}] = slot;
    return slot;
  }

  SlotId AddConstant(ValueId value, Device* space, Layout layout) {
    result_.constants.push_back({.slot = AddSlot(value, space, layout)});
    return forms_[{value, space, layout}] = result_.constants.back().slot;
  }

  void AddKernel(Step step, std::shared_ptr<EncodedGraph> spec, int group) {
    const bool prebuilt =
        group != kNoGroup ? placement_.groups[group].prebuilt : step.device->api().build_kernel == nullptr;
    const bool is_random = std::ranges::any_of(step.nodes, [&](NodeId id) { return plan_.ops[id]->Has(kRandom); });
    result_.requests.push_back({step.device, std::move(spec), prebuilt, plan_.OpsOf(step), is_random});
    AddStep(std::move(step));
    result_.kernels.push_back({LastStep(), group});
  }

  void AddStep(Step step) {
    for (const SlotId input : step.inputs) {
      if (input == kNoSlot) continue;
      const Slot& slot = plan_.slots[input];
      step.after.insert(step.after.end(), {origins_[slot.value].step, plan_.slots[slot.root].producer});
    }
    std::erase(step.after, kNoStep);
    std::sort(step.after.begin(), step.after.end());
    step.after.erase(std::unique(step.after.begin(), step.after.end()), step.after.end());
    plan_.steps.push_back(std::move(step));
    for (const SlotId output : plan_.steps.back().outputs) {
      if (output != kNoSlot) plan_.slots[output].producer = LastStep();
    }
  }

  // `device` is null for a structural step.
  void SetOrigins(Device* device) {
    for (const SlotId output : plan_.steps.back().outputs) {
      if (output == kNoSlot) continue;
      const Slot& slot = plan_.slots[output];
      origins_[slot.value] = {.step = LastStep(), .slot = output, .device = device != nullptr ? device : slot.space};
    }
  }

  StepId LastStep() const { return static_cast<StepId>(plan_.steps.size() - 1); }

  const Placement& placement_;
  Plan& plan_;
  const Graph& graph_;
  const UseDef use_def_;
  std::vector<Origin> origins_;  // By value.
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::map<std::tuple<ValueId, Device*, Layout>, SlotId> forms_{&memory_};
  Lowering result_;
};

}  // namespace

Result<Lowering> Lower(const Placement& placement, Plan& plan) { return Lowerer(placement, plan).Run(); }

}  // namespace upflow
