"""Element types: the numbers of ONNX and upflow.h, NumPy's dtypes, and ONNX's names."""

from functools import cache
from typing import Any

import numpy as np

from upflow._errors import UnsupportedError

INT8, STRING = 3, 8
# NumPy masks these to their width. Upflow extends their sign.
NARROW_SIGNED = frozenset({22, 26})

_FIRST_OF_ML_DTYPES = 16
_NUMPY_NAMES = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16", "float64"),
    *("uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"),
    *("float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2"),
)
NUMBERS = range(1, len(_NUMPY_NAMES) + 1)
_ONNX_SPELLINGS = {
    "float32": "float",
    "float64": "double",
    "object": "string",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}


@cache
def to_numpy(number: int) -> np.dtype[Any]:
    if number not in NUMBERS:
        raise UnsupportedError(f"Upflow has no element type with ONNX's number {number}")
    name = _NUMPY_NAMES[number - 1]
    if number < _FIRST_OF_ML_DTYPES:
        return np.dtype(name)
    import ml_dtypes  # Most programs never need it.

    return np.dtype(getattr(ml_dtypes, name))


@cache
def from_numpy(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "OSTU":
        return STRING
    if dtype.name not in _NUMPY_NAMES:
        raise UnsupportedError(f"ONNX has no element type for NumPy's {dtype}")
    return _NUMPY_NAMES.index(dtype.name) + 1


def is_numpys(number: int) -> bool:
    return 0 < number < _FIRST_OF_ML_DTYPES


def onnx_name(number: int) -> str:
    if number == 0:
        return "undefined"
    name = _NUMPY_NAMES[number - 1]
    return _ONNX_SPELLINGS.get(name, name.replace("_", ""))
