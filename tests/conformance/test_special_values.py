"""A fusion or a fast algorithm keeps what the plain graph keeps: a NaN, an infinity or an outlier stays where the
reference has it, and 16 bits overflow only where the result does."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import upflow

DEVICES = ["cpu", "ascend-emu"]
random = np.random.default_rng(11)


def normal(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def model(body, x, **weights):
    kind = {"float32": "float", "float16": "float16"}[x.dtype.name]
    text = f'<ir_version: 10, opset_import: ["": 21]> g ({kind}{list(x.shape)} x) => (y) {{ {body} }}'
    parsed = onnx.parser.parse_model(text)
    parsed.graph.initializer.extend(numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return parsed


def sessions(proto, device):
    ours = upflow.InferenceSession(proto, device=device)
    return ours, upflow.InferenceSession(proto, device="reference", optimize=False)


def assert_alike(pair, x, rtol=1e-3, atol=1e-3):
    found, expected = (session.run(None, {"x": x})[0] for session in pair)
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol)
    return expected


def conv(channels, filters, size, pads, then="y = Identity(c)"):
    weights = normal(filters, channels, 3, 3) / 8
    weights[random.random(weights.shape) < 0.3] = 0  # As in a pruned network.
    return f"c = Conv<pads = {pads}>(x, w, b) {then}", normal(*size), {"w": weights, "b": normal(filters)}


IMAGE = normal(1, 5, 9, 7)
GRAPHS = {
    "large_tiles": conv(19, 70, (2, 19, 13, 14), [1, 1, 1, 1]),
    "uneven_pads": conv(16, 17, (1, 16, 15, 18), [0, 2, 2, 0], "y = Relu(c)"),
    "small_tiles": conv(96, 96, (1, 96, 5, 6), [1, 1, 1, 1], "s = Add(c, x) y = LeakyRelu(s)"),
    "blocks_of_tiles": conv(16, 16, (1, 16, 58, 57), [1, 1, 1, 1]),
    "depthwise_chain": (
        "a = Conv(x, u) r = Relu(a) d = Conv<group = 6, pads = [1, 1, 1, 1]>(r, v) y = Conv(d, w)",
        normal(1, 5, 11, 11),
        {"u": normal(6, 5, 1, 1), "v": normal(6, 1, 3, 3), "w": normal(3, 6, 1, 1)},
    ),
    "transposed": ("y = ConvTranspose<strides = [2, 3]>(x, w)", IMAGE, {"w": normal(5, 3, 3, 2)}),
    "product": ("p = MatMul(x, w) y = Relu(p)", normal(9, 7), {"w": normal(7, 5)}),
    "unread_addend": ("y = Gemm<beta = 0.0>(u, w, x)", normal(9, 5), {"u": normal(9, 7), "w": normal(7, 5)}),
    "padded_steps": (
        'y = LSTM<hidden_size = 5, direction = "bidirectional">(x, w, r, , lengths)',
        normal(4, 6, 3),
        {"w": normal(2, 20, 3), "r": normal(2, 20, 5), "lengths": np.int32([4, 1, 2, 1, 3, 1])},
    ),
    "times_zero": ("y = Mul(x, zero)", IMAGE, {"zero": np.float32(0)}),
    "max_pool": ("y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)", IMAGE, {}),
    "average_pool": ("y = AveragePool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(x)", IMAGE, {}),
    "cubic": ('y = Resize<mode = "cubic">(x, , s)', IMAGE, {"s": np.float32([1, 1, 3, 1])}),
    "linear": ('y = Resize<mode = "linear">(x, , s)', IMAGE, {"s": np.float32([1, 1, 3, 1.5])}),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", GRAPHS)
def test_an_odd_element_stays_within_its_windows(name, device):
    body, x, weights = GRAPHS[name]
    if device != "cpu" and name.endswith("tiles"):
        x = x[..., :4, :4]  # These are sized for Winograd's method, which only the CPU has.
    pair = sessions(model(body, x, **weights), device)
    places = np.random.default_rng(1)
    for odd in (np.nan, np.inf, -np.inf, 1e9):
        spoilt = x.copy()
        spoilt.flat[[x.size - 1, *places.integers(x.size, size=2)]] = odd
        assert np.isfinite(assert_alike(pair, spoilt)).any()


@pytest.mark.parametrize("device", DEVICES)
def test_a_scale_is_not_folded_into_weights_that_it_would_overflow(device):
    x = IMAGE * 1e-30
    proto = model("c = Conv(x, w) y = Mul(c, s)", x, w=normal(2, 5, 1, 1) * 1e20, s=np.float32(1e20))
    assert np.isfinite(assert_alike(sessions(proto, device), x)).all()


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_an_infinite_weight_gives_infinities_and_not_nan(op):
    x, weights = np.abs(normal(1, 16, 24, 24)) + 1, normal(16, 16, 3, 3)
    weights[3, 3, 0, 0] = np.inf
    expected = assert_alike(sessions(model(f"y = {op}(x, w)", x, w=weights), "cpu"), x)
    assert np.isinf(expected).any() and not np.isnan(expected).any()


LARGE = np.float16([[6e4, 6e4, -6e4, -5e4]] * 4)
SMALL = np.full((4, 4), 1e-3, np.float16)
ONES = np.ones(4, np.float16)
HALVES = {
    "y = Gemm<alpha = 1e-6, transB = 1>(x, x)": {},
    "y = Gemm<beta = -2.0>(x, w, c)": {"w": np.float16([[1], [1], [0], [0]]), "c": np.float16([5e4])},
    'y = Einsum<equation = "ij,kj,kl,lm->im">(x, x, s, s)': {"s": SMALL / 2},
    'y = Einsum<equation = "ij,jk->k">(x, s)': {"s": SMALL},
    "y = ReduceMean(x)": {},
    "y = ReduceSum(x, last)": {"last": np.int64([1])},
    "y = ReduceLogSumExp(x)": {},
    "s = Mul(x, k) y = ReduceL2(s)": {"k": np.float16(0.125)},
    "y = Mean(x, x)": {},
    "n = Neg(x) y = Sum(x, x, n)": {},
    "y = LayerNormalization(x, g)": {"g": ONES},
    "y = LpNormalization(x)": {},
    "y = Softmax(x)": {},
    'y = Gelu<approximate = "tanh">(x)': {},
    "y = HardSwish(x)": {},
    "y = Softplus(x)": {},
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("body", HALVES)
def test_float16_overflows_only_where_the_result_does(body, device):
    pair = sessions(model(body, LARGE, **HALVES[body]), device)
    assert np.isfinite(assert_alike(pair, LARGE, rtol=2e-3)).all()


STRIPES = np.full((1, 2, 4, 4), 6e4, np.float16)
STRIPES[..., ::2, 1::2] = -3e4
IMAGE_HALVES = {
    'y = Resize<mode = "cubic">(x, , s)': {"s": np.float32([1, 1, 0.6, 3])},
    "y = ConvTranspose<output_padding = [1, 1], strides = [2, 2]>(x, w, b)": {
        "w": np.float16([1, 0.5]).reshape(2, 1, 1, 1),
        "b": np.float16([-3e4]),
    },
    "y = AveragePool<kernel_shape = [3, 3]>(x)": {},
    "y = InstanceNormalization(x, g, g)": {"g": ONES[:2]},
    "y = LRN<size = 3>(x)": {},
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("body", IMAGE_HALVES)
def test_a_float16_image_overflows_only_where_the_result_does(body, device):
    pair = sessions(model(body, STRIPES, **IMAGE_HALVES[body]), device)
    assert np.isfinite(assert_alike(pair, STRIPES, rtol=2e-3)).any()
