#include <algorithm>
#include <tuple>
#include <utility>

#include "graph/ops/definition.h"
#include "graph/ops/families.h"
#include "graph/ops/op.h"

namespace upflow {
namespace {

constexpr std::span<const OpDef> (*kFamilies[])() = {
    ops::ControlFlowOps, ops::ConvOps,     ops::DimsOps,          ops::ElementwiseOps, ops::FilterOps,
    ops::GeneratorOps,   ops::IndexingOps, ops::LinearAlgebraOps, ops::MatMulOps,      ops::MlFeatureOps,
    ops::MlModelOps,     ops::NormOps,     ops::RandomOps,        ops::RearrangeOps,   ops::RecurrentOps,
    ops::ReduceOps,      ops::ReshapeOps,  ops::ResizeOps,        ops::SamplingOps,    ops::SequenceOps,
    ops::SignalOps,      ops::SliceOps,    ops::TextOps,
};

auto KeyOf(const OpDef* op) { return std::tuple(op->domain, op->name, op->since_opset); }

constinit const ops::Registration* latest_registration = nullptr;

}  // namespace

ops::Registration::Registration(std::span<const OpDef> ops) noexcept
    : ops_(ops), earlier_(std::exchange(latest_registration, this)) {}

const ops::Registration* ops::Registration::latest() { return latest_registration; }

std::span<const OpDef* const> AllOps() {
  static const std::vector<const OpDef*> kSorted = [] {
    std::vector<const OpDef*> all;
    for (const auto family : kFamilies) {
      for (const OpDef& op : family()) all.push_back(&op);
    }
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
  const auto later = std::ranges::upper_bound(all, std::tuple(domain, name, opset), {}, KeyOf);
  if (later == all.begin()) return nullptr;
  const OpDef* op = *(later - 1);
  return op->domain == domain && op->name == name ? op : nullptr;
}

}  // namespace upflow
