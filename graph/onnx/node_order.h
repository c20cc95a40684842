#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/base/status.h"
#include "graph/onnx/proto.h"

namespace upflow::onnx {

// An unnamed node goes by its first output.
const std::string& NameOf(const proto::NodeProto& node);
std::string Describe(const proto::NodeProto& node);  // node "embed/lookup" (Gather)

// The names that a node's bodies read from outside themselves, each once.
std::vector<std::string_view> CapturedNames(const proto::NodeProto& node);

// Producers before consumers, and otherwise in the given order. Refuses a cycle.
Result<std::vector<const proto::NodeProto*>> SortNodes(const Repeated<proto::NodeProto>& nodes);

}  // namespace upflow::onnx
