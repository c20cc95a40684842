#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "graph/base/digest.h"
#include "graph/ir/graph.h"
#include "graph/tensor/tensor.h"

namespace upflow {

using OperatorName = std::pair<std::string, std::string>;  // The domain first.
using CustomOps = std::map<OperatorName, std::shared_ptr<const OpDef>>;

// What an application changes in a model as it is loaded.
struct ImportOptions {
  // In place of the stored ones, whose data need not exist. The loader copies them.
  std::map<std::string, Tensor> initializers;
  // For the inputs' axes of that name or denotation.
  std::map<std::string, int64_t> extents_by_name;
  std::map<std::string, int64_t> extents_by_denotation;
  // Custom operators: those that stay whole, and those that a serialised FunctionProto defines. Either takes the place
  // of a model's own function of that name.
  CustomOps operators;
  std::map<OperatorName, std::string> functions;
  // Unless it is 0, each random node that has no seed gets one that follows from this.
  uint64_t seed = 0;
  // For what the loader has to assume. May be null.
  std::function<void(const std::string&)> warn;

  // For a cache's key. Nothing if a load depends on the application's code, which no digest covers.
  std::optional<Digest> digest() const;
};

}  // namespace upflow
