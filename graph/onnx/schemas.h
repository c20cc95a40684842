#pragma once

#include <string>
#include <vector>

namespace upflow {
struct Node;
}  // namespace upflow

namespace upflow::onnx {

// Fills ONNX's registry of operator schemas, once. It takes tens of milliseconds, and most models never need it.
void RegisterSchemas();

// The newest version of a domain that ONNX defines, or the largest int for any other domain. It needs no registry.
int NewestOpset(const char* domain);

// One version of an operator that ONNX defines.
// In those attributes that are floats by ONNX's definition of the operator.
void ConvertIntsToFloats(Node& node);

struct SchemaSummary {
  std::string domain;
  std::string name;
  int since_opset;
  bool has_function_body;
};
std::vector<SchemaSummary> ListSchemas();

}  // namespace upflow::onnx
