#include "plugin/python/native/arrays.h"

#include <span>
#include <utility>

namespace upflow::python {
namespace {

struct Port {
  explicit Port(nb::handle tuple)
      : index(nb::cast<size_t>(Item(tuple, 0))),
        dtype(Item(tuple, 1)),
        number(nb::cast<int32_t>(Item(tuple, 2))),
        map_columns(Item(tuple, 3)),
        convert(Item(tuple, 4)) {}

  static nb::handle Item(nb::handle tuple, Py_ssize_t at) { return PyTuple_GetItem(tuple.ptr(), at); }

  size_t index;
  nb::handle dtype;
  int32_t number;
  nb::handle map_columns;
  nb::handle convert;
};

// Never released, as the interpreter may be gone when statics are.
struct {
  nb::handle ndarray;
  nb::handle dtype_name;
} numpy;

uf::Tensor StringsFrom(const Elements& array) {
  nb::list texts;  // It keeps them alive without the GIL.
  for (PyObject* item : std::span(static_cast<PyObject**>(array.data()), array.size() / sizeof(PyObject*)))
    texts.append(nb::handle(item != nullptr ? item : Py_None));
  const std::vector<uf_string> strings = StringsOf(texts);
  const uf::Dims dims = array.dims();
  uf::Tensor tensor;
  WithoutGil([&] {
    uf::Check(uf_tensor_create(nullptr, UF_STRING, UF_LAYOUT_ROW_MAJOR, dims.data(), dims.size(), tensor.put()));
    uf::Check(uf_tensor_upload(tensor.get(), UF_STRING, strings.data(), strings.size() * sizeof(uf_string)));
  });
  return tensor;
}

uf::Tensor InputOf(nb::handle value, const Port& port) {
  if (value.type().is(numpy.ndarray) && nb::getattr(value, numpy.dtype_name).is(port.dtype)) {
    try {
      const Elements elements(value, PyBUF_STRIDES);
      if (elements.is_dense()) {
        return port.number == UF_STRING ? StringsFrom(elements) : Wrap(value, elements, port.number);
      }
    } catch (const uf::Error&) {  // NOLINT(bugprone-empty-catch): the port's function fails too, and names the input.
    }
  }
  const nb::object converted = Call(port.convert, value);
  return converted.is_none() ? uf::Tensor() : nb::cast<const Tensor&>(converted).handle;
}

nb::object StringArray(const uf::Tensor& tensor, const uf_tensor_info& info, const Port& port) {
  std::vector<uf_string> strings(info.size / sizeof(uf_string));
  uf::Check(uf_tensor_download(tensor.get(), UF_STRING, strings.data(), info.size));
  nb::object array = numpy.ndarray(TupleOf(info.dims, info.rank), port.dtype);
  const Elements elements(array, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE);
  auto* slot = static_cast<PyObject**>(elements.data());
  for (const uf_string& text : strings)
    Py_XDECREF(std::exchange(*slot++, Text({text.data, text.size}).release().ptr()));
  return array;
}

// A dictionary for each row of scores. `columns` gives the column of each key, in the order that they are to have.
nb::list Maps(const uf_tensor_info& info, const nb::dict& columns) {
  std::vector<std::pair<nb::handle, size_t>> entries;
  for (const auto& [key, column] : columns) entries.emplace_back(key, nb::cast<size_t>(column));
  const std::span scores(static_cast<const float*>(info.host_data), info.size / sizeof(float));
  nb::list maps;
  for (size_t first = 0; first < scores.size(); first += info.dims[info.rank - 1]) {
    // A copy has its keys in place already.
    const auto map = nb::steal<nb::dict>(PyDict_Copy(columns.ptr()));
    if (!map.is_valid()) throw nb::python_error();
    for (const auto& [key, column] : entries) map[key] = nb::float_(scores[first + column]);
    maps.append(map);
  }
  return maps;
}

nb::object OutputOf(nb::handle tensor, const Port& port) {
  if (tensor.is_none() || port.dtype.is_none()) return Call(port.convert, tensor);
  const uf::Tensor& handle = nb::cast<const Tensor&>(tensor).handle;
  const uf_tensor_info info = handle.Describe();
  const bool is_usual = info.kind == UF_KIND_TENSOR && info.dtype == port.number && info.strides == nullptr &&
                        info.size != 0 && std::string_view(info.device) == "host";
  if (!is_usual) return Call(port.convert, tensor);
  if (!port.map_columns.is_none()) return Maps(info, nb::borrow<nb::dict>(port.map_columns));
  if (info.dtype == UF_STRING) return StringArray(handle, info, port);
  return numpy.ndarray(TupleOf(info.dims, info.rank), port.dtype, tensor);
}

}  // namespace

std::optional<uf::Tensors> InputsOf(const nb::dict& feed, const nb::dict& ports) {
  uf::Tensors inputs(ports.size());
  for (const auto& [name, value] : feed) {
    PyObject* entry = PyDict_GetItem(ports.ptr(), name.ptr());
    if (entry == nullptr) return std::nullopt;
    const Port port(entry);
    inputs[port.index] = InputOf(nb::borrow(value), port);
  }
  return inputs;
}

nb::list OutputsOf(const nb::list& tensors, const nb::list& ports, nb::handle wanted) {
  nb::list outputs;
  for (const nb::handle item : wanted) {
    const auto index = nb::cast<size_t>(item);
    outputs.append(OutputOf(tensors[index], Port(ports[index])));
  }
  return outputs;
}

void BindArrays(nb::module_& module) {
  numpy = {nb::object(nb::module_::import_("numpy").attr("ndarray")).release(), PyUnicode_InternFromString("dtype")};
  module.def("outputs_of", OutputsOf);
}

}  // namespace upflow::python
