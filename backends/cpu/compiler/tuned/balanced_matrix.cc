// The product of balanced terms; balance.h explains it.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/tuned/balance.h"
#include "backends/cpu/compiler/tuned/panel_walk.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = MatrixArguments;

constexpr int kLineBytes = 64;
constexpr int kLanes = kBalancedLanes;
constexpr int kStepFloats = kBalancedRows * kBalancedTerms;  // Of a group.

Pointer Member(const Pointer& object, size_t offset) { return (object.As(kU8) + offset).As(kF32); }

// One or two rows take as long as three, waiting for their own sums, so the last two groups share such a rest.
Value EndOfGroup(Builder& b, const Value& first_row) {
  constexpr int kBusyRows = 3;
  const Value left = b.end() - first_row;
  return first_row + Select(left > kBalancedRows, Min(left - kBusyRows, kBalancedRows), left);
}

// The rows of a group go through both passes side by side, so that their sums do not wait for each other.
class GroupCopier {
 public:
  // Rows past the last repeat it.
  GroupCopier(Builder& b, const Value& first_row, const Value& end) : b_(b) {
    for (int i = 0; i < kBalancedRows; ++i) starts_[i] = StartOfRow(b, Min(first_row + i, end - 1));
  }

  void CopyTo(const Pointer& group) const {
    const std::vector<Value> sizes = Sizes();
    std::vector<Value> factors(kBalancedRows);
    for (int row = 0; row < kBalancedRows; ++row) {
      const Value scale = Select(IsNan(sizes[row]), 1, NearestPowerOfTwo(sizes[row]));
      (Member(group, offsetof(GroupBalance, scales)) + row).Store(scale);
      factors[row] = Broadcast(Select(scale == 0, 0, 1 / scale), kLanes);
    }
    const std::vector<Variable> crossed = Zeros();
    ForEachStep([&](int row, const Value& term, const Value& terms) {
      constexpr int kPartners[kLanes] = {1, 0, 3, 2, 5, 4, 7, 6};
      const Value balanced = terms * factors[row];
      crossed[row].Set(MulAdd(balanced, Shuffle(balanced, balanced, kPartners), crossed[row].Get()));
      (Member(group, sizeof(GroupBalance)) + term * kBalancedRows + row * kBalancedTerms).Store(balanced);
    });
    Value plain_rows = b_.Constant({kI32}, 0);
    for (int row = 0; row < kBalancedRows; ++row) {
      const Value pairs = Slice(crossed[row].Get(), 0, 4) + Slice(crossed[row].Get(), 4, 4);
      for (int i = 0; i < kBalancedVectors; ++i)
        (Member(group, offsetof(GroupBalance, cross_terms)) + (row * kBalancedVectors + i)).Store(Lane(pairs, 2 * i));
      const Value is_plain = IsNan(sizes[row]) | (Reduce(Abs(pairs), Max) > Sqrt(TermCount()) * kMostCrossTermsPerRoot);
      plain_rows = plain_rows | Cast(is_plain, kI32) << row;
    }
    Member(group, offsetof(GroupBalance, plain_rows)).As(kI32).Store(plain_rows);
  }

 private:
  Value TermCount() const {
    return Cast(b_.Argument(offsetof(Arguments, depth)) * b_.Argument(offsetof(Arguments, taps)), kF32);
  }

  static Value NearestPowerOfTwo(const Value& x) {
    return Bitcast(Bitcast(x * std::numbers::sqrt2, kI32) & kFloatExponentBits, kF32);
  }

  std::vector<Variable> Zeros() const {
    std::vector<Variable> zeros;
    std::generate_n(std::back_inserter(zeros), kBalancedRows,
                    [&] { return b_.Declare(b_.Constant({kF32, kLanes}, 0)); });
    return zeros;
  }

  // The terms come with their scales.
  void ForEachStep(const std::function<void(int row, const Value& term, const Value& terms)>& visit) const {
    const Pointer term_scales = b_.PointerArgument(offsetof(CopyRowsArguments, term_scales), kF32);
    const Value depth = b_.Argument(offsetof(Arguments, depth));
    b_.For(0, b_.Argument(offsetof(Arguments, taps)), [&](const Value& tap) {
      const Value offset = (b_.PointerArgument(offsetof(Arguments, tap_offsets), kI64) + tap).Load();
      b_.For(0, depth, kBalancedTerms, [&](const Value& k) {
        const Value term = tap * depth + k;
        const Value scales = (term_scales + term).Load(kLanes);
        for (int row = 0; row < kBalancedRows; ++row)
          visit(row, term, (starts_[row] + offset + k).Load(kLanes) * scales);
      });
    });
  }

