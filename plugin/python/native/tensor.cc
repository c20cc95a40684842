#include "plugin/python/native/tensor.h"

#include <dlpack/dlpack.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>

namespace upflow::python {
namespace {

constexpr const char* kVersionedCapsule = "dltensor_versioned";
constexpr const char* kUsedCapsule = "used_dltensor_versioned";
constexpr const char* kLegacyCapsule = "dltensor";

Tensor Zeros(int32_t dtype, const uf::Dims& dims, const uf::Device* device) {
  uf::Tensor tensor;
  WithoutGil([&] {
    uf::Check(uf_tensor_create(device != nullptr ? device->get() : nullptr, dtype, UF_LAYOUT_ROW_MAJOR, dims.data(),
                               dims.size(), tensor.put()));
  });
  return Tensor(std::move(tensor));
}

// Where a tensor's elements lie, in bytes from its first one. A view may reach backwards.
struct Reach {
  int64_t begin = 0;
  int64_t end = 0;
};

Reach ReachOf(const uf_tensor_info& info) {
  if (info.strides == nullptr || info.size == 0) return {0, static_cast<int64_t>(info.size)};
  const auto element = static_cast<int64_t>(uf_dtype_size(info.dtype));
  Reach reach{0, element};
  for (size_t axis = 0; axis < info.rank; ++axis) {
    (info.strides[axis] < 0 ? reach.begin : reach.end) += (info.dims[axis] - 1) * info.strides[axis] * element;
  }
  return reach;
}

nb::tuple Describe(const Tensor& tensor) {
  const uf_tensor_info info = tensor.handle.Describe();
  nb::object strides = nb::none();
  if (info.strides != nullptr) strides = TupleOf(info.strides, info.rank, uf_dtype_size(info.dtype));
  return nb::make_tuple(info.kind == UF_KIND_SEQUENCE, info.dtype, TupleOf(info.dims, info.rank), info.device,
                        -ReachOf(info).begin, strides);
}

int LendBytes(PyObject* self, Py_buffer* view, int flags) {
  uf_tensor_info info{.struct_size = sizeof info};
  uf_error_free(uf_tensor_describe(nb::inst_ptr<Tensor>(self)->handle.get(), &info));
  const bool is_on_host = info.device != nullptr && std::string_view(info.device) == "host";
  if (!is_on_host || info.kind != UF_KIND_TENSOR || info.dtype == UF_STRING) {
    PyErr_SetString(PyExc_BufferError, "only a numeric tensor in host memory lends its bytes");
    return -1;
  }
  const Reach reach = ReachOf(info);
  return PyBuffer_FillInfo(view, self, static_cast<char*>(info.host_data) + reach.begin, reach.end - reach.begin,
                           /*readonly=*/0, flags);
}

nb::list DownloadStrings(const Tensor& tensor) {
  std::vector<uf_string> strings(tensor.handle.Describe().size / sizeof(uf_string));
  uf::Check(uf_tensor_download(tensor.handle.get(), UF_STRING, strings.data(), strings.size() * sizeof(uf_string)));
  auto texts = nb::steal<nb::list>(PyList_New(std::ssize(strings)));
  if (!texts.is_valid()) throw nb::python_error();
  for (Py_ssize_t index = 0; const uf_string& text : strings)
    PyList_SetItem(texts.ptr(), index++, Text({text.data, text.size}).release().ptr());
  return texts;
}

template <class Managed>
void Delete(void* pointer) noexcept {
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter != nullptr) managed->deleter(managed);
}

// That of the tensors which Upflow exports, once there has been one. Guarded by the GIL.
void (*own_deleter)(DLManagedTensorVersioned*) = nullptr;

// A producer's deleter may need the GIL, so it is left to a capsule, which is dropped like any object.
template <class Managed>
Tensor Import(nb::handle capsule, const char* name, const char* used_name, const uf::Device* device) {
  auto* theirs = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (theirs == nullptr) throw nb::python_error();
  PyCapsule_SetName(capsule.ptr(), used_name);
  nb::capsule owner(theirs, Delete<Managed>);
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    if (theirs->version.major != DLPACK_MAJOR_VERSION) throw uf::Error(UF_UNSUPPORTED, "only DLPack 1 is supported");
  }
  const auto drop = [](DLManagedTensorVersioned* self) {
    DropLater(self->manager_ctx);
    delete self;
  };
  auto ours = std::make_unique<DLManagedTensorVersioned>(DLManagedTensorVersioned{.version = {DLPACK_MAJOR_VERSION, 0},
                                                                                  .manager_ctx = owner.ptr(),
                                                                                  .deleter = drop,
                                                                                  .dl_tensor = theirs->dl_tensor});
  uf::Tensor tensor;
  uf::Check(uf_tensor_from_dlpack(device != nullptr ? device->get() : nullptr, ours.get(), tensor.put()));
  std::ignore = ours.release();
  owner.release();
  return Tensor(std::move(tensor));
}

