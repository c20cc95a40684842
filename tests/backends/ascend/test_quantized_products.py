"""Quantised weights go to the card once, in the form that its calls read."""

import numpy as np
import pytest
from check_cases import relative_error
from emulated import Card, model

import upflow

random = np.random.default_rng(0)


def steady_run(card, proto, feed):
    """Gives a second run's result, and the reference's. The card has counted only that run."""
    session = card.load(proto)
    session.run(None, feed)
    card.reset()
    return session.run(None, feed)[0], upflow.InferenceSession(proto, device="reference").run(None, feed)[0]


def block_product(dtype, bits=4, depth=80, columns=20, block=32, has_zero_points=True):
    blocks = -(-depth // block)
    weights = {"w": random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)}
    weights["scales"] = random.uniform(0.01, 0.02, (columns, blocks)).astype(dtype)
    if has_zero_points:
        weights["zeros"] = random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    graph = f"""({dtype.removesuffix("32")}[2, 3, {depth}] x) => (y) {{ y = com.microsoft.MatMulNBits
        <K = {depth}, N = {columns}, bits = {bits}, block_size = {block}>(x, {", ".join(weights)}) }}"""
    return model(graph, **weights), {"x": random.standard_normal((2, 3, depth)).astype(dtype)}


@pytest.mark.parametrize("root", ["910B4", "910B4-cann8.1", "950", "310P3"])
@pytest.mark.parametrize("form", [{}, {"bits": 2}, {"bits": 8}, {"block": 128}, {"has_zero_points": False}], ids=str)
def test_a_product_with_blocks_of_weights_is_one_call(root, form):
    card = Card(root, capture="off")
    assert relative_error(*steady_run(card, *block_product("float16", columns=32, **form))) < 2e-3
    assert card.counts()["launches"] == card.calls_of("aclnnWeightQuantBatchMatmulV2") == 1


@pytest.mark.parametrize(("root", "columns", "calls"), [("910B4", 21, 1), ("310P3", 21, 1), ("910B4", 65540, 2)])
def test_columns_are_padded_and_divided_to_suit_the_call(root, columns, calls):
    card = Card(root)
    assert relative_error(*steady_run(card, *block_product("float16", depth=4, columns=columns, block=16))) < 2e-3
    assert card.calls_of("aclnnWeightQuantBatchMatmulV2") == calls


@pytest.mark.parametrize(
    ("root", "dtype", "block"), [("910B4", "float32", 32), ("910B4", "float16", 16), ("310B4", "float16", 32)]
)
def test_weights_that_the_call_cannot_take_become_floats_at_load(root, dtype, block):
    card = Card(root, capture="off")
    error = relative_error(*steady_run(card, *block_product(dtype, block=block)))
    assert error < (1e-6 if dtype == "float32" else 2e-3)
    assert card.counts()["launches"] == 1


def convolution(group=1, weights=np.int8, weight_zero=0):
    limits = np.iinfo(weights)
    constants = {
        "xs": np.float32(0.02),
        "xz": np.uint8(7),
        "w": random.integers(limits.min, limits.max, (6, 4 // group, 3, 2), weights),
        "ws": random.uniform(0.001, 0.002, 6).astype(np.float32),
        "wz": np.full(6, weight_zero, weights),
        "ys": np.float32(0.03),
        "yz": np.uint8(101),
        "b": random.integers(-9000, 9000, 6, np.int32),
    }
    graph = f"""(uint8[2, 4, 7, 6] x) => (y) {{ y = QLinearConv
        <group = {group}, pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]>(x, {", ".join(constants)}) }}"""
    return model(graph, **constants), {"x": random.integers(0, 256, (2, 4, 7, 6), np.uint8)}


def dynamic_product():
    graph = """(float[2, 5, 1100] x) => (y) { q, xs, xz = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, xz, wz)
        reals = Cast<to = 1>(sums)  scales = Mul(xs, ws)  y = Mul(reals, scales) }"""
    weights = random.integers(-127, 128, (1100, 9), np.int8)
    proto = model(graph, w=weights, wz=np.zeros(9, np.int8), ws=random.uniform(0.01, 0.02, 9).astype(np.float32))
    return proto, {"x": random.standard_normal((2, 5, 1100), np.float32)}


CASES = {
    "convolution": convolution(),
    "groups": convolution(group=2),
    "unsigned weights": convolution(weights=np.uint8, weight_zero=120),
    "dynamic": dynamic_product(),
}


@pytest.mark.parametrize("root", ["910B4", "910B4-cann8.1", "950"])
@pytest.mark.parametrize("case", CASES)
def test_sums_of_bytes_are_exact_on_the_matrix_unit(root, case):
    card = Card(root, capture="off")
    np.testing.assert_allclose(*steady_run(card, *CASES[case]), rtol=1e-6)
    assert card.calls_of("aclnnQuantMatmulV3") == 1
    assert case != "convolution" or card.counts()["launches"] <= 9


@pytest.mark.parametrize("case", CASES)
def test_the_310p_rounds_its_sums_only_if_float16_is_allowed(case):
    with pytest.raises(upflow.UnsupportedError):
        Card("310P3").load(CASES[case][0])
    card = Card("310P3", precision="fp16", capture="off")
    assert relative_error(*steady_run(card, *CASES[case])) < 2e-3
    assert card.calls_of("aclnnQuantMatmulV3") == 1


@pytest.mark.parametrize(("root", "precision", "tolerance"), [("910B4", "exact", 1e-6), ("310P3", "fp16", 3e-3)])
@pytest.mark.parametrize("case", CASES)
def test_floats_stand_in_for_a_refused_integer_product(root, precision, tolerance, case):
    card = Card(root, precision=precision)
    card.refuse("aclnnQuantMatmulV3GetWorkspaceSize")
    proto, feed = CASES[case]
    [y] = card.load(proto).run(None, feed)
    card.reset()
    assert relative_error(y, upflow.InferenceSession(proto, device="reference").run(None, feed)[0]) < tolerance


@pytest.mark.parametrize("case", [block_product("float16"), *CASES.values()], ids=["blocks", *CASES])
def test_packed_weights_have_another_route_if_every_product_is_refused_after_the_load(case):
    (proto, feed), card = case, Card("910B4-no-compiler")
    session = upflow.InferenceSession(proto, device=card.device)
    for function in ("WeightQuantBatchMatmulV2", "QuantMatmulV3", "Matmul", "MatmulWeightNz"):
        card.refuse(f"aclnn{function}GetWorkspaceSize")
    [y] = session.run(None, feed)
    card.reset()
    assert relative_error(y, upflow.InferenceSession(proto, device="reference").run(None, feed)[0]) < 2e-3
