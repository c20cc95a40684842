#include "backends/cpu/compiler/tuned/panel_walk.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = MatrixArguments;

constexpr int kLineBytes = 64;

}  // namespace

PanelWalk::PanelWalk(Builder& b, const MatrixCode& code)
    : b_(b),
      lanes_(b.target().float_lanes()),
      code_(code),
      vectors_(code.vectors),
      width_(vectors_ * lanes_),
      tile_rows_(TileRows(b.target(), vectors_, code.terms)),
      sums_(b.StackArray(kF32, tile_rows_ * width_)),
      epilogue_(b, offsetof(Arguments, epilogue), code.activation, vectors_),
      prefetched_(b.Declare(sums_.As(kU8))),
      rows_on_stack_(b.Declare(0)) {}

void PanelWalk::ForEachTile(const std::function<Value()>& height, const std::function<void(const Value&)>& sum) {
  const Value columns = b_.Argument(offsetof(Arguments, columns));
  const Value panel_stride = b_.Argument(offsetof(Arguments, panel_stride));
  b_.For(0, (columns + (width_ - 1)) / width_, [&](const Value& index) {
    panel_index_ = index;
    columns_left_ = columns - index * width_;
    panel_ = b_.PointerArgument(offsetof(Arguments, b), code_.b) + index * panel_stride;
    prefetched_.Set(Select(columns_left_ > width_, panel_ + panel_stride,
                           b_.PointerArgument(offsetof(Arguments, after_last_panel), code_.b)));
    operands_ = epilogue_.From(index * width_);
    const Variable next_row = b_.Declare(b_.begin());
    b_.While([&] { return next_row.Get() < b_.end(); },
             [&] {
               first_row_ = next_row.Get();
               const Value rows = height();
               rows_on_stack_.Set(rows);
               sum(rows);
               FinishFromStack(rows_on_stack_.Get());
               next_row.Set(first_row_ + rows);
             });
  });
}

void PanelWalk::AddInRuns(std::span<const Variable> sums, const Value& terms,
                          const std::function<void(const Value&)>& add) {
  if (!code_.has_runs) return add(terms);
  const Value run = b_.Argument(offsetof(Arguments, run));
  for (size_t i = 0; i < sums.size(); ++i) (sums_ + i * lanes_).Store(sums[i].Get());
  b_.For(0, terms, run, [&](const Value& done) {
    for (const Variable& sum : sums) sum.Set(0);
    add(Min(terms - done, run));
    for (size_t i = 0; i < sums.size(); ++i)
      (sums_ + i * lanes_).Store((sums_ + i * lanes_).Load(lanes_) + sums[i].Get());
  });
  for (size_t i = 0; i < sums.size(); ++i) sums[i].Set((sums_ + i * lanes_).Load(lanes_));
}

void PanelWalk::PrefetchResultRow(const Value& row) const {
  for (int column = 0; column < width_; column += kLineBytes / 4) epilogue_.Prefetch(operands_, row, column);
}

void PanelWalk::PrefetchNextPanel(int bytes, int steps) const {
  for (int i = 0; i < bytes; i += kLineBytes) (prefetched_.Get() + i).Prefetch(Pointer::Cache::kL2);
  prefetched_.Advance(b_.Argument(offsetof(Arguments, prefetch_step)) * steps);
}

void PanelWalk::Finish(int rows, std::span<const Variable> sums) {
  const auto to_stack = [&] {
    for (int i = 0; i < rows * vectors_; ++i) (sums_ + i * lanes_).Store(sums[i].Get());
  };
  if (rows < tile_rows_ || code_.activation != Activation::kClamp) return to_stack();
  // After a short sum, each instruction that the epilogue can do without counts.
  const auto store = [&](EpilogueWriter::Steps steps) {
    std::vector<Value> biases(vectors_);
    for (int i = 0; i < vectors_; ++i) biases[i] = epilogue_.LoadBias(operands_, i * lanes_);
    EpilogueWriter::Columns row = epilogue_.Down(operands_, first_row_);
    for (auto sum = sums.begin(); sum != sums.end(); row = epilogue_.Down(row, 1)) {
      for (int i = 0; i < vectors_; ++i, ++sum) epilogue_.StoreAfter(steps, sum->Get(), biases[i], row, i * lanes_);
    }
  };
  const auto from_registers = [&] {
    epilogue_.WithNeededSteps(store);
    rows_on_stack_.Set(0);
  };
  b_.If(columns_left_ >= width_, from_registers, to_stack);
}

void PanelWalk::FinishFromStack(const Value& rows) {
  // An activation is a long chain of instructions, so several vectors go through it side by side.
  const auto whole_panel = [&] {
    const int rows_at_once = code_.activation == Activation::kClamp ? 1 : SideBySide(b_.target()) / vectors_;
    b_.For(0, rows, rows_at_once, [&](const Value& first) {
      std::vector<Value> results;
      std::vector<EpilogueWriter::Columns> places;
      for (int i = 0; i < rows_at_once; ++i) {
        const Value row = i == 0 ? first : Min(first + i, rows - 1);
        results.push_back((sums_ + row * width_).Load(width_));
        places.push_back(epilogue_.Down(operands_, first_row_ + row));
      }
      // LLVM would take three vectors that were loaded before the loop apart lane by lane.
      epilogue_.StoreTogether(results, operands_.bias.Load(width_), places);
    });
  };
  const auto part_of_panel = [&] {
    b_.For(0, columns_left_, lanes_, [&](const Value& column) {
      const Value mask = b_.FirstLanes(columns_left_ - column, lanes_);
      const Value bias = epilogue_.LoadBias(operands_, column, mask);
      b_.For(0, rows, [&](const Value& row) {
        epilogue_.Store((sums_ + row * width_ + column).Load(lanes_), bias, operands_, first_row_ + row, column, mask);
      });
    });
  };
  b_.If(columns_left_ >= width_, whole_panel, part_of_panel);
}

}  // namespace upflow::cpu
