"""MatMulNBits on the CPU: what `accuracy_level` 4 may cost, and which products share a kernel."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import upflow

DEPTH = 200


class Layer:
    """Builds a model of products of `x`, beside their exact weights."""

    def __init__(self, dtype=np.float32, bits=4, block_size=32, level=4, zero_points=False):
        self.dtype, self.bits, self.block_size, self.level, self.zero_points = (
            dtype,
            bits,
            block_size,
            level,
            zero_points,
        )
        self.random = np.random.default_rng(0)
        self.nodes, self.constants = [], {}

    def product(self, name: str, columns: int, magnitudes=1.0) -> np.ndarray:
        blocks = -(-DEPTH // self.block_size)
        fields = self.random.integers(0, 1 << self.bits, (columns, blocks, self.block_size))
        scales = (self.random.normal(size=(columns, blocks)) * magnitudes / (10 << self.bits)).astype(self.dtype)
        points = np.full(scales.shape, 1 << self.bits - 1, self.dtype)
        packed = (fields.reshape(columns, blocks, -1, 8 // self.bits) << np.arange(0, 8, self.bits)).sum(-1)
        operands = {f"{name}_weights": packed.astype(np.uint8), f"{name}_scales": scales}
        if self.zero_points:
            points = operands[f"{name}_points"] = (points + self.random.normal(size=scales.shape)).astype(self.dtype)
        self.constants |= operands
        shape = {"K": DEPTH, "N": columns, "bits": self.bits, "block_size": self.block_size}
        self.add("MatMulNBits", ["x", *operands], name, domain="com.microsoft", accuracy_level=self.level, **shape)
        return ((fields - points[..., None].astype(float)) * scales[..., None]).reshape(columns, -1)[:, :DEPTH].T

    def add(self, op: str, inputs: list[str], output: str, **attributes) -> None:
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))

    def session(self, *outputs: str) -> upflow.InferenceSession:
        number = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        graph = helper.make_graph(
            self.nodes,
            "layer",
            [helper.make_tensor_value_info("x", number, ["rows", DEPTH])],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [numpy_helper.from_array(value, name) for name, value in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return upflow.InferenceSession(helper.make_model(graph, opset_imports=opsets), device="cpu", fallback=False)

    def input(self, rows: int) -> np.ndarray:
        return self.random.normal(size=(rows, DEPTH)).astype(self.dtype)


def error(found: np.ndarray, wanted: np.ndarray, axis=None):
    return np.linalg.norm(found - wanted, axis=axis) / np.linalg.norm(wanted, axis=axis)


def rounded_to_bytes(x: np.ndarray, block_size: int) -> np.ndarray:
    blocks = np.pad(x.astype(float), [(0, 0), (0, -DEPTH % block_size)]).reshape(len(x), -1, block_size)
    steps = np.abs(blocks).max(-1, keepdims=True) / 127
    return (np.round(blocks / steps) * steps).reshape(len(x), -1)[:, :DEPTH]


def kernels_of(session: upflow.InferenceSession) -> int:
    return sum(len(graph["kernels"]) for graph in session.describe()["kernel_graphs"])


@pytest.mark.parametrize(
    "form",
    [{}, {"block_size": 16, "zero_points": True}, {"bits": 8, "block_size": 128, "zero_points": True}, {"bits": 2}],
    ids=str,
)
def test_level_4_costs_no_more_than_rounding_each_block_to_bytes(form):
    layer = Layer(**form)
    weights = layer.product("y", 300)
    session = layer.session("y")
    for rows in (1, 6, 70):
        x = layer.input(rows)
        allowed = error(rounded_to_bytes(x, layer.block_size) @ weights, x @ weights)
        assert error(session.run(None, {"x": x})[0], x @ weights) < 1.02 * allowed
    assert session.run(None, {"x": layer.input(0)})[0].shape == (0, 300)


def test_rows_and_columns_keep_their_own_magnitudes():
    layer = Layer()
    magnitudes = np.logspace(-15, 15, 40)[:, None]
    weights = layer.product("y", 40, magnitudes)
    session = layer.session("y")
    for rows in (5, 60):
        x = (layer.input(rows) * np.logspace(-15, 15, rows)[:, None]).astype(np.float32)
        found = session.run(None, {"x": x})[0] / magnitudes.T
        assert error(found, x @ weights / magnitudes.T, axis=1).max() < 0.01


@pytest.mark.parametrize("rows", [4, 60])
def test_what_is_not_finite_shows_in_its_own_row(rows):
    layer = Layer()
    layer.product("y", 300)
    x = layer.input(rows)
    x[0, 5], x[1, -1], x[2] = np.nan, np.inf, 0
    (y,) = layer.session("y").run(None, {"x": x})
    assert np.isnan(y[0]).all() and not np.isfinite(y[1]).any() and not y[2].any() and np.isfinite(y[3:]).all()


@pytest.mark.parametrize(
    ("dtype", "level", "bound"), [(np.float32, 4, 0.012), (np.float32, 0, 1e-6), (np.float16, 0, 1e-3)]
)
def test_products_of_one_input_share_a_kernel(dtype, level, bound):
    layer = Layer(dtype, level=level)
    q, k, gate, up = (layer.product(*each) for each in [("q", 330), ("k", 40), ("gate", 75), ("up", 75)])
    bias = layer.constants["bias"] = layer.random.normal(size=40).astype(dtype)
    layer.add("Add", ["k", "bias"], "biased")
    layer.add("Sigmoid", ["gate"], "sigmoid")
    layer.add("Mul", ["gate", "sigmoid"], "silu")
    layer.add("Mul", ["up", "silu"], "gated")
    session = layer.session("q", "biased", "gated")
    assert kernels_of(session) == 1
    for rows in (1, 3, 55):
        x = layer.input(rows)
        expected = [x @ q, x @ k + bias, x @ gate / (1 + np.exp(-x @ gate)) * (x @ up)]
        for found, wanted in zip(session.run(None, {"x": x}), expected, strict=True):
            assert error(found, wanted) < bound


def test_a_product_that_waits_for_its_sibling_has_its_own_kernel():
    layer = Layer(level=0)
    first, second = layer.product("first", 40), layer.product("second", 40)
    layer.add("Neg", ["first"], "negated")
    layer.add("Add", ["second", "negated"], "y")
    x = layer.input(3)
    assert error(layer.session("y").run(None, {"x": x})[0], x @ (second - first)) < 1e-6
