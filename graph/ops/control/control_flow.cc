#include "graph/ops/control/control_flow.h"

#include <algorithm>
#include <map>

#include "graph/ops/control/sequence.h"

namespace upflow::ops {
namespace {

// The inputs before the captured ones.
Result<size_t> OwnInputCount(AttributeReader& read, size_t at_least) {
  const int64_t all = std::ssize(read.node().inputs);
  const int64_t own = all - std::clamp<int64_t>(read.Int(kCaptureCount, 0), 0, all);
  if (own < static_cast<int64_t>(at_least)) return InvalidModel("it has {} inputs, but needs {}", own, at_least);
  return static_cast<size_t>(own);
}

std::shared_ptr<const Graph> ReadBody(AttributeReader& read, std::string_view name) {
  return read.Find(name) != nullptr ? read.Body(name) : nullptr;
}

// Removes an axis from the type of a tensor, and gives its extent if the rank is known.
Result<std::optional<Dim>> TakeAxis(Type& type, int64_t axis) {
  if (type.kind != Kind::kTensor) return InvalidModel("it can only scan tensors, but was given {}", type);
  type.contents.reset();
  if (!type.shape) return std::optional<Dim>();
  UF_ASSIGN_OR_RETURN(const size_t at, ResolveAxis(axis, type.rank()));
  std::optional<Dim> extent = type[at];
  type.shape->erase(type.shape->begin() + at);
  return extent;
}

Status InsertAxis(Type& type, int64_t axis, const Dim& extent) {
  if (type.kind != Kind::kTensor) return InvalidModel("it can only stack tensors, but its body gives {}", type);
  if (!type.shape) return Ok();
  UF_ASSIGN_OR_RETURN(const size_t at, ResolveAxis(axis, type.rank() + 1));
  type.shape->insert(type.shape->begin() + at, extent);
  return Ok();
}

Result<BodySignature> ScanSignature(const Node& node, std::span<const Type> input_types) {
  UF_ASSIGN_OR_RETURN(const Scan scan, Parse<Scan>(node));
  BodySignature signature{.input_types = {input_types.begin() + scan.first_carried(), input_types.end()}};
  for (size_t i = 0; i < scan.carried_count + scan.scanned_count; ++i) {
    if (scan.batched) UF_RETURN_IF_ERROR(TakeAxis(signature.input_types[i], 0).status());
    if (i < scan.carried_count) {
      signature.feedback.push_back({.input = i, .output = i});
    } else {
      UF_ASSIGN_OR_RETURN(const Scan::Walk walk, scan.inputs.At(i - scan.carried_count));
      UF_RETURN_IF_ERROR(TakeAxis(signature.input_types[i], walk.axis).status());
    }
  }
  return signature;
}

// Says in the symbols of a node's graph what one of its bodies gives.
class BodyView {
 public:
  static Result<BodyView> Of(const InferContext& context, std::string_view name, std::shared_ptr<const Graph> body,
                             size_t extra_outputs) {
    if (body == nullptr) return InvalidModel("attribute \"{}\" is missing, but is required", name);
    Types operands;
    for (size_t i = 0; i < context.input_count(); ++i)
      operands.push_back(context.has_input(i) ? context.input(i) : Type{});
    UF_ASSIGN_OR_RETURN(BodySignature signature, BodySignatureOf(context.node, operands));
    if (body->inputs.size() != signature.input_types.size() ||
        body->outputs.size() != context.output_count() + extra_outputs) {
      return InvalidModel("{} has {} inputs and {} outputs, but needs {} and {}", name, body->inputs.size(),
                          body->outputs.size(), signature.input_types.size(), context.output_count() + extra_outputs);
    }
    if (signature.feedback.size() > context.output_count()) {
      return InvalidModel("it carries {} values, but has {} outputs", signature.feedback.size(),
                          context.output_count());
    }
    return BodyView(context, std::move(body), std::move(signature));
  }

  Type Output(size_t index) const { return Translate(BodyOutput(index)); }

  // The final values of what is carried. The types of the body's inputs hold after any number of turns.
  Result<Types> Carried() const {
    Types types;
    for (const auto [input, output] : signature_.feedback) {
      const Type& next = BodyOutput(output);
      if (next.dtype != BodyInput(input).dtype || IsSequence(next.kind) != IsSequence(BodyInput(input).kind)) {
        return InvalidModel("carried value {} starts as {}, but the body makes it {}", types.size(),
                            signature_.input_types[input], next);
      }
      types.push_back(Translate(BodyInput(input)));
      types.back().kind = next.kind;
    }
    return types;
  }

