#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/reference/elements.h"
#include "backends/reference/families.h"

namespace upflow::reference {
namespace {

// Sums are float32, and a step along the row wins all but clear cases, so that the path is that of Whisper's own code.
Status DynamicTimeWarping(Call& call) {
  const Tensor& costs = call.input(0);
  const int64_t columns = costs.dims().back();
  const int64_t rows = costs.count() == 0 ? 0 : costs.count() / columns;
  Scratch<float> sums(costs.count());
  const auto sum_at = [&](int64_t row, int64_t column) {
    if (row >= 0 && column >= 0) return sums[row * columns + column];
    return row == column ? 0 : HUGE_VALF;
  };
  const auto previous = [&](int64_t row, int64_t column) {
    const float diagonal = sum_at(row - 1, column - 1);
    const float above = sum_at(row - 1, column);
    const float left = sum_at(row, column - 1);
    if (diagonal < above && diagonal < left) return std::pair(row - 1, column - 1);
    return above < diagonal && above < left ? std::pair(row - 1, column) : std::pair(row, column - 1);
  };
  for (int64_t at = 0; at < std::ssize(sums); ++at) {
    const auto [row, column] = previous(at / columns, at % columns);
    sums[at] = sum_at(row, column) + costs.data<float>()[at];
  }

  Ints path;
  Ints path_columns;
  for (std::pair at(rows - 1, columns - 1); at.first >= 0 && at.second >= 0; at = previous(at.first, at.second)) {
    path.push_back(at.first);
    path_columns.push_back(at.second);
  }
  UF_RETURN_IF_ERROR(call.AllocateOutput(0, {2, std::ssize(path)}));
  std::ranges::reverse(path);
  path.insert(path.end(), path_columns.rbegin(), path_columns.rend());
  call.StoreOutput(0, path);
  return Ok();
}

constexpr KernelDef kKernels[] = {{"DynamicTimeWarping", DynamicTimeWarping, "com.microsoft"}};

}  // namespace

std::span<const KernelDef> TimeWarpingKernels() { return kKernels; }

}  // namespace upflow::reference
