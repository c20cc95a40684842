// Sequences and optionals.

#include "graph/ops/sequence.h"

#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

Status RequireKind(const InferContext& context, size_t input, Kind kind) {
  if (!context.has_input(input) || context.input(input).kind == kind) return Ok();
  return InvalidModel("input {} is {}, but must be a {}", input, context.input(input),
                      kind == Kind::kSequence ? "sequence" : "tensor");
}

Status RequirePosition(const InferContext& context, size_t input) {
  UF_RETURN_IF_ERROR(RequireKind(context, input, Kind::kTensor));
  UF_RETURN_IF_ERROR(RequireDType(context, input, kIndices));
  return RequireScalar(context, input);
}

std::optional<size_t> RankOf(const Type& type) { return type.shape ? std::optional(type.rank()) : std::nullopt; }

// The rank that all the listed inputs have, if it is known.
std::optional<size_t> CommonRank(const InferContext& context, size_t count) {
  for (size_t i = 1; i < count; ++i) {
    if (RankOf(context.input(i)) != RankOf(context.input(0))) return std::nullopt;
  }
  return RankOf(context.input(0));
}

Types OfRank(const InferContext& context, Kind kind, DType dtype, std::optional<size_t> rank) {
  return {{.dtype = dtype, .shape = rank ? std::optional(UnknownShape(context, *rank)) : std::nullopt, .kind = kind}};
}

Result<Types> InferSequenceEmpty(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const DType dtype, DTypeAttribute(context.attributes(), "dtype", DType::kFloat32));
  return OfRank(context, Kind::kSequence, dtype, std::nullopt);
}

Result<Types> InferSequenceConstruct(const InferContext& context) {
  for (size_t i = 0; i < context.input_count(); ++i) {
    if (!context.has_input(i)) return InvalidModel("input {} is missing, but is required", i);
    UF_RETURN_IF_ERROR(RequireKind(context, i, Kind::kTensor));
  }
  UF_RETURN_IF_ERROR(RequireAllSameDType(context));
  return OfRank(context, Kind::kSequence, context.input(0).dtype, CommonRank(context, context.input_count()));
}

Result<Types> InferSequenceInsert(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireKind(context, 0, Kind::kSequence));
  UF_RETURN_IF_ERROR(RequireKind(context, 1, Kind::kTensor));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 1}));
  UF_RETURN_IF_ERROR(RequirePosition(context, 2));
  return OfRank(context, Kind::kSequence, context.input(0).dtype, CommonRank(context, 2));
}

// SequenceAt and SequenceErase.
template <Kind kResult>
Result<Types> InferAtPosition(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireKind(context, 0, Kind::kSequence));
  UF_RETURN_IF_ERROR(RequirePosition(context, 1));
  return OfRank(context, kResult, context.input(0).dtype, RankOf(context.input(0)));
}

Result<Types> InferSequenceLength(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireKind(context, 0, Kind::kSequence));
  return Single(DType::kInt64, Shape());
}

Result<Types> InferSplitToSequence(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireKind(context, 0, Kind::kTensor));
  UF_RETURN_IF_ERROR(RequireKind(context, 1, Kind::kTensor));
  UF_RETURN_IF_ERROR(RequireIndexList(context, 1));
  UF_ASSIGN_OR_RETURN(const bool keepdims, context.attributes().Flag("keepdims", true));
  std::optional<size_t> rank = RankOf(context.input(0));
  if (rank) UF_RETURN_IF_ERROR(AxisAttribute(context.attributes(), *rank, 0).status());
  if (rank && !keepdims && !context.has_input(1)) --*rank;
  return OfRank(context, Kind::kSequence, context.input(0).dtype, rank);
}

Result<Types> InferConcatFromSequence(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireKind(context, 0, Kind::kSequence));
  UF_ASSIGN_OR_RETURN(const bool new_axis, context.attributes().Flag("new_axis", false));
  UF_ASSIGN_OR_RETURN(const int64_t axis, context.attributes().Int("axis"));
  std::optional<size_t> rank = RankOf(context.input(0));
  if (rank && new_axis) ++*rank;
  if (rank) UF_RETURN_IF_ERROR(ResolveAxis(axis, *rank).status());
  return OfRank(context, Kind::kTensor, context.input(0).dtype, rank);
}

Result<Types> InferOptional(const InferContext& context) {
  if (context.has_input(0)) {
    const Type& held = context.input(0);
    return OfRank(context, IsSequence(held.kind) ? Kind::kOptionalSequence : Kind::kOptionalTensor, held.dtype,
                  RankOf(held));
  }
  // The loader spells a type as {Kind, DType}.
  UF_ASSIGN_OR_RETURN(const std::vector<int64_t> type, context.attributes().Ints("type"));
  const std::optional<DType> dtype = type.size() == 2 ? DTypeFromOnnx(type[1]) : std::nullopt;
  if (!dtype) return InvalidModel("it has neither an input nor the attribute \"type\"");
  const bool sequence = type[0] == static_cast<int64_t>(Kind::kSequence);
  return OfRank(context, sequence ? Kind::kOptionalSequence : Kind::kOptionalTensor, *dtype, std::nullopt);
}

Result<Types> InferOptionalHasElement(const InferContext& /*context*/) { return Single(DType::kBool, Shape()); }

Result<Types> InferOptionalGetElement(const InferContext& context) {
  const Type& held = context.input(0);
  return OfRank(context, IsSequence(held.kind) ? Kind::kSequence : Kind::kTensor, held.dtype, RankOf(held));
}

constexpr OpDef Structural(std::string_view name, int since_opset, int min_inputs, int max_inputs, ShapeRule rule) {
  return {.name = name,
          .since_opset = since_opset,
          .min_inputs = min_inputs,
          .max_inputs = max_inputs,
          .traits = kStructural | kDataDependent,
          .infer = rule};
}

constexpr OpDef kOps[] = {
    Structural("SequenceEmpty", 11, 0, 0, InferSequenceEmpty),
    Structural("SequenceConstruct", 11, 1, kVariadic, InferSequenceConstruct),
    Structural("SequenceInsert", 11, 2, 3, InferSequenceInsert),
    Structural("SequenceAt", 11, 2, 2, InferAtPosition<Kind::kTensor>),
    Structural("SequenceErase", 11, 1, 2, InferAtPosition<Kind::kSequence>),
    Structural("SequenceLength", 11, 1, 1, InferSequenceLength),
    Structural("SplitToSequence", 11, 1, 2, InferSplitToSequence),
    Structural("ConcatFromSequence", 11, 1, 1, InferConcatFromSequence),
    Structural("Optional", 15, 0, 1, InferOptional),
    Structural("OptionalHasElement", 15, 0, 1, InferOptionalHasElement),
    Structural("OptionalGetElement", 15, 1, 1, InferOptionalGetElement),
};

}  // namespace

std::span<const OpDef> SequenceOps() { return kOps; }

}  // namespace upflow::ops
