#pragma once

#include "plugin/onnxruntime/fused_node.h"
#include "plugin/onnxruntime/partition.h"

namespace upflow::ort {

inline constexpr const char* kProviderName = "UpflowExecutionProvider";

// The provider of one session, with a runtime of its own. docs/from-onnxruntime.md lists its options.
class Provider : public OrtEp {
 public:
  Provider(const OrtSessionOptions* options, const OrtLogger* logger);

 private:
  void Offer(const OrtGraph* graph, OrtEpGraphSupportInfo* support);
  std::unique_ptr<FusedNode> Adopt(const OrtNode* fused_node);
  void Warn();

  const OrtLogger* logger_;
  const AddedInitializers added_;
  uf::Runtime runtime_;
  uf::Device device_;
  Claim claim_ = Claim::kFast;
  double timeout_seconds_ = 0;
  bool has_fused_ = false;
  Partition partition_;  // Of the graph that was offered last, which is the one that Compile is about.
};

}  // namespace upflow::ort
