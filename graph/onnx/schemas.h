#pragma once

namespace upflow::onnx {

// Fills ONNX's registry of operator schemas, once. It takes tens of milliseconds, and most models never need it.
void RegisterSchemas();

// The newest version of a domain that ONNX defines, or the largest int for any other domain. It needs no registry.
int NewestOpset(const char* domain);

}  // namespace upflow::onnx
