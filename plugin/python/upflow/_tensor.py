"""Tensors that stay in Upflow's hands, on the host or on a device."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from upflow import _arrays, _dtypes, _native
from upflow._arrays import Array
from upflow._errors import InvalidArgumentError, UnsupportedError
from upflow._runtime import Device, as_device, card_index

_DLPACK_HOST, _DLPACK_EXTENSION = (1, 0), 12


class Tensor:
    """Made by tensor(), zeros(), from_dlpack(), an Op, or run_on_device().

    An operator's result may still be on its way: using it waits, and raises the operator's error if it failed.
    """

    __slots__ = ("_device", "_handle", "_is_pending", "_is_writable")

    def __init__(
        self, handle: _native.Tensor, device: Device | None, *, is_writable: bool = True, is_pending: bool = False
    ) -> None:
        if not isinstance(handle, _native.Tensor):
            raise TypeError("use upflow.tensor() to make a Tensor")
        self._handle = handle
        self._device = device  # Keeps its runtime the shared one, so that sessions use it where it lies.
        self._is_writable = is_writable
        self._is_pending = is_pending

    def wait(self) -> None:
        if self._is_pending:
            self._handle.wait()
            self._is_pending = False

    def _ready(self) -> _native.Tensor:
        self.wait()
        return self._handle

    @property
    def is_sequence(self) -> bool:
        """Only an operator gives a sequence as one Tensor. Its shape is its length."""
        return self._ready().describe()[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtypes.to_numpy(self._ready().describe()[1])

    @property
    def shape(self) -> tuple[int, ...]:
        return self._ready().describe()[2]

    @property
    def device(self) -> str:
        """Where its memory is: "host", which the CPU uses, or a device's name."""
        return self._ready().describe()[3]

    def unpack(self) -> list["Tensor"]:
        """The items of a sequence."""
        if not self.is_sequence:
            raise InvalidArgumentError("this needs a sequence, not a tensor")
        return [Tensor(self._handle.item(index), self._device) for index in range(self.shape[0])]

    def numpy(self) -> Array:
        """Shares host memory, and downloads a device's."""
        if self.is_sequence:
            raise InvalidArgumentError("a sequence is no array; unpack() gives its tensors")
        array = _arrays.unwrap(self._handle)
        if not self._is_writable:
            array.flags.writeable = False
        return array

    def to(self, device: Device | str | None) -> "Tensor":
        """A copy on `device`, or in host memory for None."""
        return tensor(self.numpy(), device)

    def copy_from(self, data: npt.ArrayLike) -> None:
        """Overwrites the elements, once the operators that read them are done."""
        array = np.asarray(data)
        if not self._is_writable:
            raise InvalidArgumentError("the tensor shares read-only memory")
        if array.shape != self.shape:
            raise InvalidArgumentError(f"the data has shape {array.shape}, but the tensor has {self.shape}")
        _arrays.upload(self._handle, array)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False and self.device != "host":
            raise InvalidArgumentError(f"a tensor on {self.device} needs a copy to become an array")
        array = self.numpy()
        return np.array(array, dtype) if copy else np.asarray(array, dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device == "host":
            return _DLPACK_HOST
        return _DLPACK_EXTENSION, card_index(self.device)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The contents are complete on return, so no stream has to wait."""
        is_versioned = max_version is not None and max_version[0] >= 1
        source = self
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if tuple(dl_device) != _DLPACK_HOST or copy is False:
                raise BufferError(f"a tensor on {self.device} cannot be shared with DLPack's device {dl_device}")
            source = self.to(None)
        elif copy:
            source = self.to(self._place())
        if not is_versioned and not source._is_writable:
            raise BufferError("a read-only tensor needs a consumer that speaks DLPack 1")
        handle = source._ready()
        try:
            return handle.to_dlpack(is_versioned, source._is_writable, source is not self)
        except UnsupportedError as error:
            raise BufferError(str(error)) from None

    def _place(self) -> Device | str | None:
        """A session's output may lie on the host, or on a device of its placements."""
        if self.device == "host":
            return None
        if self._device is None or self._device.name == self.device:
            return self._device or self.device
        return as_device(self.device, self._device.runtime)

    def __repr__(self) -> str:
        if self._is_pending:
            return "Tensor(not read yet)"
        return f"Tensor({self.dtype}{list(self.shape)} on {self.device})"


def zeros(shape: int | Sequence[int], dtype: npt.DTypeLike = np.float32, device: Device | str | None = None) -> Tensor:
    """On `device`, or in host memory for None."""
    extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    opened = None if device is None else as_device(device)
    number = _dtypes.from_numpy(np.dtype(dtype))
    return Tensor(_native.zeros(number, extents, opened._handle if opened else None), opened)


def tensor(data: npt.ArrayLike, device: Device | str | None = None, dtype: npt.DTypeLike | None = None) -> Tensor:
    """Copies `data` to `device`, or to host memory for None."""
    array = np.asarray(data) if dtype is None else _arrays.typed(data, _dtypes.from_numpy(np.dtype(dtype)))
    made = zeros(array.shape, array.dtype, device)
    made.copy_from(array)
    return made


def _capsule_of(source: Any) -> object:
    if type(source).__name__ == "PyCapsule":
        return source
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"{type(source).__name__} does not support DLPack")
    try:
        return source.__dlpack__(max_version=(1, 1))
    except TypeError:
        return source.__dlpack__()


def from_dlpack(source: Any, device: Device | str | None = None) -> Tensor:
    """Shares the memory of a capsule or any object with `__dlpack__`. A card's memory needs that card as `device`."""
    if isinstance(source, Tensor):
        return source
    if hasattr(source, "__upflow_tensor__"):
        return source.__upflow_tensor__()
    opened = None if device is None else as_device(device)
    handle, is_writable = _native.from_dlpack(_capsule_of(source), opened._handle if opened else None)
    return Tensor(handle, opened, is_writable=is_writable)


def handle_of(value: Any, number: int = 0) -> _native.Tensor:
    """Any kind of tensor. Python's own lists and scalars have no element type, and get the one of `number`, if any."""
    if isinstance(value, np.ndarray):
        return _arrays.wrap(value)
    if isinstance(value, Tensor):
        return value._handle
    if hasattr(value, "__dlpack__") and not isinstance(value, np.generic):
        return from_dlpack(value)._handle
    if hasattr(value, "__array__") or isinstance(value, memoryview) or not number:
        return _arrays.wrap(np.asarray(value))
    return _arrays.wrap(_arrays.typed(value, number))
