#include "plugin/cli/formula.h"

#include <strings.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

namespace upflow::cli {
namespace {

constexpr int kDeepestNesting = 200;

double Add(double a, double b) { return a + b; }
double Subtract(double a, double b) { return a - b; }
double Multiply(double a, double b) { return a * b; }
double Divide(double a, double b) { return std::floor(a / b); }

// Each folds its arguments from the left.
constexpr struct Function {
  const char* name;
  double (*combine)(double, double);
} kFunctions[] = {{"floordiv", Divide},
                  {"product", Multiply},
                  {"min", [](double a, double b) { return std::min(a, b); }},
                  {"max", [](double a, double b) { return std::max(a, b); }},
                  {"broadcast", [](double a, double b) { return a == 1 ? b : a; }}};

bool IsInWord(char character) { return std::isalnum(static_cast<unsigned char>(character)) != 0 || character == '_'; }

}  // namespace

// By recursive descent. Each function says whether it found what it is named for.
class Formula::Parser {
 public:
  Parser(std::string_view text, const Lookup& lookup, std::vector<Step>& steps)
      : rest_(text), lookup_(lookup), steps_(steps) {}

  bool Whole() { return Sum(0) && rest_.empty(); }

 private:
  bool Take(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  bool Emit(const Step& step) {
    steps_.push_back(step);
    return true;
  }

  bool Sum(int depth) {
    bool found = Product(depth);
    for (bool adds = false; found && ((adds = Take("+")) || Take("-"));) {
      found = Product(depth) && Emit({.combine = adds ? Add : Subtract});
    }
    return found;
  }

  bool Product(int depth) {
    bool found = Factor(depth);
    for (bool multiplies = false; found && ((multiplies = Take("*")) || Take("//") || Take("/"));) {
      found = Factor(depth) && Emit({.combine = multiplies ? Multiply : Divide});
    }
    return found;
  }

  bool Factor(int depth) {
    if (depth > kDeepestNesting) return false;
    if (Take("(")) return Sum(depth + 1) && Take(")");
    if (Take("-")) return Emit({.constant = 0}) && Factor(depth + 1) && Emit({.combine = Subtract});
    const std::string word(rest_.begin(), std::ranges::find_if_not(rest_, IsInWord));
    if (word.empty()) return false;
    rest_.remove_prefix(word.size());
    if (Take("(")) return Arguments(word, depth + 1);
    int64_t number = 0;
    const auto [end, failure] = std::from_chars(word.data(), word.data() + word.size(), number);
    if (failure == std::errc() && *end == '\0') return Emit({.constant = static_cast<double>(number)});
    const std::optional<size_t> variable = lookup_(word);
    return variable && Emit({.variable = variable});
  }

  bool Arguments(const std::string& name, int depth) {
    const auto is_called = [&](const Function& function) { return strcasecmp(function.name, name.c_str()) == 0; };
    const Function* function = std::ranges::find_if(kFunctions, is_called);
    bool found = function != std::end(kFunctions) && Sum(depth);
    while (found && Take(",")) found = Sum(depth) && Emit({.combine = function->combine});
    return found && Take(")");
  }

  std::string_view rest_;
  const Lookup& lookup_;
  std::vector<Step>& steps_;
};

std::optional<Formula> Formula::Parse(std::string_view text, const Lookup& lookup) {
  Formula formula;
  if (!Parser(text, lookup, formula.steps_).Whole()) return std::nullopt;
  return formula;
}

Formula Formula::Variable(size_t number) {
  Formula formula;
  formula.steps_.push_back({.variable = number});
  return formula;
}

double Formula::Evaluate(std::span<const int64_t> variables) const {
  std::vector<double> stack;
  stack.reserve(steps_.size());
  for (const Step& step : steps_) {
    if (step.combine == nullptr) {
      stack.push_back(step.variable ? static_cast<double>(variables[*step.variable]) : step.constant);
    } else {
      const double last = stack.back();
      stack.pop_back();
      stack.back() = step.combine(stack.back(), last);
    }
  }
  return stack.back();
}

std::vector<size_t> Formula::Variables() const {
  std::vector<size_t> variables;
  for (const Step& step : steps_) {
    if (step.variable) variables.push_back(*step.variable);
  }
  return variables;
}

}  // namespace upflow::cli