nb::tuple FromDlpack(nb::handle capsule, const uf::Device* device) {
  if (PyCapsule_IsValid(capsule.ptr(), kVersionedCapsule) == 0) {
    return nb::make_tuple(Import<DLManagedTensor>(capsule, kLegacyCapsule, "used_dltensor", device), true);
  }
  auto* managed = static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule.ptr(), kVersionedCapsule));
  const bool is_writable = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0;
  if (own_deleter == nullptr || managed->deleter != own_deleter) {
    return nb::make_tuple(Import<DLManagedTensorVersioned>(capsule, kVersionedCapsule, kUsedCapsule, device),
                          is_writable);
  }
  // Passed on as it is, so that Upflow recognises its own memory.
  uf::Tensor tensor;
  uf::Check(uf_tensor_from_dlpack(device != nullptr ? device->get() : nullptr, managed, tensor.put()));
  PyCapsule_SetName(capsule.ptr(), kUsedCapsule);
  return nb::make_tuple(Tensor(std::move(tensor)), is_writable);
}

// A consumer renames the capsule, and then deletes the tensor itself.
void DeleteUnconsumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kVersionedCapsule) != 0) {
    Delete<DLManagedTensorVersioned>(PyCapsule_GetPointer(capsule, kVersionedCapsule));
  } else if (PyCapsule_IsValid(capsule, kLegacyCapsule) != 0) {
    Delete<DLManagedTensor>(PyCapsule_GetPointer(capsule, kLegacyCapsule));
  }
}

nb::object ToDlpack(const Tensor& tensor, bool is_versioned, bool is_writable, bool is_copy) {
  DLManagedTensorVersioned* managed = nullptr;
  uf::Check(uf_tensor_to_dlpack(tensor.handle.get(), &managed));
  own_deleter = managed->deleter;
  managed->flags = (is_writable ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY) | (is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  if (is_versioned) return nb::steal(PyCapsule_New(managed, kVersionedCapsule, DeleteUnconsumed));
  auto* legacy = new DLManagedTensor{managed->dl_tensor, managed, [](DLManagedTensor* self) {
                                       Delete<DLManagedTensorVersioned>(self->manager_ctx);
                                       delete self;
                                     }};
  return nb::steal(PyCapsule_New(legacy, kLegacyCapsule, DeleteUnconsumed));
}

// DLPack is the C API's way to a card's addresses.
DLTensor DlpackOf(const Tensor& tensor) {
  DLManagedTensorVersioned* managed = nullptr;
  uf::Check(uf_tensor_to_dlpack(tensor.handle.get(), &managed));
  DLTensor described = managed->dl_tensor;
  described.shape = described.strides = nullptr;  // They go with the export.
  Delete<DLManagedTensorVersioned>(managed);
  return described;
}

Tensor OnCard(uintptr_t address, int32_t dtype, uf::Dims dims, const uf::Device& device, int32_t card) {
  auto managed = std::make_unique<DLManagedTensorVersioned>(DLManagedTensorVersioned{
      .version = {DLPACK_MAJOR_VERSION, 0},
      .deleter = [](DLManagedTensorVersioned* self) { delete self; },
      .dl_tensor = {.data = reinterpret_cast<void*>(address),  // NOLINT(performance-no-int-to-ptr)
                    .device = {kDLExtDev, card},
                    .ndim = static_cast<int32_t>(dims.size()),
                    .dtype = DlpackOf(Zeros(dtype, {}, nullptr)).dtype,
                    .shape = dims.data()}});
  uf::Tensor tensor;
  uf::Check(uf_tensor_from_dlpack(device.get(), managed.get(), tensor.put()));
  std::ignore = managed.release();
  return Tensor(std::move(tensor));
}

}  // namespace

Elements::Elements(nb::handle array, int flags) {
  if (PyObject_GetBuffer(array.ptr(), &view_, flags) != 0) throw nb::python_error();
}

uf::Tensor Wrap(nb::handle array, const Elements& elements, int32_t dtype) {
  const uf::Dims dims = elements.dims();
  uf::Tensor tensor;
  uf::Check(uf_tensor_wrap(dtype, dims.data(), dims.size(), elements.data(), elements.size(), DropLater, array.ptr(),
                           tensor.put()));
  array.inc_ref();
  return tensor;
}

nb::tuple TupleOf(const int64_t* numbers, size_t count, int64_t factor) {
  auto items = nb::steal<nb::tuple>(PyTuple_New(count));
  if (!items.is_valid()) throw nb::python_error();
  for (size_t index = 0; index < count; ++index)
    PyTuple_SetItem(items.ptr(), index, nb::cast(numbers[index] * factor).release().ptr());
  return items;
}

