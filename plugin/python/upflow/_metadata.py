"""The few descriptive fields of an ONNX file, read past its weights and without needing the onnx package."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

_Bytes: TypeAlias = bytes | mmap.mmap
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
# Field numbers of ModelProto and GraphProto.
_MODEL_TEXTS = {2: "producer_name", 4: "domain", 6: "description"}
_GRAPH_TEXTS = {2: "graph_name", 10: "graph_description"}
_MODEL_VERSION, _GRAPH, _METADATA_PROPS = 5, 7, 14


@dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def _varint(data: _Bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (data[at + index] & 0x7F) << 7 * index
        if data[at + index] < 0x80:
            return value, at + index + 1
    raise IndexError


def _fields(data: _Bytes, span: slice) -> Iterator[tuple[int, int, slice]]:
    """Each field's number, its value if that is an integer, and where its bytes lie."""
    at = span.start
    while at < span.stop:
        tag, at = _varint(data, at)
        value, at = _varint(data, at) if tag & 7 in (_VARINT, _DELIMITED) else (_FIXED_SIZES[tag & 7], at)
        size = 0 if tag & 7 == _VARINT else value
        yield tag >> 3, value, slice(at, at + size)
        at += size


def _texts(data: _Bytes, span: slice, names: dict[int, str]) -> dict[str, str]:
    return {names[key]: data[part].decode(errors="replace") for key, _, part in _fields(data, span) if key in names}


def parse(data: _Bytes) -> ModelMetadata | None:
    """None unless `data` is an ONNX model."""
    metadata = ModelMetadata()
    whole = slice(0, len(data))
    has_graph = False
    try:
        vars(metadata).update(_texts(data, whole, _MODEL_TEXTS))
        for number, value, span in _fields(data, whole):
            if number == _MODEL_VERSION:
                metadata.version = value - (value >> 63 << 64)
            elif number == _GRAPH:
                has_graph = True
                vars(metadata).update(_texts(data, span, _GRAPH_TEXTS))
            elif number == _METADATA_PROPS:
                pair = _texts(data, span, {1: "key", 2: "value"})
                metadata.custom_metadata_map[pair.get("key", "")] = pair.get("value", "")
    except LookupError:
        return None
    return metadata if has_graph else None


def read(path: str) -> ModelMetadata | None:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return parse(data)
