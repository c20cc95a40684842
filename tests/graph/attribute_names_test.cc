#include "graph/ops/attribute_names.h"

#include <gtest/gtest.h>
#include <onnx/defs/schema.h>

#include <map>
#include <set>
#include <string>
#include <utility>

#include "graph/onnx/proto.h"
#include "graph/onnx/schemas.h"
#include "graph/ops/op.h"

namespace upflow {
namespace {

using onnx::proto::OpSchema;
using onnx::proto::OpSchemaRegistry;

TEST(AttributeNames, AreThoseOfOnnxInEachOpset) {
  onnx::RegisterSchemas();
  const auto schemas = OpSchemaRegistry::get_all_schemas_with_history();
  std::map<std::pair<std::string, std::string>, std::set<std::string>> names_in_any_opset;
  for (const OpSchema& schema : schemas) {
    std::set<std::string>& names = names_in_any_opset[{schema.domain(), schema.Name()}];
    names.insert("misspelt");
    for (const auto& [name, attribute] : schema.attributes()) names.insert(name);
    names.erase("consumed_inputs");  // A hint without effect, which we let through on any old node.
  }
  for (const OpSchema& schema : schemas) {
    const bool is_expanded = FindOp(schema.domain(), schema.Name(), onnx::NewestOpset("")) == nullptr;
    for (const std::string& name : names_in_any_opset[{schema.domain(), schema.Name()}]) {
      const bool exists = schema.attributes().contains(name);
      if (is_expanded && !exists) continue;  // ONNX itself checks the node then.
      EXPECT_EQ(ops::CheckAttributeName(schema.domain(), schema.Name(), schema.since_version(), name).ok(), exists)
          << schema.Name() << " " << schema.since_version() << " " << name;
    }
  }
}

}  // namespace
}  // namespace upflow
