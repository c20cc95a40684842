#pragma once

#include "plugin/python/native/interpreter.h"

namespace upflow::python {

void BindCustomOp(nb::module_& module);

}  // namespace upflow::python