 private:
  BodyView(const InferContext& context, std::shared_ptr<const Graph> body, BodySignature signature)
      : context_(&context), body_(std::move(body)), signature_(std::move(signature)) {
    std::vector<const Type*> next_types(body_->inputs.size());
    for (const auto [input, output] : signature_.feedback) next_types[input] = &BodyOutput(output);
    for (size_t i = 0; i < body_->inputs.size(); ++i) Bind(BodyInput(i), signature_.input_types[i], next_types[i]);
  }

  const Type& BodyInput(size_t index) const { return body_->type(body_->inputs[index].value); }
  const Type& BodyOutput(size_t index) const { return body_->type(body_->outputs[index].value); }

  // Learns the extents that are the same on every turn.
  void Bind(const Type& inner, const Type& outer, const Type* next) {
    if (inner.kind != Kind::kTensor || !inner.shape || !outer.shape || inner.rank() != outer.rank()) return;
    for (size_t axis = 0; axis < inner.rank(); ++axis) {
      const bool kept =
          next == nullptr || (next->shape && next->rank() == inner.rank() && (*next)[axis] == inner[axis]);
      if (const std::optional<SymbolId> symbol = inner[axis].AsSymbol(); symbol && kept) {
        outer_dims_.try_emplace(*symbol, outer[axis]);
      }
    }
  }

  Type Translate(Type type) const {
    type.contents.reset();
    if (!type.shape) return type;
    for (Dim& dim : *type.shape) {
      const bool known = std::ranges::all_of(dim.Symbols(), [&](SymbolId id) { return outer_dims_.contains(id); });
      dim = known ? dim.Substitute([&](SymbolId id) { return outer_dims_.at(id); }) : context_->new_symbol();
      // The body does not fit these shapes, which is no error unless it runs.
      if (dim.is_static() && dim.value() < 0) dim = context_->new_symbol();
    }
    return type;
  }

  const InferContext* context_;
  std::shared_ptr<const Graph> body_;
  BodySignature signature_;
  std::map<SymbolId, Dim> outer_dims_;
};

Status RequireControl(const InferContext& context, size_t input, DType dtype) {
  if (context.has_input(input) && context.input(input).kind != Kind::kTensor) {
    return InvalidModel("input {} is {}, but must be a tensor", input, context.input(input));
  }
  UF_RETURN_IF_ERROR(RequireDType(context, input, DTypes(dtype)));
  return RequireScalar(context, input);
}

// The extent that the scanned inputs share: the batch's, or else the sequence's.
Result<Dim> SharedExtent(const InferContext& context, const Scan& scan, bool of_batch) {
  std::optional<Dim> shared;
  for (size_t i = 0; i < scan.scanned_count; ++i) {
    Type type = context.input(scan.first_carried() + scan.carried_count + i);
    UF_ASSIGN_OR_RETURN(const Scan::Walk walk, scan.inputs.At(i));
    UF_ASSIGN_OR_RETURN(const std::optional<Dim> extent, TakeAxis(type, scan.batched ? !of_batch : walk.axis));
    if (!extent) continue;
    UF_ASSIGN_OR_RETURN(shared, context.Unify(shared.value_or(*extent), *extent, "the lengths of the scanned inputs"));
  }
  return shared ? *shared : context.new_symbol();
}

}  // namespace

Result<If> If::Parse(AttributeReader& read) {
  If op{ReadBody(read, "then_branch"), ReadBody(read, "else_branch")};
  UF_RETURN_IF_ERROR(OwnInputCount(read, 1).status());
  return op;
}

Result<Types> If::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireControl(context, 0, DType::kBool));
  UF_ASSIGN_OR_RETURN(const BodyView if_true, BodyView::Of(context, "then_branch", then_branch, 0));
  UF_ASSIGN_OR_RETURN(const BodyView if_false, BodyView::Of(context, "else_branch", else_branch, 0));
  Types types;
  for (size_t i = 0; i < context.output_count(); ++i) {
    Type& type = types.emplace_back(if_true.Output(i));
    const Type other = if_false.Output(i);
    if (type.dtype != other.dtype || IsSequence(type.kind) != IsSequence(other.kind)) {
      return InvalidModel("output {} is {} in one branch, but {} in the other", i, type, other);
    }
    if (IsOptional(other.kind)) type.kind = other.kind;
    if (!type.shape || !other.shape || type.rank() != other.rank()) type.shape.reset();
    for (size_t axis = 0; type.shape && axis < type.rank(); ++axis) {
      if (type[axis] != other[axis]) (*type.shape)[axis] = context.new_symbol();
    }
  }
  return types;
}

Result<Loop> Loop::Parse(AttributeReader& read) {
  std::shared_ptr<const Graph> graph = ReadBody(read, "body");
  UF_ASSIGN_OR_RETURN(const size_t own, OwnInputCount(read, kFirstCarried));
  return Loop{.body = std::move(graph), .carried_count = own - kFirstCarried};
}

