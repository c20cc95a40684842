#include "graph/ops/rule.h"

#include <algorithm>
#include <limits>

namespace upflow::ops {
namespace {

Status RequireDTypeOf(const InferContext& context, size_t input, size_t model) {
  if (!context.has_input(input) || context.input(input).dtype == context.input(model).dtype) return Ok();
  return InvalidModel("input {} is {}, but must be {} as input {} is", input, context.input(input).dtype,
                      context.input(model).dtype, model);
}

bool IsRanked(const InferContext& context, size_t input) {
  return context.has_input(input) && context.input(input).shape;
}

}  // namespace

Status RequireDType(const InferContext& context, size_t input, DTypeSet allowed) {
  if (!context.has_input(input) || Contains(allowed, context.input(input).dtype)) return Ok();
  std::vector<DType> choices;
  for (int number = 0; number < std::numeric_limits<DTypeSet>::digits; ++number) {
    const std::optional<DType> dtype = DTypeFromOnnx(number);
    if (dtype && Contains(allowed, *dtype)) choices.push_back(*dtype);
  }
  return InvalidModel("input {} is {}, but must be {}{}", input, context.input(input).dtype,
                      choices.size() > 1 ? "one of " : "", Joined(choices));
}

Status RequireSameDType(const InferContext& context, std::initializer_list<size_t> inputs, DTypeSet allowed) {
  const auto* first = std::ranges::find_if(inputs, [&](size_t input) { return context.has_input(input); });
  if (first == inputs.end()) return Ok();
  for (const size_t input : inputs) UF_RETURN_IF_ERROR(RequireDTypeOf(context, input, *first));
  return RequireDType(context, *first, allowed);
}

Status RequireAllSameDType(const InferContext& context, DTypeSet allowed) {
  for (size_t input = 1; input < context.input_count(); ++input) UF_RETURN_IF_ERROR(RequireDTypeOf(context, input, 0));
  return RequireDType(context, 0, allowed);
}

Status RequireRank(const InferContext& context, size_t input, size_t lowest, size_t highest) {
  if (!IsRanked(context, input)) return Ok();
  const Type& type = context.input(input);
  if (type.rank() >= lowest && type.rank() <= highest) return Ok();
  if (lowest == highest) return InvalidModel("input {} is {}, but must have rank {}", input, type, lowest);
  if (highest == kAnyRank) return InvalidModel("input {} is {}, but must have rank {} or more", input, type, lowest);
  return InvalidModel("input {} is {}, but must have rank {} to {}", input, type, lowest, highest);
}

Status RequireShape(const InferContext& context, size_t input, const Shape& shape) {
  if (!IsRanked(context, input)) return Ok();
  const Type& type = context.input(input);
  bool matches = type.rank() == shape.size();
  for (size_t axis = 0; matches && axis < shape.size(); ++axis) {
    matches = context.Unify(type[axis], shape[axis], "extents").ok();
  }
  return matches ? Ok() : InvalidModel("input {} is {}, but must have shape {}", input, type, shape);
}

Status RequireScalar(const InferContext& context, size_t input) {
  if (StaticCount(context, input).value_or(1) == 1) return Ok();
  return InvalidModel("input {} is {}, but must have exactly one element", input, context.input(input));
}

Status RequireIndexList(const InferContext& context, size_t input) {
  UF_RETURN_IF_ERROR(RequireDType(context, input, kIndices));
  return RequireRank(context, input, 0, 1);
}

bool AllRanked(const InferContext& context) {
  return std::ranges::all_of(context.operands, [](const Operand& each) { return !each.type || each.type->shape; });
}

std::optional<int64_t> StaticCount(const InferContext& context, size_t input) {
  if (!IsRanked(context, input)) return std::nullopt;
  const Dim count = ProductOf(*context.input(input).shape);
  return count.is_static() ? std::optional(count.value()) : std::nullopt;
}

Shape UnknownShape(const InferContext& context, size_t rank) {
  Shape shape(rank);
  for (Dim& extent : shape) extent = context.new_symbol();
  return shape;
}

std::optional<Shape> ShapeOperand(const InferContext& context, size_t input) {
  if (std::optional<Shape> contents = context.Contents(input)) return contents;
  // A longer list is left to the run, so that a declared length alone cannot cost much memory.
  constexpr int64_t kMostSymbols = 64;
  const std::optional<int64_t> length = StaticCount(context, input);
  return length && *length <= kMostSymbols ? std::optional(UnknownShape(context, *length)) : std::nullopt;
}

Result<std::optional<std::vector<Dim>>> ListOperand(const InferContext& context, size_t input) {
  UF_RETURN_IF_ERROR(RequireIndexList(context, input));
  return context.has_input(input) ? context.Contents(input) : std::vector<Dim>();
}

Types Single(DType dtype, std::optional<Shape> shape, std::optional<std::vector<Dim>> contents) {
  Types types;
  types.push_back({.dtype = dtype, .shape = std::move(shape), .contents = std::move(contents)});
  return types;
}

Types LikeInput(const InferContext& context) { return Single(context.input(0).dtype, context.input(0).shape); }

}  // namespace upflow::ops