uf::Tensors HandlesOf(const nb::list& tensors) {
  uf::Tensors handles;
  handles.reserve(tensors.size());
  for (const nb::handle item : tensors)
    handles.push_back(item.is_none() ? uf::Tensor() : nb::cast<Tensor&>(item).handle);
  return handles;
}

nb::object Shared(uf_tensor* borrowed) {
  if (borrowed == nullptr) return nb::none();
  uf_tensor_retain(borrowed);
  return nb::cast(Tensor(uf::Tensor(borrowed)));
}

nb::list ListOf(uf::Tensors handles) {
  nb::list tensors;
  for (uf::Tensor& handle : handles) tensors.append(handle ? nb::cast(Tensor(std::move(handle))) : nb::none());
  return tensors;
}

std::vector<uf_string> StringsOf(const nb::list& texts) {
  std::vector<uf_string> strings(texts.size());
  for (size_t index = 0; index < strings.size(); ++index) {
    nb::handle item = PyList_GetItem(texts.ptr(), index);
    if (PyUnicode_Check(item.ptr())) {
      Py_ssize_t size = 0;
      if (const char* utf8 = PyUnicode_AsUTF8AndSize(item.ptr(), &size)) {
        strings[index] = {utf8, static_cast<size_t>(size)};
        continue;
      }
      PyErr_Clear();  // It has surrogates, which stand for bytes that were not UTF-8.
      item = PyUnicode_AsEncodedString(item.ptr(), "utf-8", "surrogateescape");
      if (!item.is_valid()) throw nb::python_error();
      PyList_SetItem(texts.ptr(), index, item.ptr());
    } else if (!PyBytes_Check(item.ptr())) {
      const auto type = nb::cast<std::string>(item.type().attr("__name__"));
      throw uf::Error(UF_INVALID_ARGUMENT, "an array of objects must hold strings, but holds " + type);
    }
    const std::string_view bytes = View(nb::borrow<nb::bytes>(item));
    strings[index] = {bytes.data(), bytes.size()};
  }
  return strings;
}

void BindTensor(nb::module_& module) {
  static const PyType_Slot kSlots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(LendBytes)}, {0, nullptr}};
  nb::class_<Tensor>(module, "Tensor", nb::type_slots(kSlots))
      .def("wait", [](const Tensor& self) { WithoutGil([&] { self.handle.Describe(); }); })
      .def("describe", Describe)
      .def("to_onnx",
           [](const Tensor& self, const std::string& name) {
             uf::Bytes message;
             WithoutGil([&] {
               uf::Check(uf_tensor_serialize_onnx(UF_KIND_TENSOR, name.c_str(), self.handle.get(), message.put()));
             });
             return nb::bytes(message.view().data(), message.view().size());
           })
      .def("item", [](const Tensor& self, size_t index) { return Tensor(self.handle.SequenceAt(index)); })
      .def("upload",
           [](const Tensor& self, nb::handle array, int32_t dtype) {
             const Elements source(array);
             WithoutGil([&] { uf::Check(uf_tensor_upload(self.handle.get(), dtype, source.data(), source.size())); });
           })
      .def("download",
           [](const Tensor& self, nb::handle array, int32_t dtype) {
             const Elements target(array, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE);
             WithoutGil([&] { uf::Check(uf_tensor_download(self.handle.get(), dtype, target.data(), target.size())); });
           })
      .def("upload_strings",
           [](const Tensor& self, const nb::list& texts) {
             const std::vector<uf_string> strings = StringsOf(texts);
             const size_t size = strings.size() * sizeof(uf_string);
             WithoutGil([&] { uf::Check(uf_tensor_upload(self.handle.get(), UF_STRING, strings.data(), size)); });
           })
      .def("download_strings", DownloadStrings)
      .def("to_dlpack", ToDlpack);

  module.def("wrap", [](nb::handle array, int32_t dtype) { return Tensor(Wrap(array, Elements(array), dtype)); });
  module.def("zeros", Zeros, nb::arg(), nb::arg(), nb::arg().none());
  module.def("from_dlpack", FromDlpack, nb::arg(), nb::arg().none());
  module.def("on_card", OnCard);
  module.def("address_of", [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(DlpackOf(tensor).data); });
  module.def("sequence", [](int32_t dtype, const nb::list& items) {
    const uf::Tensors handles = HandlesOf(items);
    uf::Tensor sequence;
    WithoutGil([&] { sequence = uf::MakeSequence(dtype, handles); });
    return Tensor(std::move(sequence));
  });
}

}  // namespace upflow::python