  // The root mean square of each row, which is 0 only for a row of zeros. It is NaN if it cannot be told, or if one
  // term makes most of it, as in a one-hot row, whose plain sums are exact.
  std::vector<Value> Sizes() const {
    const std::vector<Variable> squares = Zeros();
    const std::vector<Variable> peaks = Zeros();
    ForEachStep([&](int row, const Value& /*term*/, const Value& terms) {
      squares[row].Set(MulAdd(terms, terms, squares[row].Get()));
      peaks[row].Set(Max(peaks[row].Get(), Abs(terms)));
    });
    std::vector<Value> sizes(kBalancedRows);
    for (int row = 0; row < kBalancedRows; ++row) {
      const Value sum = ReduceSum(squares[row].Get());
      const Value peak = Reduce(peaks[row].Get(), Max);
      const Value is_ordinary = (sum < INFINITY) & ((sum > 0x1p-80) | (peak == 0)) & (peak * peak <= sum * 0.9);
      sizes[row] = Select(is_ordinary, Sqrt(sum / TermCount()), NAN);
    }
    return sizes;
  }

  Builder& b_;
  std::array<Pointer, kBalancedRows> starts_;
};

Pointer PanelBalanceOf(Builder& b, const Value& panel) {
  return b.PointerArgument(offsetof(Arguments, panel_balances), kU8) + panel * sizeof(PanelBalance);
}

// A tile is those neighbouring rows of a group that are summed in one way. So a row's method does not depend on its
// group, which the number of threads decides.
class BalancedWriter : PanelWalk {
 public:
  BalancedWriter(Builder& b, const MatrixCode& code) : PanelWalk(b, code) {}

  void Write() {
    const auto height = [&] {
      // All groups but the last two are full.
      const Value last_group = Cast(Cast(b_.end() - 1, kU64) / kBalancedRows, kI64);
      const Value last_start = Select(last_group == 0, 0, EndOfGroup(b_, (last_group - 1) * kBalancedRows));
      const Value is_last = first_row_ >= last_start;
      const Value group_index = Select(is_last, last_group, Cast(Cast(first_row_, kU64) / kBalancedRows, kI64));
      const Value first_of_group = Select(is_last, last_start, group_index * kBalancedRows);
      const Value start = group_index * b_.Argument(offsetof(Arguments, a_stride));
      row_in_group_ = first_row_ - first_of_group;
      group_ = b_.PointerArgument(offsetof(Arguments, group_balances), kF32) + start;
      terms_ = b_.PointerArgument(offsetof(Arguments, a), kF32) + start + row_in_group_ * kBalancedTerms;
      const Value plain_rows =
          Cast(Member(group_, offsetof(GroupBalance, plain_rows)).As(kI32).Load(), kI64) >> row_in_group_;
      rows_are_plain_ = (plain_rows & 1) != 0;
      const Value others = Select(rows_are_plain_, ~plain_rows, plain_rows);
      Value rows = EndOfGroup(b_, first_of_group) - first_row_;
      for (int row = 1; row < kBalancedRows; ++row) rows = Select((others & 1 << row) != 0, Min(rows, row), rows);
      return rows;
    };
    ForEachTile(height, [&](const Value& rows) {
      b_.If(
          rows_are_plain_ |
              ((PanelBalanceOf(b_, panel_index_) + offsetof(PanelBalance, is_plain)).As(kI32).Load() != 0),
          [&] { SumAnyHeight(rows, kBalancedRows, /*crosses=*/false); },
          [&] { SumAnyHeight(rows, kBalancedRows, /*crosses=*/true); });
    });
  }

 private:
  Pointer CrossTermsOf(const Value& row) const {
    return Member(group_, offsetof(GroupBalance, cross_terms)) + b_.Constant({kI64}, row) * kBalancedVectors;
  }
  Pointer ColumnCrossTerms() const {
    return Member(PanelBalanceOf(b_, panel_index_), offsetof(PanelBalance, cross_terms));
  }

  void SumAnyHeight(const Value& rows, int tallest, bool crosses) {
    if (tallest == 1) return Sum(1, crosses);
    b_.If(rows == tallest, [&] { Sum(tallest, crosses); }, [&] { SumAnyHeight(rows, tallest - 1, crosses); });
  }

