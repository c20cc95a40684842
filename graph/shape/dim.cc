#include "graph/shape/dim.h"

#include <algorithm>
#include <compare>
#include <utility>

#include "graph/base/format.h"

namespace upflow {
namespace {

enum class Function : uint8_t { kSymbol, kFloorDiv, kMin, kMax, kBroadcast, kProduct };

// A symbol, or a function of Dims. All but FloorDiv and a product hold a sorted set of arguments.
struct Atom {
  Function function = Function::kSymbol;
  SymbolId symbol = 0;
  std::vector<Dim> arguments;
  bool operator==(const Atom&) const = default;
};

struct Term {
  int64_t coefficient = 1;
  std::vector<Atom> factors;  // Sorted. Empty only while a polynomial is being put together.
  bool operator==(const Term&) const = default;
};

// Exporters spell "to the end" as a huge number, which no real extent reaches.
constexpr int64_t kBeyondAnyExtent = int64_t{1} << 60;
constexpr int kMaxNesting = 64;
// A product of n sums has 2^n terms. One that would have more atoms than this stays as its two factors.
constexpr size_t kLargestProduct = 256;

int64_t WrappingAdd(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) + b); }
int64_t WrappingMul(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) * b); }

int64_t FloorQuotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return WrappingMul(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace

struct Dim::Terms {
  std::vector<Term> items;  // Sorted by factors, with no zero coefficient, and not empty.
  size_t atoms = 0;         // Also those within the arguments of others.
};

// The operations that need to see inside a Dim.
class DimAlgebra {
 public:
  static std::span<const Term> TermsOf(const Dim& dim) {
    return dim.is_static() ? std::span<const Term>() : dim.terms_->items;
  }

  static size_t AtomsOf(const Dim& dim) { return dim.is_static() ? 0 : dim.terms_->atoms; }

  static std::vector<Term> Expanded(const Dim& dim) {
    std::vector<Term> terms(TermsOf(dim).begin(), TermsOf(dim).end());
    terms.push_back({.coefficient = dim.constant_});
    return terms;
  }

  static Dim Sum(std::vector<Term> terms) {
    std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) { return Order(a.factors, b.factors) < 0; });
    Dim sum;
    std::vector<Term> merged;
    for (Term& term : terms) {
      if (term.factors.empty()) {
        sum.constant_ = WrappingAdd(sum.constant_, term.coefficient);
      } else if (!merged.empty() && merged.back().factors == term.factors) {
        merged.back().coefficient = WrappingAdd(merged.back().coefficient, term.coefficient);
      } else {
        merged.push_back(std::move(term));
      }
    }
    std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
    size_t atoms = 0;
    for (const Term& term : merged) {
      atoms += term.factors.size();
      for (const Atom& atom : term.factors) {
        for (const Dim& argument : atom.arguments) atoms += AtomsOf(argument);
      }
    }
    if (!merged.empty()) sum.terms_ = std::make_shared<const Dim::Terms>(Dim::Terms{std::move(merged), atoms});
    return sum;
  }

  static Dim Of(Atom atom) { return Sum({Term{.factors = {std::move(atom)}}}); }

  static const Atom* AsAtom(const Dim& dim) {
    const std::span<const Term> terms = TermsOf(dim);
    const bool bare = dim.constant_ == 0 && terms.size() == 1 && terms[0].coefficient == 1;
    return bare && terms[0].factors.size() == 1 ? terms[0].factors.data() : nullptr;
  }

  // An arbitrary total order, which makes the canonical form.
  static std::strong_ordering Order(const Dim& a, const Dim& b) {
    if (a.constant_ != b.constant_) return a.constant_ <=> b.constant_;
    return a.terms_ == b.terms_ ? std::strong_ordering::equal : Order(TermsOf(a), TermsOf(b));
  }
  static std::strong_ordering Order(const Term& a, const Term& b) {
    return a.coefficient != b.coefficient ? a.coefficient <=> b.coefficient : Order(a.factors, b.factors);
  }
  static std::strong_ordering Order(const Atom& a, const Atom& b) {
    const auto head = std::pair(a.function, a.symbol) <=> std::pair(b.function, b.symbol);
    return head != 0 ? head : Order(a.arguments, b.arguments);
  }
  template <class Range>
  static std::strong_ordering Order(const Range& a, const Range& b) {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                  [](const auto& x, const auto& y) { return Order(x, y); });
  }
};

