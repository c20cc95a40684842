"""Small arrays of each type, order and format version, alone and in archives."""

import io
import itertools
from collections.abc import Iterator

import numpy as np

TYPES = (
    "?",
    "i1",
    "u1",
    "<i2",
    ">u2",
    ">i4",
    "<u4",
    "<i8",
    ">u8",
    "<f2",
    ">f4",
    "<f8",
    "<c8",
    ">c16",
    "<U3",
    ">U2",
    "S4",
)
SHAPES = ((), (0, 3), (5,), (2, 3, 2))
VERSIONS = ((1, 0), (2, 0), (3, 0))


def seeds() -> Iterator[bytes]:
    for dtype, shape in itertools.product(TYPES, SHAPES):
        array = np.arange(int(np.prod(shape))).reshape(shape).astype(dtype)
        for version, ordered in itertools.product(VERSIONS, (array, np.asfortranarray(array))):
            np.lib.format.write_array(file := io.BytesIO(), ordered, version)
            yield file.getvalue()
        for save in (np.savez, np.savez_compressed):
            save(file := io.BytesIO(), x=array, y=np.float32(1))
            yield file.getvalue()
