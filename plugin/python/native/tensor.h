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

// Between lists of `Tensor | None` and handles.
uf::Tensors HandlesOf(const nb::list& tensors);
nb::list ListOf(uf::Tensors handles);
nb::object Shared(uf_tensor* borrowed);

// Of a list of `str` and `bytes`, in which it replaces each `str` that needs encoding. Valid while the list stays so.
std::vector<uf_string> StringsOf(const nb::list& texts);

void BindTensor(nb::module_& module);

}  // namespace upflow::python
