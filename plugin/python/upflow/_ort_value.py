"""ONNX Runtime's handle for an input or an output."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from upflow import _arrays, _dtypes, _native
from upflow._arrays import Array
from upflow._errors import InvalidArgumentError
from upflow._ort_devices import CARD, HOST, OrtMemoryInfo, device_for
from upflow._sparse import SparseTensor
from upflow._tensor import Tensor, from_dlpack, tensor, zeros

# NumPy's, or ONNX's number.
ElementType: TypeAlias = npt.DTypeLike | int


def dtype_of(element_type: ElementType) -> np.dtype[Any]:
    return _dtypes.to_numpy(element_type) if isinstance(element_type, int) else np.dtype(element_type)


class OrtValue:
    """A Tensor, a SparseTensor, a sequence or an empty optional, with the methods of ONNX Runtime's class."""

    def __init__(self, value: "Tensor | SparseTensor | OrtValue | None", numpy_obj: object = None) -> None:
        if not isinstance(value, Tensor | SparseTensor | OrtValue | None):
            raise TypeError("use OrtValue.ortvalue_from_numpy() to make an OrtValue")
        self._value: Tensor | SparseTensor | None = value._value if isinstance(value, OrtValue) else value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = HOST, device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """Shares the memory of a dense array on the host, and copies any other."""
        device = device_for(device_type, device_id)
        if device is not None or not _arrays.is_wrapped_in_place(numpy_obj):
            return cls(tensor(numpy_obj, device))
        return cls(Tensor(_arrays.wrap(numpy_obj), None, is_writable=numpy_obj.flags.writeable))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> "OrtValue":
        """Takes the array's bits for elements of another type of the same size."""
        dtype = _dtypes.to_numpy(onnx_element_type)
        if dtype.hasobject or dtype.itemsize != data.dtype.itemsize:
            raise InvalidArgumentError(f"elements of {data.dtype} cannot be taken for {dtype}")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = HOST,
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        if memory_info is not None:
            device_type, device_id = memory_info.name, memory_info.device_id
        return cls(zeros(tuple(shape), dtype_of(element_type), device_for(device_type, device_id)))

    @classmethod
    def from_dlpack(cls, data: Any, is_bool_tensor: bool = False) -> "OrtValue":
        """Shares the memory of an object with `__dlpack__`, or of a capsule."""
        value = cls(from_dlpack(data))
        return cls.ortvalue_from_numpy(value.numpy().view(np.bool_)) if is_bool_tensor else value

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: SparseTensor) -> "OrtValue":
        return cls(sparse_tensor)

    def as_sparse_tensor(self) -> SparseTensor:
        if not isinstance(self._value, SparseTensor):
            raise InvalidArgumentError("the OrtValue is not a sparse tensor")
        return self._value

    @property
    def tensor(self) -> Tensor:
        """A dense copy of a sparse one."""
        if self._value is None:
            raise InvalidArgumentError("the OrtValue is an empty optional, or an output that no run has made yet")
        if isinstance(self._value, SparseTensor):
            return Tensor(_arrays.wrap(np.asarray(self._value)), None, is_writable=False)
        return self._value

    def numpy(self) -> Array:
        return self.tensor.numpy()

    def update_inplace(self, data: "npt.ArrayLike | OrtValue") -> None:
        self.tensor.copy_from(data.numpy() if isinstance(data, OrtValue) else data)

    def shape(self) -> list[int]:
        return self._value.dense_shape() if isinstance(self._value, SparseTensor) else list(self.tensor.shape)

    def element_type(self) -> int:
        return _dtypes.from_numpy(
            (self._value.values() if isinstance(self._value, SparseTensor) else self.tensor).dtype
        )

    def data_type(self) -> str:
        if isinstance(self._value, SparseTensor):
            return self._value.data_type()
        spelling = f"tensor({_dtypes.onnx_name(self.element_type())})"
        return f"seq({spelling})" if self.is_tensor_sequence() else spelling

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.tensor.shape) * self.tensor.dtype.itemsize

    def device_name(self) -> str:
        return HOST if self.is_sparse_tensor() or self.tensor.device == "host" else CARD

    def data_ptr(self) -> int:
        if self.device_name() == HOST:
            return self.numpy().ctypes.data
        return _native.address_of(self.tensor._ready())

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, Tensor) and not self._value.is_sequence

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, Tensor) and self._value.is_sequence

    def is_sparse_tensor(self) -> bool:
        return isinstance(self._value, SparseTensor)

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def _get_c_value(self) -> "OrtValue":
        """ONNX Runtime has an inner class too, which programs reach for. This one serves as both."""
        return self

    _ortvalue = property(_get_c_value)

    def __upflow_tensor__(self) -> Tensor:
        return self.tensor

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self.tensor.__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()

    def __reduce__(self) -> Any:
        """For the initializers of a session that is pickled. It comes back in host memory."""
        return OrtValue.ortvalue_from_numpy, (self.numpy(),)


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: Any, is_bool_tensor: bool = False) -> None:
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value, is_bool_tensor))

    def reserve(self, count: int) -> None:
        """A list grows by itself."""

    def shrink_to_fit(self) -> None:
        """And shrinks."""

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Any = None) -> list[Any]:
        return [to_tensor(value.to_dlpack()) if to_tensor else value.to_dlpack() for value in self]


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise InvalidArgumentError(f"there are {len(src)} sources, but {len(dst)} destinations")
    for source, destination in zip(src, dst):
        destination.update_inplace(source)
