"""A run that cannot succeed gets an error that names the cause, and the same model then gives right results."""

import numpy as np
import pytest
from c_abi import CONSTANTS, Model, Refused, call, open_device
from numpy.testing import assert_array_equal

NO_FALLBACK, NO_OPTIMIZE = CONSTANTS["MODEL_NO_FALLBACK"], CONSTANTS["MODEL_NO_OPTIMIZE"]


@pytest.fixture(scope="module", params=["cpu", "ascend-emu", "reference"])
def device(request):
    handle = open_device(request.param)
    yield handle
    call("uf_device_release", handle)


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def check_refusal(model, bad_inputs, words, good_inputs, expected, **options):
    """Between a first run, one that records its shapes and one that replays them."""
    for _ in range(2):
        with pytest.raises(Refused, match=words):
            model(*bad_inputs, **options)
        for _ in range(3):
            assert_array_equal(model(*good_inputs), expected)


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (np.zeros((2, 3)), floats(2, 3), r'"a" is float64\[2, 3\], but the model takes float32\[N, 3\]'),
        (floats(6), floats(2, 3), r'"a" is float32\[6\]'),
        (floats(2, 3), floats(2, 4), r'"b" is float32\[2, 4\]'),
        (floats(2, 3), floats(4, 3), '"a" is 2 and axis 0 of input "b" is 4'),
    ],
    ids=["type", "rank", "extent", "shared dimension"],
)
def test_a_wrong_input(device, a, b, words):
    model = Model(device, "(float[N, 3] a, float[N, 3] b) => (y) { y = Add(a, b) }", NO_FALLBACK)
    check_refusal(model, [a, b], words, [floats(2, 3)] * 2, 2 * floats(2, 3))


@pytest.mark.parametrize(("node", "function"), [("Add(a, b)", np.add), ("MatMul(a, b)", np.matmul)])
def test_extents_that_only_an_operator_ties_together(device, node, function):
    model = Model(device, f"(float[A, B] a, float[C, D] b) => (y) {{ y = {node} }}", NO_FALLBACK)
    x = floats(2, 2)
    check_refusal(model, [x, floats(3, 3)], "2.*3", [x, x], function(x, x))


INDEXING = {
    "Gather": ("y = Gather(x, i)", [[[2, 3]], [[4, 5]]]),
    "GatherElements": ("y = GatherElements(x, i)", [[2], [4]]),
    "GatherND": ("y = GatherND(x, i)", [[2, 3], [4, 5]]),
    "ScatterElements": (
        "u = Constant<value = float[2, 1] {8, 9}>()  y = ScatterElements(x, i, u)",
        [[0, 1], [8, 3], [9, 5]],
    ),
    "ScatterND": ("u = Constant<value = float[2, 2] {6, 7, 8, 9}>()  y = ScatterND(x, i, u)", [[0, 1], [6, 7], [8, 9]]),
    "fused": ("n = Neg(x)  g = Gather(n, i)  y = Abs(g)", [[[2, 3]], [[4, 5]]]),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range(device, name):
    nodes, expected = INDEXING[name]
    model = Model(device, f"(float[N, 2] x, int64[2, 1] i) => (y) {{ {nodes} }}", NO_FALLBACK)
    good = [floats(3, 2), [[1], [-1]]]
    for index in (3, -4, 2**32, 2**63 - 1, -(2**63)):
        check_refusal(model, [floats(3, 2), [[0], [index]]], f"(Gather|Scatter).*{index}.*-3 to 2", good, expected)
    if not name.startswith("Scatter"):  # Its result is empty then, and no kernel runs.
        check_refusal(model, [floats(0, 2), [[0], [0]]], "Gather", good, expected)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "uint32"])
@pytest.mark.parametrize("node", ["Div", "Mod", "Mod<fmod = 1>"])
def test_integer_division_by_zero_is_an_error_and_overflow_wraps(device, node, dtype):
    model = Model(device, f"({dtype}[N] a, {dtype}[N] b) => (y) {{ q = {node}(a, b)  y = Add(q, b) }}", NO_FALLBACK)
    a, b = np.full(37, np.iinfo(dtype).min, dtype), np.full(37, -1 if dtype[0] == "i" else 1, dtype)
    for position in (0, 36):  # In a whole vector, and in the rest.
        with_zero = np.where(np.arange(37) == position, 0, b).astype(dtype)
        check_refusal(model, [a, with_zero], "by (zero|0)", [a, b], a + b if node == "Div" else b)


@pytest.mark.parametrize("flags", [0, NO_OPTIMIZE])
@pytest.mark.parametrize("divisor", ["zero = Constant<value = int64[1] {0}>()", "zero = Sub(n, n)"])
def test_a_zero_divisor_that_is_known_at_load(device, divisor, flags):
    with pytest.raises(Refused, match="Div") as refusal:
        Model(device, f"(float[N] x) => (y) {{ n = Shape(x)  {divisor}  y = Div(n, zero) }}", flags)(floats(2))
    assert refusal.value.code != CONSTANTS["INTERNAL"]


@pytest.mark.parametrize("use", ["Identity(q)", "Expand(one, q)", "Reshape(a, q)"])
def test_a_zero_divisor_in_shape_arithmetic(device, use):
    model = Model(
        device,
        f"""(int64[N] a, float[M] b) => (y) <int64[1] one = {{1}}> {{
            n = Shape(a)  m = Shape(b)  q = Div(n, m)  y = {use}
        }}""",
    )
    check_refusal(model, [[1], floats(0)], "Div", [[1], floats(1)], [1])


# Each ends only through its count of turns.
LOOPS = {
    "kernel": "y = Loop(n, on, x) <body = b (i, go, v) => (go, w) { w = Abs(v) }>",
    "no node": 'y = Loop(n, "", x) <body = b (i, go, v) => (go, v) {}>',
    "no kernel": "y = Loop(n, on, x) <body = b (i, go, v) => (again, w) { again = Identity(go)  w = Identity(v) }>",
    "nested": """y = Loop(n, on, x) <body = b (i, go, v) => (go, w) {
        w = Loop(n, on, v) <body = c (j, more, u) => (more, u) {}>
    }>""",
}


@pytest.mark.parametrize("name", LOOPS)
def test_an_endless_loop_meets_its_timeout(device, name):
    model = Model(device, f"(int64 n, float[2] x) => (y) <bool on = {{1}}> {{ {LOOPS[name]} }}")
    check_refusal(model, [2**63 - 1, floats(2)], "timeout", [3, floats(2)], floats(2), timeout_seconds=0.005)


def test_an_endless_loop_of_constants_is_not_folded(device):
    model = Model(
        device, f"() => (y) <int64 n = {{{2**62}}}, bool on = {{1}}, float x = {{1}}> {{ {LOOPS['kernel']} }}"
    )
    with pytest.raises(Refused, match="timeout"):
        model(timeout_seconds=0.005)


def test_a_scan_over_endlessly_many_empty_slices_meets_its_timeout(device):
    model = Model(device, "(float[N, M] x) => (y) { y = Scan(x) <num_scan_inputs = 1, body = b (v) => (v) {}> }")
    endless = np.zeros((2**50, 0), np.float32)
    check_refusal(model, [endless], "timeout", [floats(3, 2)], floats(3, 2), timeout_seconds=0.005)


@pytest.mark.parametrize("seconds", [-0.001, float("nan")])
def test_a_timeout_that_is_no_duration_does_not_mean_none(device, seconds):
    model = Model(device, "(float[2] x) => (y) { y = Abs(x) }")
    check_refusal(model, [floats(2)], "timeout_seconds", [floats(2)], floats(2), timeout_seconds=seconds)
