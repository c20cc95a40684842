"""The rarer native kernels, and DeformConv, on cpu without a fallback, against the reference."""

import numpy as np
import onnx
import pytest
from onnx import helper

import upflow

random = np.random.default_rng(5)


def normal(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def few(*shape, dtype=np.float32):
    return random.integers(-2, 2, shape).astype(dtype)


def session(node, feed, device):
    parsed = onnx.parser.parse_node(node)
    graph = helper.make_graph(
        [parsed],
        "case",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in parsed.output if name],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    return upflow.InferenceSession(model, device=device, fallback=False)


ODD = np.float32([np.nan, 0, -0.0, np.inf, -np.inf, -np.nan, 1, 0, 1])
TIES = np.where(random.random((2, 3, 9, 8)) < 0.1, random.choice(ODD, (2, 3, 9, 8)), few(2, 3, 9, 8))
ALL = "y, first, inverse, counts"
CASES = [
    (f"{ALL} = Unique(x)", {"x": ODD}),
    (f"{ALL} = Unique<sorted = 0>(x)", {"x": few(40, 9, dtype=np.float16)}),
    (f"{ALL} = Unique(x)", {"x": few(50, dtype=np.int64).astype(np.uint64)}),
    (f"{ALL} = Unique<axis = 1>(x)", {"x": few(2, 300, 2, dtype=np.int8)}),
    (f"{ALL} = Unique<axis = 0>(x)", {"x": few(3, 0)}),
    (f"{ALL} = Unique(x)", {"x": few(0)}),
    ('y, "", inverse = Unique<axis = 0, sorted = 0>(x)', {"x": few(30, 2).astype(str).astype(object)}),
    ("y, at = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)", {"x": TIES}),
    (
        "y, at = MaxPool<kernel_shape = [3, 2], pads = [2, 2, 0, 1], dilations = [2, 1], storage_order = 1>(x)",
        {"x": TIES},
    ),
    ("y, at = MaxPool<kernel_shape = [2, 3, 2], strides = [2, 2, 3], ceil_mode = 1>(x)", {"x": few(1, 2, 5, 6, 7)}),
    ('y, at = MaxPool<kernel_shape = [4], strides = [3], auto_pad = "SAME_LOWER">(x)', {"x": few(9, 70, 200)}),
    ("y, at = MaxPool<kernel_shape = [40, 3], strides = [7, 1], pads = [39, 0, 20, 0]>(x)", {"x": TIES}),
    (
        "y = MaxRoiPool<pooled_shape = [3, 2], spatial_scale = 0.7>(x, regions)",
        {"x": TIES, "regions": np.hstack([random.integers(0, 2, (30, 1)), 9 * normal(30, 4)]).astype(np.float32)},
    ),
    ("y = Det(x)", {"x": few(300, 3, 3, dtype=np.float16) * np.float16([1, 0, 1])}),
    ("y = Det(x)", {"x": few(2, 0, 0)}),
    ("y = ReverseSequence(x, n)", {"x": few(4, 3, 5, dtype=np.int8), "n": np.int64([4, 0, 3])}),
    (
        "y = ReverseSequence<time_axis = 1, batch_axis = 0>(x, n)",
        {"x": few(2, 5).astype(str).astype(object), "n": np.int64([2, 5])},
    ),
    ('y = RegexFullMatch<pattern = "-?1|-">(x)', {"x": few(300).astype(str).astype(object)}),
    ("y = Det(x)", {"x": normal(40, 9, 9)}),
    (
        "y, mask = Dropout<seed = 3>(x, ratio, on)",
        {"x": TIES, "ratio": np.array(0.3, np.float32), "on": np.array(True)},
    ),
    (
        "y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(x, at)",
        {"x": normal(2, 3, 4, 5), "at": random.integers(0, 480, (2, 3, 4, 5))},
    ),
    (
        "y = Col2Im<pads = [1, 0, 1, 0], strides = [2, 1]>(x, size, block)",
        {"x": normal(2, 12, 12), "size": np.int64([5, 6]), "block": np.int64([2, 3])},
    ),
    (
        "y = Col2Im<dilations = [1, 2, 1]>(x, size, block)",
        {"x": normal(1, 8, 12), "size": np.int64([3, 4, 3]), "block": np.int64([2, 2, 1])},
    ),
    (
        "y = DeformConv<group = 2, offset_group = 3, strides = [2, 1], pads = [1, 0, 1, 0], dilations = [1, 2]>"
        "(x, w, o, b, m)",
        {
            "x": normal(2, 6, 5, 8),
            "w": normal(4, 3, 2, 3),
            "o": 2 * normal(2, 36, 3, 4),
            "b": normal(4),
            "m": normal(2, 18, 3, 4),
        },
    ),
    ("y = DeformConv(x, w, o)", {"x": normal(1, 2, 1, 300), "w": normal(3, 2, 1, 3), "o": normal(1, 6, 1, 298)}),
    ("y = DeformConv(x, w, o)", {"x": normal(1, 2, 3, 4, 5), "w": normal(3, 2, 2, 1, 3), "o": normal(1, 18, 2, 4, 3)}),
]


@pytest.mark.parametrize(("node", "feed"), CASES, ids=range(len(CASES)))
def test_gives_what_the_reference_does(node, feed):
    for found, expected in zip(
        *(session(node, feed, device).run(None, feed) for device in ("cpu", "reference")), strict=True
    ):
        if "Conv" in node or "Col2Im" in node:
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4, strict=True)
        else:
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_outside_the_result_is_refused(index):
    feed = {"x": normal(1, 1, 1), "at": np.int64([[[index]]])}
    with pytest.raises(upflow.OutOfRangeError, match="accepts 0 to 1"):
        session("y = MaxUnpool<kernel_shape = [2]>(x, at)", feed, "cpu").run(None, feed)


def test_a_vast_window_costs_only_what_it_covers():
    feed = {"x": few(9, 70, 4)}
    pool = session('y, at = MaxPool<kernel_shape = [1000000000], auto_pad = "SAME_LOWER">(x)', feed, "cpu")
    maxima, _ = pool.run(None, feed, upflow.RunOptions(timeout=60))
    np.testing.assert_array_equal(maxima, feed["x"].max(axis=2, keepdims=True).repeat(4, axis=2))


@pytest.mark.parametrize("region", [[2, 0, 0, 1, 1], [np.nan, 0, 0, 1, 1], [0, 0, 0, np.inf, 1]])
def test_a_region_outside_the_batch_or_without_bounds_is_refused(region):
    feed = {"x": TIES, "regions": np.float32([region])}
    with pytest.raises(upflow.OutOfRangeError, match="region 0"):
        session("y = MaxRoiPool<pooled_shape = [1, 1]>(x, regions)", feed, "cpu").run(None, feed)


@pytest.mark.parametrize("length", [-1, 3])
def test_a_bad_sequence_length_is_named(length):
    feed = {"x": few(2, 1), "n": np.int64([length])}
    with pytest.raises(upflow.OutOfRangeError, match=rf"sequence_lens\[0\] is {length}, but must be 0 to 2"):
        session("y = ReverseSequence(x, n)", feed, "cpu").run(None, feed)
