#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "plugin/python/native/tensor.h"

namespace upflow::python {

// RunOptions.terminate, which any number of runs may watch.
struct Flag {
  std::shared_ptr<std::atomic<bool>> value = std::make_shared<std::atomic<bool>>();
};

// Calls `load` without the GIL, with `options` that let `terminate`, the exit, or a signal's handler cancel it.
void LoadWatched(uf_model_options options, const Flag& terminate, bool is_interruptible,
                 const std::function<void(const uf_model_options&)>& load);

// A run's arguments, in a form that needs no GIL.
struct Request {
  uf::Tensors inputs;
  uf::Tensors output_buffers;
  uint32_t flags = 0;
  double timeout_seconds = 0;
  std::shared_ptr<std::atomic<bool>> terminate;
};

struct Model {
  // On the calling thread, which handles no signal meanwhile.
  nb::list RunHere(const Request& request) const;
  // For the main thread. It has to leave a run to another thread to answer signals, which costs two wake-ups; so it
  // keeps those runs that earlier ones show to be brief. One that drags on after all calls the handlers itself.
  nb::list RunInterruptibly(const Request& request);

  uf::Model handle;
  bool is_on_host = false;         // Otherwise a device's thread does the work, and the caller could call no handler.
  int64_t brief_up_to_bytes = -1;  // Of all inputs together.
};

// A started run. It is cancelled if nothing refers to it any more.
class Run {
 public:
  // When the run ends, the 8 bytes of `ticket` are written to `pipe`, unless that is negative.
  Run(const uf::Model& model, const Request& request, int pipe = -1, uint64_t ticket = 0);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() { Cancel(); }

  void Cancel() const;
  // These two wait, and run Python's signal handlers meanwhile. An exception from one cancels the run.
  nb::list Outputs() const;
  nb::bytes Profile() const;

  struct Watch;

 private:
  void Wait() const;

  std::shared_ptr<Watch> watch_;
  size_t output_count_;
  uf::Run handle_;
};

}  // namespace upflow::python
