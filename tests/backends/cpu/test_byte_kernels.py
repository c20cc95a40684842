"""The kernels for 8-bit models against the reference, on every target and with several threads.

Scales are powers of two, so no arithmetic rounds but quantisation's own, ties are frequent, and bytes must be equal.
"""

import functools
import json
import re
from collections.abc import Callable

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import upflow

U8, I8 = np.uint8, np.int8
# Without AMX, avx512-bf16 differs from avx512-vnni only in the tables that it shares with avx512-amx.
TARGETS = [
    ("avx512-amx", "avx512-bf16"),
    *((name,) for name in ("avx512-vnni", "avx512", "avx2-vnni", "avx2", "baseline", "neon-dot", "neon")),
]


@functools.cache
def devices(threads: int) -> dict[str, upflow.Device]:
    runtime, found = upflow.Runtime(threads=threads), {}
    for alternatives in TARGETS:
        for target in alternatives:
            try:
                found[target] = upflow.Device("cpu", {"target": target}, runtime=runtime)
                break
            except upflow.Error as error:
                assert "this machine runs only" in str(error)
    return found


class Net:
    """Writes a model. A quantised value is the names of its integers, its scale and its zero point."""

    def __init__(self, dtype: type = U8) -> None:
        self.dtype, self.random = dtype, np.random.default_rng(1)
        self.nodes, self.constants, self.inputs, self.feed = [], [], [], {}

    def bytes(self, shape, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        return self.random.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)

    def floats(self, *shape):
        return np.float32(self.random.integers(-200, 200, shape) / 64)

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def given(self, value, symbolic=()):
        name = f"x{len(self.feed)}"
        shape = [f"n{extent}" if axis in symbolic else extent for axis, extent in enumerate(value.shape)]
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape))
        self.feed[name] = value
        return name

    def op(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        operands = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        domain, _, op = op.rpartition(".")
        self.nodes.append(helper.make_node(op, operands, names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def grid(self, scale, zero=101):
        return self.constant(np.float32(scale)), self.constant(self.dtype(zero + np.iinfo(self.dtype).min))

    def input(self, *shape, symbolic=(), scale=1 / 32):
        return self.given(self.bytes(shape), symbolic), *self.grid(scale)

    def real(self, x):
        return self.op("DequantizeLinear", *x)

    def quantized(self, real, scale=1 / 16, zero=113):
        grid = self.grid(scale, zero)
        return self.op("QuantizeLinear", real, *grid), *grid

    def apply(self, op, *operands, scale=1 / 16, zero=113, **attributes):
        reals = [self.real(each) if isinstance(each, tuple) else each for each in operands]
        return self.quantized(self.op(op, *reals, **attributes), scale, zero)

    def weights(self, shape, axis, dtype=I8, zeros=False, per_channel=True, fed=False):
        channels = (shape[axis],) if per_channel else ()
        depth = max(np.prod(shape) // shape[axis], 1)
        scales = np.float32(2.0 ** (self.random.integers(-8, -6, channels) - int(np.log2(depth) / 2)))
        zero = self.bytes(channels, dtype) if zeros else np.full(channels, 0 if dtype == I8 else 128, dtype)
        return (self.given if fed else self.constant)(self.bytes(shape, dtype)), scales, zero

    def conv(self, x, shape, options=None, **attributes):
        weights = self.op("DequantizeLinear", *self.weights(shape, 0, **options or {}), axis=0)
        return self.apply("Conv", x, weights, self.floats(shape[0]), **attributes)

    def matmul(self, x, shape, **options):
        return self.apply("MatMul", x, self.op("DequantizeLinear", *self.weights(shape, -1, **options), axis=-1))

    def dynamic_linear(self, real, shape, **options):
        a, scale, zero = self.op("DynamicQuantizeLinear", real, outputs=3)
        b, scales, zeros = self.weights(shape, 1, **options)
        sums = self.op("Cast", self.op("MatMulInteger", a, b, zero, zeros), to=onnx.TensorProto.FLOAT)
        return self.op("Add", self.op("Mul", sums, self.op("Mul", scale, scales)), self.floats(shape[1]))

    def model(self, results):
        names = [each[0] if isinstance(each, tuple) else each for each in results]
        outputs = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(self.nodes, "bytes", self.inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def dense_convolutions(n: Net):
    image, x = n.input(2, 3, 37, 41, symbolic=(0, 2, 3)), n.input(1, 80, 29, 23)
    stem = n.conv(image, (80, 3, 7, 7), strides=[2, 2], pads=[3, 3, 3, 3])
    return [
        n.conv(stem, (80, 80, 3, 3), pads=[1, 1, 1, 1]),
        n.conv(stem, (80, 80, 1, 1), strides=[2, 2]),
        n.conv(x, (80, 80, 3, 2), strides=[2, 3], dilations=[1, 2], pads=[4, 0, 1, 5]),
        n.conv(x, (80, 80, 1, 1), pads=[1, 2, 0, 0], strides=[1, 2]),
        n.conv(n.input(2, 5, 700), (80, 5, 4), auto_pad="SAME_UPPER"),
    ], {"byte-product"}


def convolutions_three_wide(n: Net):
    """Winograd's method takes them on some targets, along one axis or both. The deepest fill its sums."""

    def extreme(channels, side):
        image = np.zeros((1, channels, side, side), U8)
        image[..., side // 2 :] = 255
        return n.op("ConvInteger", n.given(image), np.full((2, channels, 3, 3), -128, I8))

    return [
        n.conv(
            n.input(2, 35, 12, 13, symbolic=(0, 2, 3)),
            (16, 35, 2, 3),
            strides=[2, 1],
            dilations=[3, 1],
            pads=[0, 4, 1, 0],
        ),
        n.conv(n.input(1, 32, 1001), (16, 32, 3)),
        n.conv(n.input(2, 35, 45, 21, symbolic=(0,)), (16, 35, 3, 3), pads=[1, 0, 2, 3]),
        extreme(1820, 10),
        extreme(227, 20),
    ], {"byte-product"}


def grouped_convolutions(n: Net):
    x = n.input(2, 24, 9, 11)
    asymmetric = {"dtype": U8, "zeros": True}
    return [
        n.conv(x, (24, 4, 3, 3), group=6, pads=[1, 1, 1, 1]),
        n.conv(x, (48, 1, 3, 3), group=24),
        n.conv(x, (21, 8, 2, 2), asymmetric, group=3, pads=[1, 0, 0, 1]),
        n.conv(x, (7, 24, 3, 3), asymmetric | {"fed": True}, pads=[1, 1, 1, 1]),
    ], {"byte-product"}


def depthwise_convolutions(n: Net):
    x = n.input(2, 70, 19, 100, symbolic=(0, 2, 3))
    return [
        n.conv(x, (70, 1, 3, 3), group=70, pads=[1, 1, 1, 1]),
        n.conv(x, (70, 1, 3, 3), group=70, pads=[0, 1, 4, 5], strides=[2, 2], dilations=[2, 3]),
        n.conv(n.input(1, 5, 9, 9), (5, 1, 7, 7), {"zeros": True, "per_channel": False}, group=5, pads=[3, 3, 3, 3]),
        n.conv(n.input(1, 64, 300), (64, 1, 3), group=64),
    ], {"byte-product"}


def residual_block_with_silu(n: Net):
    x = n.input(1, 32, 9, 9)
    y = n.conv(x, (32, 32, 1, 1))
    silu = n.apply("Mul", y, n.apply("Sigmoid", y, scale=1 / 256, zero=0), scale=1 / 32, zero=9)
    return [n.apply("Add", silu, x)], ["byte-product"]


def hard_swish_and_gate(n: Net):
    y = n.apply("HardSwish", n.conv(n.input(3, 32, 5, 7), (32, 32, 1, 1)), scale=0.0371)
    gate = n.apply("Sigmoid", n.apply("GlobalAveragePool", y, scale=0.0113), scale=1 / 256, zero=0)
    return [n.apply("Mul", y, gate, scale=0.0171)], ["byte-product", "byte-pool", "byte-map", "byte-map"]


def quantized_operators(n: Net):
    x, (w, scales, zeros) = n.input(1, 16, 6, 5), n.weights((16, 16, 3, 3), 0)
    grid, bias = n.grid(0.0713), np.int32(n.floats(16) * 999)
    y = n.op("QLinearConv", *x, w, scales * np.float32(1.37), zeros, *grid, bias, pads=[1, 1, 1, 1])
    return [
        y,
        n.op("com.microsoft.QLinearAdd", *x, *n.input(1, 16, 6, 5, scale=1 / 16), *n.grid(1 / 8)),
        n.op("ConvInteger", x[0], w, x[2], n.bytes((), I8)),
    ], {"byte-product", "byte-map"}


def products(n: Net):
    deep = n.input(2, 23, 1100, symbolic=(0, 1))
    biased = n.op("Add", n.real(n.matmul(n.input(97, 40), (40, 80))), n.floats(80))
    return [
        n.matmul(deep, (1100, 80)),
        n.matmul(n.input(1100), (1100, 400)),
        n.matmul(n.input(3, 1, 17, 10), (2, 10, 80)),
        n.quantized(n.op("Relu", n.op("Add", biased, n.given(n.floats(97, 80))))),
    ], {"byte-product"}


def products_with_outliers(n: Net):
    """Without a byte dot product, x86 sums bytes near the zero point in 16 bits, which extreme weights fill."""

    def product(shape, zero, spread, outliers):
        near = np.clip(n.random.normal(zero, spread, shape), 0, 255)
        a = np.where(n.random.random(shape) < outliers, n.random.choice([0, 255], shape), near).astype(U8)
        if len(shape) == 4:
            b = n.random.choice(I8([-128, 127]), (136, shape[1], 3, 3))
            return n.op("ConvInteger", n.given(a), b, U8(zero), strides=[2, 2], pads=[1, 1, 1, 1])
        return n.op("MatMulInteger", n.given(a, (0,)), n.random.choice(I8([-128, 127]), (shape[1], 400)), U8(zero))

    # Two pairs to a sum, one pair, and too many outliers; with zero points that do and do not need a shift.
    kinds = [(0, 50, 0.005), (250, 8, 0.005), (0, 90, 0), (130, 25, 0.005), (40, 42, 0), (130, 25, 0.3)]
    return [product(shape, *kind) for shape in ((50, 330), (1, 7, 29, 31)) for kind in kinds], {"byte-product"}


def products_of_activations(n: Net):
    q, k = n.input(2, 3, 37, 19, symbolic=(2, 3)), n.input(3, 19, 70, symbolic=(1, 2))
    nothing = n.input(2, 0, symbolic=(1,)), n.input(0, 5, symbolic=(0, 1))
    return [n.apply("MatMul", q, k, scale=1), n.apply("MatMul", *nothing)], {"byte-product"}


def dynamic_quantization(n: Net):
    hidden = n.op("Relu", n.dynamic_linear(n.given(n.floats(2, 41, 70), (0, 1)), (70, 200)))
    return [n.dynamic_linear(hidden, (200, 64), dtype=U8, zeros=True)], ["byte-map", "byte-product", "byte-product"]


def pools(n: Net):
    x = n.conv(n.input(2, 8, 9, 11), (32, 8, 1, 1))
    return [
        n.apply("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
        n.apply("MaxPool", n.input(1, 2, 5, 20), kernel_shape=[2, 2], scale=1 / 8),
        n.apply("AveragePool", x, kernel_shape=[2, 2], pads=[1, 0, 0, 1], scale=1 / 32),
        n.apply("GlobalAveragePool", n.input(2, 3, 8, 8)),
    ], {"byte-product", "byte-pool"}


def detector_neck(n: Net):
    coarse, fine = n.conv(n.input(2, 8, 5, 6), (32, 8, 1, 1)), n.conv(n.input(2, 8, 10, 12), (32, 8, 1, 1))
    enlarged = n.apply("Resize", coarse, "", np.float32([1, 1, 2, 2]))
    halves = [n.quantized(half) for half in n.op("Split", n.real(fine), outputs=2, axis=1, num_outputs=2)]
    return [
        n.apply("Concat", enlarged, *halves, scale=1 / 8, axis=1),
        n.apply("Concat", n.input(3, 7000), n.input(2, 7000), axis=0),
    ], {"byte-product", "resize", "copy", "byte-concat"}


def attention_scores(n: Net):
    x = n.input(2, 9, 24, symbolic=(0, 1))

    def heads(order):
        linear = n.op("Add", n.real(n.matmul(x, (24, 64))), n.floats(64))
        split = n.op("Transpose", n.op("Reshape", linear, np.int64([0, 0, 4, 16])), perm=order)
        return n.quantized(n.op("Mul", split, np.float32(0.25)), scale=1 / 32)

    scores = n.apply("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]), scale=1 / 4)
    return [scores], {"byte-product", "transpose"}


CASES: list[tuple[Callable, type]] = [
    (dense_convolutions, U8),
    (convolutions_three_wide, I8),
    (grouped_convolutions, I8),
    (depthwise_convolutions, I8),
    (residual_block_with_silu, I8),
    (hard_swish_and_gate, U8),
    (quantized_operators, U8),
    (products, I8),
    (products_with_outliers, U8),
    (products_of_activations, U8),
    (dynamic_quantization, U8),
    (pools, U8),
    (detector_neck, U8),
    (attention_scores, I8),
]


def families_of(session: upflow.InferenceSession) -> list[str]:
    """Conversions between layouts have no recipe."""
    return re.findall(r'"recipe": "([\w-]+)', json.dumps(session.describe()))


@pytest.mark.parametrize(("write", "dtype"), CASES, ids=[write.__name__ for write, _ in CASES])
def test_every_target_gives_the_references_bytes(write, dtype):
    """A case gives its results, and its kernels' families: a list of all, or a set."""
    net = Net(dtype)
    results, families = write(net)
    model = net.model(results)
    expected = upflow.InferenceSession(model, device="reference", optimize=False).run(None, net.feed)
    best = next(iter(devices(3)))
    for target, device in [*devices(3).items(), (best, devices(1)[best])]:
        session = upflow.InferenceSession(model, device=device, fallback=False)
        assert type(families)(families_of(session)) == families
        for index, (found, wanted) in enumerate(zip(session.run(None, net.feed), expected, strict=True)):
            np.testing.assert_array_equal(found, wanted, f"output {index} on {target}", strict=True)


def test_softmax_between_quantisations_is_one_kernel():
    """Its exponentials are not the reference's, so a byte may round the other way."""
    n = Net(I8)

    def probabilities(shape, mask=None, clears_nans=False):
        real = n.real(n.input(*shape, symbolic=(0,)))
        softmax = n.op("Softmax", real if mask is None else n.op("Add", n.given(mask), real))
        if clears_nans:
            softmax = n.op("Where", n.op("IsNaN", softmax), np.float32(0), softmax)
        return n.quantized(softmax, scale=1 / 1000, zero=7)

    hiding = n.floats(3, 1, 23, 83)
    hiding[0, 0, :, 40:], hiding[1, 0, 2], hiding[2, 0, 5, 82] = -np.inf, -np.inf, np.nan
    model = n.model(
        [
            probabilities((9, 5)),
            probabilities((2, 3, 4, 64), n.floats(3, 1, 64)),
            probabilities((2, 3, 2, 23, 83), hiding, clears_nans=True),
        ]
    )
    expected = upflow.InferenceSession(model, device="reference", optimize=False).run(None, n.feed)
    for target, device in devices(3).items():
        session = upflow.InferenceSession(model, device=device, fallback=False)
        assert families_of(session) == ["byte-softmax"] * 3
        for found, wanted in zip(session.run(None, n.feed), expected, strict=True):
            assert np.abs(found.astype(int) - wanted).sum() <= 2, target


@pytest.mark.parametrize("symbolic", [(), (0, 1)], ids=["at load", "at run"])
def test_a_real_sum_beyond_int32_is_computed_in_floats(symbolic):
    net = Net()
    a, b = ((net.given(np.full(shape, 255, U8), symbolic), *net.grid(1, 0)) for shape in ((2, 40_000), (40_000, 3)))
    model = net.model([net.op("MatMul", net.real(a), net.real(b))])
    [sums] = upflow.InferenceSession(model, device="cpu").run(None, net.feed)
    np.testing.assert_allclose(sums, 40_000 * 255**2, rtol=1e-4)


def test_dynamic_quantization_of_nothing_and_of_special_numbers():
    net = Net()
    model = net.model(net.op("DynamicQuantizeLinear", net.given(net.floats(1), (0,)), outputs=3))
    ours, reference = (upflow.InferenceSession(model, device=device) for device in ("cpu", "reference"))
    for numbers in ([], [np.nan, -1, 3] * 30, [1e-42, 0], [np.inf, 1], [-np.inf, 1], [-3e38, 3e38]):
        feed = {"x0": np.float32(numbers)}
        np.testing.assert_equal(ours.run(None, feed), reference.run(None, feed))


def test_the_mean_of_a_large_flat_image_is_its_value():
    n = Net()
    grid = n.grid(1, zero=0)
    image = n.given(np.full((1, 1, 2048, 2048), 101, U8)), *grid
    copies = n.apply("Conv", image, n.real((np.ones((2, 1, 1, 1), I8), np.float32(1), I8(0))), scale=1, zero=0)
    model = n.model([n.apply("GlobalAveragePool", copies, scale=1, zero=0)])
    [mean] = upflow.InferenceSession(model, device="cpu", fallback=False).run(None, n.feed)
    assert mean.ravel().tolist() == [101, 101]
