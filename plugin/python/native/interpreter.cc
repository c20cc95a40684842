#include "plugin/python/native/interpreter.h"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <string>
#include <vector>

namespace upflow::python {
namespace {

// Without a lock, which fork() could leave held.
template <class Item>
class Inbox {
 public:
  void Post(Item item) {
    auto* letter = new Letter{std::move(item), newest_.load()};
    while (!newest_.compare_exchange_weak(letter->older, letter)) {
    }
  }

  // Newest first.
  std::vector<Item> Take() {
    std::vector<Item> items;
    if (newest_.load() == nullptr) return items;
    for (Letter* letter = newest_.exchange(nullptr); letter != nullptr;) {
      items.push_back(std::move(letter->item));
      delete std::exchange(letter, letter->older);
    }
    return items;
  }

 private:
  struct Letter {
    Item item;
    Letter* older;
  };
  std::atomic<Letter*> newest_;
};

struct Message {
  int32_t level;
  std::string text;
};

Inbox<PyObject*> dropped;
Inbox<Message> messages;
std::vector<uf_queue*> queues;
std::atomic<int> work_in_flight;
std::atomic<bool> is_exiting;

// Before 3.14, Python ends a late daemon thread with pthread_exit(), whose unwinding would abort in nanobind's frames.
template <class Work>
void ParkIfEnded(const Work& work) {
  try {
    work();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

// After finalisation, when no thread can call Upflow any more, and before the C library destroys what Upflow uses.
// An operator that is running is stopped by exit() itself.
void FinishWork() {
  is_exiting = true;
  for (uf_queue* queue : queues) uf_queue_cancel(queue);
  while (work_in_flight > 0) usleep(200);
}

void TranslateError(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const uf::Error& error) {
    const nb::object type = nb::module_::import_("upflow._errors").attr("BY_CODE")[nb::int_(error.code())];
    PyErr_SetObject(type.ptr(), Text(error.what()).ptr());
  }
}

}  // namespace

void AttachToInterpreter() {
  nb::set_leak_warnings(false);  // What a daemon thread holds at exit is no leak.
  nb::register_exception_translator(TranslateError);
  if (Py_AtExit(FinishWork) != 0) throw nb::import_error("the interpreter has no room for another exit function");
  pthread_atfork(nullptr, nullptr, [] { work_in_flight = 0; });
}

void DropLater(void* object) { dropped.Post(static_cast<PyObject*>(object)); }
void LogLater(void* /*unused*/, int32_t level, const char* message) { messages.Post({level, message}); }

void DropNow() {
  for (PyObject* object : dropped.Take()) ParkIfEnded([&] { Py_DECREF(object); });
}

void CatchUp() {
  DropNow();
  for (std::vector<Message> left = messages.Take(); !left.empty(); left.pop_back()) {
    constexpr int kLoggingStep = 10;  // From UF_LOG_DEBUG to logging.DEBUG, and so on.
    const nb::object log = nb::module_::import_("upflow._runtime").attr("LOGGER").attr("log");
    Call(log, nb::int_(left.back().level * kLoggingStep), Text(left.back().text));
  }
}

void BeginWork() { ++work_in_flight; }
void EndWork() { --work_in_flight; }
bool IsExiting() { return is_exiting.load(std::memory_order_relaxed); }

void WatchQueue(uf_queue* queue) { queues.push_back(queue); }
void ForgetQueue(uf_queue* queue) { std::erase(queues, queue); }

void Resume(PyThreadState* state) {
  ParkIfEnded([&] { PyEval_RestoreThread(state); });
}

nb::object Call(nb::handle function, nb::handle first, nb::handle second) {
  PyObject* result = nullptr;
  ParkIfEnded([&] { result = PyObject_CallFunctionObjArgs(function.ptr(), first.ptr(), second.ptr(), nullptr); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::str Text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

}  // namespace upflow::python