Result<Types> Loop::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireControl(context, 0, DType::kInt64));
  UF_RETURN_IF_ERROR(RequireControl(context, 1, DType::kBool));
  UF_ASSIGN_OR_RETURN(const BodyView view, BodyView::Of(context, "body", body, /*extra_outputs=*/1));
  if (const Type condition = view.Output(0); condition.dtype != DType::kBool || condition.kind != Kind::kTensor) {
    return InvalidModel("the body's first output is {}, but must be the bool condition", condition);
  }
  UF_ASSIGN_OR_RETURN(Types types, view.Carried());
  const Dim turns = context.new_symbol();
  while (types.size() < context.output_count()) {
    types.push_back(view.Output(1 + types.size()));
    UF_RETURN_IF_ERROR(InsertAxis(types.back(), 0, turns));
  }
  return types;
}

Result<Scan> Scan::Parse(AttributeReader& read) {
  Scan scan{.body = ReadBody(read, "body"),
            .batched = read.Flag(kBatched),
            .scanned_count = static_cast<size_t>(read.Count("num_scan_inputs")),
            .inputs = {read.Ints("scan_input_axes"), read.Ints("scan_input_directions")},
            .outputs = {read.Ints("scan_output_axes"), read.Ints("scan_output_directions")}};
  UF_ASSIGN_OR_RETURN(const size_t own, OwnInputCount(read, scan.first_carried() + scan.scanned_count));
  scan.carried_count = own - scan.first_carried() - scan.scanned_count;
  return scan;
}

Result<Scan::Walk> Scan::Walks::At(size_t index) const {
  for (const Extents* list : {&axes, &directions}) {
    if (list->empty() || index < list->size()) continue;
    return InvalidModel("a list of scan axes or directions has {} entries, but needs one for each tensor",
                        list->size());
  }
  return Walk{.axis = axes.empty() ? 0 : axes[index], .backwards = !directions.empty() && directions[index] != 0};
}

Result<Types> Scan::Infer(const InferContext& context) const {
  UF_ASSIGN_OR_RETURN(const BodyView view, BodyView::Of(context, "body", body, 0));
  UF_ASSIGN_OR_RETURN(Types types, view.Carried());
  UF_ASSIGN_OR_RETURN(const Dim turns, SharedExtent(context, *this, /*of_batch=*/false));
  while (types.size() < context.output_count()) {
    UF_ASSIGN_OR_RETURN(const Scan::Walk walk, outputs.At(types.size() - carried_count));
    types.push_back(view.Output(types.size()));
    UF_RETURN_IF_ERROR(InsertAxis(types.back(), walk.axis, turns));
  }
  if (!batched) return types;
  if (context.has_input(0) && context.input(0).kind != Kind::kTensor) {
    return InvalidModel("sequence_lens is {}, but must be a tensor", context.input(0));
  }
  UF_RETURN_IF_ERROR(RequireDType(context, 0, DTypes(DType::kInt64)));
  UF_ASSIGN_OR_RETURN(const Dim batch, SharedExtent(context, *this, /*of_batch=*/true));
  for (Type& type : types) UF_RETURN_IF_ERROR(InsertAxis(type, 0, batch));
  return types;
}

Result<BodySignature> BodySignatureOf(const Node& node, std::span<const Type> input_types) {
  BodySignature signature;
  if (node.Is("Scan")) {
    UF_ASSIGN_OR_RETURN(signature, ScanSignature(node, input_types));
  } else if (node.Is("Loop")) {
    UF_ASSIGN_OR_RETURN(const Loop loop, Parse<Loop>(node));
    signature.input_types = {input_types.begin(), input_types.end()};
    signature.input_types[0] = {.dtype = DType::kInt64, .shape = Shape()};
    signature.input_types[1] = {.dtype = DType::kBool, .shape = Shape()};
    for (size_t i = 0; i < loop.carried_count; ++i) {
      signature.feedback.push_back({.input = Loop::kFirstCarried + i, .output = 1 + i});
    }
  } else {
    UF_RETURN_IF_ERROR(Parse<If>(node).status());
    signature.input_types = {input_types.begin() + 1, input_types.end()};
  }
  if (std::ranges::any_of(signature.input_types, [](const Type& type) { return type.dtype == DType::kUndefined; })) {
    return InvalidModel("an input that the body needs is missing");
  }
  return signature;
}

namespace {

constexpr OpDef WithBodies(std::string_view name, int since_opset, int min_inputs) {
  return {.name = name,
          .since_opset = since_opset,
          .min_inputs = min_inputs,
          .max_inputs = kVariadic,
          .max_outputs = kVariadic,
          .traits = kStructural | kDataDependent};
}

constexpr OpDef kOps[] = {
    Define<If>(WithBodies("If", 1, 1)),
    Define<Loop>(WithBodies("Loop", 1, 0)),
    Define<Scan>(WithBodies("Scan", 8, 0)),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
