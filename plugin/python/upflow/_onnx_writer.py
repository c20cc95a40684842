"""Writes an ONNX model to another place, with its weights gathered, replaced or put in a file of their own."""

import math
import mmap
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from upflow import _dtypes
from upflow._errors import InvalidModelError
from upflow._model_source import ModelSource, inside
from upflow._protobuf import Field, Parts, bytes_field, fields, number_field, size_of, varints
from upflow._tensor import handle_of

# From onnx.proto: by message, the fields that lead to tensors.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "initializer", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_DIMS, _ELEMENT, _NAME, _RAW_DATA, _EXTERNAL_DATA, _LOCATION = 1, 2, 8, 9, 13, 14  # Of a tensor.
_KEY, _VALUE = 1, 2
_EXTERNAL = 1
_LOCATION_KEY = b"\n\x08location"  # As encoded. A model without it has no external data.
_NARROW_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
_LARGEST_MESSAGE = 2**31 - 1


def _mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b"")


def _replace(path: Path, parts: Parts) -> None:
    """By a rename, as the parts may lie in the old file."""
    if path.exists() and not path.is_file():  # A pipe or a device, which a rename would destroy.
        with path.open("wb") as file:
            file.writelines(parts)
        return
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            file.writelines(parts)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _edited(message: memoryview, kind: str, edit_tensor: Callable[[memoryview, bool], Parts]) -> Parts:
    if kind not in _CHILDREN:
        return edit_tensor(message, kind == "initializer")
    parts: Parts = []
    for field in fields(message):
        child = _CHILDREN[kind].get(field.number)
        parts += bytes_field(field.number, _edited(field.payload, child, edit_tensor)) if child else [field.encoded]
    return parts


def _last(found: list[Field], number: int) -> memoryview:
    return next((field.payload for field in reversed(found) if field.number == number), memoryview(b""))


def _text(found: list[Field], number: int) -> str:
    return os.fsdecode(bytes(_last(found, number)))


def initializer_names(source: ModelSource) -> set[str]:
    """Those of bodies too."""
    names = set()

    def note(tensor: memoryview, is_initializer: bool) -> Parts:
        if is_initializer:
            names.add(_text(list(fields(tensor)), _NAME))
        return []

    _edited(_mapped(Path(os.fsdecode(source.content))) if source.is_path else memoryview(source.content), "model", note)
    return names


def _byte_size(tensor: list[Field]) -> int:
    count = math.prod(extent for field in tensor if field.number == _DIMS for extent in varints(field.payload))
    dtype = _dtypes.to_numpy(next(varints(_last(tensor, _ELEMENT)), 0))
    return (count * _NARROW_BITS.get(dtype.name, 8 * dtype.itemsize) + 7) // 8


class _Weights:
    """Edits each tensor. `data` gathers the contents of the file `data_name`, if there is to be one."""

    def __init__(self, source: ModelSource, initializers: Mapping[str, Any], data_name: str, least_bytes: int) -> None:
        self._source = source
        self._initializers = initializers
        self._data_name = data_name
        self._least_bytes = least_bytes
        self._files: dict[str, memoryview] = {}
        self._data_size = 0
        self.data: Parts = []

    def edit(self, message: memoryview, is_initializer: bool) -> Parts:
        tensor = list(fields(message))
        if is_initializer and (name := _text(tensor, _NAME)) in self._initializers:
            tensor = list(fields(memoryview(handle_of(self._initializers[name]).to_onnx(name))))
        is_external = _EXTERNAL in varints(_last(tensor, _LOCATION))
        raw = self._external(tensor) if is_external else _last(tensor, _RAW_DATA)
        rest: Parts = [field.encoded for field in tensor if field.number not in (_RAW_DATA, _EXTERNAL_DATA, _LOCATION)]
        if not raw:
            return rest
        if not (is_initializer and self._data_name and len(raw) >= self._least_bytes):
            return rest + bytes_field(_RAW_DATA, [raw])
        for key, value in {"location": self._data_name, "offset": self._data_size, "length": len(raw)}.items():
            entry = bytes_field(_KEY, [key.encode()]) + bytes_field(_VALUE, [os.fsencode(str(value))])
            rest += bytes_field(_EXTERNAL_DATA, entry)
        self.data.append(raw)
        self._data_size += len(raw)
        return rest + number_field(_LOCATION, _EXTERNAL)

    def _external(self, tensor: list[Field]) -> memoryview:
        """The load has checked it, unless it lies in a branch that is never taken."""
        entries = [list(fields(field.payload)) for field in tensor if field.number == _EXTERNAL_DATA]
        place = {_text(entry, _KEY): _text(entry, _VALUE) for entry in entries}
        location, offset, size = place.get("location", ""), place.get("offset", "0"), _byte_size(tensor)
        if location not in self._files:
            self._files[location] = _mapped(self._source.data_file(location))
        if not offset.isdecimal() or int(offset) + size > len(self._files[location]):
            raise InvalidModelError(f'"{location}" does not hold the data of "{_text(tensor, _NAME)}"')
        return self._files[location][int(offset) :][:size]


def write(
    source: ModelSource, initializers: Mapping[str, Any], path: Path, data_name: str = "", least_bytes: int = 1024
) -> None:
    """Weights of at least `least_bytes` go to the file `data_name`. Without one they stay, up to 2 GB."""
    content = source.read()
    if not (initializers or data_name or _LOCATION_KEY in content):
        _replace(path, [field.encoded for field in fields(memoryview(content))])
        return
    weights = _Weights(source, initializers, data_name, least_bytes)
    model = _edited(memoryview(content), "model", weights.edit)
    if not data_name and size_of(model) > _LARGEST_MESSAGE:
        write(source, initializers, path, f"{path.name}.data", least_bytes)
        return
    if weights.data:
        _replace(inside(path.parent, data_name), weights.data)
    _replace(path, model)
