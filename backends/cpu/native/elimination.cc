// Det and Inverse, by Gaussian elimination with partial pivoting in float64. Threads take matrices.

#include <algorithm>
#include <cmath>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"

namespace upflow::cpu {
namespace {

// A square matrix. For an inverse, the identity follows it in the same rows.
struct Tableau {
  double* data;
  int64_t size;
  int64_t width;

  double* row(int64_t index) const { return data + index * width; }

  // Leaves the matrix triangular, or diagonal if it is being inverted, and gives its determinant. A singular one leaves
  // infinities or NaN in its inverse.
  double Eliminate() const {
    constexpr int64_t kSmallestToStop = 128;
    const bool inverts = width > size;
    double determinant = 1;
    for (int64_t column = 0; column < size && (size < kSmallestToStop || !kit::ShouldStop()); ++column) {
      if (const int64_t best = PivotOf(column); best != column) {
        std::swap_ranges(row(best), row(best + 1), row(column));
        determinant = -determinant;
      }
      const double* pivot = row(column);
      if (pivot[column] == 0 && !inverts) return 0;
      determinant *= pivot[column];
      for (int64_t other = inverts ? 0 : column + 1; other < size; ++other) {
        if (other == column) continue;
        double* target = row(other);
        const double factor = target[column] / pivot[column];
        for (int64_t at = column + 1; at < width; ++at) target[at] -= factor * pivot[at];
      }
    }
    return determinant;
  }

  int64_t PivotOf(int64_t column) const {
    int64_t best = column;
    for (int64_t other = column + 1; other < size; ++other) {
      if (!(std::abs(row(other)[column]) <= std::abs(row(best)[column]))) best = other;
    }
    return best;
  }
};

class Elimination final : public NativeKernel {
 public:
  Elimination(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), inverts_(!NodeOf(spec).Is("Det")) {}

  Result<size_t> Prepare(const Operands& operands) const override {
    if (operands.count(0) == 0) return size_t{0};
    const int64_t size = operands.dims(0).back();
    return ByteSize(DType::kFloat64, {{SharesOf(operands).threads(), size, WidthFor(size)}});
  }

  Status Run(const Call& call) const override {
    if (CountOf(call.output_dims(0)) == 0) return Ok();
    const int64_t size = call.dims(0).back();
    const int64_t width = WidthFor(size);
    SharesOf(call).ForEach([&](Interval matrices, uint32_t worker) {
      const Tableau tableau{call.workspace<double>() + worker * size * width, size, width};
      for (int64_t matrix = matrices.begin; matrix < matrices.end; ++matrix) Solve(call, matrix, tableau);
    });
    return kit::CheckStop();
  }

 private:
  int64_t WidthFor(int64_t size) const { return inverts_ ? 2 * size : size; }

  Shares SharesOf(const Operands& operands) const {
    const ExtentsView dims = operands.dims(0);
    const auto size = static_cast<double>(dims.back());
    return {host(), CountOf(dims.first(dims.size() - 2)), 10 + size * size * (5 + size / 4)};
  }

  void Solve(const Call& call, int64_t matrix, const Tableau& tableau) const {
    const DType dtype = call.dtype(0);
    const int64_t size = tableau.size;
    for (int64_t row = 0, from = matrix * size * size; row < size; ++row) {
      for (int64_t at = 0; at < size; ++at) tableau.row(row)[at] = LoadDouble(dtype, call.Input(0), from++);
      for (int64_t at = size; at < tableau.width; ++at) tableau.row(row)[at] = at - size == row ? 1 : 0;
    }
    const double determinant = tableau.Eliminate();
    if (!inverts_) return StoreDouble(dtype, call.Output(0), matrix, determinant);
    for (int64_t row = 0, to = matrix * size * size; row < size; ++row) {
      for (int64_t at = size; at < tableau.width; ++at)
        StoreDouble(dtype, call.Output(0), to++, tableau.row(row)[at] / tableau.row(row)[row]);
    }
  }

  bool inverts_;
};

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  return std::make_unique<Elimination>(spec, codegen);
}

}  // namespace

const Family kElimination = {
    .name = "elimination", .ops = "Det com.microsoft.Inverse", .claim = ClaimAlone, .make = Make};

}  // namespace upflow::cpu
