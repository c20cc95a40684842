#include "graph/onnx/operator_check.h"

#include <set>

#include "graph/onnx/node_order.h"
#include "graph/onnx/old_opsets.h"
#include "graph/onnx/schemas.h"
#include "graph/onnx/translations.h"
#include "graph/ops/op.h"

namespace upflow::onnx {
namespace {

class OperatorCheck {
 public:
  OperatorCheck(const Opsets& opsets, const FunctionLibrary& functions, const CustomOps& custom)
      : opsets_(opsets), functions_(functions), custom_(custom) {}

  Status Run(const proto::GraphProto& graph) {
    Visit(graph.node(), opsets_);
    while (!pending_.empty()) {
      const proto::FunctionProto& function = *pending_.back();
      pending_.pop_back();
      Visit(function.node(), ReadOpsets(function.opset_import(), opsets_));
    }
    if (missing_.empty()) return Ok();
    std::string list;
    for (const auto& [name, uses] : missing_) {
      list += fmt::format("\n  {}: node \"{}\"", name, uses.first_node);
      if (uses.count > 1) list += fmt::format(" and {} more", uses.count - 1);
    }
    return Unsupported(
        "the model needs {} unsupported operator{} (docs/operators.md lists the supported ones, and "
        "docs/custom-operators.md says how to bring your own):{}",
        missing_.size(), missing_.size() == 1 ? "" : "s", list);
  }

 private:
  struct Uses {
    std::string first_node;
    int count = 0;
  };

  void Visit(const Repeated<proto::NodeProto>& nodes, const Opsets& opsets) {
    for (const proto::NodeProto& node : nodes) {
      for (const proto::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) Visit(attribute.g().node(), opsets);
      }
      if (FindCustomOp(custom_, node) != nullptr) continue;
      if (const proto::FunctionProto* function = functions_.FindLocal(node)) {
        if (seen_.insert(function).second) pending_.push_back(function);
      } else if (const std::optional<std::string> lack = Lack(node, opsets)) {
        const std::string domain = DomainName(node.domain());
        Uses& uses = missing_[fmt::format("{}{}{} ({})", domain, domain.empty() ? "" : ".", node.op_type(), *lack)];
        if (uses.count++ == 0) uses.first_node = NameOf(node);
      }
    }
  }

  // Which version of the node's operator we lack, if any.
  std::optional<std::string> Lack(const proto::NodeProto& node, const Opsets& opsets) const {
    const std::string domain = DomainName(node.domain());
    const auto import = opsets.find(domain);
    if (import == opsets.end()) return "the model imports no opset of its domain";
    const int opset = import->second;
    if (const int newest = NewestOpset(domain.c_str()); opset > newest) {
      return fmt::format("opset {}; the newest known is {}", opset, newest);
    }
    const bool known = (domain.empty() && node.op_type() == "Constant") ||
                       FindUpgradedOp(domain, node.op_type(), opset) != nullptr ||
                       FindTranslation(domain, node.op_type(), opset) != nullptr || functions_.Defines(node, opset);
    return known ? std::nullopt : std::optional(fmt::format("opset {}", opset));
  }

  const Opsets& opsets_;
  const FunctionLibrary& functions_;
  const CustomOps& custom_;
  std::set<const proto::FunctionProto*> seen_;
  std::vector<const proto::FunctionProto*> pending_;
  std::map<std::string, Uses> missing_;
};

}  // namespace

Status CheckOperators(const proto::GraphProto& graph, const Opsets& opsets, const FunctionLibrary& functions,
                      const CustomOps& custom) {
  return OperatorCheck(opsets, functions, custom).Run(graph);
}

std::shared_ptr<const OpDef> FindCustomOp(const CustomOps& custom, const proto::NodeProto& node) {
  if (custom.empty()) return nullptr;
  const auto found = custom.find({DomainName(node.domain()), node.op_type()});
  return found != custom.end() ? found->second : nullptr;
}

}  // namespace upflow::onnx
