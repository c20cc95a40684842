#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace upflow::cli {

// Arithmetic on extents, as exporters and uf_model_extent_relations() write it: "past + 1", "max(s1//2, 1)".
class Formula {
 public:
  // Gives the number of the variable that has a name, if any does.
  using Lookup = std::function<std::optional<size_t>(std::string_view name)>;

  // Nothing if the text is no such formula.
  static std::optional<Formula> Parse(std::string_view text, const Lookup& lookup);
  static Formula Variable(size_t number);

  // In double precision, where nothing overflows. Division rounds down.
  double Evaluate(std::span<const int64_t> variables) const;
  std::vector<size_t> Variables() const;

 private:
  class Parser;
  struct Step {
    double (*combine)(double, double) = nullptr;  // Takes the last two values.
    std::optional<size_t> variable;
    double constant = 0;
  };

  std::vector<Step> steps_;  // In postfix order.
};

}  // namespace upflow::cli
