#pragma once

// Tensors, sequences and ports, as people read and write them.

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "upflow/upflow.hpp"

namespace upflow::cli {

using Ports = std::vector<uf_port_info>;

struct NamedValue {
  std::string name;
  uf::Tensor value;
};

Ports InputsOf(const uf::Model& model);
Ports OutputsOf(const uf::Model& model);
// `role` is "input" or "output". A wrong name is refused with the right ones.
size_t FindPort(const Ports& ports, std::string_view role, std::string_view name);
// Whether a run cannot leave the input out.
bool IsRequired(const uf_port_info& port);
// Empty unless the port is a sequence of maps.
uf::Tensor KeysOf(const uf_port_info& port);

bool IsFloat(int32_t dtype);
bool IsComplex(int32_t dtype);
bool IsSequence(const uf::Tensor& value);
std::string RawBytes(const uf::Tensor& tensor);
// The real and the imaginary part of each element.
std::vector<std::array<double, 2>> ComplexParts(const uf::Tensor& tensor);
std::vector<std::string> Strings(const uf::Tensor& tensor);

// Extents separated by commas or by x.
uf::Dims ParseDims(std::string_view text);
std::string ShapeText(const uf::Dims& dims);
// Such as "float32 [batch, 3]".
std::string TypeText(const uf_port_info& port);
std::string TypeText(const uf::Tensor& value);
// The type, the first elements and their range.
std::string Summary(const uf::Tensor& value);
std::string SummaryOfMaps(const uf::Tensor& keys, const uf::Tensor& rows);

}  // namespace upflow::cli
