#include "scheduler/structural/callback_op.h"

#include <algorithm>

#include "scheduler/device/transfer.h"

namespace upflow {
namespace {

Type TypeOfBuffer(const Buffer& buffer) {
  return {.dtype = buffer.dtype,
          .shape = ShapeOf(buffer.dims),
          .kind = buffer.is_sequence() ? Kind::kSequence : Kind::kTensor};
}

// The numbers that one run has given to the extents of the graph.
class Bindings {
 public:
  // False if `dims` contradict the type, or a type that was bound before.
  bool Bind(const Type& type, ExtentsView dims) {
    if (!type.shape) return true;
    if (type.rank() != dims.size()) return false;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const auto known = std::ranges::find(numbers_, type[axis], &std::pair<Dim, int64_t>::first);
      if (known != numbers_.end() && known->second != dims[axis]) return false;
      if (type[axis].is_static() && type[axis].value() != dims[axis]) return false;
      if (known == numbers_.end()) numbers_.emplace_back(type[axis], dims[axis]);
    }
    return true;
  }

 private:
  std::vector<std::pair<Dim, int64_t>> numbers_;
};

class CallbackCall final : public StructuralOp {
 public:
  CallbackCall(const Node& node, const StructuralContext& context) : node_(node), memory_(context.host_memory) {
    for (const ValueId id : node.inputs) inputs_at_load_.push_back(id != kNoValue ? context.graph.type(id) : Type());
    for (const ValueId id : node.outputs) outputs_at_load_.push_back(context.graph.type(id));
  }

  Result<std::vector<Buffer>> Run(std::span<const Buffer> given, RunControl& /*control*/) const override {
    std::vector<Buffer> inputs(given.begin(), given.end());
    for (Buffer& input : inputs) {
      if (!input.present() || (input.device() == nullptr && input.is_dense())) continue;
      UF_ASSIGN_OR_RETURN(input, Duplicate(input, memory_));
    }
    UF_ASSIGN_OR_RETURN(const std::vector<Type> types, InferOutputs(inputs));
    UF_ASSIGN_OR_RETURN(const std::vector<Buffer> allocated, Allocate(types));
    std::vector<Buffer> outputs = allocated;
    UF_RETURN_IF_ERROR(static_cast<const CallbackOp&>(*node_.custom_op).kernel()(node_, inputs, outputs));
    UF_RETURN_IF_ERROR(CheckOutputs(inputs, types, outputs));
    for (size_t index = 0; index < outputs.size(); ++index) {
      // The application may go on to change memory of its own.
      if (outputs[index].storage == allocated[index].storage && outputs[index].is_dense()) continue;
      UF_ASSIGN_OR_RETURN(outputs[index], Duplicate(outputs[index], memory_));
    }
    return outputs;
  }

 private:
  Result<std::vector<Type>> InferOutputs(std::span<const Buffer> inputs) const {
    std::vector<Type> types(inputs.size());
    std::vector<Operand> operands(inputs.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (inputs[index].present()) operands[index].type = &(types[index] = TypeOfBuffer(inputs[index]));
    }
    SymbolId symbols = 0;
    return Infer(*node_.custom_op, {node_, operands, [&] { return Dim::Symbol(symbols++); }});
  }

  Result<std::vector<Buffer>> Allocate(std::span<const Type> types) const {
    std::vector<Buffer> buffers(types.size());
    for (size_t index = 0; index < types.size(); ++index) {
      const std::optional<Extents> dims = types[index].shape ? StaticExtents(*types[index].shape) : std::nullopt;
      if (!dims || types[index].dtype == DType::kString) continue;
      UF_ASSIGN_OR_RETURN(buffers[index], Buffer::Allocate(memory_, types[index].dtype, *dims));
    }
    return buffers;
  }

  // Later kernels were built on what the rule said at load, so they must never see anything else.
  Status CheckOutputs(std::span<const Buffer> inputs, std::span<const Type> types,
                      std::span<const Buffer> outputs) const {
    Bindings extents;
    for (size_t index = 0; index < inputs.size(); ++index) extents.Bind(inputs_at_load_[index], inputs[index].dims);
    for (size_t index = 0; index < outputs.size(); ++index) {
      const Buffer& output = outputs[index];
      if (!output.present()) return InvalidArgument("its kernel gave no output {}", index);
      if (output.is_sequence() || output.dtype != types[index].dtype || !Bindings().Bind(types[index], output.dims)) {
        return InvalidArgument("its kernel gave {} as output {}, but its shape rule says {}", TypeOfBuffer(output),
                               index, types[index]);
      }
      if (output.dtype != outputs_at_load_[index].dtype || !extents.Bind(outputs_at_load_[index], output.dims)) {
        return InvalidArgument(
            "output {} is {}, which contradicts what its shape rule said at load; a rule may copy an unknown extent, "
            "but not compute with it",
            index, TypeOfBuffer(output));
      }
    }
    return Ok();
  }

  const Node node_;
  const Memory memory_;
  std::vector<Type> inputs_at_load_;
  std::vector<Type> outputs_at_load_;
};

}  // namespace

CallbackOp::CallbackOp(std::string op_domain, std::string op_name, Rule rule, Kernel kernel)
    : CustomOp(std::move(op_domain), std::move(op_name), std::move(rule)), kernel_(std::move(kernel)) {
  traits = kStructural;
}

std::unique_ptr<StructuralOp> MakeCallbackCall(const Node& node, const StructuralContext& context) {
  return std::make_unique<CallbackCall>(node, context);
}

}  // namespace upflow
