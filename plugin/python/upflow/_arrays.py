"""Between NumPy's arrays and native tensors."""

import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from upflow import _dtypes, _native
from upflow._errors import InvalidArgumentError

Array: TypeAlias = npt.NDArray[Any]


def dense(array: Array, number: int) -> Array:
    """Numbers as Upflow stores them. Most arrays are that already."""
    stored = _dtypes.to_numpy(_dtypes.INT8 if number in _dtypes.NARROW_SIGNED else number)
    return np.asarray(array, stored, "C")


def upload(tensor: _native.Tensor, array: Array) -> None:
    number = _dtypes.from_numpy(array.dtype)
    if number == _dtypes.STRING:
        tensor.upload_strings(array.ravel().tolist())
    else:
        tensor.upload(dense(array, number), number)


def wrap(array: Array) -> _native.Tensor:
    number = _dtypes.from_numpy(array.dtype)
    if number != _dtypes.STRING:
        return _native.wrap(dense(array, number), number)
    tensor = _native.zeros(_dtypes.STRING, array.shape, None)
    upload(tensor, array)
    return tensor


def is_wrapped_in_place(array: Array) -> bool:
    number = _dtypes.from_numpy(array.dtype)
    return array.flags.c_contiguous and array.dtype.isnative and number not in {_dtypes.STRING, *_dtypes.NARROW_SIGNED}


def unwrap(tensor: _native.Tensor) -> Any:
    """An array, which shares the tensor's memory where it can, or a list of arrays for a sequence."""
    is_sequence, number, shape, device, offset, strides = tensor.describe()
    if is_sequence:
        return [unwrap(tensor.item(index)) for index in range(shape[0])]
    if number == _dtypes.STRING:
        return np.fromiter(tensor.download_strings(), object, math.prod(shape)).reshape(shape)
    is_narrow = number in _dtypes.NARROW_SIGNED
    stored = _dtypes.to_numpy(_dtypes.INT8 if is_narrow else number)
    if device == "host" and 0 not in shape:
        array: Array = np.ndarray(shape, stored, tensor, offset, strides)  # type: ignore[arg-type]
    else:
        array = np.empty(shape, stored)
        tensor.download(array, number)
    return array.astype(_dtypes.to_numpy(number)) if is_narrow else array


def typed(value: object, number: int) -> Array:
    """Numbers or strings, perhaps nested in lists, as elements of a given type. Only floats may be rounded."""
    dtype = _dtypes.to_numpy(number)
    try:
        found = np.asarray(value, dtype if number == _dtypes.STRING else None)
    except ValueError as error:
        raise InvalidArgumentError(f"the lists do not form an array: {error}") from None
    if found.dtype == dtype:
        return found
    if found.dtype.kind in "OSTU" or (found.dtype.kind == "c" and dtype.kind != "c"):
        raise InvalidArgumentError(f"expected numbers for {dtype}, but found {found.dtype} in a {type(value).__name__}")
    with np.errstate(invalid="ignore", over="ignore"):
        array = found.astype(dtype)
    if dtype.name.startswith(("int", "uint", "bool")) and (changed := array != found).any():
        raise InvalidArgumentError(f"{dtype} cannot hold the value {found[changed].flat[0]}")
    return array
