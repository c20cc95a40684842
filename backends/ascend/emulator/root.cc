// The one file that is compiled once per root folder, so it includes next to nothing.

#include "backends/ascend/emulator/chip.h"

namespace upflow::emulator {

using AnyFunction = void (*)();
AnyFunction FindExport(const char* name);

Series TheSeries() { return UPFLOW_EMU_SERIES; }
int CannMajorVersion() { return UPFLOW_EMU_CANN_MAJOR; }

// The only export. Its name differs between roots, so that even RTLD_GLOBAL cannot join two of them.
extern "C" __attribute__((visibility("default"))) AnyFunction UPFLOW_EMU_FIND(const char* name) {
  return FindExport(name);
}

}  // namespace upflow::emulator
