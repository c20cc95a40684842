#include "graph/ops/elementwise/cast.h"

#include <utility>

#include "graph/ops/elementwise/shape_arithmetic.h"

namespace upflow::ops {
namespace {

struct BitCast {
  DType to;

  static Result<BitCast> Parse(AttributeReader& read) { return BitCast{read.ElementType("to")}; }

  Result<Types> Infer(const InferContext& context) const {
    const DType from = context.input(0).dtype;
    if (from == DType::kString || to == DType::kString || BitsOf(from) != BitsOf(to)) {
      return InvalidModel("it turns {} into {}, but needs two types of number with the same width", from, to);
    }
    return Single(to, context.input(0).shape);
  }
};

}  // namespace

Result<Cast> Cast::Parse(AttributeReader& read) {
  return Cast{.to = read.node().Is("Cast") ? std::optional(read.ElementType("to")) : std::nullopt,
              .saturate = read.Flag("saturate", true),
              .rounding = read.Choice<Rounding>("round_mode", {"up", "down", "nearest"}),
              .infinity_is_nan = read.Flag(kInfinityIsNan)};
}

Result<Types> Cast::Infer(const InferContext& context) const {
  const DType dtype = to ? *to : context.input(1).dtype;
  constexpr DTypeSet kCastable = kReals | DTypes(DType::kString);
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kCastable));
  if (!Contains(kCastable, dtype))
    return InvalidModel("it casts to {}, but can only give real numbers and strings", dtype);
  std::optional<std::vector<Dim>> contents = context.input(0).contents;
  if (contents && dtype == DType::kBool) {
    for (Dim& element : *contents) {
      const std::optional<Dim> truth = IsNonZero(element);
      if (!truth) return Single(dtype, context.input(0).shape);
      element = *truth;
    }
  }
  return Single(dtype, context.input(0).shape, std::move(contents));
}

namespace {

constexpr OpDef kOps[] = {
    Define<BitCast>({.name = "BitCast", .since_opset = 26}),
    Define<Cast>({.name = "Cast", .since_opset = 6}),
    Define<Cast>({.name = "CastLike", .since_opset = 15, .min_inputs = 2, .max_inputs = 2}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
