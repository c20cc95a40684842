"""Recurrent layers, spectra, random numbers and suppression: which calls a run takes on each chip, and its answers."""

import ctypes
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from command_line import BUILD
from onnx import numpy_helper

import upflow

random = np.random.default_rng(3)


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32) / 2


def sessions(graph, root, options=None, **weights):
    """On the emulator with no fallback, and on the reference."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    card = upflow.InferenceSession(model, device=upflow.Device(f"ascend-emu:{root}", options or {}), fallback=False)
    return card, upflow.InferenceSession(model, device="reference")


@contextmanager
def counting(root):
    control = ctypes.CDLL(str(BUILD / "lib/upflow/ascend-emu" / root / "lib64/libupflow_emulator_control.so"))
    control.upflow_emu_violations.restype = ctypes.c_char_p
    control.upflow_emu_reset()
    yield lambda function: control.upflow_emu_calls_of(function.encode())
    assert control.upflow_emu_violations() == b""


@pytest.mark.parametrize(
    ("root", "op", "call", "count"),
    [
        ("910B4", "LSTM", "aclnnLSTM", 1),
        ("910B4", "GRU", "aclnnGRU", 1),
        ("950", "GRU", "aclnnTanh", 14),
        ("910B4-cann8.1", "LSTM", "aclnnTanh", 28),
        ("310P3", "LSTM", "aclnnLSTM", 1),
        ("310P3-cann8.1", "LSTM", "aclnnBidirectionLSTM", 1),
        ("310B4", "GRU", "aclnnTanh", 14),
    ],
)
def test_a_recurrent_layer_waits_once(root, op, call, count):
    rows, reset = (16, "") if op == "LSTM" else (12, ", linear_before_reset = 1")
    graph = f"""(float[T, 2, 3] x, float[2, 2, 4] first) => (y, last) {{
        y, last = {op}<direction = "bidirectional"{reset}>(x, w, r, b, , first) }}"""
    is_small = root.startswith("310")
    weights = {"w": normal(2, rows, 3), "r": normal(2, rows, 4), "b": normal(2, 2 * rows)}
    card, oracle = sessions(graph, root, {"precision": "fp16" if is_small else "exact"}, **weights)
    feed = {"x": normal(7, 2, 3), "first": normal(2, 2, 4)}
    with counting(root) as calls:
        results = card.run(None, feed)
        assert (calls(call), calls("aclrtSynchronizeStream")) == (count, 1)
    for got, expected in zip(results, oracle.run(None, feed), strict=True):
        np.testing.assert_allclose(got, expected, atol=4e-3 if is_small else 1e-6)


@pytest.mark.parametrize(("parts", "call"), [(1, "aclStft"), (2, "aclnnMatmul")])
def test_a_spectrogram_stays_on_the_card(parts, call):
    graph = f"(float[2, L, {parts}] x) => (y) <int64 hop = {{160}}> {{ y = STFT<onesided = {2 - parts}>(x, hop, w) }}"
    card, oracle = sessions(graph, "910B4", w=np.hanning(400).astype(np.float32))
    feed = {"x": normal(2, 900, parts)}
    with counting("910B4") as calls:
        np.testing.assert_allclose(card.run(None, feed)[0], oracle.run(None, feed)[0], atol=3e-5)
        assert calls(call) == 1


@pytest.mark.parametrize("root", ["910B4", "310P3"])
def test_noise_is_new_in_each_replay_and_normal(root):
    graph = """(float[20000] x) => (y) { a = Neg(x) n = RandomNormalLike<mean = 3.0, scale = 2.0, seed = 1.0>(a)
        y = Add(a, n) }"""
    card, _ = sessions(graph, root)
    with counting(root) as calls:
        draws = [card.run(None, {"x": np.zeros(20000, np.float32)})[0] for _ in range(6)]
        assert calls("aclmdlRIExecuteAsync") > 0
    assert np.abs(np.corrcoef(draws) - np.eye(6)).max() < 0.035
    np.testing.assert_allclose(np.quantile(draws, [0.02275, 0.5, 0.84134]), [-1, 3, 5], atol=0.08)


def test_uniform_numbers_and_what_is_drawn_from_them_have_their_frequencies():
    graph = """(float[20000] p, float[1, 2] logits) => (u, b, m) {
        u = RandomUniform<shape = [20000], low = -1.0, high = 3.0, dtype = 10, seed = 1.0>()
        b = Bernoulli<seed = 2.0>(p)
        m = Multinomial<sample_size = 20000, seed = 3.0>(logits) }"""
    card, _ = sessions(graph, "910B4")
    u, b, m = card.run(None, {"p": np.full(20000, 0.1, np.float32), "logits": np.log(np.float32([[1, 3]]))})
    assert u.min() >= -1 and u.max() < 3
    np.testing.assert_allclose([(u < 0).mean(), b.mean(), m.mean()], [0.25, 0.1, 0.75], atol=0.016)


@pytest.mark.parametrize("centred", [0, 1])
def test_the_310p_suppresses_boxes_itself(centred):
    graph = f"""(float[2, N, 4] boxes, float[2, 3, N] scores) => (y)
        <int64[1] most = {{9}}, float[1] overlap = {{0.2}}, float[1] least = {{0.5}}> {{
        y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, overlap, least) }}"""
    card, oracle = sessions(graph, "310P3")
    for count, shift in ((40, 0), (5, 0), (40, -9)):
        feed = {"boxes": abs(normal(2, count, 4)), "scores": normal(2, 3, count) + shift}
        np.testing.assert_array_equal(card.run(None, feed)[0], oracle.run(None, feed)[0], strict=True)