  // The loop starts nearly as many instructions as a core can, so even its addresses have no index.
  void Sum(int rows, bool crosses) {
    const Value factor = b_.Argument(offsetof(Arguments, cross_term_factor), kF32);
    std::vector<Variable> sums;
    for (int row = 0; row < rows; ++row) {
      PrefetchResultRow(first_row_ + row);
      for (int i = 0; i < vectors_; ++i) {
        const Value of_row = (CrossTermsOf(row_in_group_ + row) + i).Load();
        sums.push_back(b_.Declare(crosses ? ((ColumnCrossTerms() + i * kLanes).Load(kLanes) + of_row) * factor
                                          : b_.Constant({kF32, kLanes}, 0)));
      }
    }
    const Cursor a = b_.Declare(terms_);
    const Cursor b_rows = b_.Declare(panel_);
    AddInRuns(sums, b_.Argument(offsetof(Arguments, depth)), [&](const Value& terms) {
      const auto add_steps = [&](int prefetched_lines) {
        b_.For(0, terms, kBalancedTerms, [&](const Value& /*k*/) {
          for (int k = 0; k < kBalancedTerms; k += 2)
            AddPair(a.Get() + k, b_rows.Get() + k * width_, sums, crosses ? k / 2 % vectors_ : kNeither);
          PrefetchNextPanel(prefetched_lines * kLineBytes, kBalancedTerms);
          a.Advance(kStepFloats);
          b_rows.Advance(kBalancedTerms * width_);
        });
      };
      if (rows < kBalancedRows || !crosses) return add_steps(4);
      b_.If(
          b_.Argument(offsetof(Arguments, prefetch_step)) * kBalancedTerms <= kLineBytes, [&] { add_steps(1); },
          [&] { add_steps(2); });
    });
    for (int row = 0; row < rows; ++row)
      Unbalance(b_, group_, row_in_group_ + row, panel_index_, std::span(sums).subspan(row * vectors_, vectors_));
    Finish(rows, sums);
  }

  // The crossed vector comes last for each row, so that its additions can overwrite A's registers.
  void AddPair(const Pointer& a, const Pointer& b_rows, std::span<const Variable> sums, int crossed) const {
    Value b[kBalancedVectors][2];
    for (int i = 0; i < 2 * vectors_; ++i) b[i % vectors_][i / vectors_] = (b_rows + i * kLanes).Load(kLanes);
    for (size_t row = 0; row < sums.size() / vectors_; ++row) {
      const std::span own = sums.subspan(row * vectors_);
      const Value first = Broadcast((a + row * kBalancedTerms).Load(), kLanes);
      const Value second = Broadcast((a + (row * kBalancedTerms + 1)).Load(), kLanes);
      for (int i = 0; i < vectors_; ++i) {
        if (i != crossed) own[i].Set(AddProductInPlace(MulAdd(first, b[i][0], own[i].Get()), second, b[i][1]));
      }
      if (crossed == kNeither) continue;
      const Value factor = first + b[crossed][1];
      own[crossed].Set(AddProductInPlace(own[crossed].Get(), factor, second + b[crossed][0]));
    }
  }

  static constexpr int kNeither = -1;

  Pointer group_;
  Value row_in_group_;
  Value rows_are_plain_;
  Pointer terms_;
};

}  // namespace

void Generate(Builder& b, const BalanceRowsCode& /*code*/) {
  const Cursor group = b.Declare(b.PointerArgument(offsetof(CopyRowsArguments, copy), kF32));
  const Variable row = b.Declare(b.begin());
  b.While([&] { return row.Get() < b.end(); },
          [&] {
            const Value end = EndOfGroup(b, row.Get());
            GroupCopier(b, row.Get(), end).CopyTo(group.Get());
            group.Advance(b.Argument(offsetof(CopyRowsArguments, stride)));
            row.Set(end);
          });
}

void WriteBalancedProduct(Builder& b, const MatrixCode& code) { BalancedWriter(b, code).Write(); }

void Unbalance(Builder& b, const Pointer& group, const Value& row, const Value& panel, std::span<const Variable> sums) {
  const Value row_scale = (Member(group, offsetof(GroupBalance, scales)) + row).Load();
  const Pointer scales = Member(PanelBalanceOf(b, panel), offsetof(PanelBalance, scales));
  for (size_t i = 0; i < sums.size(); ++i) sums[i].Set(sums[i].Get() * row_scale * (scales + i * kLanes).Load(kLanes));
}

}  // namespace upflow::cpu
