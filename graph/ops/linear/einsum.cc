#include "graph/ops/linear/einsum.h"

#include <algorithm>

namespace upflow::ops {
namespace {

constexpr std::string_view kEllipsis = "...";

// A term's letters, and for each axis of its ellipsis a negative number that counts from the end. So they sort as an
// implicit result lists them.
using Names = std::vector<int>;

Result<Names> NamesOf(std::string_view term, size_t ellipsis_rank) {
  const size_t ellipsis = term.find(kEllipsis);
  Names names;
  for (size_t at = 0; at < term.size(); ++at) {
    if (at == ellipsis) {
      for (int axis = -static_cast<int>(ellipsis_rank); axis < 0; ++axis) names.push_back(axis);
      at += kEllipsis.size() - 1;
    } else if (const char lower = term[at] | ' '; lower >= 'a' && lower <= 'z') {
      names.push_back(term[at]);
    } else {
      return InvalidModel("term \"{}\" may hold only letters and one ellipsis", term);
    }
  }
  return names;
}

Result<std::vector<Names>> OperandNames(std::string_view terms, std::span<const size_t> ranks) {
  if (const size_t count = std::ranges::count(terms, ',') + 1; count != ranks.size()) {
    return InvalidModel("it has {} terms for {} inputs", count, ranks.size());
  }
  std::vector<Names> operands;
  for (const size_t rank : ranks) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    UF_ASSIGN_OR_RETURN(const Names letters, NamesOf(term, 0));
    UF_ASSIGN_OR_RETURN(Names names, NamesOf(term, rank - std::min(rank, letters.size())));
    if (names.size() != rank) return InvalidModel("term \"{}\" is for an input of rank {}", term, rank);
    operands.push_back(std::move(names));
  }
  return operands;
}

Result<Equation> ParseEquation(std::string_view equation, std::span<const size_t> ranks) {
  const size_t arrow = equation.find("->");
  UF_ASSIGN_OR_RETURN(const std::vector<Names> operands, OperandNames(equation.substr(0, arrow), ranks));
  Names uses;
  for (const Names& names : operands) uses.insert(uses.end(), names.begin(), names.end());
  std::ranges::sort(uses);
  Names distinct = uses;
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());

  Names result = distinct;
  if (arrow == std::string_view::npos) {
    std::erase_if(result, [&](int name) { return name > 0 && std::ranges::count(uses, name) > 1; });
  } else {
    const size_t ellipsis_rank = std::ranges::count_if(distinct, [](int name) { return name < 0; });
    UF_ASSIGN_OR_RETURN(result, NamesOf(equation.substr(arrow + 2), ellipsis_rank));
  }
  for (const int name : result) {
    if (std::ranges::count(result, name) != 1 || std::ranges::count(distinct, name) != 1) {
      return InvalidModel("'{}' must be in an input's term, and only once in the result's", static_cast<char>(name));
    }
  }
  const auto number = [&](const Names& names) {
    Equation::Labels labels;
    for (const int name : names) labels.push_back(std::ranges::find(distinct, name) - distinct.begin());
    return labels;
  };
  Equation op{.result = number(result), .label_count = distinct.size()};
  for (const Names& names : operands) op.operands.push_back(number(names));
  return op;
}

// For choosing the order of contraction.
Extents GuessExtents(const Builder& b, const Equation& op) {
  constexpr int64_t kIfUnknown = 128;
  Extents extents(op.label_count, 1);
  for (size_t input = 0; input < op.operands.size(); ++input) {
    const Type type = b.type(b.Input(input));
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      int64_t& extent = extents[op.operands[input][axis]];
      if (!type[axis].is_static() && extent == 1) extent = kIfUnknown;
      if (type[axis].is_static() && type[axis] != 1) extent = type[axis].value();
    }
  }
  return extents;
}

}  // namespace

Result<Einsum> Einsum::Parse(AttributeReader& read) {
  Einsum op{read.String("equation")};
  std::erase(op.text, ' ');
  return op;
}

Result<Equation> Einsum::EquationFor(std::span<const size_t> ranks) const {
  return ParseEquation(text, ranks).In("equation \"{}\"", text);
}

// Of summing over all labels at once, which bounds that of any order of steps.
double Einsum::Flops(const Work& work) const {
  std::vector<size_t> ranks(work.inputs.size());
  std::ranges::transform(work.inputs, ranks.begin(), &ExtentsView::size);
  const Equation equation = *EquationFor(ranks);
  Extents extents(equation.label_count, 1);
  for (size_t input = 0; input < ranks.size(); ++input) {
    for (size_t axis = 0; axis < ranks[input]; ++axis) {
      if (work.inputs[input][axis] != 1) extents[equation.operands[input][axis]] = work.inputs[input][axis];
    }
  }
  return Work::Count(extents) * ranks.size();
}

Result<Types> Einsum::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kNumbers));
  if (!AllRanked(context)) return Single(context.input(0).dtype);
  std::vector<size_t> ranks;
  for (const Operand& operand : context.operands) ranks.push_back(operand.type->rank());
  UF_ASSIGN_OR_RETURN(const Equation op, EquationFor(ranks));
  Shape extents(op.label_count, 1);
  for (size_t input = 0; input < ranks.size(); ++input) {
    for (size_t axis = 0; axis < ranks[input]; ++axis) {
      Dim& extent = extents[op.operands[input][axis]];
      UF_ASSIGN_OR_RETURN(
          const Shape both,
          BroadcastShapes({extent}, {context.input(input)[axis]}).In("axis {} of input {}", axis, input));
      extent = both[0];
    }
  }
  Shape shape;
  for (const size_t label : op.result) shape.push_back(extents[label]);
  return Single(context.input(0).dtype, std::move(shape));
}

void Einsum::Decompose(Builder& b) const {
  // The operator has no intermediates, so ours must not overflow 16 bits.
  const DType dtype = b.dtype(b.Input(0));
  const DType wide = IsFloat(dtype) && SizeOf(dtype) < 4 ? DType::kFloat32 : dtype;
  std::vector<size_t> ranks;
  std::vector<Expr> values;
  for (size_t input = 0; b.has_input(input); ++input) {
    ranks.push_back(b.RankOf(b.Input(input)));
    values.push_back(b.Cast(b.Input(input), wide));
  }
  const Equation op = *EquationFor(ranks);
  if (op.IsOneStep() || !op.Spelled()) return b.Fail(Unsupported("it has no simpler steps that can be spelled"));
  for (const Contraction& step : PlanContraction(op, GuessExtents(b, op))) {
    std::vector<Expr> operands;
    operands.reserve(step.inputs.size());
    for (const size_t input : step.inputs) operands.push_back(values[input]);
    values.push_back(b.Op("Einsum", operands, {{"equation", *step.equation.Spelled()}}));
  }
  b.Output(0, b.Cast(values.back(), dtype));
}

namespace {

constexpr OpDef kOps[] = {Define<Einsum>({.name = "Einsum", .since_opset = 12, .max_inputs = kVariadic})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
