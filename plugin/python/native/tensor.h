#pragma once

#include "plugin/python/native/interpreter.h"

namespace upflow::python {

// Gives back what it borrowed from Python as soon as it goes.
struct Tensor {
  explicit Tensor(uf::Tensor owned) : handle(std::move(owned)) {}
  Tensor(Tensor&&) = default;
  ~Tensor() {
    handle.reset();
    DropNow();
  }
  uf::Tensor handle;
};

// An array's memory. It asks for no format, which NumPy cannot spell for the types of ml_dtypes.
class Elements {
 public:
  explicit Elements(nb::handle array, int flags = PyBUF_C_CONTIGUOUS);
  Elements(const Elements&) = delete;
  Elements& operator=(const Elements&) = delete;
  ~Elements() { PyBuffer_Release(&view_); }

  void* data() const { return view_.buf; }
  size_t size() const { return view_.len; }
  uf::Dims dims() const { return {view_.shape, view_.shape + view_.ndim}; }
  bool is_dense() const { return PyBuffer_IsContiguous(&view_, 'C') != 0; }

 private:
  Py_buffer view_{};
};

// Shares the elements of a dense array, and keeps it alive.
uf::Tensor Wrap(nb::handle array, const Elements& elements, int32_t dtype);
nb::tuple TupleOf(const int64_t* numbers, size_t count, int64_t factor = 1);

// Between lists of `Tensor | None` and handles.
uf::Tensors HandlesOf(const nb::list& tensors);
nb::list ListOf(uf::Tensors handles);
nb::object Shared(uf_tensor* borrowed);

// Of a list of `str` and `bytes`, in which it replaces each `str` that has surrogates. Valid while the list stays so.
std::vector<uf_string> StringsOf(const nb::list& texts);

void BindTensor(nb::module_& module);

}  // namespace upflow::python
