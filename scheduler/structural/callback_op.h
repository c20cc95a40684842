#pragma once

#include <functional>
#include <span>
#include <string>

#include "scheduler/device/custom_op.h"
#include "scheduler/structural/structural_op.h"

namespace upflow {

// A custom operator whose kernel is a callback of the application. The scheduler runs it itself, and so neither folds,
// fuses nor caches it.
class CallbackOp final : public CustomOp {
 public:
  // Inputs are dense and in host memory. Each output is allocated, or absent; the kernel fills or replaces it.
  using Kernel = std::function<Status(const Node& node, std::span<const Buffer> inputs, std::span<Buffer> outputs)>;

  CallbackOp(std::string op_domain, std::string op_name, Rule rule, Kernel kernel);

  const Kernel& kernel() const { return kernel_; }

 private:
  const Kernel kernel_;
};

// For a node whose definition is a CallbackOp.
std::unique_ptr<StructuralOp> MakeCallbackCall(const Node& node, const StructuralContext& context);

}  // namespace upflow
