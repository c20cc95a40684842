#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace upflow::testing {

// The bytes of a model that is written in ONNX's text syntax. Without a header in angle brackets it gets opset 23, and
// version 1 of the com.microsoft and upflow domains. Throws std::invalid_argument on a syntax error.
//
//   OnnxFromText("g (float[N, 3] x) => (y) <float two = {2}> { y = Mul(x, two) }")
std::string OnnxFromText(std::string_view text);

// The model as exporters write it: its inputs from `first` on are constants, and the others have unknown extents but
// for the last. `elements` has the bytes of each input, and is not read for one that has a default.
std::string WithConstantInputs(const std::string& model, size_t first, const std::vector<std::string>& elements);

}  // namespace upflow::testing
