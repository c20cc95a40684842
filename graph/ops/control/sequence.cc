#include "graph/ops/control/sequence.h"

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

struct SequenceEmpty {
  DType dtype;

  static Result<SequenceEmpty> Parse(AttributeReader& read) {
    return SequenceEmpty{read.ElementType("dtype", DType::kFloat32)};
  }
  Result<Types> Infer(const InferContext& context) const {
    return OfRank(context, Kind::kSequence, dtype, std::nullopt);
  }
};

struct Optional {
  Extents type;  // Of an empty one. The loader spells it as {Kind, DType}.

  static Result<Optional> Parse(AttributeReader& read) { return Optional{read.Ints("type")}; }
  Result<Types> Infer(const InferContext& context) const;
};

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

Result<Types> InferOptionalHasElement(const InferContext& /*context*/) { return Single(DType::kBool, Shape()); }

Result<Types> InferOptionalGetElement(const InferContext& context) {
  const Type& held = context.input(0);
  return OfRank(context, IsSequence(held.kind) ? Kind::kSequence : Kind::kTensor, held.dtype, RankOf(held));
}

}  // namespace

Result<SplitToSequence> SplitToSequence::Parse(AttributeReader& read) {
  return SplitToSequence{.axis = {read.Int("axis", 0)}, .keep_dims = read.Flag("keepdims", true)};
}

Result<Types> SplitToSequence::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireKind(context, 0, Kind::kTensor));
  UF_RETURN_IF_ERROR(RequireKind(context, 1, Kind::kTensor));
  UF_RETURN_IF_ERROR(RequireIndexList(context, 1));
  std::optional<size_t> rank = RankOf(context.input(0));
  if (rank) UF_RETURN_IF_ERROR(axis.Resolve(*rank).status());
  if (rank && !keep_dims && !context.has_input(1)) --*rank;
  return OfRank(context, Kind::kSequence, context.input(0).dtype, rank);
}

Result<ConcatFromSequence> ConcatFromSequence::Parse(AttributeReader& read) {
  return ConcatFromSequence{.axis = {read.Int("axis")}, .is_new_axis = read.Flag("new_axis")};
}

Result<Types> ConcatFromSequence::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireKind(context, 0, Kind::kSequence));
  std::optional<size_t> rank = RankOf(context.input(0));
  if (rank && is_new_axis) ++*rank;
  if (rank) UF_RETURN_IF_ERROR(axis.Resolve(*rank).status());
  return OfRank(context, Kind::kTensor, context.input(0).dtype, rank);
}

Result<Types> Optional::Infer(const InferContext& context) const {
  if (context.has_input(0)) {
    const Type& held = context.input(0);
    return OfRank(context, IsSequence(held.kind) ? Kind::kOptionalSequence : Kind::kOptionalTensor, held.dtype,
                  RankOf(held));
  }
  const std::optional<DType> dtype = type.size() == 2 ? DTypeFromOnnx(type[1]) : std::nullopt;
  if (!dtype) return InvalidModel("it has neither an input nor the attribute \"type\"");
  const bool sequence = type[0] == static_cast<int64_t>(Kind::kSequence);
  return OfRank(context, sequence ? Kind::kOptionalSequence : Kind::kOptionalTensor, *dtype, std::nullopt);
}

namespace {

constexpr OpDef Structural(std::string_view name, int since_opset, int min_inputs, int max_inputs,
                           ShapeRule rule = nullptr) {
  return {.name = name,
          .since_opset = since_opset,
          .min_inputs = min_inputs,
          .max_inputs = max_inputs,
          .traits = kStructural | kDataDependent,
          .infer = rule};
}

constexpr OpDef kOps[] = {
    Define<SequenceEmpty>(Structural("SequenceEmpty", 11, 0, 0)),
    Structural("SequenceConstruct", 11, 1, kVariadic, InferSequenceConstruct),
    Structural("SequenceInsert", 11, 2, 3, InferSequenceInsert),
    Structural("SequenceAt", 11, 2, 2, InferAtPosition<Kind::kTensor>),
    Structural("SequenceErase", 11, 1, 2, InferAtPosition<Kind::kSequence>),
    Structural("SequenceLength", 11, 1, 1, InferSequenceLength),
    Define<SplitToSequence>(Structural("SplitToSequence", 11, 1, 2)),
    Define<ConcatFromSequence>(Structural("ConcatFromSequence", 11, 1, 1)),
    Define<Optional>(Structural("Optional", 15, 0, 1)),
    Structural("OptionalHasElement", 15, 0, 1, InferOptionalHasElement),
    Structural("OptionalGetElement", 15, 1, 1, InferOptionalGetElement),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
