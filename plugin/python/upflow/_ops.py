"""Single operators, without a model."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from upflow import _dtypes, _native
from upflow._custom_ops import CustomOp
from upflow._errors import InvalidArgumentError
from upflow._runtime import BuildStats, Device, as_device, checked_count
from upflow._tensor import Tensor, handle_of

_FLOAT, _INT, _STRING, _TENSOR = 1, 2, 3, 4
_PLURAL = 5  # From a kind of attribute to the kind that lists such items.


def _encode(name: str, value: object) -> tuple[str, int, bytes | list[str | bytes] | _native.Tensor]:
    if isinstance(value, np.ndarray | Tensor):
        return name, _TENSOR, handle_of(value)
    items, plural = (list(value), _PLURAL) if isinstance(value, list | tuple | range) else ([value], 0)
    if all(isinstance(item, Integral | np.bool_) for item in items):
        return name, _INT + plural, np.array(items, np.int64).tobytes()
    if all(isinstance(item, Real) for item in items):
        return name, _FLOAT + plural, np.array(items, np.float32).tobytes()
    texts = [item for item in items if isinstance(item, str | bytes)]
    if len(texts) == len(items):
        return name, _STRING + plural, texts
    raise InvalidArgumentError(
        f'the attribute "{name}" is {value!r}, not a number, a string, a list of one, or an array'
    )


def _input_handle(value: Any) -> _native.Tensor | None:
    if value is None:
        return None
    if isinstance(value, list | tuple) and value and all(isinstance(item, np.ndarray | Tensor) for item in value):
        return _native.sequence(_dtypes.from_numpy(value[0].dtype), [handle_of(item) for item in value])
    return handle_of(value)


class Op:
    """An ONNX operator with its attributes, such as `Op("Softmax", axis=-1)`. The default opset is 23."""

    def __init__(
        self,
        name: str,
        /,
        *,
        device: Device | str = "auto",
        domain: str = "",
        opset: int = 0,
        output_count: int = 1,
        fallback: bool = True,
        custom_ops: Iterable[CustomOp] = (),
        **attributes: object,
    ) -> None:
        self.name = name
        self.device = as_device(device)
        self._output_count = checked_count("output_count", output_count) or 1
        custom_ops = list(custom_ops)
        self._calls_python = any(op._callbacks is not None for op in custom_ops)
        self._handle = self.device._handle.create_op(
            name,
            domain,
            checked_count("opset", opset, bits=31),
            0 if fallback else 1,
            self._output_count,
            [_encode(key, value) for key, value in attributes.items()],
            [op._create() for op in custom_ops],
        )

    def __call__(self, *inputs: Any) -> Any:
        """Returns a Tensor, or a tuple of them if there are several outputs. An absent optional input is None.

        If all inputs are Tensors, this returns before the operator has run. Otherwise it waits, so that the caller's
        arrays need no copy and may change afterwards. It also waits for a custom operator's kernel.
        """
        handles = self.device._queue.run(self._handle, [_input_handle(value) for value in inputs], self._output_count)
        outputs = tuple(Tensor(handle, self.device, is_pending=True) for handle in handles)
        if self._calls_python:  # Left in the queue, it would deadlock with whatever waits for that under the GIL.
            self.device.synchronize()
        if not all(value is None or isinstance(value, Tensor) for value in inputs):
            outputs[0].wait()
        return outputs if len(outputs) > 1 else outputs[0]

    def build_stats(self) -> BuildStats:
        return BuildStats(*self._handle.build_stats())

    def __repr__(self) -> str:
        return f"Op({self.name!r}, device={self.device.name!r})"
