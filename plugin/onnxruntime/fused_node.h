#pragma once

#include <vector>

#include "plugin/onnxruntime/ort.h"

namespace upflow::ort {

// Runs an Upflow model as one node of ONNX Runtime's graph, on any number of threads at once.
class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(const OrtNode* node, uf::Model model, double timeout_seconds);

 private:
  void Run(OrtKernelContext* context) const;

  uf::Model model_;
  double timeout_seconds_;
  std::vector<size_t> inputs_;   // For each input of the model, the node's.
  std::vector<size_t> outputs_;  // For each output of the node, the model's.
};

}  // namespace upflow::ort
