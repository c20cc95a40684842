#pragma once

// What a test can ask of the emulator beyond CANN's own functions: libupflow_emulator_control.so, beside the CANN
// libraries of each root folder. Every function may be called from any thread.

#include <cstddef>
#include <cstdint>

extern "C" {

struct upflow_emu_counters {
  // Totals since the last reset.
  uint64_t calls;     // Of any CANN function that can report a failure.
  uint64_t launches;  // Operators queued or captured, by aclnn and by aclopExecuteV2.
  uint64_t replays;
  uint64_t compiles;
  uint64_t syncs;  // Waits for a stream, an event or a device.
  uint64_t device_allocations;
  uint64_t pinned_allocations;
  uint64_t bytes_to_device;  // Counted when a copy runs, so each replay counts again.
  uint64_t bytes_to_host;
  uint64_t bytes_on_device;
  uint64_t violations;
  uint64_t peak_device_bytes;

  // Levels, which a reset leaves alone.
  uint64_t live_device_bytes;
  uint64_t live_pinned_bytes;
  uint64_t live_handles;  // Contexts, streams, events, captures, descriptors, executors and the like.
};

void upflow_emu_read_counters(upflow_emu_counters* counters);

// The kernels that only convert, whether a program asked for them or CANN puts them inside a call. Totals since the
// last reset, counted when they run, so each replay counts again.
struct upflow_emu_conversions {
  uint64_t layouts;
  uint64_t casts;
  uint64_t of_weights;  // Those of either kind that read a convolution's filters or the right matrix of a product.
};

void upflow_emu_read_conversions(upflow_emu_conversions* conversions);

// How often the named CANN function was called since the last reset.
uint64_t upflow_emu_calls_of(const char* function);

// Describes the rules broken since the last reset, one a line. Valid until this thread calls it again.
const char* upflow_emu_violations();

// Zeroes the totals, forgets violations, and undoes every setting below.
void upflow_emu_reset();

// Makes the nth call from now fail, counting from 1; 0 cancels. A call that releases or waits still does its work.
void upflow_emu_fail_call(uint64_t nth);

// The name of the function that upflow_emu_fail_call() hit, or NULL if the count has not been reached.
const char* upflow_emu_failed_call();

// Makes every call of the named function fail with `code`, as a chip or release that refuses it would; 0 cancels.
// "aclnnAddGetWorkspaceSize" is a refusal in phase 1, and "aclnnAdd" one in phase 2.
void upflow_emu_refuse(const char* function, int32_t code);

// Makes the nth operator to run from now raise an AI Core exception, which the next wait reports; 0 cancels.
void upflow_emu_fault_launch(uint64_t nth);

// Calls `hook` inside each aclopCompile, on the compiling thread and with no lock held. NULL removes it.
void upflow_emu_set_compile_hook(void (*hook)(const char* op_type, void* user_data), void* user_data);

// Drops every compiled operator, as CANN does with those that have gone unused for longest.
void upflow_emu_forget_operators();

// Drops the compiler's options too, as in a new process.
void upflow_emu_restart_compiler();

// The value of an aclCompileOpt, which CANN does not tell; "" if it is unset. Valid until this thread calls it again.
const char* upflow_emu_compile_option(int32_t option);

// Refuses every nth aclSetAclOpExecutorRepeatable; 0 refuses only plans that copy. The default is 7.
void upflow_emu_refuse_repeatable_every(uint64_t nth);

// Seeds the order in which independent streams make progress.
void upflow_emu_set_seed(uint64_t seed);

// Sets the memory of each device; 0 restores the default.
void upflow_emu_set_device_memory(uint64_t bytes);

}  // extern "C"
