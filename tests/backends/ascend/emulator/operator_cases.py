"""Seeded inputs, and ONNX's own reference implementation as the oracle where NumPy has no one-liner."""

from typing import Any

import numpy as np
from cann_client import Array
from onnx import helper
from onnx.reference import ReferenceEvaluator

RANDOM = np.random.default_rng(5)


def normal(*shape: int) -> Array:
    return RANDOM.standard_normal(shape).astype(np.float32)


def integers(low: int, high: int, *shape: int, dtype: str = "i4") -> Array:
    return RANDOM.integers(low, high, shape).astype(dtype)


def reference(op_type: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
    feeds = {f"x{i}": np.asarray(value) for i, value in enumerate(inputs) if value is not None}
    names = [f"x{i}" if value is not None else "" for i, value in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], **attributes)
    results = ReferenceEvaluator(node).run(None, feeds)
    return results if outputs > 1 else results[0]  # type: ignore[index]


def assert_close(actual: Array, expected: Array) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
    else:
        tolerance = {"float16": 2e-3, "bfloat16": 2e-2}.get(expected.dtype.name, 2e-5)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance)


X, ROW, IMAGE = normal(2, 3, 4), normal(4), normal(2, 4, 7, 6)
POSITIVE, UNIT = abs(X) + 1, np.tanh(X)
INTS, DIVISORS = integers(-50, 50, 2, 3, 4), np.array([3, -4, 7, -1], np.int32)
A, B, BIAS = normal(7, 20), normal(20, 147), normal(147)
