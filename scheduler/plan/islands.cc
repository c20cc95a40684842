#include "scheduler/plan/islands.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "graph/base/disjoint_sets.h"
#include "graph/passes/narrow.h"

namespace upflow {
namespace {

// Orders of magnitude, for a card on PCIe beside a few cores. The device's own time is taken as nothing.
constexpr double kSecondsPerCopy = 20e-6;
constexpr double kCopiedBytesPerSecond = 10e9;
constexpr double kHostFlopsPerSecond = 100e9;
// An island with a product is what the device was chosen for, so it is not moved for less than this.
constexpr double kNoticeableSeconds = 1e-3;
constexpr int64_t kTypicalExtent = 64;
constexpr int kNoGroup = -1;

Extents TypicalExtents(const Graph& graph, ValueId value) {
  Extents extents;
  if (value == kNoValue || !graph.type(value).shape) return extents;
  for (const Dim& dim : *graph.type(value).shape) extents.push_back(dim.is_static() ? dim.value() : kTypicalExtent);
  return extents;
}

double HostSeconds(const Graph& graph, const Node& node) {
  std::vector<Extents> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) inputs.push_back(TypicalExtents(graph, input));
  const std::vector<ExtentsView> views(inputs.begin(), inputs.end());
  return EstimateFlops(node, views, TypicalExtents(graph, node.outputs[0])) / kHostFlopsPerSecond;
}

double CopySeconds(const Graph& graph, ValueId value) {
  const double bytes = Work::Count(TypicalExtents(graph, value)) * static_cast<double>(SizeOf(graph.type(value).dtype));
  return kSecondsPerCopy + bytes / kCopiedBytesPerSecond;
}

class Islands {
 public:
  Islands(const Graph& graph, const Placement& placement, const CompileOptions& options)
      : graph_(graph),
        groups_(placement.groups),
        options_(options),
        bases_(graph.values.size()),
        writers_(graph.values.size(), kNoGroup),
        islands_(groups_.size()) {
    std::iota(bases_.begin(), bases_.end(), 0);
    for (int group = 0; group < std::ssize(groups_); ++group) {
      for (const NodeId node : groups_[group].nodes) {
        for (const ValueId output : graph.nodes[node].outputs) {
          if (output != kNoValue) writers_[output] = group;
        }
      }
    }
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const Node& node = graph.nodes[id];
      if (placement.roles[id] == NodeRole::kView && writers_[node.outputs[0]] == kNoGroup) {
        bases_[node.outputs[0]] = bases_[node.inputs[0]];
      }
    }
    ForEachRead([&](int reader, ValueId value) {
      if (IsOnDevice(reader) && IsOnDevice(writers_[value])) islands_.Join(reader, writers_[value]);
    });
  }

  // Of fallback kernels whose results go back to the device.
  size_t CountReturns() const {
    std::set<int> sources;
    ForEachRead([&](int reader, ValueId value) {
      if (IsOnDevice(reader) && FellBack(writers_[value])) sources.insert(writers_[value]);
    });
    return sources.size();
  }

  std::vector<NodeId> Unprofitable() {
    std::map<int, double> saved;
    std::set<int> with_product;
    for (int group = 0; group < std::ssize(groups_); ++group) {
      if (!IsOnDevice(group)) continue;
      for (const NodeId id : groups_[group].nodes) {
        const Node& node = graph_.nodes[id];
        saved[IslandOf(group)] += HostSeconds(graph_, node);
        if (IsFloatProduct(node)) with_product.insert(IslandOf(group));
      }
    }
    for (const int island : with_product) saved[island] += kNoticeableSeconds;
    for (const auto& [island, value] : Crossings()) saved[island] -= CopySeconds(graph_, value);
    std::vector<NodeId> nodes;
    for (int group = 0; group < std::ssize(groups_); ++group) {
      if (!IsOnDevice(group) || saved[IslandOf(group)] > 0) continue;
      nodes.insert(nodes.end(), groups_[group].nodes.begin(), groups_[group].nodes.end());
    }
    return nodes;
  }

 private:
  bool IsOnDevice(int group) const { return group != kNoGroup && groups_[group].device == options_.device.get(); }

  bool FellBack(int group) const {
    return group != kNoGroup && !IsOnDevice(group) &&
           options_.DeviceFor(graph_.nodes[groups_[group].nodes[0]]) == options_.device;
  }

  int IslandOf(int group) { return static_cast<int>(islands_.Find(group)); }

  // Calls visit(group, value) for what each kernel reads in a run, seen through views.
  template <class Visit>
  void ForEachRead(const Visit& visit) const {
    for (int group = 0; group < std::ssize(groups_); ++group) {
      for (const NodeId node : groups_[group].nodes) {
        for (const ValueId input : graph_.nodes[node].inputs) {
          if (input != kNoValue && graph_.constant(bases_[input]) == nullptr) visit(group, bases_[input]);
        }
      }
    }
  }

  // Each island with the values that enter or leave it.
  std::set<std::pair<int, ValueId>> Crossings() {
    std::set<std::pair<int, ValueId>> crossings;
    const auto note = [&](int reader, ValueId value) {
      const int writer = writers_[value];
      if (IsOnDevice(reader) != IsOnDevice(writer))
        crossings.emplace(IslandOf(IsOnDevice(reader) ? reader : writer), value);
    };
    ForEachRead(note);
    for (const Port& output : graph_.outputs) note(kNoGroup, bases_[output.value]);
    return crossings;
  }

  const Graph& graph_;
  const std::vector<Group>& groups_;
  const CompileOptions& options_;
  std::vector<ValueId> bases_;  // By value: what it is a view of, or itself.
  std::vector<int> writers_;    // By value.
  DisjointSets islands_;        // Of groups.
};

}  // namespace

std::vector<NodeId> NodesNotWorthCopies(const Graph& graph, const Placement& placement, const CompileOptions& options) {
  if (options.device->is_host()) return {};
  Islands islands(graph, placement, options);
  return islands.CountReturns() > 1 ? islands.Unprofitable() : std::vector<NodeId>();
}

}  // namespace upflow
