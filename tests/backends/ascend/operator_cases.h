#pragma once

#include <string>
#include <upflow/upflow.hpp>
#include <vector>

namespace upflow::testing {

// Every model that a file such as operator_cases.txt stands for, in ONNX's text syntax.
std::vector<std::string> ReadModels(const std::string& path);

// Infinity or NaN, about which a chip that saturates has nothing to say.
bool HasSpecialFloats(const std::string& model);

// Whether the option `precision` can change its result.
bool HasFloat32Product(const std::string& model);

// "" if the devices agree; a `tolerance` of 0 is that of each output's type. Throws if either declines or fails.
std::string DifferenceFromReference(const uf::Device& device, const uf::Device& reference, const std::string& model,
                                    double tolerance = 0);

}  // namespace upflow::testing
