#include "scheduler/device/custom_op.h"

#include <algorithm>
#include <climits>
#include <numeric>

#include "scheduler/device/backend_error.h"
#include "scheduler/device/encoded_graph.h"
#include "scheduler/device/versioned.h"

namespace upflow {
namespace {

// Short of kVariadic, under which no input may be absent.
constexpr int kMostInputs = kVariadic - 1;

// Translates types for one call of a rule. The extents that are not known yet become -1, -2 and so on.
class Numbering {
 public:
  Result<ufb_type> Encode(const Type& type) {
    if (type.kind != Kind::kTensor) return Unsupported("it is {}, but a custom operator takes only tensors", type);
    ufb_type encoded{.dtype = static_cast<int32_t>(type.dtype), .rank = -1};
    if (!type.shape) {
      is_real_ = false;
      return encoded;
    }
    if (type.rank() > UFB_MAX_RANK) return Unsupported("it has more than {} axes", int{UFB_MAX_RANK});
    encoded.rank = static_cast<int32_t>(type.rank());
    std::ranges::transform(*type.shape, encoded.dims, [&](const Dim& extent) { return NumberOf(extent); });
    return encoded;
  }

  Result<Type> Decode(const ufb_type& encoded, const InferContext& context) const {
    const std::optional<DType> dtype = DTypeFromOnnx(encoded.dtype);
    if (!dtype) return InvalidArgument("{} is no element type", encoded.dtype);
    if (encoded.rank < -1 || encoded.rank > UFB_MAX_RANK) return InvalidArgument("{} is no rank", encoded.rank);
    Type type{.dtype = *dtype};
    if (encoded.rank < 0) return type;
    type.shape.emplace();
    for (const int64_t number : std::span(encoded.dims, encoded.rank)) {
      const bool is_of_input = number < 0 && number >= -std::ssize(unknown_);
      type.shape->push_back(number >= 0 ? Dim(number) : is_of_input ? unknown_[-1 - number] : context.new_symbol());
    }
    return type;
  }

  // Whether all that was encoded had numbers for extents.
  bool is_real() const { return is_real_; }

 private:
  int64_t NumberOf(const Dim& extent) {
    if (extent.is_static()) return extent.value();
    is_real_ = false;
    const int64_t index = std::ranges::find(unknown_, extent) - unknown_.begin();
    if (index == std::ssize(unknown_)) unknown_.push_back(extent);
    return -1 - index;
  }

  std::vector<Dim> unknown_;
  bool is_real_ = true;
};

Status AskBackend(const ufb_operator& op, const ufb_host& host, const Node& node, std::span<const ufb_type> inputs,
                  std::span<ufb_type> outputs) {
  std::vector<ValueId> input_ids(inputs.size()), output_ids(outputs.size());
  for (ValueId index = 0; index < std::ssize(inputs); ++index) {
    input_ids[index] = inputs[index].dtype != 0 ? index : kNoValue;
  }
  std::iota(output_ids.begin(), output_ids.end(), 0);
  EncodedGraph encoded;
  encoded.AddNode(node, input_ids, output_ids);
  return Check(op.infer(&host, encoded.View().nodes[0], inputs.data(), outputs.data()));
}

}  // namespace

CustomOp::CustomOp(std::string op_domain, std::string op_name, Rule rule, std::string home)
    : OpDef{.min_inputs = 0, .max_inputs = kMostInputs, .max_outputs = kVariadic, .infer = InferTypes},
      domain_(std::move(op_domain)),
      name_(std::move(op_name)),
      rule_(std::move(rule)),
      home_(std::move(home)) {
  domain = domain_;
  name = name_;
}

Result<std::vector<Type>> CustomOp::InferTypes(const InferContext& context) {
  const CustomOp& op = *Of(context.node);
  Numbering numbering;
  std::vector<ufb_type> inputs(context.input_count()), outputs(context.output_count());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!context.has_input(index)) continue;
    UF_ASSIGN_OR_RETURN(inputs[index], numbering.Encode(context.input(index)).In("input {}", index));
  }
  UF_RETURN_IF_ERROR(op.rule_(context.node, inputs, outputs));
  std::vector<Type> types(outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    UF_ASSIGN_OR_RETURN(types[index],
                        numbering.Decode(outputs[index], context).In("its shape rule's output {}", index));
    // The memory of a backend's kernel is planned before it runs.
    if (numbering.is_real() && !op.Has(kStructural) && !(types[index].shape && StaticExtents(*types[index].shape))) {
      return InvalidArgument("its shape rule leaves output {} open, although the inputs' shapes are known", index);
    }
  }
  return types;
}

bool IsBuiltIn(std::string_view domain, std::string_view name) {
  return domain == kUpflowDomain || (domain.empty() && name == "Constant") || FindOp(domain, name, INT_MAX) != nullptr;
}

std::vector<std::shared_ptr<const OpDef>> OperatorsOf(const DeviceKind& kind, const ufb_host& host) {
  std::vector<std::shared_ptr<const OpDef>> definitions;
  for (const ufb_operator* theirs : std::span(kind.api.operators, kind.api.operator_count)) {
    const ufb_operator op = Widened(theirs);
    if (IsBuiltIn(op.domain, op.name)) continue;  // A later release may have gained it.
    const auto rule = [op, &host](const Node& node, std::span<const ufb_type> inputs, std::span<ufb_type> outputs) {
      return AskBackend(op, host, node, inputs, outputs);
    };
    definitions.push_back(std::make_shared<CustomOp>(op.domain, op.name, rule, kind.facts.name));
  }
  return definitions;
}

}  // namespace upflow
