#include "backends/cpu/compiler/tuned/integer_matrix.h"

#include <vector>

#include "backends/cpu/compiler/builder.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = IntegerMatrixArguments;

constexpr int kTileRows = 4;
constexpr int kBytesAhead = 4096;

// LLVM recognises this form as pmaddwd.
Value MultiplyPairs(const Value& a, const Value& b) {
  const Value products = Cast(a, kI32) * Cast(b, kI32);
  const auto every_other = [&](int first) {
    std::vector<int> picks;
    for (int lane = first; lane < products.lanes(); lane += 2) picks.push_back(lane);
    return Shuffle(products, products, picks);
  };
  return every_other(0) + every_other(1);
}

// Leaves the sums of `rows` rows and one panel in `tile`.
void SumTile(Builder& b, const IntegerMatrixCode& code, const Value& first_row, int rows, const Value& first_column,
             const Pointer& tile) {
  const int lanes = b.target().float_lanes();
  const int row_bytes = code.vectors * lanes * 2;
  const Value pairs = b.Argument(offsetof(Arguments, pairs));
  const Pointer panel = b.PointerArgument(offsetof(Arguments, b), code.b) + first_column * pairs * 2;
  const Pointer zero_points = b.PointerArgument(offsetof(Arguments, b_zeros), kI16) + first_column * 2;
  std::vector<Value> zeros(code.vectors);
  for (int i = 0; i < code.vectors; ++i) zeros[i] = (zero_points + i * lanes * 2).Load(lanes * 2);
  std::vector<Pointer> a_rows(rows);
  std::vector<Variable> sums;
  for (int row = 0; row < rows; ++row) {
    a_rows[row] = b.PointerArgument(offsetof(Arguments, a), kI32) + (first_row + row) * pairs;
    for (int i = 0; i < code.vectors; ++i) sums.push_back(b.Declare(b.Constant({kI32, lanes}, 0)));
  }

  b.For(0, pairs, [&](const Value& pair) {
    const Pointer b_row = panel + pair * row_bytes;
    for (int i = 0; i < code.vectors; ++i) {
      const Value centred = Cast((b_row + i * lanes * 2).Load(lanes * 2), kI16) - zeros[i];
      for (int row = 0; row < rows; ++row) {
        const Value a = Bitcast(Broadcast((a_rows[row] + pair).Load(), lanes), kI16);
        const Variable& sum = sums[row * code.vectors + i];
        sum.Set(sum.Get() + MultiplyPairs(a, centred));
      }
    }
    for (int line = 0; line < row_bytes; line += 64) (b_row + (kBytesAhead + line)).Prefetch(Pointer::Cache::kL2);
  });
  for (size_t i = 0; i < sums.size(); ++i) (tile + i * lanes).Store(sums[i].Get());
}

}  // namespace

void Generate(Builder& b, const IntegerMatrixCode& code) {
  const int lanes = b.target().float_lanes();
  const int width = code.vectors * lanes;
  const Value columns = b.Argument(offsetof(Arguments, columns));
  const Value stride = b.Argument(offsetof(Arguments, result_stride));
  const Pointer tile = b.StackArray(kI32, kTileRows * width);
  b.For(0, columns, width, [&](const Value& column) {
    b.For(b.begin(), b.end(), kTileRows, [&](const Value& row) {
      const Value rows = Min(b.end() - row, kTileRows);
      b.If(
          rows == kTileRows, [&] { SumTile(b, code, row, kTileRows, column, tile); },
          [&] { b.For(0, rows, [&](const Value& i) { SumTile(b, code, row + i, 1, column, tile + i * width); }); });
      b.For(0, rows, [&](const Value& i) {
        const Pointer result = b.PointerArgument(offsetof(Arguments, result), kI32) + (row + i) * stride + column;
        b.ForVectors(0, Min(columns - column, width), lanes, [&](const Value& j, const Value& mask) {
          (result + j).Store((tile + i * width + j).Load(lanes), mask);
        });
      });
    });
  });
}

}  // namespace upflow::cpu
