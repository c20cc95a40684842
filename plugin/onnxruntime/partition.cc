#include "plugin/onnxruntime/partition.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "plugin/onnxruntime/model_writer.h"

namespace upflow::ort {
namespace {

constexpr const char* kReference = "reference";

// ONNX Runtime offers bodies before their node. Unless that is taken whole, it steers and Upflow runs their contents.
bool TakesBodiesWhole(Claim claim) { return claim == Claim::kAll && release >= kPassesCaptures; }

// The body of an operator that ONNX Runtime goes on to inline, such as SequenceMap. It cannot inline a fused node, and
// offers the body again afterwards.
bool AwaitsInlining(const OrtGraph* graph) {
  while (graph != nullptr) {
    const auto* parent = Ask<const OrtNode*>(api->Graph_GetParentNode, graph);
    if (parent == nullptr) return false;
    if (const std::string_view op = OpOf(parent); op != "If" && op != "Loop" && op != "Scan") return true;
    graph = Ask<const OrtGraph*>(api->Node_GetGraph, parent);
  }
  return false;
}

// As opposed to a fault of the machine or the device, which the user must hear of.
bool IsRefusal(const uf::Error& error) {
  return error.code() == UF_UNSUPPORTED || error.code() == UF_INVALID_MODEL || error.code() == UF_INVALID_ARGUMENT ||
         error.code() == UF_OUT_OF_RANGE;
}

// A fused node can only return tensors.
bool CanCross(const OrtValueInfo* value) {
  const OrtTensorTypeAndShapeInfo* info = TensorInfoOf(value);
  return info != nullptr && HasWholeBytes(TypeOf(info).dtype);
}

// No rule reads the contents of so large a constant.
bool IsWeight(const OrtValueInfo* constant) {
  const OrtTensorTypeAndShapeInfo* info = TensorInfoOf(constant);
  return info != nullptr && Ask<size_t>(api->GetTensorShapeElementCount, info) > 4096;
}

class Divider {
 public:
  Divider(const OrtGraph* graph, const AddedInitializers& added, const uf::Runtime& runtime, const uf::Device& device,
          Claim claim)
      : runtime_(runtime), device_(device), claim_(claim), nodes_(NodesOf(graph)), cutter_(graph, added) {}

  // Starts from the whole graph, which usually loads. Each further round has fewer nodes.
  Partition Run() {
    for (const OrtNode* node : nodes_) {
      const char* owner = Ask<const char*>(api->Node_GetEpName, node);
      if ((owner != nullptr && *owner != '\0') || (!BodiesOf(node).empty() && !TakesBodiesWhole(claim_)))
        left_.insert(node);
      // Upflow runs these in another order of elements, which could not pass between the runtimes.
      if (std::string_view(Ask<const char*>(api->Node_GetDomain, node)) == "com.microsoft.nchwc") {
        Leave(node, "its channels are in ONNX Runtime's blocks; save the model at ORT_ENABLE_EXTENDED");
      }
    }
    std::map<Nodes, Part> parts;
    for (size_t settled = -1; settled != left_.size();) {
      settled = left_.size();
      std::vector<Fragment> fragments;
      for (const auto& [wave, nodes] : Waves()) LeaveWhatCannotCross(fragments.emplace_back(cutter_.Cut(nodes)));
      if (settled != left_.size()) continue;
      std::map<Nodes, Part> earlier = std::exchange(parts, {});
      for (const Fragment& fragment : fragments) {
        if (fragment.outputs.empty()) continue;
        if (!parts.insert(earlier.extract(fragment.nodes)).inserted) parts[fragment.nodes] = Try(fragment);
      }
    }

    Partition partition;
    // In the graph's order, not in that of their addresses.
    for (const auto& [wave, nodes] : Waves()) {
      if (parts.contains(nodes)) partition.parts.push_back(std::move(parts[nodes]));
    }
    for (const auto& [op, refusal] : refusals_) {
      partition.warnings.push_back(fmt::format("{} is left to ONNX Runtime in {} node(s), such as \"{}\": {}", op,
                                               refusal.count, NameOf(refusal.first), refusal.reason));
    }
    return partition;
  }

 private:
  struct Refusal {
    const OrtNode* first;
    std::string reason;
    int count = 0;
  };

  void Leave(const OrtNode* node, std::string_view reason) {
    if (!left_.insert(node).second) return;
    ++refusals_.try_emplace(OpOf(node), Refusal{node, std::string(reason)}).first->second.count;
  }

