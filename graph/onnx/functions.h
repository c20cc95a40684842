#pragma once

#include <map>
#include <span>
#include <string>
#include <tuple>

#include "graph/base/status.h"
#include "graph/onnx/budget.h"
#include "graph/onnx/proto.h"
#include "graph/shape/type.h"

namespace upflow::onnx {

// The version of each domain.
using Opsets = std::map<std::string, int>;

// `inherited`, overridden by `imports`.
Opsets ReadOpsets(const Repeated<proto::OperatorSetIdProto>& imports, Opsets inherited = {});

// The operators that are defined by other operators: a model's own functions, and those of ONNX's schemas.
class FunctionLibrary {
 public:
  FunctionLibrary() = default;
  explicit FunctionLibrary(const Repeated<proto::FunctionProto>& local);

  const proto::FunctionProto* FindLocal(const proto::NodeProto& node) const;
  bool Defines(const proto::NodeProto& node, int opset) const;
  // The body for one call, with its attributes filled in. An absent input has an undefined dtype.
  Result<proto::FunctionProto> Instantiate(const proto::NodeProto& call, int opset, std::span<const Type> input_types,
                                           Budget& budget) const;

 private:
  std::map<std::tuple<std::string, std::string, std::string>, const proto::FunctionProto*> local_;
};

}  // namespace upflow::onnx
