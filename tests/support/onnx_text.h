#pragma once

#include <string>
#include <string_view>

namespace upflow::testing {

// The bytes of a model that is written in ONNX's text syntax. Without a header in angle brackets it gets opset 23, and
// version 1 of the com.microsoft and upflow domains. Throws std::invalid_argument on a syntax error.
//
//   OnnxFromText("g (float[N, 3] x) => (y) <float two = {2}> { y = Mul(x, two) }")
std::string OnnxFromText(std::string_view text);

}  // namespace upflow::testing