namespace {

using Algebra = DimAlgebra;

template <class T>
void SortCanonically(std::vector<T>& items) {
  std::sort(items.begin(), items.end(), [](const T& a, const T& b) { return Algebra::Order(a, b) < 0; });
}

// For functions that are associative, commutative and idempotent.
Dim OfSet(Function function, const Dim& a, const Dim& b) {
  std::vector<Dim> members;
  for (const Dim* dim : {&a, &b}) {
    const Atom* atom = Algebra::AsAtom(*dim);
    if (atom != nullptr && atom->function == function) {
      members.insert(members.end(), atom->arguments.begin(), atom->arguments.end());
    } else {
      members.push_back(*dim);
    }
  }
  SortCanonically(members);
  members.erase(std::unique(members.begin(), members.end()), members.end());
  return members.size() == 1 ? members[0] : Algebra::Of({.function = function, .arguments = std::move(members)});
}

Dim Product(const Dim& a, const Dim& b) { return a * b; }

// In the order of Function.
constexpr struct {
  std::string_view name;
  Dim (*apply)(const Dim&, const Dim&);
} kFunctions[] = {{},           {"floordiv", FloorDiv},   {"min", Min},
                  {"max", Max}, {"broadcast", Broadcast}, {"product", Product}};

Dim Apply(Function function, const std::vector<Dim>& arguments) {
  // A division by zero stays unknown, so that whoever needs its value can report it.
  if (function == Function::kFloorDiv && arguments.size() == 2 && arguments[1] == 0) {
    return Algebra::Of({.function = function, .arguments = arguments});
  }
  const auto binary = kFunctions[static_cast<int>(function)].apply;
  Dim result = arguments[0];
  for (size_t i = 1; i < arguments.size(); ++i) result = binary(result, arguments[i]);
  return result;
}

bool IsNonNegative(const Dim& dim) { return dim.LowerBound().value_or(-1) >= 0; }

bool IsNonNegative(const Atom& atom) {
  const auto holds = [](const Dim& argument) { return IsNonNegative(argument); };
  return atom.function == Function::kMax ? std::any_of(atom.arguments.begin(), atom.arguments.end(), holds)
                                         : std::all_of(atom.arguments.begin(), atom.arguments.end(), holds);
}

bool Lists(const Dim& dim, Function function, const Dim& argument) {
  const Atom* atom = Algebra::AsAtom(dim);
  return atom != nullptr && atom->function == function &&
         std::find(atom->arguments.begin(), atom->arguments.end(), argument) != atom->arguments.end();
}

bool EvidentlyAtMost(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return a.value() <= b.value();
  if (b.value() >= kBeyondAnyExtent || a.value() <= -kBeyondAnyExtent) return a.is_static() || b.is_static();
  if (a.value() >= kBeyondAnyExtent || b.value() <= -kBeyondAnyExtent) return false;
  return Lists(a, Function::kMin, b) || Lists(b, Function::kMax, a) || IsNonNegative(b - a);
}

// Whether `limited` is Min(dim, c) with c above 1, as a slice of a table of positions is. It is 1 only if `dim` is.
bool IsCapped(const Dim& limited, const Dim& dim) {
  if (!Lists(limited, Function::kMin, dim)) return false;
  const std::vector<Dim>& arguments = Algebra::AsAtom(limited)->arguments;
  return std::all_of(arguments.begin(), arguments.end(),
                     [&](const Dim& other) { return other == dim || (other.is_static() && other.value() > 1); });
}

std::optional<Term> ExactQuotient(Term term, const Term& divisor) {
  if (divisor.coefficient <= 0 || term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const Atom& factor : divisor.factors) {
    const auto found = std::find(term.factors.begin(), term.factors.end(), factor);
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

std::optional<int64_t> TakeWord(std::span<const int64_t>& words) {
  if (words.empty()) return std::nullopt;
  const int64_t word = words.front();
  words = words.subspan(1);
  return word;
}

std::optional<Dim> DecodeDim(std::span<const int64_t>& words, int depth);

std::optional<Dim> DecodeAtom(std::span<const int64_t>& words, int depth) {
  const std::optional<int64_t> function = TakeWord(words);
  const std::optional<int64_t> detail = TakeWord(words);
  if (!detail || *detail < 0 || *function < 0 || *function >= std::ssize(kFunctions)) return {};
  if (*function == 0) return *detail <= INT32_MAX ? std::optional(Dim::Symbol(*detail)) : std::nullopt;
  std::vector<Dim> arguments;
  for (int64_t i = 0; i < *detail; ++i) {
    const std::optional<Dim> argument = DecodeDim(words, depth + 1);
    if (!argument) return {};
    arguments.push_back(*argument);
  }
  if (arguments.empty()) return {};
  return Apply(static_cast<Function>(*function), arguments);
}

std::optional<Dim> DecodeDim(std::span<const int64_t>& words, int depth) {
  const std::optional<int64_t> constant = TakeWord(words);
  const std::optional<int64_t> term_count = TakeWord(words);
  if (!term_count || depth > kMaxNesting) return {};
  Dim sum = *constant;
  for (int64_t i = 0; i < *term_count; ++i) {
    const std::optional<int64_t> coefficient = TakeWord(words);
    const std::optional<int64_t> factor_count = TakeWord(words);
    if (!factor_count) return {};
    Dim product = *coefficient;
    for (int64_t j = 0; j < *factor_count; ++j) {
      const std::optional<Dim> factor = DecodeAtom(words, depth);
      if (!factor) return {};
      product = product * *factor;
    }
    sum = sum + product;
  }
  return sum;
}

std::string Spell(const Atom& atom) {
  if (atom.function == Function::kSymbol) return fmt::format("s{}", atom.symbol);
  return fmt::format("{}({})", kFunctions[static_cast<int>(atom.function)].name, Joined(atom.arguments));
}

}  // namespace

Dim Dim::Symbol(SymbolId id) { return Algebra::Of({.symbol = id}); }

std::optional<SymbolId> Dim::AsSymbol() const {
  const Atom* atom = Algebra::AsAtom(*this);
  return atom != nullptr && atom->function == Function::kSymbol ? std::optional(atom->symbol) : std::nullopt;
}

std::vector<SymbolId> Dim::Symbols() const {
  std::vector<SymbolId> symbols;
  for (const Term& term : Algebra::TermsOf(*this)) {
    for (const Atom& atom : term.factors) {
      if (atom.function == Function::kSymbol) symbols.push_back(atom.symbol);
      for (const Dim& argument : atom.arguments) {
        const std::vector<SymbolId> inner = argument.Symbols();
        symbols.insert(symbols.end(), inner.begin(), inner.end());
      }
    }
  }
  std::sort(symbols.begin(), symbols.end());
  symbols.erase(std::unique(symbols.begin(), symbols.end()), symbols.end());
  return symbols;
}

std::optional<int64_t> Dim::LowerBound() const {
  for (const Term& term : Algebra::TermsOf(*this)) {
    const auto holds = [](const Atom& atom) { return IsNonNegative(atom); };
    if (term.coefficient < 0 || !std::all_of(term.factors.begin(), term.factors.end(), holds)) return std::nullopt;
  }
  return constant_;
}

Dim Dim::Substitute(const std::function<Dim(SymbolId)>& replacement) const {
  Dim sum = constant_;
  for (const Term& term : Algebra::TermsOf(*this)) {
    Dim product = term.coefficient;
    for (const Atom& atom : term.factors) {
      std::vector<Dim> arguments = atom.arguments;
      for (Dim& argument : arguments) argument = argument.Substitute(replacement);
      product = product * (arguments.empty() ? replacement(atom.symbol) : Apply(atom.function, arguments));
    }
    sum = sum + product;
  }
  return sum;
}

void Dim::Encode(std::vector<int64_t>& words) const {
  words.insert(words.end(), {constant_, std::ssize(Algebra::TermsOf(*this))});
  for (const Term& term : Algebra::TermsOf(*this)) {
    words.insert(words.end(), {term.coefficient, std::ssize(term.factors)});
    for (const Atom& atom : term.factors) {
      words.push_back(static_cast<int64_t>(atom.function));
      words.push_back(atom.function == Function::kSymbol ? atom.symbol : std::ssize(atom.arguments));
      for (const Dim& argument : atom.arguments) argument.Encode(words);
    }
  }
}

std::optional<Dim> Dim::Decode(std::span<const int64_t>& words) { return DecodeDim(words, 0); }

bool operator==(const Dim& a, const Dim& b) { return Algebra::Order(a, b) == 0; }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_static() || b.is_static()) {
    Dim sum = a.is_static() ? b : a;
    sum.constant_ = WrappingAdd(a.constant_, b.constant_);
    return sum;
  }
  std::vector<Term> terms = Algebra::Expanded(a);
  for (Term& term : Algebra::Expanded(b)) terms.push_back(std::move(term));
  return Algebra::Sum(std::move(terms));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return WrappingMul(a.constant_, b.constant_);
  const auto length = [](const Dim& dim) { return Algebra::TermsOf(dim).size() + (dim.value() != 0 ? 1 : 0); };
  const size_t atoms = Algebra::AtomsOf(a) * length(b) + Algebra::AtomsOf(b) * length(a);
  if (!a.is_static() && !b.is_static() && atoms > kLargestProduct) {
    return Algebra::Of({.function = Function::kProduct, .arguments = {a, b}});
  }
  std::vector<Term> products;
  for (const Term& left : Algebra::Expanded(a)) {
    for (Term& right : Algebra::Expanded(b)) {
      right.coefficient = WrappingMul(left.coefficient, right.coefficient);
      right.factors.insert(right.factors.end(), left.factors.begin(), left.factors.end());
      SortCanonically(right.factors);
      products.push_back(std::move(right));
    }
  }
  return Algebra::Sum(std::move(products));
}

