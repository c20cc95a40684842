#pragma once

// The meeting of the interpreter and Upflow's threads. But for custom_op.cc, those threads never take the GIL, so they
// can neither deadlock with a Python thread nor be caught by finalisation. What they have for Python waits until a
// Python thread comes by.

#include <nanobind/nanobind.h>

#include <exception>
#include <string_view>
#include <upflow/upflow.hpp>

namespace upflow::python {

namespace nb = nanobind;

// Once, on import.
void AttachToInterpreter();

// Callbacks for any thread. The first gives up a reference to a PyObject.
void DropLater(void* object);
void LogLater(void* unused, int32_t level, const char* message);

// With the GIL. The second also passes the messages on to `logging`.
void DropNow();
void CatchUp();

// The process does not exit between these two. Once IsExiting(), work should end as soon as it can.
void BeginWork();
void EndWork();
bool IsExiting();

// With the GIL. The tasks of a watched queue are cancelled at exit.
void WatchQueue(uf_queue* queue);
void ForgetQueue(uf_queue* queue);

// Takes the GIL back. A daemon thread that comes after finalisation has begun never returns.
void Resume(PyThreadState* state);

// Calls Python code, in which a daemon thread may be ended too.
nb::object Call(nb::handle function, nb::handle first, nb::handle second = {});

template <class Work>
void WithoutGil(const Work& work) {
  std::exception_ptr failure;
  BeginWork();
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  EndWork();
  Resume(state);
  CatchUp();
  if (failure) std::rethrow_exception(failure);
}

// Names in a model need not be UTF-8.
nb::str Text(std::string_view text);

inline std::string_view View(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

}  // namespace upflow::python
