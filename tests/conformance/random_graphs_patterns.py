"""What random graphs are made of: the patterns that passes and backends fuse, near misses of them, and what lies
between. Each keeps its numbers moderate and its results well conditioned, so that a difference is a fault."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper
from random_graphs_builder import DATA_SETS, Builder, Extents, Value, fixed, is_fixed, require

INT64_MAX = 2**63 - 1
# A tiny one would magnify the roundings in a row of nearly equal numbers.
EPSILON = 0.1


def is_full(x: Value) -> bool:
    return all(min(extent) > 0 for extent in x.shape)


def commuted(g: Builder, op_type: str, a: Value | float, b: Value | float) -> Value:
    return g.op(op_type, a, b) if g.chance(0.6) else g.op(op_type, b, a)


def reduced(g: Builder, op_type: str, x: Value, axes: list[int], **attributes: Any) -> Value:
    return g.listing(op_type, x, "axes", axes, 13 if op_type == "ReduceSum" else 18, **attributes)


def as_real(g: Builder, x: Value) -> Value:
    return g.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(g.real))


def gelu(g: Builder, x: Value) -> Value:
    if g.chance(0.5):
        root = g.usually(math.sqrt(2), 1.5)
        inner = g.op("Erf", g.op("Div", x, root) if g.chance(0.5) else commuted(g, "Mul", x, 1 / root))
    else:
        cubic = commuted(g, "Add", x, commuted(g, "Mul", g.op("Pow", x, g.usually(3, 2)), g.usually(0.044715, 0.1)))
        inner = g.op("Tanh", commuted(g, "Mul", cubic, math.sqrt(2 / math.pi)))
    factors = [x if g.chance(0.9) else g.op("Neg", x), g.usually(0.5, 0.6), commuted(g, "Add", inner, g.usually(1, 2))]
    g.random.shuffle(factors)
    return commuted(g, "Mul", g.op("Mul", *factors[:2]), factors[2])


def activation(g: Builder, x: Value) -> Value:
    choices: list[Callable[[], Value]] = [
        lambda: g.op("Relu", x),
        lambda: g.op(g.one_of("Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Softplus", "Elu", "Mish", "Selu"), x),
        lambda: g.op("LeakyRelu", x, alpha=g.one_of(0.1, -0.5, 1.5)),
        lambda: g.op(
            "Clip", g.op("Relu", x) if g.chance(0.4) else x, g.one_of(None, -1, 0, 0.5), g.one_of(None, 0.25, 6)
        ),
        lambda: g.op("Gelu", x, approximate=g.one_of("none", "tanh")),
        lambda: commuted(g, "Mul", x, g.op("Sigmoid", x if g.chance(0.5) else g.op("Mul", x, 1.702))),
        lambda: g.op("PRelu", x, g.broadcastable(x.shape)),
        lambda: gelu(g, x),
    ]
    return g.one_of(*choices)()


def epilogue(g: Builder, y: Value, bias_shape: list[Any]) -> Value:
    """Bias, scale, residual and activation, in any order."""
    for _ in range(g.between(0, 3)):
        step = g.between(0, 3)
        if step < 2:
            y = activation(g, y)
        else:
            shape = g.usually(bias_shape if step == 2 else y.shape, [], y.shape[-1:], [1, *y.shape])
            y = commuted(g, g.usually("Add", "Mul", "Sub"), y, g.weight(shape))
    return y


def unary(g: Builder) -> Value:
    x = g.pick()
    choices: list[Callable[[], Value]] = [
        lambda: activation(g, x),
        lambda: g.op(g.one_of("Neg", "Abs", "Erf", "Softsign", "Identity", "Dropout", "Atan"), x),
        lambda: g.op(g.one_of("Exp", "Sin", "Cos"), x if x.exact else g.op("Tanh", x)),
        lambda: g.op(g.one_of("Sqrt", "Log", "Reciprocal"), g.op("Add", g.op("Abs", x), 0.5)),
        lambda: g.op("Pow", x, g.one_of(1, 2)),
    ]
    return g.one_of(*choices)()


def binary(g: Builder) -> Value:
    x = g.pick()
    y = g.one_of(lambda: g.broadcastable(x.shape), g.pick, lambda: g.constant(g.one_of(0, 1, [[1]], -0.5)))()
    if g.chance(0.15):
        return g.op("Div", x, g.op("Add", g.op("Abs", y), 1))
    if g.chance(0.15):
        return g.op(g.one_of("Sum", "Mean", "Max"), x, y, g.broadcastable(x.shape))
    return commuted(g, g.one_of("Add", "Add", "Sub", "Mul", "Mul", "Min", "Max"), x, y)


def decision(g: Builder) -> Value:
    x = g.pick(lambda value: value.exact)
    if g.chance(0.25):
        return g.op(g.one_of("Floor", "Ceil", "Round", "Sign"), x)
    other = g.broadcastable(x.shape)
    require(other.exact)
    condition = g.op(g.one_of("Less", "Greater", "Equal"), x, other)
    if g.chance(0.4):
        condition = g.op(g.one_of("And", "Or", "Xor"), g.op("Not", condition), g.op("Greater", x, 0))
    return as_real(g, condition) if g.chance(0.3) else g.op("Where", condition, g.broadcastable(x.shape), x)


def integers(g: Builder) -> Value:
    x = g.pick(lambda value: value.exact)
    if g.chance(0.3):
        return as_real(g, g.op("Cast", x, to=g.one_of(TensorProto.FLOAT16, TensorProto.BOOL, TensorProto.FLOAT)))
    y = g.op("Cast", x, to=g.one_of(TensorProto.INT32, TensorProto.INT64, TensorProto.INT8))
    for _ in range(g.between(1, 2)):
        y = g.op(g.one_of("Add", "Sub", "Mul", "Div", "Mod", "Max"), y, g.constant(g.one_of(-2, -1, 1, 2), y.dtype))
    return as_real(g, y)


def matmul(g: Builder) -> Value:
    x = g.pick(lambda value: value.rank >= 1)
    inner, columns = x.shape[-1], g.extent()
    batch = [1 if g.chance(0.3) else extent for extent in x.shape[:-2]] if g.chance(0.3) else []
    if g.chance(0.2):
        weight = g.op("Transpose", g.weight([columns, inner], max(inner)), perm=[1, 0])
    else:
        weight = g.weight(g.usually([*batch, inner, columns], [inner]), max(inner))
    y = g.op("MatMul", x, weight)
    if g.chance(0.15):
        g.operands.append(g.op("MatMul", activation(g, x), weight))
    return epilogue(g, y, y.shape[-1:])


def gemm(g: Builder) -> Value:
    x = g.pick(lambda value: value.rank >= 2, [g.extent(), g.extent()])
    a = g.op("Flatten", x, axis=x.rank - 1) if x.rank > 2 else x
    if x.rank == 2 and g.chance(0.3):
        a = g.op("Transpose", x, perm=g.one_of([0, 1], [1, 0]))
    trans_a, trans_b = g.usually(0, 1), g.between(0, 1)
    inner, columns = a.shape[1 - trans_a], g.extent()
    b = g.weight([columns, inner] if trans_b else [inner, columns], max(inner))
    c = g.one_of(lambda: None, lambda: g.weight([columns]), lambda: g.broadcastable([a.shape[trans_a], columns]))()
    y = g.op("Gemm", a, b, c, transA=trans_a, transB=trans_b, alpha=g.usually(1.0, 0.5), beta=g.usually(1.0, -2.0, 0.0))
    if x.rank > 2 and not trans_a and is_full(y):
        y = g.op("Reshape", y, extents_at_run_time(g, x, [*range(x.rank - 1), None]))
    return epilogue(g, y, y.shape[-1:])


def image(g: Builder) -> Value:
    def suits(x: Value) -> bool:
        return 3 <= x.rank <= 5 and is_fixed(x.shape[1]) and all(min(extent) > 0 for extent in x.shape[1:])

    batch = tuple(min(size, 2) for size in g.extent())
    return g.pick(suits, [batch, g.size(), *(g.extent(False) for _ in range(g.usually(2, 1, 1, 3)))])


def window(g: Builder, x: Value, dilates: bool = True) -> dict[str, Any]:
    """Attributes for a window that fits into `x`, with pads below its size."""
    spatial = range(x.rank - 2)
    size = g.one_of(1, 3, 3, None)
    kernel = [size or g.between(1, 4) for _ in spatial]
    dilations = [g.usually(1, 2) if dilates else 1 for _ in spatial]
    pads = [g.usually(kernel[axis] // 2, 0, kernel[axis] - 1) for _ in range(2) for axis in spatial]
    attributes: dict[str, Any] = {
        "kernel_shape": kernel,
        "strides": [g.one_of(1, 1, 2, g.usually(1, 3)) for _ in spatial],
    }
    if max(dilations) > 1:
        attributes["dilations"] = dilations
    elif g.chance(0.15) and all(k >= s for k, s in zip(kernel, attributes["strides"])):
        return attributes | {"auto_pad": g.one_of("SAME_UPPER", "SAME_LOWER")}
    require(
        all(min(x.shape[2 + i]) > (kernel[i] - 1) * dilations[i] - pads[i] - pads[len(spatial) + i] for i in spatial)
    )
    return attributes | {"pads": pads}


def padded(g: Builder, x: Value) -> Value:
    pads = [g.between(0, 2) if axis >= 2 else 0 for _ in range(2) for axis in range(x.rank)]
    return g.op("Pad", x, g.ints(pads), g.usually(None, 0, 1), mode=g.usually("constant", "edge"))


def batch_norm(g: Builder, x: Value) -> Value:
    channels = fixed(x.shape[1])
    variance = g.constant(np.abs(g.eighths([channels])) + 0.25)
    return g.op("BatchNormalization", x, g.weight([channels]), g.weight([channels]), g.weight([channels]), variance)


def conv(g: Builder) -> Value:
    x = padded(g, image(g)) if g.chance(0.15) else image(g)
    channels = fixed(x.shape[1])
    group = g.one_of(1, 1, channels, g.one_of(*(n for n in range(1, channels + 1) if channels % n == 0)))
    filters = group * (g.size() if group == 1 else g.one_of(1, 1, 2, 3))
    attributes = window(g, x) | {"group": group}
    kernel = attributes["kernel_shape"]
    transposed = g.chance(0.12) and "auto_pad" not in attributes
    shape = [channels, filters // group] if transposed else [filters, channels // group]
    weight = g.weight([*shape, *kernel], channels // group * math.prod(kernel))
    bias = g.weight([filters]) if g.chance(0.6) else None
    for _ in range(g.usually(1, 2)):
        y = g.op("ConvTranspose" if transposed else "Conv", x, weight, bias, **attributes)
        require(all(min(extent) > 0 for extent in y.shape[1:]))
        y = epilogue(g, batch_norm(g, y) if g.chance(0.4) else y, [filters] + [1] * len(kernel))
    return y


def pool(g: Builder) -> Value:
    x = padded(g, image(g)) if g.chance(0.2) else image(g)
    if g.chance(0.3):
        return g.op(g.one_of("GlobalAveragePool", "GlobalMaxPool"), x)
    attributes = window(g, x, dilates=False)
    # Before opset 22, ONNX's inference keeps a last window that starts beyond the input.
    attributes["ceil_mode"] = g.opset >= 22 and "pads" in attributes and g.chance(0.4)
    if g.chance(0.5):
        return g.op("MaxPool", x, **attributes)
    return g.op("AveragePool", x, count_include_pad=g.between(0, 1), **attributes)


def norm(g: Builder) -> Value:
    if g.chance(0.4):
        x = image(g)
        channels = fixed(x.shape[1])
        parameters = [x, g.weight([channels]), g.weight([channels])]
        if g.opset >= 21 and g.chance(0.4):
            return g.op("GroupNormalization", *parameters, num_groups=g.one_of(1, channels), epsilon=EPSILON)
        return batch_norm(g, x) if g.chance(0.5) else g.op("InstanceNormalization", *parameters, epsilon=EPSILON)
    x = g.pick(lambda value: value.rank >= 1)
    if g.chance(0.4):
        x = g.op("Add", x, g.weight(x.shape))
    axis = g.usually(-1, g.axis(x.rank))
    operands = [x, g.weight(x.shape[axis:])]
    if g.opset >= 23 and g.chance(0.4):
        return g.op("RMSNormalization", *operands, axis=axis, epsilon=EPSILON)
    bias = g.weight(x.shape[axis:]) if g.chance(0.7) else None
    return g.op("LayerNormalization", *operands, bias, axis=axis, epsilon=EPSILON)


def spelled_norm(g: Builder) -> Value:
    x = g.pick(lambda value: value.rank >= 1 and is_full(value))
    axes = g.usually([-1], [0], list(range(x.rank)))
    y = g.op("Sub", x, reduced(g, "ReduceMean", x, axes)) if g.chance(0.6) else x
    squares = g.op("Pow", y, g.usually(2, 4)) if g.chance(0.6) else g.op("Mul", y, y)
    variance = reduced(g, g.usually("ReduceMean", "ReduceSum"), squares, g.usually(axes, [0]))
    deviation = g.op("Sqrt", commuted(g, "Add", variance, EPSILON))
    y = g.usually(y, x)
    y = g.op("Div", y, deviation) if g.chance(0.6) else commuted(g, "Mul", y, g.op("Reciprocal", deviation))
    for op_type in ("Mul", "Add"):
        if g.chance(0.7):
            y = commuted(g, op_type, y, g.weight(x.shape[-1:]) if g.chance(0.8) else g.broadcastable(x.shape))
    return y


def attention(g: Builder) -> Value:
    batch, heads, depth = tuple(min(size, 3) for size in g.extent()), g.between(1, 3), g.one_of(1, 4, 8, 17)
    rows, keys = g.extent(), g.extent(False)

    def operand(length: Any, perm: list[int]) -> Value:
        shape = [g.usually(batch, 1), g.usually(heads, 1), length, depth]
        if g.chance(0.6):
            return g.op(
                "Transpose", g.input([shape[axis] for axis in (0, 2, 1, 3)]), perm=[(0, 2, 1, 3)[p] for p in perm]
            )
        return g.input(shape) if perm == sorted(perm) else g.op("Transpose", g.input(shape), perm=perm)

    query, key, value = operand(rows, [0, 1, 2, 3]), operand(keys, [0, 1, 3, 2]), operand(keys, [0, 1, 2, 3])
    if g.chance(0.4):
        scores = g.op("MatMul", g.op("Mul", query, depth**-0.25), g.op("Mul", key, g.usually(depth**-0.25, -0.5)))
    else:
        scores = g.op(g.one_of("Div", "Mul"), g.op("MatMul", query, key), g.one_of(0.5, 2))
    if g.chance(0.4):
        scores = commuted(g, "Add", scores, g.broadcastable(scores.shape))
    elif g.chance(0.5):
        shape: Extents = [scores.shape[0], 1, g.one_of(1, rows), keys]
        allowed = g.input(shape, lambda dims: g.numbers.random(dims) < 0.7)
        scores = g.op("Where", allowed, scores, g.one_of(-3, -1e4, float(np.finfo(np.float32).min)))
    result = g.op("MatMul", g.op("Softmax", scores, axis=g.usually(g.one_of(-1, 3), 2)), value)
    return g.op("Transpose", result, perm=g.usually([0, 2, 1, 3], [0, 1, 3, 2])) if g.chance(0.6) else result


def reduction(g: Builder) -> Value:
    x = g.pick(lambda value: value.rank >= 1)
    axes = [axis - g.one_of(0, x.rank) for axis in g.random.sample(range(x.rank), g.between(1, x.rank))]
    choices = ["ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare"]
    if all(min(x.shape[axis]) > 0 for axis in axes):
        choices = ["ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp", g.one_of(*choices)]
    op_type = g.one_of(*choices)
    y = reduced(g, op_type, x, axes, keepdims=g.between(0, 1))
    terms = math.prod(max(x.shape[axis]) for axis in axes)
    return g.op("Div", y, max(terms, 1)) if op_type in ("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare") else y


def along_axis(g: Builder) -> Value:
    x = g.pick(lambda value: value.rank >= 1)
    axis = g.axis(x.rank)
    if g.chance(0.6) or not x.exact:
        return g.op(g.usually("Softmax", "LogSoftmax"), x, axis=axis)
    require(min(x.shape[axis]) > 0)
    if g.chance(0.3):
        return g.op("Tanh", g.op("CumSum", x, g.ints(axis), exclusive=g.between(0, 1), reverse=g.between(0, 1)))
    if g.chance(0.5):
        return g.multiple(2, "TopK", x, g.ints([g.between(1, min(x.shape[axis]))]), axis=axis, largest=g.between(0, 1))[
            0
        ]
    return g.op("GatherElements", x, g.op(g.one_of("ArgMax", "ArgMin"), x, axis=axis), axis=axis)


def extents_at_run_time(g: Builder, x: Value, parts: list[int | None]) -> Value:
    """The extents of `x` on the axes `parts`, with -1 for None, put together as exporters do it."""
    shape = g.op("Shape", x)
    pieces = [
        g.ints([-1]) if axis is None else g.listing("Unsqueeze", g.op("Gather", shape, g.ints(axis)), "axes", [0], 13)
        for axis in parts
    ]
    result = g.op("Concat", *pieces, axis=0)
    result.data = [np.array([-1 if axis is None else x.shape[axis][i] for axis in parts]) for i in range(DATA_SETS)]
    return result


def view(g: Builder) -> Value:
    x = g.pick()
    for _ in range(g.between(1, 3)):
        step = g.between(0, 5) if x.rank else 0
        if step == 0:
            x = g.listing("Unsqueeze", x, "axes", [g.axis(x.rank + 1)], 13)
        elif step == 1:
            x = g.op("Flatten", x, axis=g.axis(x.rank))
        elif step == 2 and (ones := [axis for axis, extent in enumerate(x.shape) if set(extent) == {1}]):
            x = g.listing("Squeeze", x, "axes", ones, 13)
        elif step == 3 and is_full(x):
            parts: list[int | None] = [*g.random.sample(range(x.rank), g.between(0, x.rank)), None]
            x = g.op("Reshape", x, extents_at_run_time(g, x, parts))
        else:
            x = g.op("Transpose", x, perm=g.random.sample(range(x.rank), x.rank))
    return x


def cut(g: Builder) -> Value:
    x = g.pick(lambda value: value.rank >= 1)
    axis = g.axis(x.rank)
    least = min(x.shape[axis])
    if g.chance(0.25) and least > 0:
        dims = g.one_of([], [3], [2, 2])
        draw: Callable[..., Any] = partial(g.numbers.integers, -least, least)
        return g.op("Gather", x, g.input(dims, draw) if g.chance(0.5) else g.ints(draw(dims)), axis=axis)
    if g.chance(0.25) and g.opset >= 13:
        first = g.between(0, fixed(x.shape[axis]))
        parts = g.multiple(2, "Split", x, g.ints([first, least - first]), axis=axis)
        return g.op("Concat", activation(g, parts[1]), parts[0], axis=axis) if g.chance(0.5) else parts[1]
    step = g.one_of(1, 1, 1, 2, -1, -3)
    start = g.one_of(0, 0, 1, -2) if step > 0 else g.one_of(-1, 2, 100)
    end = g.one_of(INT64_MAX, INT64_MAX, -1, 5) if step > 0 else g.one_of(-INT64_MAX - 1, 0)
    return g.op("Slice", x, *(g.ints([number]) for number in (start, end, axis, step)))


def grow(g: Builder) -> Value:
    x = g.pick(lambda value: value.rank >= 1)
    axis = g.axis(x.rank) % x.rank
    step = g.between(0, 4)
    if step == 0:
        return g.op("Tile", x, g.ints([g.usually(1, 0) + (each == axis) for each in range(x.rank)]))
    if step == 1:
        return g.op("Expand", g.broadcastable(x.shape), extents_at_run_time(g, x, list(range(x.rank))))
    if step == 2:
        mode = g.one_of("constant", "edge", "reflect")
        least = [min(extent) for extent in x.shape] * 2
        pads = [
            g.between(-(size > 2), 2) if mode == "constant" else g.between(0, min(2, max(size - 1, 0)))
            for size in least
        ]
        return g.op("Pad", x, g.ints(pads), g.one_of(None, 1.5), mode=mode)
    parts = [x, g.weight([*x.shape[:axis], g.extent(), *x.shape[axis + 1 :]]), g.usually(None, x)]
    g.random.shuffle(parts)
    return g.op("Concat", *filter(None, parts), axis=axis)


PATTERNS = [
    *(unary, binary, binary, decision, integers),
    *(matmul, matmul, gemm, conv, conv, conv, pool, attention),
    *(norm, spelled_norm, reduction, along_axis),
    *(view, view, cut, grow),
]
