#pragma once

// UPFLOW_DEVICE, UPFLOW_OPTIONS and UPFLOW_THREADS, by the rules of the Python package.

#include "plugin/cli/commands.h"

namespace upflow::cli {

// Only for the device `auto`. An --option takes the place of the variable's of that key.
void TakeDeviceFromEnvironment(Request& request);
void TakeThreadsFromEnvironment(Request& request);

}  // namespace upflow::cli
