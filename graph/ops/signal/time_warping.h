#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <utility>

namespace upflow::ops {

// The cheapest path through a matrix of costs. Sums are float32, and a step along the row wins all but clear cases, so
// that the path is that of Whisper's own code.
class WarpingPath {
 public:
  // `sums` has room for as many numbers as there are costs.
  WarpingPath(const float* costs, int64_t columns, std::span<float> sums) : columns_(columns), sums_(sums) {
    for (int64_t at = 0; at < std::ssize(sums); ++at)
      sums[at] = SumAt(Previous({at / columns, at % columns})) + costs[at];
    WalkBack([&](Cell) { ++length_; });
  }

  int64_t length() const { return length_; }

  // Its rows, and then its columns.
  void Store(int32_t* result) const {
    int64_t at = length_;
    WalkBack([&](Cell cell) {
      result[--at] = static_cast<int32_t>(cell.first);
      result[length_ + at] = static_cast<int32_t>(cell.second);
    });
  }

 private:
  using Cell = std::pair<int64_t, int64_t>;

  float SumAt(Cell cell) const {
    const auto [row, column] = cell;
    if (row >= 0 && column >= 0) return sums_[row * columns_ + column];
    return row == column ? 0 : HUGE_VALF;
  }

  Cell Previous(Cell cell) const {
    const Cell diagonal(cell.first - 1, cell.second - 1);
    const Cell above(cell.first - 1, cell.second);
    const Cell left(cell.first, cell.second - 1);
    if (SumAt(diagonal) < SumAt(above) && SumAt(diagonal) < SumAt(left)) return diagonal;
    return SumAt(above) < SumAt(diagonal) && SumAt(above) < SumAt(left) ? above : left;
  }

  template <class Visit>
  void WalkBack(const Visit& visit) const {
    if (sums_.empty()) return;
    for (Cell at(std::ssize(sums_) / columns_ - 1, columns_ - 1); at.first >= 0 && at.second >= 0; at = Previous(at))
      visit(at);
  }

  int64_t columns_;
  std::span<const float> sums_;
  int64_t length_ = 0;
};

}  // namespace upflow::ops