Dim FloorDiv(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return FloorQuotient(a.value(), b.value());
  if (a == 0 || b == 0) return 0;
  if (a == b) return 1;
  // Whole multiples of a one-term divisor come out, so that (2x + 3) / 2 and x + 1 are one Dim.
  std::vector<Term> divisor = Algebra::Expanded(b);
  std::erase_if(divisor, [](const Term& term) { return term.coefficient == 0; });
  std::vector<Term> whole;
  for (const Term& term : Algebra::TermsOf(a)) {
    if (divisor.size() != 1) break;
    if (std::optional<Term> quotient = ExactQuotient(term, divisor[0])) whole.push_back(*std::move(quotient));
  }
  if (b.is_static() && b.value() > 0) whole.push_back({.coefficient = FloorQuotient(a.value(), b.value())});
  const Dim quotient = Algebra::Sum(std::move(whole));
  const Dim rest = a - quotient * b;
  if (rest == 0 || (rest.is_static() && b.is_static())) return quotient + FloorQuotient(rest.value(), b.value());
  return quotient + Algebra::Of({.function = Function::kFloorDiv, .arguments = {rest, b}});
}

Dim CeilDiv(const Dim& a, const Dim& b) {
  const bool stays_positive = !a.is_static() && b.is_static() && b.value() > 0 && b.value() < kBeyondAnyExtent;
  return stays_positive ? FloorDiv(a + b - 1, b) : 0 - FloorDiv(0 - a, b);
}

