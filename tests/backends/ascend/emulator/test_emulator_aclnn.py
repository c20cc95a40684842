"""Every aclnn operator against NumPy or ONNX's reference."""

import numpy as np
import pytest
from cann_client import FUNCTIONS, TYPES, Cann, bfloat16
from operator_cases import (
    BIAS,
    DIVISORS,
    IMAGE,
    INTS,
    POSITIVE,
    RANDOM,
    ROW,
    UNIT,
    A,
    B,
    X,
    assert_close,
    integers,
    normal,
    reference,
)


class Out:
    """Stands where an output goes, and holds what it should become. `before` is for operators that work in place."""

    def __init__(self, expected, before=None):
        self.expected, self.before = np.asarray(expected), before


def f32(value):
    return Out(np.asarray(value, np.float32))


SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.5, 1.5, -2.5], np.float32)
FLAGS, VOLUME, LINE = INTS > 0, normal(1, 2, 4, 5, 3), normal(2, 3, 9)
ONE_AXIS = integers(0, 3, 2, 5, 4, dtype="i8")
TUPLES, UPDATES = np.array([[1, 2], [0, 1]]), normal(2, 4)
SIGMOID = 1 / (1 + np.exp(-X))

UNARY = {
    **{
        name: (UNIT, getattr(np, name.lower()))
        for name in ["Abs", "Sign", "Exp", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"]
    },
    **{name: (UNIT, getattr(np, f"arc{name[1:]}")) for name in ["Asin", "Acos", "Atan", "Asinh", "Atanh"]},
    **{
        name: (SPECIAL, getattr(np, name.lower()))
        for name in ["Floor", "Ceil", "Round", "Trunc", "IsInf", "IsPosInf", "IsNegInf"]
    },
    **{name: (POSITIVE, getattr(np, name.lower())) for name in ["Sqrt", "Log", "Reciprocal", "Max", "Min"]},
    "Acosh": (POSITIVE, np.arccosh),
    "Rsqrt": (POSITIVE, lambda x: x**-0.5),
    "Neg": (INTS, np.negative),
    "BitwiseNot": (FLAGS, np.invert),
    "LogicalNot": (INTS // 20, np.logical_not),
    "Silu": (X, lambda x: x * SIGMOID),
    "Hardsigmoid": (X * 3, lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    "Hardswish": (X * 3, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "Mish": (X, lambda x: x * np.tanh(np.log1p(np.exp(x)))),
    "Gelu": (X, lambda x: x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))),
    "GlobalMaxPool": (IMAGE, lambda x: x.max((2, 3), keepdims=True)),
    "GlobalAveragePool": (IMAGE, lambda x: x.mean((2, 3), keepdims=True)),
    **{name: (X, lambda x, name=name: reference(name, x)) for name in ["Erf", "Relu", "Selu", "Sigmoid"]},
}
COMPARISONS = {"Eq": "equal", "Ne": "not_equal", "Gt": "greater", "Ge": "greater_equal", "Lt": "less"}
COMPARISONS["Le"] = "less_equal"


def elementwise():
    for name, (x, function) in UNARY.items():
        yield name, x, Out(function(x))
    for name, function in COMPARISONS.items():
        yield f"{name}Tensor", SPECIAL, SPECIAL[:, None], Out(getattr(np, function)(SPECIAL, SPECIAL[:, None]))
        yield f"{name}Scalar", X, float(X[0, 0, 0]), Out(getattr(np, function)(X, X[0, 0, 0]))
    for name in ("And", "Or", "Xor"):
        yield f"Logical{name}", INTS // 20, FLAGS, Out(getattr(np, f"logical_{name.lower()}")(INTS // 20, FLAGS))
        yield f"Bitwise{name}Tensor", INTS, DIVISORS, Out(getattr(np, f"bitwise_{name.lower()}")(INTS, DIVISORS))
    yield "GtTensor", np.array([2**63, 1], "u8"), np.array([2], "u8"), Out([True, False])
    yield "Add", X, ROW, 2, Out(X + 2 * ROW)
    yield "Add", INTS.astype("i1"), INTS.astype("u1"), 1, Out(INTS.astype("i1") + INTS.astype("u1"))
    yield "Add", X.astype("f2"), X.astype(bfloat16), 1, Out(X.astype("f2") + X.astype(bfloat16).astype("f4"))
    yield "Adds", INTS, 0.5, 1, f32(INTS + 0.5)
    yield "Sub", X, ROW, 0.5, Out(X - 0.5 * ROW)
    yield "Subs", X, 3, 2, Out(X - 6)
    yield "Rsubs", X, 3, 2, Out(3 - 2 * X)
    yield "Mul", np.array([2**62 + 1]), np.array([6]), Out([6 - 2**63])
    yield "Muls", X.astype("f2"), 0.1, Out(X.astype("f2") * 0.1)
    yield "Div", INTS, DIVISORS, f32(INTS / DIVISORS)
    yield "Divs", X, 3, Out(X / 3)
    yield "DivMod", INTS, DIVISORS, 1, Out(np.trunc(INTS / DIVISORS).astype("i4"))
    yield "FloorDivide", INTS, DIVISORS, Out(INTS // DIVISORS)
    for a, b in ((INTS, DIVISORS), (X, ROW)):
        yield "FmodTensor", a, b, Out(np.fmod(a, b))
        yield "RemainderTensorTensor", a, b, Out(a % b)
    yield "PowTensorTensor", INTS, abs(DIVISORS), Out(INTS ** abs(DIVISORS))
    yield "PowTensorScalar", POSITIVE, 1.5, Out(POSITIVE**1.5)
    yield "Maximum", SPECIAL, SPECIAL[:, None], Out(np.maximum(SPECIAL, SPECIAL[:, None]))
    yield "Minimum", INTS, DIVISORS, Out(np.minimum(INTS, DIVISORS))
    yield "Clamp", X, -0.5, 0.25, Out(X.clip(-0.5, 0.25))
    yield "ClampMin", INTS, 3, Out(INTS.clip(3))
    yield "ClampMax", X, 0, Out(X.clip(None, 0))
    yield "ClampTensor", X, None, ROW, Out(X.clip(None, ROW))
    yield "NanToNum", SPECIAL, 1, 2, 3, Out(np.nan_to_num(SPECIAL, nan=1, posinf=2, neginf=3))
    yield "Cast", SPECIAL[[0, 4, 5]], 3, Out(np.array([0, 1, -2], "i4"))
    yield "SWhere", FLAGS, X, ROW, Out(np.where(FLAGS, X, ROW))
    yield "InplaceMaskedFillScalar", Out(np.where(FLAGS, 7, X), X), FLAGS, 7
    yield "LeakyRelu", X, 0.1, Out(np.where(X < 0, X * 0.1, X))
    yield "Prelu", X, ROW[:3], Out(np.where(X < 0, X * ROW[:3, None], X))
    yield "Elu", X, 2, 3, 0.5, Out(3 * np.where(X < 0, 2 * np.expm1(X / 2), X))
    yield "Celu", X, 2, Out(reference("Celu", X, alpha=2.0))
    yield "Swish", X, None, Out(X * SIGMOID)
    yield "Softplus", X, 2, 1, Out(np.where(X > 0.5, X, np.log1p(np.exp(2 * X)) / 2))
    yield "GeluV2", X, 0, f32(X / 2 * (1 + reference("Erf", X / 2**0.5)))
    yield "Threshold", X, 0.5, 9, Out(np.where(X > 0.5, X, 9))
    yield "Hardshrink", X, 0.5, Out(np.where(abs(X) > 0.5, X, 0))
    yield "Softshrink", X, 0.5, Out(X - X.clip(-0.5, 0.5))
    yield (
        "Quantize",
        X,
        POSITIVE[0, :, 0] / 200,
        None,
        2,
        1,
        Out(np.rint(X / (POSITIVE[0, :, :1] / 200)).clip(-128, 127).astype("i1")),
    )


def normalised(x, axes, centre=True):
    mean = x.mean(axes, keepdims=True) * centre
    inverse = (((x - mean) ** 2).mean(axes, keepdims=True) + 0.01) ** -0.5
    return (x - mean) * inverse, mean, inverse


def reductions():
    yield "ReduceSum", FLAGS, [0, -1], False, 9, Out(FLAGS.sum((0, 2)))
    yield "ReduceSum", X[:, :0], [1], True, 0, f32(np.zeros((2, 1, 4)))
    yield "Mean", X, [], False, 0, Out(X.mean())
    yield "MeanV2", X, [], False, True, Out(X)
    yield "Amax", INTS, [1], True, Out(INTS.max(1, keepdims=True))
    yield "Amin", X, [0, 1], False, Out(X.min((0, 1)))
    yield "MaxV2", X, [2], False, True, Out(X.max(2))
    yield "Prod", POSITIVE, 0, Out(POSITIVE.prod())
    yield "ProdDim", INTS, 1, False, 9, Out(INTS.prod(1))
    yield "LogSumExp", X * 100, [1], False, Out(np.logaddexp.reduce(X * 100, 1))
    yield "ReduceLogSum", POSITIVE, [0], False, False, Out(np.log(POSITIVE.sum(0)))
    yield "Norm", X, 2, [1], False, Out(np.linalg.norm(X, 2, 1))
    yield "LinalgVectorNorm", X, 1, [2], False, 0, Out(abs(X).sum(2))
    yield "All", FLAGS, [0], False, Out(FLAGS.all(0))
    yield "Any", FLAGS, [0], False, Out(FLAGS.any(0))
    yield "ArgMax", INTS // 30, 1, False, Out((INTS // 30).argmax(1))
    yield "ArgMin", X, -1, True, Out(X.argmin(-1, keepdims=True).astype("i4"))
    yield "Sort", X, True, 1, False, Out(np.sort(X, 1)), Out(np.argsort(X, 1))
    yield "Topk", X, 2, 1, True, True, Out(-np.sort(-X, 1)[:, :2]), Out(np.argsort(-X, 1)[:, :2])
    yield "Cumsum", INTS, 1, 9, Out(INTS.cumsum(1))
    yield "CumsumV2", X, 2, True, True, Out(X[..., ::-1].cumsum(2)[..., ::-1] - X)
    yield "Softmax", X, 1, Out(reference("Softmax", X, axis=1))
    yield "LogSoftmax", X, -1, Out(reference("LogSoftmax", X))
    y, mean, inverse = normalised(X, (1, 2))
    yield "LayerNorm", X, [3, 4], UNIT[0], UNIT[1], 0.01, Out(y * UNIT[0] + UNIT[1]), Out(mean), Out(inverse)
    y, mean, inverse = normalised(X + UNIT + ROW, 2)
    outputs = Out(y * ROW - ROW), Out(mean), Out(inverse), Out(X + UNIT + ROW)
    yield "AddLayerNorm", X, UNIT, ROW, -ROW, ROW, 0.01, True, *outputs
    y, _, inverse = normalised(X + UNIT, 2, centre=False)
    yield "RmsNorm", X + UNIT, ROW, 0.01, Out(y * ROW), Out(inverse)
    yield "AddRmsNorm", X, UNIT, ROW, 0.01, Out(y * ROW), Out(inverse), Out(X + UNIT)
    y, mean, inverse = normalised(IMAGE.reshape(2, 2, -1), 2)
    y = y.reshape(IMAGE.shape) * ROW[:, None, None]
    yield "GroupNorm", IMAGE, ROW, None, 2, 4, 42, 2, 0.01, Out(y), Out(mean[..., 0]), Out(inverse[..., 0])
    parameters = ROW, -ROW, UNIT[0, 0], POSITIVE[0, 0]
    y = reference("BatchNormalization", IMAGE, *parameters, epsilon=0.01)
    yield "BatchNorm", IMAGE, *parameters, False, 0.1, 0.01, Out(y), None, None


def movement():
    yield "InplaceCopy", Out(np.broadcast_to(DIVISORS, X.shape).astype("f2")), DIVISORS
    yield "InplaceFillScalar", Out(INTS * 0 + 2), 2.5
    yield "InplaceZero", Out(X * 0)
    yield "Permute", X, [2, 0, 1], Out(X.transpose(2, 0, 1))
    yield "Expand", X[:, :1], [5, -1, 3, 4], Out(np.broadcast_to(X[:, :1], (5, 2, 3, 4)))
    yield "Repeat", X, [2, 1, 2, 3], Out(np.tile(X, (2, 1, 2, 3)))
    yield "Flip", X, [0, -1], Out(X[::-1, :, ::-1])
    yield "Slice", IMAGE, 2, -6, 2**63 - 1, 2, Out(IMAGE[:, :, -6::2])
    yield "SliceV2", IMAGE, [1, 0], [3, -1], [1, -1], [1, 3], Out(IMAGE[:, 1:3, :, :-1:3])
    yield "Cat", [X, UNIT[:, :1]], 1, Out(np.concatenate([X, UNIT[:, :1]], 1))
    yield "SplitWithSize", X, [1, 3], -1, [Out(X[..., :1]), Out(X[..., 1:])]
    yield "SplitTensor", X, 2, 1, [Out(X[:, :2]), Out(X[:, 2:])]
    yield "ConstantPadNd", X, [2, -1, 0, 1], 7, Out(np.pad(X[..., :-1], [(0, 0), (0, 1), (2, 0)], constant_values=7))
    for name, mode in (("Reflection", "reflect"), ("Replication", "edge")):
        yield f"{name}Pad1d", X, [3, 1], Out(np.pad(X, [(0, 0), (0, 0), (3, 1)], mode))
    for name, mode in (("Reflection", "reflect"), ("Replication", "edge"), ("Circular", "wrap")):
        yield f"{name}Pad2d", X, [3, 1, 0, 2], Out(np.pad(X, [(0, 0), (0, 2), (3, 1)], mode))
    yield "Tril", X, -1, Out(np.tril(X, -1))
    yield "Triu", INTS, 1, Out(np.triu(INTS, 1))
    yield "Eye", 3, 4, f32(np.eye(3, 4))
    yield "Arange", 10, 0, -3, Out([10, 7, 4, 1])
    yield "Range", 0.5, 2, 0.5, f32([0.5, 1, 1.5])
    yield "OneHot", TUPLES, 3, ROW[:1], ROW[1:2], 1, Out(np.where(TUPLES[:, None] == np.c_[:3], ROW[0], ROW[1]))
    yield "Gather", X, 1, ONE_AXIS, Out(np.take_along_axis(X, ONE_AXIS, 1))
    yield "GatherV2", X, 1, TUPLES, Out(X[:, TUPLES])
    yield "IndexSelect", X, -1, TUPLES[0], Out(X[..., TUPLES[0]])
    yield "Embedding", A, TUPLES, Out(A[TUPLES])
    yield "GatherNd", X, -TUPLES, True, Out(X[[-1, 0], [-2, -1]])
    source = normal(2, 5, 4)
    added = reference("ScatterElements", X, ONE_AXIS, source, axis=1, reduction="add")
    yield "Scatter", X, 1, ONE_AXIS, source, 1, Out(added)
    yield "ScatterNd", X, TUPLES, UPDATES, Out(reference("ScatterND", X, TUPLES, UPDATES))
    yield "ScatterNdUpdate", Out(reference("ScatterND", X, TUPLES, UPDATES), X), TUPLES, UPDATES
    yield "Nonzero", X, Out(np.argwhere(X))


def products():
    for a, b in ((A, B), (ROW, X.swapaxes(1, 2)), (X, ROW), (IMAGE, normal(4, 6, 5)), (A[:, :0], B[:0])):
        yield "Matmul", a, b, Out(a @ b), 0
    yield "Mm", A.astype("f2"), B.astype("f2"), Out(A.astype("f2") @ B.astype("f2")), 0
    yield "BatchMatMul", X, X.swapaxes(1, 2), Out(X @ X.swapaxes(1, 2)), 0
    yield "Addmm", BIAS, A, B, 2, 0.5, Out(2 * BIAS + A @ B / 2), 0
    yield "Baddbmm", ROW, X.swapaxes(1, 2), X, 2, 0.5, Out(2 * ROW + X.swapaxes(1, 2) @ X / 2), 0
    yield "Gemm", A.T, B.T, BIAS[None], 0.5, 2, 1, 1, Out(2 * BIAS + A @ B / 2), 0
    narrow, product = INTS[0].astype("i1"), INTS[0] @ INTS[0].T
    yield "QuantMatmulV3", narrow, narrow, ROW[:1], None, DIVISORS[:3], False, True, Out(product + DIVISORS[:3])
    scale = np.array([1 << 46 | int(np.float32(0.25).view("u4"))])
    yield "QuantMatmulV3", narrow, narrow, scale, None, None, False, True, Out((product / 4).astype("f2"))
    x, scales, offsets = (normal(*shape).astype("f2") for shape in [(3, 40), (2, 8), (2, 8)])
    fields = np.random.default_rng(0).integers(-8, 8, (40, 8))
    real = ((fields + offsets.repeat(32, 0)[:40]) * scales.repeat(32, 0)[:40]).astype("f2").astype("f4")
    for weights in (fields.astype("i1"), ((fields & 15) << np.arange(0, 32, 4)).sum(1, keepdims=True).astype("i4")):
        arguments = x, weights, scales, offsets, None, None, None, 32
        yield "WeightQuantBatchMatmulV2", *arguments, Out((x @ real).astype("f2"))


def windows():
    weight = normal(6, 2, 3, 2)
    y = reference("Conv", IMAGE, weight, BIAS[:6], strides=[2, 1], pads=[1, 2, 0, 3], dilations=[1, 2], group=2)
    yield "Convolution", IMAGE, weight, BIAS[:6], [2, 1], [1, 0, 2, 3], [1, 2], False, [0, 0], 2, Out(y), 0
    weight = normal(3, 2, 2, 3, 2)
    y = reference("Conv", VOLUME, weight, pads=[1, 0, 1] * 2)
    yield "Convolution", VOLUME, weight, None, [1] * 3, [1, 0, 1], [1] * 3, False, [0] * 3, 1, Out(y), 0
    weight, window = normal(4, 3, 3, 2), {"strides": [2, 3], "pads": [1, 0, 1, 0], "output_padding": [1, 2]}
    halves = [reference("ConvTranspose", IMAGE[:, g : g + 2], weight[g : g + 2], **window) for g in (0, 2)]
    yield "Convolution", IMAGE, weight, None, [2, 3], [1, 0], [1, 1], True, [1, 2], 2, Out(np.hstack(halves)), 0
    y = reference("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1)
    yield "MaxPool", IMAGE, [3, 2], [2, 2], 0, [1, 0, 0, 1], [1, 1], 1, Out(y)
    for name, shape in (("MaxPool2dWithIndices", (1, 1, 4, 4)), ("MaxPool3dWithArgmax", (1, 1, 4, 4, 4))):
        rising = np.arange(np.prod(shape)).reshape(shape)
        corners = rising[(..., *[slice(1, None, 2)] * (len(shape) - 2))]
        yield name, rising.astype("f4"), [2], [], [0], [1], False, f32(corners), Out(corners)
    for count_padding in (0, 1):
        window = {"strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1, "count_include_pad": count_padding}
        y = reference("AveragePool", IMAGE, kernel_shape=[3, 3], **window)
        yield "AvgPool2d", IMAGE, [3, 3], [2, 2], [1, 1], True, count_padding, 0, 0, Out(y)
    y = reference("AveragePool", VOLUME, kernel_shape=[2] * 3, strides=[2] * 3)
    yield "AvgPool3d", VOLUME, [2], [], [0], False, False, 0, Out(y)


def resized(x, size, mode, coordinates="half_pixel", nearest="floor"):
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": nearest}
    return f32(reference("Resize", x, None, None, [*x.shape[:2], *size], **options))


def resampling():
    image = IMAGE[:1, :1]
    yield "UpsampleNearest1d", LINE, [4], resized(LINE, [4], "nearest", "asymmetric")
    yield "UpsampleNearest2d", image, [10, 4], resized(image, [10, 4], "nearest", "asymmetric")
    yield "UpsampleNearest2dV2", image, [14, 18], 2, 3, Out(image.repeat(2, 2).repeat(3, 3))
    yield "UpsampleNearestExact2d", image, [5, 8], 0, 0, resized(image, [5, 8], "nearest", nearest="round_prefer_ceil")
    yield "UpsampleLinear1d", LINE, [5], True, 0, resized(LINE, [5], "linear", "align_corners")
    yield "UpsampleBilinear2d", image, [10, 4], False, 0, 0, resized(image, [10, 4], "linear")
    yield "UpsampleBicubic2d", image, [10, 4], False, 0, 0, resized(image, [10, 4], "cubic")
    yield "UpsampleTrilinear3d", VOLUME, [3, 2, 5], False, 0, 0, 0, resized(VOLUME, [3, 2, 5], "linear")
    grid = normal(1, 3, 4, 2)
    for i, mode in enumerate(["linear", "nearest", "cubic"]):
        for j, padding in enumerate(["zeros", "border", "reflection"][: 1 if mode == "cubic" else 3]):
            y = reference("GridSample", image, grid, mode=mode, padding_mode=padding, align_corners=i % 2)
            yield "GridSampler2D", image, grid, i, j, i % 2, Out(y)
    boxes, images = np.array([[0, 1, 9, 11], [3, 2, 14, 5]], "f4"), np.array([1, 0], "i4")
    options = {"output_height": 2, "output_width": 3, "coordinate_transformation_mode": "output_half_pixel"}
    for mode, samples in (("avg", 0), ("max", 2)):
        y = reference("RoiAlign", IMAGE, boxes, images, mode=mode, sampling_ratio=samples, spatial_scale=0.5, **options)
        yield "RoiAlign", IMAGE, boxes, images, mode, 2, 3, samples, 0.5, Out(y)


def attention():
    query, key, value, shift = (normal(2, *shape).astype("f2") for shape in [(4, 5, 16), *[(2, 6, 16)] * 2, (4, 5, 6)])

    def attend(hidden):
        scores = query.astype(float) @ key.repeat(2, 1).swapaxes(2, 3) * 0.3 + shift
        weights = np.exp(scores) * ~hidden
        return (weights / weights.sum(-1, keepdims=True).clip(1e-30) @ value.repeat(2, 1)).astype("f2")

    def merged(x):
        return x.swapaxes(1, 2).reshape(2, x.shape[2], -1)

    mask, ahead, far = RANDOM.random((2, 1, 5, 6)) < 0.3, np.arange(6) - np.c_[:5], 2**31 - 1
    mask[0, 0, 1] = True
    for after, hidden in ((far, mask), (0, mask | (ahead > 0))):
        options = 4, 0.3, far, after, "BNSD", 2, 0, 2
        yield "PromptFlashAttentionV3", query, key, value, shift, mask, *[None] * 7, *options, Out(attend(hidden))
    causal = np.triu(np.ones((2048, 2048), bool), 1)
    tensors = merged(query), [merged(key)], [merged(value)], shift, causal, *[None] * 19
    options = 4, 0.3, far, far, "BSH", 2, 3, 0, 0, 0, False, 0, 0
    yield "FusedInferAttentionScoreV2", *tensors, *options, Out(merged(attend(ahead > 1))), None
    shift = 0
    lengths, stale = np.array([4, 0]), value.copy()
    stale[:, :, 4:] = np.nan
    last = attend(np.arange(6) >= lengths[:, None, None, None])[:, :, 4:]
    tensors = query[:, :, 4:].copy(), [key], [stale], None, None, lengths.tolist(), *[None] * 9
    yield "IncreFlashAttentionV4", *tensors, 4, 0.3, "BNSD", 2, 0, 0, Out(last)
    heads, cos, sin = normal(2, 1, 3, 128), normal(2, 1, 1, 128), normal(2, 1, 1, 128)
    turned = heads * cos + np.concatenate([-heads[..., 64:], heads[..., :64]], -1) * sin
    parts = (Out(turned[:, :, part].copy(), heads[:, :, part].copy()) for part in (slice(2), slice(2, 3)))
    yield "ApplyRotaryPosEmb", *parts, cos, sin, 1
    written = key.copy()
    written[0, :, 1:3], written[1, :, 4:] = value[:, :, :2]
    yield "InplaceScatterUpdate", Out(written, key), np.array([1, 4]), value[:, :, :2].copy(), 2
    yield "SwiGlu", IMAGE, -1, f32(IMAGE[..., :3] / (1 + np.exp(-IMAGE[..., :3])) * IMAGE[..., 3:])
    cos, sin = normal(1, 1, 7, 6), normal(1, 1, 7, 6)
    for mode, order, signs in ((0, [3, 4, 5, 0, 1, 2], [-1] * 3 + [1] * 3), (1, [1, 0, 3, 2, 5, 4], [-1, 1] * 3)):
        yield "RotaryPositionEmbedding", IMAGE, cos, sin, mode, f32(IMAGE * cos + IMAGE[..., order] * signs * sin)


FAMILIES = (elementwise, reductions, movement, products, windows, resampling, attention)
CASES = [case for family in FAMILIES for case in family()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_result(cann, case):
    outputs = []

    def place(value):
        if isinstance(value, list):
            return [place(member) for member in value]
        if not isinstance(value, Out):
            return value
        tensor = cann.output(value.expected) if value.before is None else cann.tensor(value.before)
        outputs.append((tensor, value.expected))
        return tensor

    cann.launch(case[0], *map(place, case[1:]))
    for tensor, expected in outputs:
        assert_close(cann.read(tensor), expected)


def test_every_operator_has_a_case():
    operators = {
        name[:-16].removeprefix("acl").removeprefix("nn") for name in FUNCTIONS if name.endswith("GetWorkspaceSize")
    }
    with_tests_of_their_own = {"AddmmWeightNz", "MatmulWeightNz", "TransMatmulWeight", "NonzeroV2"}
    with_tests_of_their_own |= {"FusedInferAttentionScoreV5"}
    with_tests_of_their_own |= {"LSTM", "GRU", "BidirectionLSTM", "Stft", "NonMaxSuppression"}
    with_tests_of_their_own |= {"InplaceUniform", "InplaceNormal", "Multinomial"}
    assert operators - {case[0] for case in CASES} == with_tests_of_their_own


def test_the_950_attends_by_its_own_call_and_a_first_block_of_infinities_spoils_a_row():
    query, key, shift = np.ones((1, 1, 2, 16), "f2"), np.ones((1, 1, 130, 16), "f2"), np.zeros((1, 1, 2, 130), "f2")
    shift[..., 0, :127] = shift[..., 1, :128] = -np.inf
    cann = Cann("950").open()
    y, options = cann.output(query), (1, 1.0, 2**31 - 1, 2**31 - 1, "BNSD", 1, *[0] * 9)
    cann.launch("FusedInferAttentionScoreV5", query, [key], [key], shift, *[None] * 27, *options, y, None)
    np.testing.assert_allclose(cann.read(y)[0, 0, :, 0], [1, np.nan], rtol=1e-3)
    cann.close()


def test_a_copy_reads_and_writes_views_of_every_type(cann):
    for dtype in (dtype for dtype in TYPES if dtype.name != "void8"):
        source, target = (abs(INTS) % 5).astype(dtype), np.zeros((4, 5), dtype)
        address = cann.upload(target)
        into = cann.view(address, target[:, :3], strides=[5, 1], offset=2, storage=[20])
        cann.launch(
            "InplaceCopy", into, cann.view(cann.upload(source), into.like, strides=[1, 4], offset=12, storage=[24])
        )
        cann.aclrtSynchronizeStream(cann.stream)
        target[:, 2:] = source[1].T
        assert_close(cann.download(address, target), target)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_sixteen_bit_floats_convert_exactly(cann, dtype):
    with np.errstate(all="ignore"):
        values = np.arange(2**16, dtype="u2").view(dtype)
        wide = values.astype("f4")
        midpoints = wide[:-1] / 2 + wide[1:] / 2
        samples = np.concatenate([wide, midpoints, np.nextafter(midpoints, 0), np.float32([65519.9, 65520, 3.4e38])])
        for x, expected in ((values, wide), (samples, samples.astype(dtype))):
            out = cann.output(expected)
            cann.launch("Cast", x, TYPES[expected.dtype], out)
            np.testing.assert_array_equal(cann.read(out).astype("f4"), expected.astype("f4"))
