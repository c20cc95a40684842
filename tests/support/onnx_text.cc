#include "tests/support/onnx_text.h"

#include <onnx/defs/parser.h>

#include <stdexcept>

namespace upflow::testing {

std::string OnnxFromText(std::string_view text) {
  constexpr std::string_view kHeader =
      R"(<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1, "upflow" : 1]>)";
  std::string source(text);
  const size_t first = source.find_first_not_of(" \n");
  if (first == std::string::npos || source[first] != '<') source.insert(0, kHeader);

  upflow_onnx::ModelProto model;
  const auto status = upflow_onnx::OnnxParser::Parse(model, source.c_str());
  if (!status.IsOK()) throw std::invalid_argument(status.ErrorMessage());
  return model.SerializeAsString();
}

}  // namespace upflow::testing
