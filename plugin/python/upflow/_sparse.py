"""ONNX Runtime's sparse tensors. A model gets and gives them as dense ones."""

import enum
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np
import numpy.typing as npt

from upflow import _dtypes
from upflow._arrays import Array
from upflow._errors import InvalidArgumentError, UnsupportedError
from upflow._ort_devices import HOST, OrtDevice


class OrtSparseFormat(enum.IntEnum):
    ORT_SPARSE_UNDEFINED = 0
    ORT_SPARSE_COO = 1
    ORT_SPARSE_CSRC = 2
    ORT_SPARSE_BLOCK_SPARSE = 4


class SparseCooView(NamedTuple):
    coordinates: Array

    def indices(self) -> Array:
        return self.coordinates


class SparseCsrView(NamedTuple):
    columns: Array
    row_starts: Array

    def inner(self) -> Array:
        return self.columns

    def outer(self) -> Array:
        return self.row_starts


def _indices(given: npt.ArrayLike) -> Array:
    array = np.asarray(given)
    if array.size and array.dtype.kind not in "iu":
        raise InvalidArgumentError(f"a sparse tensor's indices are integers, not {array.dtype}")
    return array.astype(np.int64, copy=False)


def _blank(dtype: "np.dtype[np.generic]") -> str | int:
    return "" if _dtypes.from_numpy(dtype) == _dtypes.STRING else 0


class SparseTensor:
    """It shares the arrays that it is made from. They are in host memory, whatever `ort_device` is."""

    def __init__(self, dense_shape: Sequence[int], values: Array, view: SparseCooView | SparseCsrView) -> None:
        self._shape = tuple(map(operator.index, dense_shape))
        self._values = np.asarray(values)
        self._view = view
        if self._values.ndim != 1:
            raise InvalidArgumentError(f"a sparse tensor's values have one axis, not {self._values.ndim}")
        self._positions()

    @classmethod
    def sparse_coo_from_numpy(
        cls, dense_shape: Sequence[int], values: Array, coo_indices: npt.ArrayLike, ort_device: OrtDevice
    ) -> "SparseTensor":
        """`coo_indices` has a row-major position for each value, or a row of coordinates."""
        return cls(dense_shape, values, SparseCooView(_indices(coo_indices)))

    @classmethod
    def sparse_csr_from_numpy(
        cls,
        dense_shape: Sequence[int],
        values: Array,
        inner_indices: npt.ArrayLike,
        outer_indices: npt.ArrayLike,
        ort_device: OrtDevice,
    ) -> "SparseTensor":
        return cls(dense_shape, values, SparseCsrView(_indices(inner_indices), _indices(outer_indices)))

    @classmethod
    def _of_dense(cls, array: Array) -> "SparseTensor":
        positions = np.flatnonzero(array != _blank(array.dtype))
        return cls(array.shape, array.ravel()[positions], SparseCooView(positions))

    def _positions(self) -> Array:
        """Of the values, in row-major order."""
        view, shape, count = self._view, self._shape, len(self._values)
        if count == 0:
            return np.zeros(0, np.int64)
        coordinates: tuple[Array, ...]
        if isinstance(view, SparseCsrView):
            starts = view.row_starts
            fits = len(shape) == 2 and view.columns.shape == (count,) and starts.shape == (shape[0] + 1,)
            if not (fits and starts[0] == 0 and starts[-1] == count and (starts[:-1] <= starts[1:]).all()):
                raise InvalidArgumentError(f"the CSR indices do not describe {count} values in {list(shape)}")
            coordinates = (np.repeat(np.arange(shape[0]), np.diff(starts)), view.columns)
        elif view.coordinates.size == count:
            coordinates, shape = (view.coordinates.ravel(),), (math.prod(shape),)
        elif view.coordinates.size == count * len(shape):
            coordinates = tuple(view.coordinates.reshape(count, -1).T)
        else:
            raise InvalidArgumentError(f"{view.coordinates.size} indices do not fit {count} values in {list(shape)}")
        try:
            return np.ravel_multi_index(coordinates, shape)
        except ValueError:
            raise InvalidArgumentError(f"an index lies outside the shape {list(self._shape)}") from None

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        """The dense tensor. Numbers at one position add up, as they do in a product."""
        if copy is False:
            raise InvalidArgumentError("a sparse tensor needs a copy to become an array")
        if _blank(self._values.dtype) == "":
            dense = np.full(math.prod(self._shape), "", object)
            dense[self._positions()] = self._values
        else:
            dense = np.zeros(math.prod(self._shape), self._values.dtype)
            np.add.at(dense, self._positions(), self._values)
        return np.asarray(dense.reshape(self._shape), dtype)

    def values(self) -> Array:
        return self._values

    def dense_shape(self) -> list[int]:
        return list(self._shape)

    def format(self) -> OrtSparseFormat:
        is_coo = isinstance(self._view, SparseCooView)
        return OrtSparseFormat.ORT_SPARSE_COO if is_coo else OrtSparseFormat.ORT_SPARSE_CSRC

    def data_type(self) -> str:
        return f"sparse_tensor({_dtypes.onnx_name(_dtypes.from_numpy(self._values.dtype))})"

    def device_name(self) -> str:
        return HOST

    def as_coo_view(self) -> SparseCooView:
        if not isinstance(self._view, SparseCooView):
            raise InvalidArgumentError("the tensor is in the format CSR, not COO")
        return self._view

    def as_csrc_view(self) -> SparseCsrView:
        if not isinstance(self._view, SparseCsrView):
            raise InvalidArgumentError("the tensor is in the format COO, not CSR")
        return self._view

    def as_blocksparse_view(self) -> NoReturn:
        raise InvalidArgumentError("the tensor is in the format COO or CSR, not in blocks")

    def to_cuda(self, ort_device: OrtDevice) -> NoReturn:
        raise UnsupportedError("Upflow has no CUDA device")

    # A run of ONNX Runtime gives its inner class, which has these names.
    get_coo_data, get_csrc_data = as_coo_view, as_csrc_view
