"""Operators that a program brings with it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from upflow import _arrays, _dtypes, _native
from upflow._errors import InvalidArgumentError

_UNKNOWN_EXTENT = -(1 << 63)  # From upflow.h.
_NativeType: TypeAlias = tuple[int, list[int] | None]


@dataclass(frozen=True)
class UnknownExtent:
    """An extent that only a run will tell. Those of a node's inputs compare equal if they are known to be.

    Arithmetic on one gives another, so that a shape rule can treat it like a number.
    """

    _number: int = _UNKNOWN_EXTENT

    def _combined(self, other: object) -> "UnknownExtent":
        return UnknownExtent()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = _combined
    __mod__ = __rmod__ = _combined

    def __repr__(self) -> str:
        return "UnknownExtent()"


@dataclass(frozen=True)
class TensorType:
    """What a shape rule takes and gives. `shape` is None if even the rank is unknown."""

    dtype: npt.DTypeLike
    shape: Sequence[int | UnknownExtent] | None


def _decoded(number: int, dims: list[int] | None) -> TensorType | None:
    if number == 0:
        return None
    shape = None if dims is None else tuple(extent if extent >= 0 else UnknownExtent(extent) for extent in dims)
    return TensorType(_dtypes.to_numpy(number), shape)


def _encoded_extent(extent: int | UnknownExtent) -> int:
    if isinstance(extent, UnknownExtent):
        return extent._number
    if extent < 0:
        raise ValueError(f"the shape rule gave the extent {extent}; one that is not known is an UnknownExtent()")
    return operator.index(extent)


def _encoded(given: object) -> _NativeType:
    if not isinstance(given, TensorType):
        raise TypeError(f"a shape rule gives a TensorType for each output, not {type(given).__name__}")
    dims = None if given.shape is None else [_encoded_extent(extent) for extent in given.shape]
    return _dtypes.from_numpy(np.dtype(given.dtype)), dims


def _read_only(value: Any) -> Any:
    if not isinstance(value, _native.Tensor):
        return value
    array = _arrays.unwrap(value)
    array.flags.writeable = False
    return array


def _call(role: str, function: Callable[..., Any], inputs: list[Any], attributes: dict[str, Any], count: int) -> Any:
    """A node may leave out the last outputs."""
    result = function(*inputs, **{name: _read_only(value) for name, value in attributes.items()})
    results = result if isinstance(result, tuple | list) else () if result is None else (result,)
    if len(results) < count:
        raise ValueError(f"the node has {count} outputs, but the {role} gave {len(results)}")
    return results[:count]


def _stored(result: Any, output: _native.Tensor | None) -> _native.Tensor:
    array = np.asarray(result)
    if output is None:
        return _arrays.wrap(array)
    _, number, shape, *_ = output.describe()
    if (_dtypes.from_numpy(array.dtype), array.shape) != (number, shape):
        raise ValueError(
            f"the kernel gave {array.dtype}{list(array.shape)}, "
            f"but the shape rule says {_dtypes.to_numpy(number)}{list(shape)}"
        )
    _arrays.upload(output, array)
    return output


@dataclass
class _Callbacks:
    """What the native module calls."""

    rule: Callable[..., Any]
    kernel: Callable[..., Any]

    def infer(self, attributes: dict[str, Any], inputs: list[_NativeType], output_count: int) -> list[_NativeType]:
        types = [_decoded(*given) for given in inputs]
        return [_encoded(result) for result in _call("shape rule", self.rule, types, attributes, output_count)]

    def compute(
        self, attributes: dict[str, Any], inputs: list[_native.Tensor | None], outputs: list[_native.Tensor | None]
    ) -> list[_native.Tensor]:
        results = _call("kernel", self.kernel, [_read_only(given) for given in inputs], attributes, len(outputs))
        return [_stored(result, output) for result, output in zip(results, outputs)]


class CustomOp:
    """For a session's `custom_ops`: `infer` with `kernel`, or `function`, or all three.

    `infer` maps TensorTypes to TensorTypes, and `kernel` arrays to arrays. Both get a node's inputs by position, None
    for an absent one, and its attributes as keywords, and give one result or a tuple. `function` is an
    onnx.FunctionProto, or its bytes. Beside a kernel, it serves the devices that have memory of their own.
    """

    def __init__(
        self,
        domain: str,
        name: str,
        *,
        infer: Callable[..., Any] | None = None,
        kernel: Callable[..., Any] | None = None,
        function: Any = None,
    ) -> None:
        if (infer is None) != (kernel is None):
            raise InvalidArgumentError(f"{name} needs both infer and kernel, or neither")
        if function is not None and not isinstance(function, bytes):
            if type(function).__name__ != "FunctionProto":
                raise TypeError(f"function must be an onnx.FunctionProto or its bytes, not {type(function).__name__}")
            function = function.SerializeToString()
        self.domain, self.name = domain, name
        self._callbacks = None if infer is None or kernel is None else _Callbacks(infer, kernel)
        self._function = function or b""
        self._create()  # A wrong definition fails here, not in each load.

    def _create(self) -> _native.CustomOp:
        """Not kept, so that the operator can be pickled for a worker if its functions can."""
        return _native.create_custom_op(self.domain, self.name, self._callbacks, self._function)

    def __repr__(self) -> str:
        return f"CustomOp({self.domain!r}, {self.name!r})"
