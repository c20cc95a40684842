#pragma once

// The state behind control.h, as the rest of the emulator sees it.

#include <cstdint>
#include <string_view>

#include "backends/ascend/emulator/control.h"

namespace upflow::emulator {

using Counters = upflow_emu_counters;

void Count(uint64_t Counters::* counter, int64_t amount = 1);
void CountConversions(const upflow_emu_conversions& conversions);
void CountCallOf(std::string_view function);
void RecordViolation(std::string_view text);

// Each of these advances the count that its setting refers to.
int32_t FailureOfNextCall(const char* function);  // 0 for none.
bool NextLaunchFaults();
bool NextRepeatableIsRefused();
uint64_t NextRandom();

void RunCompileHook(const char* op_type);
uint64_t DeviceMemoryBytes();

}  // namespace upflow::emulator
