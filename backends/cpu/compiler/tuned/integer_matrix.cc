#include "backends/cpu/compiler/tuned/integer_matrix.h"

#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = IntegerMatrixArguments;

constexpr int kBytesAhead = 4096;

class IntegerMatrixWriter {
 public:
  IntegerMatrixWriter(Builder& b, const IntegerMatrixCode& code)
      : b_(b),
        code_(code),
        lanes_(b.target().float_lanes()),
        vectors_(IntegerVectors(b.target())),
        width_(vectors_ * lanes_),
        group_(GroupSize(b.target())),
        groups_(b.Argument(offsetof(Arguments, a.group_count))),
        epilogue_(b, offsetof(Arguments, epilogue), code.activation),
        tile_(b.StackArray(kI32, kIntegerTileRows * width_)) {}

  void Write() {
    const Value columns = b_.Argument(offsetof(Arguments, columns));
    b_.For(0, columns, width_, [&](const Value& column) {
      panel_ = b_.PointerArgument(offsetof(Arguments, b), kI8) + column * (groups_ * group_ + 4);
      b_.For(b_.begin(), b_.end(), kIntegerTileRows, [&](const Value& row) {
        const Value rows = Min(b_.end() - row, kIntegerTileRows);
        b_.If(
            rows == kIntegerTileRows, [&] { Sum(row, b_.Int(0), kIntegerTileRows); },
            [&] {
              for (const int height : {4, 2, 1}) {
                b_.If((rows & height) != 0, [&] { Sum(row, rows & -(2 * height), height); });
              }
            });
        Finish(row, rows, column, Min(columns - column, width_));
      });
    });
  }

 private:
  // Fills `height` rows of the tile, from `first` on.
  void Sum(const Value& tile_row, const Value& first, int height) {
    std::vector<Pointer> a_rows(height);
    std::vector<Variable> sums;
    for (int row = 0; row < height; ++row) {
      a_rows[row] = b_.PointerArgument(offsetof(Arguments, a.groups), kI32) + (tile_row + first + row) * groups_;
      for (int i = 0; i < vectors_; ++i) sums.push_back(b_.Declare(b_.Constant({kI32, lanes_}, 0)));
    }
    const int row_bytes = width_ * group_;
    b_.For(0, groups_, [&](const Value& group) {
      const Pointer b_row = panel_ + group * row_bytes + width_ * 4;
      std::vector<Value> b_vectors(vectors_);
      for (int i = 0; i < vectors_; ++i) {
        const Value bytes = (b_row + i * lanes_ * group_).Load(lanes_ * group_);
        b_vectors[i] = group_ == 4 ? Bitcast(bytes, kI32) : Cast(bytes, kI16);
      }
      auto sum = sums.begin();
      for (const Pointer& a_row : a_rows) {
        const Value a = Broadcast((a_row + group).Load(), lanes_);
        for (const Value& b : b_vectors) {
          sum->Set(group_ == 4 ? AddByteDots(sum->Get(), a, b) : AddPairDots(sum->Get(), a, b));
          ++sum;
        }
      }
      for (int line = 0; line < row_bytes; line += 64) (b_row + (kBytesAhead + line)).Prefetch(Pointer::Cache::kL2);
    });
    for (size_t i = 0; i < sums.size(); ++i) (tile_ + first * width_ + i * lanes_).Store(sums[i].Get());
  }

  void Finish(const Value& first_row, const Value& rows, const Value& first_column, const Value& columns) {
    const Pointer row_sums = b_.PointerArgument(offsetof(Arguments, a.sums), kI32) + first_row;
    b_.ForVectors(0, columns, lanes_, [&](const Value& offset, const Value& mask) {
      const Value column = first_column + offset;
      const Value column_terms =
          (panel_.As(kI32) + offset).Load(lanes_) * b_.Argument(offsetof(Arguments, a.zero_point), kI32);
      const Value zeros = (b_.PointerArgument(offsetof(Arguments, b_zeros), kI32) + column).Load(lanes_);
      const auto sum_of = [&](const Value& row) {
        return (tile_ + row * width_ + offset).Load(lanes_) - column_terms - zeros * (row_sums + row).Load();
      };
      const EpilogueWriter::Columns operands = epilogue_.Down(epilogue_.From(column), first_row);
      if (!code_.gives_floats) {
        return b_.For(
            0, rows, [&](const Value& row) { epilogue_.Down(operands, row).result.As(kI32).Store(sum_of(row), mask); });
      }
      const Value factors = (b_.PointerArgument(offsetof(Arguments, factors), kF32) + column).Load(lanes_);
      const Value bias = epilogue_.LoadBias(operands, 0, mask);
      b_.For(0, rows, [&](const Value& row) {
        epilogue_.Store(Cast(sum_of(row), kF32) * factors, bias, operands, row, 0, mask);
      });
    });
  }

  Builder& b_;
  IntegerMatrixCode code_;
  int lanes_;
  int vectors_;
  int width_;
  int group_;
  Value groups_;
  EpilogueWriter epilogue_;
  Pointer tile_;
  Pointer panel_;
};

}  // namespace

void Generate(Builder& b, const IntegerRowsCode& /*code*/) {
  using Rows = IntegerRowsArguments;
  const int lanes = b.target().float_lanes();
  const Scalar element = GroupSize(b.target()) == 4 ? kU8 : kU16;
  const Value depth = b.Argument(offsetof(Rows, depth));
  const Value sign_bit = Cast(b.Argument(offsetof(Rows, sign_bit), kI32), kU8);
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const Pointer from = b.PointerArgument(offsetof(Rows, source), kU8) + row * depth;
    const Pointer to =
        b.PointerArgument(offsetof(Rows, rows.groups), kU32) + row * b.Argument(offsetof(Rows, rows.group_count));
    const auto copy = [&](const Value& begin, const Value& end, int count) {
      const Variable sum = b.Declare(b.Constant({kI32, count}, 0));
      b.For(begin, end, count, [&](const Value& k) {
        const Value bytes = (from + k).Load(count) ^ sign_bit;
        (to.As(element) + k).Store(Cast(bytes, element));
        sum.Set(sum.Get() + Cast(bytes, kI32));
      });
      return ReduceSum(sum.Get());
    };
    const Value whole = depth - depth % lanes;
    const Value of_vectors = copy(0, whole, lanes);
    const Value sum = of_vectors + copy(whole, depth, 1);
    (b.PointerArgument(offsetof(Rows, rows.sums), kI32) + row)
        .Store(sum - Cast(depth, kI32) * b.Argument(offsetof(Rows, rows.zero_point), kI32));
  });
}

void Generate(Builder& b, const IntegerMatrixCode& code) { IntegerMatrixWriter(b, code).Write(); }

}  // namespace upflow::cpu
