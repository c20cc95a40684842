#include <algorithm>
#include <tuple>
#include <utility>

#include "graph/ops/definition.h"

namespace upflow {
namespace {

constinit const ops::Registration* latest_registration = nullptr;

auto KeyOf(const OpDef* op) { return std::tuple(op->domain, op->name); }

}  // namespace

ops::Registration::Registration(std::span<const OpDef> ops) noexcept
    : ops_(ops), earlier_(std::exchange(latest_registration, this)) {}

const ops::Registration* ops::Registration::latest() { return latest_registration; }

std::span<const OpDef* const> AllOps() {
  static const std::vector<const OpDef*> kSorted = [] {
    std::vector<const OpDef*> all;
    for (const auto* table = ops::Registration::latest(); table != nullptr; table = table->earlier()) {
      for (const OpDef& op : table->ops()) all.push_back(&op);
    }
    std::ranges::sort(all, {}, KeyOf);
    return all;
  }();
  return kSorted;
}

const OpDef* FindOp(std::string_view domain, std::string_view name, int opset) {
  const std::span<const OpDef* const> all = AllOps();
  const auto found = std::ranges::lower_bound(all, std::tuple(domain, name), {}, KeyOf);
  if (found == all.end() || KeyOf(*found) != std::tuple(domain, name)) return nullptr;
  return (*found)->since_opset <= opset ? *found : nullptr;
}

}  // namespace upflow