Dim Min(const Dim& a, const Dim& b) {
  if (EvidentlyAtMost(a, b)) return a;
  return EvidentlyAtMost(b, a) ? b : OfSet(Function::kMin, a, b);
}

Dim Max(const Dim& a, const Dim& b) {
  if (EvidentlyAtMost(b, a)) return a;
  return EvidentlyAtMost(a, b) ? b : OfSet(Function::kMax, a, b);
}

Dim Broadcast(const Dim& a, const Dim& b) {
  if (a.is_static()) return a.value() == 1 ? b : a;
  if (b.is_static()) return b.value() == 1 ? a : b;
  if (IsCapped(b, a)) return a;
  return IsCapped(a, b) ? b : OfSet(Function::kBroadcast, a, b);
}

std::string ToString(const Dim& dim) {
  std::vector<std::string> terms;
  for (const Term& term : Algebra::TermsOf(dim)) {
    std::vector<std::string> factors;
    if (term.coefficient != 1) factors.push_back(std::to_string(term.coefficient));
    for (const Atom& atom : term.factors) factors.push_back(Spell(atom));
    terms.push_back(Joined(factors, "*"));
  }
  if (dim.value() != 0 || terms.empty()) terms.push_back(std::to_string(dim.value()));
  return Joined(terms, " + ");
}

}  // namespace upflow
