"""Grows one random ONNX graph. ONNX's own inference gives the shapes, and rejects nodes that do not fit."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

DATA_SETS = 3
MOST_ELEMENTS = 20_000
# Results of these are the same to the bit on every device, if their inputs are.
EXACT_OPERATORS = {
    *("Abs", "And", "ArgMax", "ArgMin", "Cast", "Ceil", "Clip", "Concat", "ConstantOfShape", "DepthToSpace", "Dropout"),
    *("Equal", "Expand", "Flatten", "Floor", "Gather", "GatherElements", "Greater", "Identity", "Less", "Max"),
    *("MaxPool", "Min", "Neg", "Not", "Or", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape", "Round", "Sign"),
    *("Slice", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze", "Where", "Xor"),
}

Extent = tuple[int, ...]  # One number for each data set.
Extents = Sequence[Extent | int]


class UnfitError(Exception):
    """A pattern does not suit the values that it picked."""


def require(condition: object) -> None:
    if not condition:
        raise UnfitError


def extents_of(shape: Extents) -> list[Extent]:
    return [(extent,) * DATA_SETS if isinstance(extent, int) else extent for extent in shape]


def is_fixed(extent: Extent) -> bool:
    return len(set(extent)) == 1


def fixed(extent: Extent) -> int:
    require(is_fixed(extent))
    return extent[0]


@dataclass(eq=False)
class Value:
    name: str
    dtype: np.dtype[Any]
    shape: list[Extent]
    exact: bool = True  # Only exact values may meet a discontinuous operator, which would magnify a rounding.
    data: list[np.ndarray] | None = None  # For each data set, where it is known.

    @property
    def rank(self) -> int:
        return len(self.shape)

    def dims(self, data_set: int) -> list[int]:
        return [extent[data_set] for extent in self.shape]

    def declaration(self, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)


class Builder:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.one_of(11, 13, 17, 18, 20, 23, 23)
        self.real = np.dtype(np.float64 if self.chance(0.06) else np.float32)
        self.is_dynamic = self.chance(0.6)
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[Value] = []
        self.constants: list[Value] = []
        self.results: list[Value] = []
        self.operands: list[Value] = []  # What later patterns may start from.

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def one_of(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def between(self, lowest: int, highest: int) -> int:
        return self.random.randint(lowest, highest)

    def usually(self, usual: Any, *near_misses: Any) -> Any:
        return self.one_of(*near_misses) if self.chance(0.12) else usual

    def axis(self, rank: int) -> int:
        require(rank > 0)
        return self.between(-rank, rank - 1)

    def size(self) -> int:
        """Mostly odd, and around the widths of vectors and tiles."""
        return self.one_of(1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33)

    def extent(self, may_be_empty: bool = True) -> Extent:
        def draw() -> int:
            return 0 if may_be_empty and self.chance(0.04) else self.size()

        if self.is_dynamic and self.chance(0.4):
            return tuple(draw() for _ in range(DATA_SETS))
        return (draw(),) * DATA_SETS

    def attempt(self, pattern: Callable[["Builder"], Value]) -> bool:
        """Adds a pattern whole, or not at all."""
        lists: list[list[Any]] = [self.nodes, self.inputs, self.constants, self.results, self.operands]
        lengths = [len(items) for items in lists]
        try:
            self.operands.append(pattern(self))
        except UnfitError:
            for items, length in zip(lists, lengths):
                del items[length:]
            return False
        return True

    def input(self, shape: Extents, draw: Callable[[list[int]], np.ndarray] | None = None) -> Value:
        value = Value(f"x{len(self.inputs)}", self.real, extents_of(shape))
        require(all(math.prod(value.dims(i)) <= MOST_ELEMENTS for i in range(DATA_SETS)))
        value.data = [np.asarray((draw or self.eighths)(value.dims(i))) for i in range(DATA_SETS)]
        value.dtype = value.data[0].dtype
        self.inputs.append(value)
        if draw is None:
            self.operands.append(value)
        return value

    def eighths(self, dims: list[int]) -> np.ndarray:
        """Few distinct values, so that ties and exact zeros occur."""
        return np.asarray(self.numbers.integers(-16, 17, dims) / 8, self.real)

    def constant(self, content: Any, dtype: Any = None) -> Value:
        array = np.asarray(content, dtype or self.real)
        value = Value(f"c{len(self.constants)}", array.dtype, extents_of(array.shape), data=[array] * DATA_SETS)
        self.constants.append(value)
        return value

    def ints(self, content: Any) -> Value:
        return self.constant(content, np.int64)

    def weight(self, shape: Extents, fan_in: int = 1) -> Value:
        """Usually a constant, which is often one that is in use already; else a value that arrives at run time."""
        extents = extents_of(shape)

        def draw(dims: list[int]) -> np.ndarray:
            return np.asarray(self.eighths(dims) / math.sqrt(max(fan_in, 1)), self.real)

        if not all(map(is_fixed, extents)) or self.chance(0.12):
            alike = [value for value in self.operands if (value.shape, value.dtype) == (extents, self.real)]
            return self.one_of(*alike) if alike and fan_in == 1 else self.input(extents, draw)
        shared = [value for value in self.constants if (value.shape, value.dtype) == (extents, self.real)]
        return (
            self.one_of(*shared)
            if extents and shared and self.chance(0.5)
            else self.constant(draw([e[0] for e in extents]))
        )

    def broadcastable(self, shape: Sequence[Extent]) -> Value:
        kept = shape[self.between(0, len(shape)) :] if self.chance(0.6) else shape
        return self.weight([1 if self.chance(0.25) else extent for extent in kept])

    def pick(self, suits: Callable[[Value], object] = lambda _: True, fresh: Extents | None = None) -> Value:
        """The latest real value that suits, or an earlier one, or a new input."""
        found = [value for value in self.operands if value.dtype == self.real and suits(value)]
        if found and self.chance(0.92):
            return found[-1] if self.chance(0.7) else self.one_of(*found)
        value = self.input([self.extent() for _ in range(self.one_of(0, 1, 2, 2, 3, 3, 4))] if fresh is None else fresh)
        require(suits(value))
        return value

    def op(self, op_type: str, *inputs: Value | float | None, **attributes: Any) -> Value:
        return self.multiple(1, op_type, *inputs, **attributes)[0]

    def listing(self, op_type: str, data: Value, name: str, items: list[int], since: int, **attributes: Any) -> Value:
        """For a list that was the attribute `name` until opset `since` made it an input."""
        if self.opset >= since:
            return self.op(op_type, data, self.ints(items), **attributes)
        return self.op(op_type, data, **{name: items}, **attributes)

    def multiple(self, count: int, op_type: str, *inputs: Value | float | None, **attributes: Any) -> list[Value]:
        operands = [each if each is None or isinstance(each, Value) else self.constant(each) for each in inputs]
        present = [each for each in operands if each is not None]
        names = [f"v{len(self.results) + i}" for i in range(count)]
        node = helper.make_node(op_type, [each.name if each else "" for each in operands], names, **attributes)
        inferred = [self.infer(node, present, data_set) for data_set in range(DATA_SETS)]
        results = []
        for name in names:
            types = [each[name].tensor_type for each in inferred]
            require(all(t.HasField("shape") and all(d.HasField("dim_value") for d in t.shape.dim) for t in types))
            shapes = [[dim.dim_value for dim in each.shape.dim] for each in types]
            require(all(min(dims, default=0) >= 0 and math.prod(dims) <= MOST_ELEMENTS for dims in shapes))
            dtype = helper.tensor_dtype_to_np_dtype(types[0].elem_type)
            exact = dtype.kind != "f" or (op_type in EXACT_OPERATORS and all(each.exact for each in present))
            results.append(Value(name, dtype, list(zip(*shapes)), exact))
        self.nodes.append(node)
        self.results += results
        return results

    def infer(self, node: onnx.NodeProto, operands: list[Value], data_set: int) -> dict[str, onnx.TypeProto]:
        require(onnx.defs.has(node.op_type, self.opset))
        types = {each.name: each.declaration(each.dims(data_set)).type for each in operands}
        lists = {
            each.name: numpy_helper.from_array(each.data[data_set])
            for each in operands
            if each.data and each.dtype == np.int64
        }
        try:
            return onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, self.opset), node, types, lists
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise UnfitError from error

    def finish(self) -> tuple[onnx.ModelProto, list[Value]]:
        """The model and its outputs: each result that nothing reads, and some that are read."""
        read = {name for node in self.nodes for name in node.input}
        outputs = [value for value in self.results if value.name not in read or self.chance(0.07)]
        if self.chance(0.05):
            outputs.append(self.one_of(*self.inputs, *self.constants))

        def spell(extent: Extent) -> int | str:
            # As exporters do, give some extents a second name.
            return extent[0] if is_fixed(extent) else self.usually("d", "e") + "_".join(map(str, extent))

        graph = helper.make_graph(
            self.nodes,
            "random",
            [value.declaration([spell(extent) for extent in value.shape]) for value in self.inputs],
            [value.declaration([f"{value.name}_{axis}" for axis in range(value.rank)]) for value in outputs],
            [numpy_helper.from_array(value.data[0], value.name) for value in self.constants if value.data],
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)]), outputs
