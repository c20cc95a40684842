#include "graph/onnx/operator_check.h"

#include <set>

#include "graph/onnx/node_order.h"
#include "graph/onnx/old_opsets.h"
#include "graph/onnx/schemas.h"
#include "graph/onnx/translations.h"
#include "graph/ops/ml/ml.h"
#include "graph/ops/op.h"

namespace upflow::onnx {
namespace {

std::string TitleOf(const MissingOperator& missing) {
  return fmt::format("{}{}{} ({})", missing.domain, missing.domain.empty() ? "" : ".", missing.op, missing.reason);
}

class OperatorCheck {
 public:
  OperatorCheck(const Opsets& opsets, const FunctionLibrary& functions, const CustomOps& custom)
      : opsets_(opsets), functions_(functions), custom_(custom) {}

  std::vector<MissingOperator> Run(const proto::GraphProto& graph) {
    Visit(graph.node(), opsets_);
    while (!pending_.empty()) {
      const proto::FunctionProto& function = *pending_.back();
      pending_.pop_back();
      Visit(function.node(), ReadOpsets(function.opset_import(), opsets_));
    }
    std::vector<MissingOperator> sorted;
    sorted.reserve(missing_.size());
    for (const auto& [title, missing] : missing_) sorted.push_back(missing);
    return sorted;
  }

 private:
  void Visit(const Repeated<proto::NodeProto>& nodes, const Opsets& opsets) {
    for (const proto::NodeProto& node : nodes) {
      for (const proto::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) Visit(attribute.g().node(), opsets);
      }
      if (FindCustomOp(custom_, node) != nullptr) continue;
      if (const proto::FunctionProto* function = functions_.FindLocal(node)) {
        if (seen_.insert(function).second) pending_.push_back(function);
      } else if (const std::optional<std::string> lack = Lack(node, opsets)) {
        const MissingOperator first{DomainName(node.domain()), node.op_type(), *lack, NameOf(node)};
        ++missing_.try_emplace(TitleOf(first), first).first->second.count;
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
  std::map<std::string, MissingOperator> missing_;
};

}  // namespace

Result<Opsets> OpsetsOf(const proto::ModelProto& model) {
  Opsets opsets = ReadOpsets(model.opset_import());
  // Imports came with IR version 3. They follow the graph in a file.
  if (opsets.empty() && model.ir_version() < 3) opsets[""] = 1;
  if (opsets.empty()) return InvalidModel("the model imports no opset; the file may be cut short");
  // Tools that add nodes of these domains often forget to import them.
  opsets.try_emplace(std::string(kMicrosoftDomain), 1);
  const std::string ml_domain(ops::kMlDomain);
  opsets.try_emplace(ml_domain, NewestOpset(ml_domain.c_str()));
  return opsets;
}

std::vector<MissingOperator> FindMissingOperators(const proto::GraphProto& graph, const Opsets& opsets,
                                                  const FunctionLibrary& functions, const CustomOps& custom) {
  return OperatorCheck(opsets, functions, custom).Run(graph);
}

Status CheckOperators(const proto::GraphProto& graph, const Opsets& opsets, const FunctionLibrary& functions,
                      const CustomOps& custom) {
  const std::vector<MissingOperator> all = FindMissingOperators(graph, opsets, functions, custom);
  if (all.empty()) return Ok();
  std::string list;
  for (const MissingOperator& missing : all) {
    list += fmt::format("\n  {}: node \"{}\"", TitleOf(missing), missing.first_node);
    if (missing.count > 1) list += fmt::format(" and {} more", missing.count - 1);
  }
  return Unsupported(
      "the model needs {} unsupported operator{} (docs/operators.md lists the supported ones, and "
      "docs/custom-operators.md says how to bring your own):{}",
      all.size(), all.size() == 1 ? "" : "s", list);
}

std::shared_ptr<const OpDef> FindCustomOp(const CustomOps& custom, const proto::NodeProto& node) {
  if (custom.empty()) return nullptr;
  const auto found = custom.find({DomainName(node.domain()), node.op_type()});
  return found != custom.end() ? found->second : nullptr;
}

}  // namespace upflow::onnx
