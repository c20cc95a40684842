"""How the time to load a graph and run it once grows with its nodes, for several forms of graph."""

import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from command_line import Upflow
from onnx import helper, numpy_helper

SMALL, LARGE = 2_000, 20_000
MOST_GROWTH = 12
ROUNDS = 7
WIDTH = 32  # Where layers have weights of their own, both sizes then have enough for their plans to be written.


class Builder:
    """Names the values of a graph whose input is "x"."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def op(self, op: str, *inputs: str) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"]))
        return self.nodes[-1].output[0]

    def weight(self, *shape: int) -> str:
        values = self.random.normal(0, 0.1, shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def save(self, result: str, path: Path) -> Path:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", WIDTH])
        graph = helper.make_graph(self.nodes, "g", [x], [onnx.ValueInfoProto(name=result)], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
        return path


def chain(b: Builder, nodes: int) -> str:
    """Element-wise nodes, all of which could fuse."""
    value = "x"
    while len(b.nodes) < nodes:
        value = b.op("Tanh", b.op("Add", value, "x"))
    return value


def wide(b: Builder, nodes: int) -> str:
    """Branches that all read the input, and are all alive until one node joins them."""
    branches = [b.op("Softmax", b.op("MatMul", "x", b.weight(WIDTH, WIDTH))) for _ in range(nodes // 2)]
    b.op("Concat", *branches)
    b.nodes[-1].attribute.append(helper.make_attribute("axis", 0))
    return b.nodes[-1].output[0]


def residual(b: Builder, nodes: int) -> str:
    """Blocks with a shortcut, which share their weights."""
    value, matrix, scale = "x", b.weight(WIDTH, WIDTH), b.weight(WIDTH)
    while len(b.nodes) < nodes:
        inner = b.op("MatMul", b.op("Relu", b.op("MatMul", value, matrix)), matrix)
        value = b.op("LayerNormalization", b.op("Add", value, inner), scale)
    return value


def weights(b: Builder, nodes: int) -> str:
    """Layers with weights of their own, which are folded first."""
    value = "x"
    while len(b.nodes) < nodes:
        product = b.op("MatMul", value, b.op("Transpose", b.weight(WIDTH, WIDTH)))
        value = b.op("Tanh", b.op("Add", product, b.weight(WIDTH)))
    return value


FORMS: list[Callable[[Builder, int], str]] = [chain, wide, residual, weights]


def save(form: Callable[[Builder, int], str], nodes: int, folder: Path) -> Path:
    builder = Builder()
    return builder.save(form(builder, nodes), folder / f"{form.__name__}_{nodes}.onnx")


def first_result_ms(model: Path) -> float:
    """Compiling takes as long for both sizes and would hide the growth, so the kernels are cached. The plan is not."""
    edited = onnx.load(model)
    edited.model_version += 1
    onnx.save(edited, model)
    return Upflow().json("bench", model, "--device", "cpu", "--seconds", 0)["first_result_ms"]


def one_round(small: Path, large: Path) -> tuple[float, float]:
    """Both sizes get about the same time, or the short runs would fit into the machine's quiet moments more often."""
    before = [first_result_ms(small) for _ in range(LARGE // SMALL // 2)]
    large_ms = first_result_ms(large)
    return statistics.mean(before + [first_result_ms(small) for _ in before]), large_ms


def scaling(scratch: Path) -> bool:
    """Reports the round whose growth is the median."""
    met = True
    for form in FORMS:
        models = [save(form, nodes, scratch) for nodes in (SMALL, LARGE)]
        small, large = sorted((one_round(*models) for _ in range(ROUNDS)), key=lambda ms: ms[1] / ms[0])[ROUNDS // 2]
        growth = large / small
        met &= growth <= MOST_GROWTH
        print(
            f"load and run {form.__name__}: {SMALL} nodes {small:.4g} ms, {LARGE} nodes {large:.4g} ms: "
            f"{growth:.1f}x as long (at most {MOST_GROWTH}{'' if growth <= MOST_GROWTH else ', MISSED'})",
            flush=True,
        )
    return met
