"""ONNX Runtime's LoRA adapters: files of named weights, which a run takes as further inputs.

Such a file is FlatBuffers' encoding of a table (format version, adapter version, model version, parameters), in which a
parameter is a table (name, extents, element type, bytes).
"""

import math
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from upflow import _arrays, _dtypes
from upflow._arrays import Array
from upflow._errors import InvalidArgumentError, InvalidModelError, NotFoundError, UnsupportedError
from upflow._ort_value import OrtValue
from upflow._runtime import StrPath

_IDENTIFIER = b"TORT"
_FORMAT_VERSION = 1
_ELEMENT_TYPES = set(range(1, 21)) - {_dtypes.STRING}
_FIELDS = 4  # Of either table. Each takes 4 bytes.
_ALIGNMENT = 8


class _Table:
    """Raises struct.error or ValueError for what lies outside the file."""

    def __init__(self, data: memoryview, referrer: int) -> None:
        self._data = data
        self._start = self._follow(referrer)
        self._vtable = self._start - self._read("<i", self._start)

    def _read(self, code: str, offset: int) -> int:
        if offset < 0:
            raise ValueError("an offset lies before the file")
        return struct.unpack_from(code, self._data, offset)[0]

    def _follow(self, offset: int) -> int:
        return offset + self._read("<I", offset)

    def _find(self, field: int) -> int:
        entry = 4 + 2 * field
        distance = self._read("<H", self._vtable + entry) if entry < self._read("<H", self._vtable) else 0
        return distance and self._start + distance

    def _items(self, field: int, item_size: int) -> range:
        """The offset of each."""
        if not (offset := self._find(field)):
            return range(0)
        start = self._follow(offset) + 4
        end = start + self._read("<I", start - 4) * item_size
        if end > len(self._data):
            raise ValueError("a vector ends beyond the file")
        return range(start, end, item_size)

    def number(self, field: int) -> int:
        offset = self._find(field)
        return offset and self._read("<i", offset)

    def vector(self, field: int, item_size: int = 1) -> memoryview:
        items = self._items(field, item_size)
        return self._data[items.start : items.stop]

    def tables(self, field: int) -> list["_Table"]:
        return [_Table(self._data, offset) for offset in self._items(field, 4)]


class _Writer:
    """Every object follows what refers to it."""

    def __init__(self) -> None:
        self.data = bytearray(bytes(4) + _IDENTIFIER)
        self._vtable = len(self.data)
        self.data += struct.pack(f"<{2 + _FIELDS}H", 4 + 2 * _FIELDS, 4 + 4 * _FIELDS, *range(4, 4 + 4 * _FIELDS, 4))

    def _begin(self, referrer: int) -> int:
        """What follows the object's first 4 bytes is aligned."""
        self.data += bytes(-(len(self.data) + 4) % _ALIGNMENT)
        struct.pack_into("<I", self.data, referrer, len(self.data) - referrer)
        return len(self.data)

    def table(self, referrer: int, *numbers: int) -> range:
        """Gives the offset of each field."""
        start = self._begin(referrer)
        self.data += struct.pack(f"<{1 + _FIELDS}i", start - self._vtable, *numbers)
        return range(start + 4, len(self.data), 4)

    def vector(self, referrer: int, count: int, items: bytes) -> int:
        """Gives the offset of the first item."""
        start = self._begin(referrer)
        self.data += struct.pack("<I", count) + items
        return start + 4


def _parameter(table: _Table) -> tuple[str, Array]:
    name, number, raw = str(table.vector(0), "utf-8"), table.number(2), table.vector(3)
    shape = np.frombuffer(table.vector(1, 8)[: 8 * 65], "<i8").tolist()  # NumPy refuses more than 64.
    if number not in _ELEMENT_TYPES:
        raise ValueError(f'"{name}" has the element type {number}')
    dtype = _dtypes.to_numpy(number)
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(raw):
        raise ValueError(f'"{name}" is {dtype}{shape}, but has {len(raw)} bytes')
    return name, np.frombuffer(raw, dtype).reshape(shape)


class AdapterFormat:
    """The contents of an .onnx_adapter file."""

    def __init__(self) -> None:
        self._adapter_version = self._model_version = 0
        self._parameters: dict[str, OrtValue] = {}

    @staticmethod
    def read_adapter(file_path: StrPath) -> "AdapterFormat":
        path = os.fspath(file_path)
        try:
            data = np.fromfile(path, np.uint8).data
        except FileNotFoundError:
            raise NotFoundError(f"there is no adapter {path}") from None
        if data[4:8] != _IDENTIFIER:
            raise InvalidModelError(f"{path} is not an adapter in ONNX Runtime's format")
        adapter = AdapterFormat()
        try:
            root = _Table(data, 0)
            if (version := root.number(0)) != _FORMAT_VERSION:
                raise UnsupportedError(f"{path} has the format version {version}, but only 1 is known")
            adapter._adapter_version, adapter._model_version = root.number(1), root.number(2)
            parameters = root.tables(3)
            if sum(len(table.vector(0)) + len(table.vector(3)) for table in parameters) > len(data):
                raise ValueError("its parameters overlap")
            for name, array in map(_parameter, parameters):
                adapter._parameters[name] = OrtValue.ortvalue_from_numpy(np.require(array, requirements="A"))
        except (struct.error, ValueError) as error:
            raise InvalidModelError(f"{path} is cut short or damaged: {error}") from None
        return adapter

    def export_adapter(self, file_path: StrPath) -> None:
        writer = _Writer()
        root = writer.table(0, _FORMAT_VERSION, self._adapter_version, self._model_version, 0)
        first = writer.vector(root[3], len(self._parameters), bytes(4 * len(self._parameters)))
        for index, (name, value) in enumerate(sorted(self._parameters.items())):
            array, number = value.numpy(), value.element_type()
            if number not in _ELEMENT_TYPES:
                raise InvalidArgumentError(f'"{name}" is {array.dtype}, which an adapter cannot hold')
            table = writer.table(first + 4 * index, 0, 0, number, 0)
            writer.vector(table[0], len(name.encode()), name.encode() + b"\0")
            writer.vector(table[1], array.ndim, np.array(array.shape, "<i8").tobytes())
            writer.vector(table[3], array.nbytes, _arrays.dense(array, number).tobytes())
        Path(file_path).write_bytes(writer.data)

    def get_format_version(self) -> int:
        return _FORMAT_VERSION

    def get_adapter_version(self) -> int:
        return self._adapter_version

    def set_adapter_version(self, adapter_version: int) -> None:
        self._adapter_version = adapter_version

    def get_model_version(self) -> int:
        return self._model_version

    def set_model_version(self, model_version: int) -> None:
        self._model_version = model_version

    def get_parameters(self) -> dict[str, OrtValue]:
        return dict(self._parameters)

    def set_parameters(self, params: Mapping[str, Any]) -> None:
        self._parameters = {name: OrtValue.from_dlpack(value) for name, value in params.items()}


class LoraAdapter:
    """For RunOptions.add_active_adapter(). Any number of runs and sessions may share one."""

    def __init__(self) -> None:
        self._weights: dict[str, OrtValue] | None = None

    def Load(self, file_path: StrPath) -> None:
        self._weights = AdapterFormat.read_adapter(file_path).get_parameters()
