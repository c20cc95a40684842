#include "graph/ops/elementwise/shape_arithmetic.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "graph/ops/elementwise/elementwise.h"

namespace upflow::ops {
namespace {

using Known = std::optional<Dim>;

// A symbolic difference this far from zero may have wrapped.
constexpr int64_t kLargestSafeBound = int64_t{1} << 60;

bool EvidentlyAbove(const Dim& a, const Dim& b, int64_t margin) {
  const auto is_safe = [](const Dim& dim) {
    return dim.value() > -kLargestSafeBound && dim.value() < kLargestSafeBound;
  };
  return is_safe(a) && is_safe(b) && (a - b).LowerBound().value_or(-1) >= margin;
}

Known Less(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return Dim(a.value() < b.value() ? 1 : 0);
  if (EvidentlyAbove(b, a, 1)) return 1;
  return EvidentlyAbove(a, b, 0) ? Known(0) : std::nullopt;
}

Known Equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  return Less(a, b) == Dim(1) || Less(b, a) == Dim(1) ? Known(0) : std::nullopt;
}

Known Not(const Known& truth) { return truth ? Known(1 - *truth) : std::nullopt; }

// Rounds towards zero, as Div does.
Known Quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (b == -1) return 0 - a;
  if (a.is_static() && b.is_static()) return a.value() / b.value();
  const Dim floor = FloorDiv(a, b);
  const bool rounds_alike = floor * b == a || (Less(a, 0) == Dim(0) && Less(b, 0) == Dim(0));
  return rounds_alike ? Known(floor) : std::nullopt;
}

Known Remainder(const Dim& a, const Dim& b, bool sign_of_dividend) {
  if (b == 0) return std::nullopt;
  const Known quotient = sign_of_dividend ? Quotient(a, b) : FloorDiv(a, b);
  return quotient ? Known(a - *quotient * b) : std::nullopt;
}

Known Binary(const Node& node, const Dim& a, const Dim& b) {
  const std::string_view op = node.op;
  if (op == "Add") return a + b;
  if (op == "Sub") return a - b;
  if (op == "Mul" || op == "And") return a * b;
  if (op == "Div") return Quotient(a, b);
  if (op == "Mod") return Remainder(a, b, As<Mod>(node).has_sign_of_dividend);
  if (op == "Min") return Min(a, b);
  if (op == "Max" || op == "Or") return Max(a, b);
  if (op == "Equal") return Equal(a, b);
  if (op == "Xor") return Not(Equal(a, b));
  if (op == "Less") return Less(a, b);
  if (op == "Greater") return Less(b, a);
  if (op == "LessOrEqual") return Not(Less(b, a));
  if (op == "GreaterOrEqual") return Not(Less(a, b));
  return std::nullopt;
}

Known Apply(const Node& node, const std::vector<Dim>& operands) {
  const Dim& first = operands[0];
  if (node.op == "Neg") return 0 - first;
  if (node.op == "Abs") return Max(first, 0 - first);
  if (node.op == "Not") return Not(first);
  if (node.op == "Where") return first.is_static() ? Known(operands[first == 0 ? 2 : 1]) : std::nullopt;
  Known result = operands.size() > 1 || node.op == "Min" || node.op == "Max" ? Known(first) : std::nullopt;
  for (size_t i = 1; result && i < operands.size(); ++i) result = Binary(node, *result, operands[i]);
  return result;
}

}  // namespace

std::optional<Dim> IsNonZero(const Dim& dim) { return Not(Equal(dim, 0)); }

std::optional<std::vector<Dim>> FollowArithmetic(const InferContext& context, const Shape& shape) {
  const auto is_tracked = [](const Operand& operand) { return operand.type != nullptr && operand.type->contents; };
  if (!std::ranges::all_of(context.operands, is_tracked)) return std::nullopt;
  std::vector<Dim> results(ProductOf(shape).value());
  for (size_t i = 0; i < results.size(); ++i) {
    std::vector<Dim> operands;
    for (const Operand& operand : context.operands) {
      const std::vector<Dim>& contents = *operand.type->contents;
      operands.push_back(contents[i % contents.size()]);
    }
    Known result = Apply(context.node, operands);
    if (!result) return std::nullopt;
    results[i] = *std::move(result);
  }
  return results;
}

}  // namespace upflow::ops
