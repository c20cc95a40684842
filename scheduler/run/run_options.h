#pragma once

#include <span>
#include <vector>

#include "scheduler/memory/buffer.h"
#include "scheduler/queue/run_control.h"

namespace upflow {

class Stream;

struct RunOptions {
  RunControl& control;
  // Part of a step of another run: it stays on the calling thread, and its outputs may share memory with its inputs,
  // its constants and each other.
  bool nested = false;
  // The caller is a thread that may wait for a device, and has nothing else to do.
  bool on_this_thread = false;
  bool keep_on_device = false;
  const std::vector<bool>* outputs_on_device = nullptr;  // Says the same of each output.
  // For Execution::Enqueue(): where the launches go. Nothing may wait for it.
  Stream* shared_stream = nullptr;
  std::span<const Buffer> output_buffers;  // Empty, or one for each output; an absent one is allocated.
};

}  // namespace upflow