  // The largest groups that no path leaves and enters again. A path through a node that is left starts the next wave.
  std::map<int, Nodes> Waves() const {
    struct Origin {
      int wave = 0;
      bool is_ours = false;
    };
    std::unordered_map<std::string_view, Origin> origins;
    std::map<int, Nodes> waves;
    for (const OrtNode* node : nodes_) {
      Origin own{.is_ours = !left_.contains(node)};
      for (const OrtValueInfo* value : ReadsOf(node)) {
        const Origin& origin = origins[NameOf(value)];
        own.wave = std::max(own.wave, origin.wave + (origin.is_ours && !own.is_ours ? 1 : 0));
      }
      for (const OrtValueInfo* value : WritesOf(node)) origins[NameOf(value)] = own;
      if (own.is_ours) waves[own.wave].push_back(node);
    }
    return waves;
  }

  void LeaveWhatCannotCross(const Fragment& fragment) {
    std::unordered_set<std::string_view> stuck;
    for (const Values& edge : {fragment.inputs, fragment.outputs}) {
      for (const OrtValueInfo* value : edge) {
        if (!CanCross(value)) stuck.insert(NameOf(value));
      }
    }
    if (stuck.empty()) return;
    for (const OrtNode* node : fragment.nodes) {
      for (const Values& values : {ReadsOf(node), WritesOf(node)}) {
        for (const OrtValueInfo* value : values) {
          if (!stuck.contains(NameOf(value))) continue;
          Leave(node,
                fmt::format("\"{}\" would pass between the runtimes, but is no tensor of whole bytes", NameOf(value)));
        }
      }
    }
  }

  Part Try(const Fragment& fragment) {
    Part part{.nodes = fragment.nodes, .takes_initializers = std::ranges::any_of(fragment.inputs, IsConstant)};
    for (const OrtValueInfo* value : fragment.outputs) part.outputs.emplace_back(NameOf(value));
    try {
      part.model = Load(device_, fragment);
      if (claim_ != Claim::kAll) LeaveFallbacks(part);
    } catch (const uf::Error& error) {
      if (IsRefusal(error)) {
        LeaveCulprits(fragment.nodes, error);
      } else {
        part.failure = std::current_exception();
      }
    }
    return part;
  }

  void LeaveFallbacks(const Part& part) {
    std::unordered_map<std::string_view, const OrtNode*> by_name;
    for (const OrtNode* node : part.nodes) by_name[NameOf(node)] = node;
    const nlohmann::json plan = nlohmann::json::parse(part.model.Describe());
    for (const nlohmann::json& fallback : plan.at("fallbacks")) {
      const std::string device = fallback.at("device");
      if (claim_ == Claim::kFast && device != kReference) continue;
      // The nodes of an expanded function are named <call>/<node>.
      std::string name = fallback.at("node");
      while (!by_name.contains(name) && name.find('/') != std::string::npos) name.erase(name.rfind('/'));
      if (by_name.contains(name)) Leave(by_name[name], fmt::format("Upflow would run it on {}", device));
    }
  }

  // Tries each node alone on the reference backend, which has all that any device has and compiles nothing.
  void LeaveCulprits(const Nodes& nodes, const uf::Error& refusal) {
    const uf::Device reference = uf::Device::Open(runtime_, kReference);
    const size_t before = left_.size();
    for (const OrtNode* node : nodes) {
      Fragment alone = cutter_.Cut({node});
      alone.outputs = WritesOf(node);
      std::ranges::copy_if(alone.constants, std::back_inserter(alone.inputs), IsWeight);
      std::erase_if(alone.constants, IsWeight);
      try {
        Load(reference, alone, UF_MODEL_NO_OPTIMIZE);
      } catch (const uf::Error& error) {
        if (IsRefusal(error)) Leave(node, error.what());
      }
    }
    if (left_.size() != before) return;
    for (const OrtNode* node : nodes) Leave(node, refusal.what());
  }

  const uf::Runtime& runtime_;
  const uf::Device& device_;
  const Claim claim_;
  const Nodes nodes_;
  const Cutter cutter_;
  std::unordered_set<const OrtNode*> left_;
  std::map<std::string_view, Refusal> refusals_;  // By operator.
};

}  // namespace

Partition Divide(const OrtGraph* graph, const AddedInitializers& added, const uf::Runtime& runtime,
                 const uf::Device& device, Claim claim) {
  if (IsBody(graph) && (TakesBodiesWhole(claim) || release < kFusesManyGraphs || AwaitsInlining(graph))) return {};
  Partition partition = Divider(graph, added, runtime, device, claim).Run();
  if (release < kSharesGraphs && !partition.parts.empty() && partition.parts[0].nodes != NodesOf(graph)) {
    partition.parts.clear();
    partition.warnings.emplace_back("the whole graph is left to ONNX Runtime, which needs 1.23.1 to share one");
  }
  return partition;
}

}  // namespace upflow::ort
