#pragma once

#include <upflow/backend.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/ops/op.h"
#include "scheduler/device/backend_library.h"

namespace upflow {

// The definition of an operator that an application or a backend brings. Its nodes hold it, so nothing is registered
// anywhere.
class CustomOp : public OpDef {
 public:
  // A shape rule in the terms of the C ABIs.
  using Rule = std::function<Status(const Node& node, std::span<const ufb_type> inputs, std::span<ufb_type> outputs)>;

  // `home` is the kind of device that has its kernels, if a backend brought it.
  CustomOp(std::string op_domain, std::string op_name, Rule rule, std::string home = "");
  CustomOp(const CustomOp&) = delete;
  CustomOp& operator=(const CustomOp&) = delete;

  // Null for a node of a built-in operator.
  static const CustomOp* Of(const Node& node) { return static_cast<const CustomOp*>(node.custom_op.get()); }
  const std::string& home() const { return home_; }

 private:
  static Result<std::vector<Type>> InferTypes(const InferContext& context);

  const std::string domain_;
  const std::string name_;
  const Rule rule_;
  const std::string home_;
};

// Passes and kernels rely on what these mean, so none may be defined again.
bool IsBuiltIn(std::string_view domain, std::string_view name);

// Those that the backend of `kind` brings. `host` must outlive them.
std::vector<std::shared_ptr<const OpDef>> OperatorsOf(const DeviceKind& kind, const ufb_host& host);

}  // namespace upflow
