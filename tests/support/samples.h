#pragma once

#include <cstdint>
#include <string>
#include <upflow/upflow.hpp>

namespace upflow::testing {

// Seeded values, exact in every type, with `extent` for every unknown one. The first letter of an input's name picks:
// p positive, u inside (-1, 1), i indices from -2 to 1, e the extremes of the type, any other small and not zero.
// A name that starts with "step" is a quantisation's scale, near 0.02. An input with a default value is left to that.
uf::Tensors SampleInputs(const uf::Model& model, int64_t extent = 3, uint32_t seed = 1);

// Its elements as they lie in memory; strings end in a zero each.
std::string Bytes(const uf::Tensor& tensor);

// The expected magnitude that a float's error is measured by.
enum class Relative : uint8_t { kToLargest, kToEach };

// "" if types and shapes are equal, integers and strings too, and floats differ by at most `tolerance`. 0 stands for a
// few roundings of the type.
std::string Difference(const uf::Tensors& got, const uf::Tensors& expected, double tolerance = 0,
                       Relative relative = Relative::kToLargest);

}  // namespace upflow::testing
