#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/quantized/program.h"

namespace upflow::cpu {

// Emits the Program whose ProgramArguments lie at `offset` in the arguments.
class ProgramWriter {
 public:
  using Vectors = std::vector<Value>;  // A panel's width of lanes.

  ProgramWriter(Builder& b, const Program& program, PanelShape panel, size_t offset);

  // The loop over the call's panels, which is all that it does. The body gets the columns before its panel in the call.
  void ForPanels(const std::function<void(const Value& column)>& body);
  // Once in each panel of a product, with the sum of each of its columns of B. Gives what the sums must start from.
  Vectors PrepareScaling(const Vectors& column_sums);
  void WriteRow(const Value& row, const Vectors& sums = {});
  // Fetches the memory that writing this row will touch. Any row is safe.
  void PrefetchRow(const Value& row) const;

 private:
  struct Coefficients {
    Value a;
    Value b;
    Value c;
    Pointer operand;
    Vectors loaded;  // What is the same in every row.
  };

  Pointer RowOf(const Pointer& matrix, size_t stride, const Value& row) const;
  Pointer ResultRow(const Value& row) const;
  Vectors Each(const std::function<Value(int vector)>& make) const;
  Vectors Load(const Pointer& operand, Reach reach, const Value& row = {}) const;
  Vectors LoadReals(const Step& step, const Pointer& operand, const Value& row = {}) const;
  Vectors Centred(const Value& row, const Vectors& sums) const;
  Value LookUp(const Coefficients& k, const Vectors& x) const;
  Vectors Compute(const Step& step, const Coefficients& k, std::span<const Vectors> values, const Value& row) const;
  void WidenRange(const Vectors& reals) const;

  Builder& b_;
  const Program& program_;
  PanelShape panel_;
  size_t offset_;
  int lanes_;
  std::vector<Coefficients> coefficients_;
  std::optional<Variable> lowest_;
  std::optional<Variable> highest_;

  // Of the panel at hand.
  Value column_;
  Vectors masks_;
  Value whole_mask_;
  Vectors b_zeros_;
  Vectors factors_;
  Vectors biases_;
};

}  // namespace upflow::cpu
