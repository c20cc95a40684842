// Decides which nodes of a graph Upflow takes, by loading them: the loader is the only judge of what it supports.
#pragma once

#include <exception>
#include <string>
#include <vector>

#include "plugin/onnxruntime/graph.h"

namespace upflow::ort {

enum class Claim {
  kDevice,  // The nodes that run on the chosen device.
  kFast,    // Also those that fall back to another device, unless that is the slow reference backend.
  kAll,     // Also those, and If, Loop and Scan with their bodies.
};

// Nodes that become one model. It holds nothing of the graph but `nodes`.
struct Part {
  Nodes nodes;
  std::vector<std::string> outputs;
  bool takes_initializers = false;  // As inputs, so that ONNX Runtime must keep them.
  uf::Model model;
  // In place of `model`. ONNX Runtime would only log a failure at this stage, and run the graph itself.
  std::exception_ptr failure;
};

struct Partition {
  std::vector<Part> parts;
  std::vector<std::string> warnings;  // What is left to ONNX Runtime, and why.
};

Partition Divide(const OrtGraph* graph, const AddedInitializers& added, const uf::Runtime& runtime,
                 const uf::Device& device, Claim claim);

}  // namespace upflow::ort
