#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <onnx/defs/schema.h>

#include <string>

#include "graph/onnx/old_opsets.h"
#include "graph/onnx/proto.h"
#include "graph/onnx/schemas.h"

namespace upflow {
namespace {

using onnx::proto::OpSchema;
using onnx::proto::OpSchemaRegistry;
using testing::HasSubstr;

Status CheckName(const OpSchema& schema, const std::string& attribute) {
  Node node{.domain = schema.domain(), .op = schema.Name(), .opset = schema.since_version()};
  node.attributes.Set(attribute, int64_t{1});
  return onnx::CheckAttributeNames(node);
}

TEST(Definitions, KnowEachAttributeOfEachOpsetAndRefuseOthers) {
  onnx::RegisterSchemas();
  int checked = 0;
  for (const OpSchema& schema : OpSchemaRegistry::get_all_schemas_with_history()) {
    // ONNX itself checks a node that is expanded.
    if (onnx::FindUpgradedOp(schema.domain(), schema.Name(), schema.since_version()) == nullptr) continue;
    for (const auto& [name, attribute] : schema.attributes()) EXPECT_EQ(CheckName(schema, name).message(), "");
    EXPECT_THAT(CheckName(schema, "misspelt").message(), HasSubstr("\"misspelt\"")) << schema.Name();
    ++checked;
  }
  EXPECT_GT(checked, 500);
}

}  // namespace
}  // namespace upflow
