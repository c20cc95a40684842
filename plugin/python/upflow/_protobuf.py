"""Protobuf's encoding, as far as an edit of a model needs it. Nothing is copied, so a weight can stay in its file."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from upflow._errors import InvalidModelError

Parts: TypeAlias = list[bytes | memoryview]

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Field(NamedTuple):
    number: int
    payload: memoryview  # Without a length before it.
    encoded: memoryview


def _take_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise InvalidModelError("it is not in ONNX's format")


def varints(data: memoryview) -> Iterator[int]:
    """Those of a field's payload, packed or not."""
    at = 0
    while at < len(data):
        value, at = _take_varint(data, at)
        yield value


def fields(message: memoryview) -> Iterator[Field]:
    at = 0
    while at < len(message):
        tag, start = _take_varint(message, at)
        if tag & 7 == _VARINT:
            end = _take_varint(message, start)[1]
        elif tag & 7 == _DELIMITED:
            length, start = _take_varint(message, start)
            end = start + length
        else:
            end = start + _FIXED_SIZES.get(tag & 7, len(message))
        if tag >> 3 == 0 or end > len(message):
            raise InvalidModelError("it is not in ONNX's format")
        yield Field(tag >> 3, message[start:end], message[at:end])
        at = end


def _varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def size_of(parts: Parts) -> int:
    return sum(map(len, parts))


def number_field(number: int, value: int) -> Parts:
    return [_varint(number << 3 | _VARINT) + _varint(value)]


def bytes_field(number: int, payload: Parts) -> Parts:
    """Also for a string or a message."""
    return [_varint(number << 3 | _DELIMITED) + _varint(size_of(payload)), *payload]
