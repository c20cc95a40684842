#include "graph/ops/attention/rotary.h"

#include <array>

#include "graph/ops/attention/heads.h"

namespace upflow::ops {
namespace {

constexpr OpDef kOps[] = {
    Define<Rotary>({.name = "Rotary", .domain = kUpflowDomain, .min_inputs = 3, .max_inputs = 3})};
const Registration kRegistration(kOps);

}  // namespace

Result<Rotary> Rotary::Parse(AttributeReader& read) {
  return Rotary{.interleaved = read.Flag("interleaved"), .full_tables = read.Flag("full_tables")};
}

Attributes Rotary::ToAttributes() const {
  return Attributes().Set("interleaved", int64_t{interleaved}).Set("full_tables", int64_t{full_tables});
}

Expr Rotary::Write(Builder& b, Expr x, Expr cos, Expr sin) const {
  return b.Op("upflow.Rotary", {x, cos, sin}, ToAttributes().entries());
}

Result<Types> Rotary::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 4));
  for (const size_t table : {1, 2}) UF_RETURN_IF_ERROR(RequireRank(context, table, 1, 4));
  if (!AllRanked(context)) return LikeInput(context);
  const Type& x = context.input(0);
  const Shape& cos = *context.input(1).shape;
  const Shape& sin = *context.input(2).shape;
  UF_ASSIGN_OR_RETURN(const Dim width, context.Unify(cos.back(), sin.back(), "the widths of cos and sin"));
  UF_RETURN_IF_ERROR(RequireBroadcastsTo(cos, {x[0], x[1], x[2], width}, "cos"));
  UF_RETURN_IF_ERROR(RequireBroadcastsTo(sin, {x[0], x[1], x[2], width}, "sin"));
  UF_RETURN_IF_ERROR(RequireRotatable(full_tables ? width : 2 * width, x[3]));
  return LikeInput(context);
}

void Rotary::Decompose(Builder& b) const {
  const Expr x = b.Input(0);
  const Expr width = b.Extent(b.Input(1), -1);
  const Expr pairs = full_tables ? b.Op("Div", {width, b.Int(2)}) : width;
  const Expr turned = b.Op("Mul", {pairs, b.Int(2)});
  // The first and the second element of each pair.
  const auto split = [&](Expr whole) {
    if (!interleaved) return std::array{b.Slice(whole, -1, b.Ints({0}), pairs), b.Slice(whole, -1, pairs, turned)};
    const auto from = [&](int64_t first) {
      return b.Op("Slice", {whole, b.Ints({first}), turned, b.Ints({-1}), b.Ints({2})});
    };
    return std::array{from(0), from(1)};
  };
  const auto table = [&](size_t input) {
    return full_tables ? split(b.Input(input)) : std::array{b.Input(input), b.Input(input)};
  };
  const auto [first, second] = split(x);
  const std::array cos = table(1);
  const std::array sin = table(2);
  std::vector<Expr> parts = {b.Op("Sub", {b.Op("Mul", {first, cos[0]}), b.Op("Mul", {second, sin[0]})}),
                             b.Op("Add", {b.Op("Mul", {second, cos[1]}), b.Op("Mul", {first, sin[1]})})};
  if (interleaved) {
    for (Expr& part : parts) part = b.Op("Unsqueeze", {part, b.Ints({4})});
    const Expr zipped = b.Op("Concat", parts, {{"axis", int64_t{4}}});
    parts = {ReshapeTo(b, zipped, {b.Extent(x, 0), b.Extent(x, 1), b.Extent(x, 2), turned})};
  }
  if (b.type(turned).contents != Shape{b.type(x)[3]}) parts.push_back(b.Slice(x, 3, turned, b.Extent(x, 3)));
  b.Output(0, b.Op("Concat", parts, {{"axis", int64_t{3}}}));
}

Status RequireRotatable(const Dim& turned, const Dim& head_size) {
  if (!turned.is_static()) return Ok();
  if (turned.value() % 2 == 0 && (!head_size.is_static() || turned.value() <= head_size.value())) return Ok();
  return InvalidModel("the tables would turn {} elements of a head of {}, but must turn whole pairs within it", turned,
                      head_size);
}

}  // namespace upflow::ops
