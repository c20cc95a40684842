#include "scheduler/run/arena_bounds.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace upflow {
namespace {

// Needs and capacities are far apart if their sums differ by this factor, and the larger is worth caring about.
constexpr size_t kFarFactor = 4;
constexpr size_t kWorthCaring = size_t{1} << 20;
constexpr int kPatience = 16;  // Runs.

size_t SumOf(const std::vector<size_t>& sizes) { return std::accumulate(sizes.begin(), sizes.end(), size_t{0}); }

bool IsFarAbove(size_t a, size_t b) { return a > kWorthCaring && a / kFarFactor > b; }

}  // namespace

void ArenaBounds::FitExactly(std::vector<size_t> needs) {
  capacities_ = std::move(needs);
  plan_.reset();
  ++version_;
  loose_runs_ = 0;
}

bool ArenaBounds::Observe(const std::vector<size_t>& needs) {
  capacities_.resize(needs.size());
  const size_t needed = SumOf(needs);
  const size_t held = SumOf(capacities_);
  const bool follows_outlier = outlier_is_remembered_for_ > 0;
  if (follows_outlier) --outlier_is_remembered_for_;
  if (IsFarAbove(needed, held) && !follows_outlier) {
    outlier_is_remembered_for_ = kPatience;
    return false;
  }
  loose_runs_ = IsFarAbove(held, needed) ? loose_runs_ + 1 : 0;
  const bool shrinks = loose_runs_ >= kPatience;
  if (version_ != 0 && !shrinks && std::ranges::equal(needs, capacities_, std::less_equal())) return true;

  std::vector<size_t> capacities(needs.size());
  std::ranges::transform(needs, capacities_, capacities.begin(), [&](size_t need, size_t capacity) {
    if (need > capacity) return std::max(need, capacity + capacity / 2);
    return shrinks ? std::min(capacity, 2 * need) : capacity;
  });
  const int loose_runs = shrinks ? 0 : loose_runs_;
  FitExactly(std::move(capacities));
  loose_runs_ = loose_runs;
  return true;
}

const ArenaPlan* ArenaBounds::PlanFor(const Plan& plan, const Routing& routing) {
  if (version_ == 0) return nullptr;
  if (!plan_) plan_ = PlanArenas(plan, routing, capacities_);
  return &*plan_;
}

}  // namespace upflow
