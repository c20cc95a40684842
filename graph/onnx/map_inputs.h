#pragma once

// Inputs that are maps, as scikit-learn's DictVectorizer makes them. Its vocabulary is known at load, so such an input
// runs as the row that the operator would give, and the host looks the keys up.

#include <span>
#include <vector>

#include "graph/ir/model_interface.h"
#include "graph/onnx/proto.h"
#include "graph/onnx/translations.h"

namespace upflow::onnx {

// Declares as a row each map whose readers all have a fixed list of keys. Gives the name and the keys of each.
std::vector<ModelInterface::Port> FlattenMapInputs(proto::GraphProto& graph);

std::span<const Translation> MapTranslations();

}  // namespace upflow::onnx
