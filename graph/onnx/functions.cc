#include "graph/onnx/functions.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <climits>

#include "graph/onnx/attribute_proto.h"
#include "graph/onnx/schemas.h"

namespace upflow::onnx {
namespace {

const proto::OpSchema* FindSchemaWithBody(const proto::NodeProto& node, int opset) {
  RegisterSchemas();
  const proto::OpSchema* schema = proto::OpSchemaRegistry::Schema(node.op_type(), opset, DomainName(node.domain()));
  return schema != nullptr && (schema->HasFunction() || schema->HasContextDependentFunction()) ? schema : nullptr;
}

// A body that is written in a later opset than the model's serves as well, since each node keeps its own.
int NearestVersion(const std::vector<int>& versions, int opset) {
  const auto later = std::ranges::upper_bound(versions, opset);
  return later == versions.begin() ? versions.front() : *(later - 1);
}

// The bodies of the losses take any word that they do not know for "sum".
Status CheckLossReduction(const proto::NodeProto& call) {
  for (const proto::AttributeProto& attribute : call.attribute()) {
    const std::string& word = attribute.s();
    if (attribute.name() != "reduction" || word == "none" || word == "sum" || word == "mean") continue;
    return InvalidModel(R"(reduction is "{}", but must be none, sum or mean)", word);
  }
  return Ok();
}

// ONNX throws when it dislikes a node.
Result<proto::FunctionProto> BodyOfSchema(const proto::OpSchema& schema, const proto::NodeProto& call, int opset,
                                          std::span<const Type> input_types) try {
  schema.Verify(call);
  if (call.op_type().ends_with("Loss")) UF_RETURN_IF_ERROR(CheckLossReduction(call));
  proto::FunctionProto body;
  if (schema.HasContextDependentFunction()) {
    std::vector<proto::TypeProto> types;
    for (const Type& type : input_types) {
      types.push_back(type.dtype == DType::kUndefined ? proto::TypeProto() : WriteType(type));
    }
    const int version = NearestVersion(schema.context_dependent_function_opset_versions(), opset);
    if (!schema.BuildContextDependentFunction(proto::FunctionBodyBuildContextImpl(call, types), body, version)) {
      return Unsupported("ONNX defines no function body for these attributes and inputs ({})", Joined(input_types));
    }
  } else {
    body = *schema.GetFunction(NearestVersion(schema.function_opset_versions(), opset));
  }
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.has_name()) *body.add_attribute_proto() = attribute.default_value;
  }
  return body;
} catch (const std::runtime_error& error) {
  return InvalidModel("{}", error.what());
} catch (const std::logic_error& error) {
  return InvalidModel("{}", error.what());
}

using Bindings = std::map<std::string, const proto::AttributeProto*>;

Status BindAttributes(const Bindings& bindings, Repeated<proto::NodeProto>& nodes, Budget& budget) {
  for (proto::NodeProto& node : nodes) {
    Repeated<proto::AttributeProto> bound;
    for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g())
          UF_RETURN_IF_ERROR(BindAttributes(bindings, *attribute.mutable_g()->mutable_node(), budget));
        bound.Add(std::move(attribute));
      } else if (const auto binding = bindings.find(attribute.ref_attr_name()); binding != bindings.end()) {
        UF_RETURN_IF_ERROR(budget.SpendBytes(binding->second->ByteSizeLong()));
        proto::AttributeProto* copy = bound.Add();
        *copy = *binding->second;
        copy->set_name(attribute.name());
      }
    }
    node.mutable_attribute()->Swap(&bound);
  }
  return Ok();
}

}  // namespace

Opsets ReadOpsets(const Repeated<proto::OperatorSetIdProto>& imports, Opsets inherited) {
  for (const proto::OperatorSetIdProto& import : imports) {
    inherited[DomainName(import.domain())] = static_cast<int>(std::clamp<int64_t>(import.version(), 0, INT_MAX));
  }
  return inherited;
}

FunctionLibrary::FunctionLibrary(const Repeated<proto::FunctionProto>& local) {
  for (const proto::FunctionProto& function : local) {
    local_[{DomainName(function.domain()), function.name(), function.overload()}] = &function;
  }
}

const proto::FunctionProto* FunctionLibrary::FindLocal(const proto::NodeProto& node) const {
  if (local_.empty()) return nullptr;
  const auto found = local_.find({DomainName(node.domain()), node.op_type(), node.overload()});
  return found == local_.end() ? nullptr : found->second;
}

bool FunctionLibrary::Defines(const proto::NodeProto& node, int opset) const {
  return FindLocal(node) != nullptr || FindSchemaWithBody(node, opset) != nullptr;
}

Result<proto::FunctionProto> FunctionLibrary::Instantiate(const proto::NodeProto& call, int opset,
                                                          std::span<const Type> input_types, Budget& budget) const {
  proto::FunctionProto body;
  if (const proto::FunctionProto* local = FindLocal(call)) {
    UF_RETURN_IF_ERROR(budget.SpendBytes(local->ByteSizeLong()));
    body = *local;
  } else if (const proto::OpSchema* schema = FindSchemaWithBody(call, opset)) {
    UF_ASSIGN_OR_RETURN(body, Guarded([&] { return BodyOfSchema(*schema, call, opset, input_types); }));
  } else {
    return Unsupported("the operator is not supported in opset {}", opset);
  }

  Bindings bindings;
  for (const proto::AttributeProto& fallback : body.attribute_proto()) bindings[fallback.name()] = &fallback;
  for (const proto::AttributeProto& given : call.attribute()) bindings[given.name()] = &given;
  UF_RETURN_IF_ERROR(BindAttributes(bindings, *body.mutable_node(), budget));
  return body;
}

}  // namespace upflow::onnx
