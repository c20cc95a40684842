#pragma once

// Between a model's ports and NumPy. A run of a small model takes less time than Python would need to convert its
// values, so the usual ones are converted here, and a port's own function is called for the rest. _native.pyi
// describes a port.

#include <optional>

#include "plugin/python/native/tensor.h"

namespace upflow::python {

// `ports` maps each input's name to its port. Nothing if `feed` has another name.
std::optional<uf::Tensors> InputsOf(const nb::dict& feed, const nb::dict& ports);
// `wanted` holds indices of both lists.
nb::list OutputsOf(const nb::list& tensors, const nb::list& ports, nb::handle wanted);

void BindArrays(nb::module_& module);

}  // namespace upflow::python
