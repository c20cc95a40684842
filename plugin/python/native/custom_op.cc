// Operators whose shape rule and kernel are written in Python: the one case in which Upflow's threads take the GIL.

#include "plugin/python/native/custom_op.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <span>
#include <thread>

#include "plugin/python/native/tensor.h"

namespace upflow::python {
namespace {

// A thread that asked for the GIL during finalisation would never return, and the exit would wait for its run.
std::atomic<int> callbacks_in_flight;
std::atomic<std::thread::id> exiting_thread;

void CloseToOtherThreads() {
  exiting_thread = std::this_thread::get_id();
  WithoutGil([] {
    while (const int count = callbacks_in_flight) callbacks_in_flight.wait(count);
  });
}

template <class Body>
uf_error* CallWithGil(const Body& body) {
  const nb::gil_scoped_acquire gil;
  try {
    body();
    return nullptr;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_KeyboardInterrupt)) return uf_error_create(UF_INVALID_ARGUMENT, error.what());
    PyErr_SetInterrupt();  // So that the caller of the run gets it.
    return uf_error_create(UF_CANCELLED, "it was interrupted");
  } catch (const std::exception& error) {
    return uf_error_create(UF_INVALID_ARGUMENT, error.what());
  }
}

template <class Body>
uf_error* CallPython(const Body& body) {
  ++callbacks_in_flight;
  const std::thread::id exiting = exiting_thread;
  uf_error* error = exiting == std::thread::id() || exiting == std::this_thread::get_id()
                        ? CallWithGil(body)
                        : uf_error_create(UF_CANCELLED, "the interpreter is exiting");
  if (--callbacks_in_flight == 0) callbacks_in_flight.notify_all();
  return error;
}

template <class Item, class Convert>
nb::list ListOfItems(const uf_attribute& attribute, const Convert& convert) {
  nb::list items;
  for (const Item& item : std::span(static_cast<const Item*>(attribute.items), attribute.count)) {
    items.append(convert(item));
  }
  return items;
}

nb::list ItemsOf(const uf_attribute& attribute) {
  switch (attribute.kind) {
    case UF_ATTRIBUTE_FLOAT:
    case UF_ATTRIBUTE_FLOATS:
      return ListOfItems<float>(attribute, std::identity());
    case UF_ATTRIBUTE_INT:
    case UF_ATTRIBUTE_INTS:
      return ListOfItems<int64_t>(attribute, std::identity());
    case UF_ATTRIBUTE_TENSOR:
      return ListOfItems<uf_tensor*>(attribute, Shared);
    default:
      return ListOfItems<uf_string>(attribute, [](const uf_string& text) { return Text({text.data, text.size}); });
  }
}

nb::dict AttributesOf(const uf_custom_node& node) {
  nb::dict attributes;
  for (const uf_attribute& attribute : std::span(node.attributes, node.attribute_count)) {
    const nb::list items = ItemsOf(attribute);
    attributes[Text(attribute.name)] = attribute.kind <= UF_ATTRIBUTE_TENSOR ? nb::object(items[0]) : nb::object(items);
  }
  return attributes;
}

nb::list SharedList(uf_tensor* const* tensors, size_t count) {
  nb::list list;
  for (uf_tensor* tensor : std::span(tensors, count)) list.append(Shared(tensor));
  return list;
}

// An element type, and the extents if the rank is known.
using Types = std::vector<std::pair<int32_t, std::optional<uf::Dims>>>;

uf_error* Infer(void* callbacks, const uf_custom_node* node, const uf_type* inputs, uf_type* outputs) {
  return CallPython([&] {
    Types given;
    for (const uf_type& type : std::span(inputs, node->input_count)) {
      given.emplace_back(type.dtype, std::nullopt);
      if (type.rank >= 0) given.back().second.emplace(type.dims, type.dims + type.rank);
    }
    const nb::handle owner(static_cast<PyObject*>(callbacks));
    const auto results = nb::cast<Types>(owner.attr("infer")(AttributesOf(*node), given, node->output_count));
    for (size_t index = 0; index < node->output_count; ++index) {
      const auto& [dtype, dims] = results.at(index);
      outputs[index] = {.dtype = dtype, .rank = dims ? static_cast<int32_t>(dims->size()) : -1};
      if (dims && dims->size() <= UF_MAX_RANK) std::ranges::copy(*dims, outputs[index].dims);
    }
  });
}

uf_error* Compute(void* callbacks, const uf_custom_node* node, uf_tensor* const* inputs, uf_tensor** outputs) {
  return CallPython([&] {
    const nb::handle owner(static_cast<PyObject*>(callbacks));
    const uf::Tensors results = HandlesOf(nb::cast<nb::list>(owner.attr("compute")(
        AttributesOf(*node), SharedList(inputs, node->input_count), SharedList(outputs, node->output_count))));
    for (size_t index = 0; index < node->output_count; ++index) {
      if (outputs[index] == nullptr) uf_tensor_retain(outputs[index] = results.at(index).get());
    }
  });
}

uf::CustomOp Create(const std::string& domain, const std::string& name, nb::handle callbacks,
                    const nb::bytes& function) {
  uf_custom_op_spec spec{
      .domain = domain.c_str(), .name = name.c_str(), .function = function.data(), .function_size = function.size()};
  if (callbacks.is_none()) return uf::CustomOp::Create(spec);
  spec.infer = Infer;
  spec.compute = Compute;
  spec.user_data = callbacks.ptr();
  spec.release = DropLater;
  uf::CustomOp op = uf::CustomOp::Create(spec);
  callbacks.inc_ref();
  return op;
}

}  // namespace

void BindCustomOp(nb::module_& module) {
  const nb::class_<uf::CustomOp> handle(module, "CustomOp");
  module.def("create_custom_op", Create, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(CloseToOtherThreads));
  pthread_atfork(nullptr, nullptr, [] { callbacks_in_flight = 0; });
}

}  // namespace upflow::python
