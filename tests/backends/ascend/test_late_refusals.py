"""What CANN refuses only at the shapes of a run, or lacks in one release, falls back and is never answered wrongly."""

import logging

import numpy as np
import onnx
import pytest
from command_line import BUILD, Upflow
from onnx import numpy_helper

import upflow

random = np.random.default_rng(2)
EXPAND = "(float[2, 1, 2, 1, 2, 1, 2, 1, 2] x, int64[9] shape) => (y) { r = Relu(x) e = Expand(r, shape) y = Neg(e) }"
NINE_AXES = {"x": random.standard_normal((2, 1) * 4 + (2,)).astype(np.float32), "shape": np.full(9, 2)}


def model(graph, **weights):
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
    parsed.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return parsed


def test_a_node_that_is_refused_at_its_real_shape_falls_back_with_a_warning(caplog):
    session = upflow.InferenceSession(model(EXPAND), device="ascend-emu")
    caplog.clear()
    with caplog.at_level(logging.WARNING, "upflow"):
        for _ in range(3):
            [y] = session.run(None, NINE_AXES)
            np.testing.assert_array_equal(y, -np.maximum(NINE_AXES["x"], 0) * np.ones([2] * 9))
    assert caplog.text.count("Expand falls back to cpu") == 1


def test_a_forbidden_fallback_fails_the_run_and_names_the_node():
    graph = "(float[2, 1, 2, 1, 2, 1, 2, 1, 2] x, int64[9] shape) => (y) { y = Expand(x, shape) }"
    session = upflow.InferenceSession(model(graph), device="ascend-emu", fallback=False)
    with pytest.raises(upflow.UnsupportedError, match=r"(?s)fallback is forbidden.*\(Expand\)"):
        session.run(None, NINE_AXES)


def test_a_lone_operator_falls_back_too():
    y = upflow.Op("Expand", device="ascend-emu")(*NINE_AXES.values())
    np.testing.assert_array_equal(y.numpy(), NINE_AXES["x"] * np.ones([2] * 9))


def test_a_substitute_between_kernels_is_replayed_with_fresh_inputs():
    # No guess at the length gives a result, so the pool is claimed untried. CANN's give no indices.
    graph = """(float[1, 2, L] x) => (y, where) {
        r = Relu(x)
        peaks, where = MaxPool<kernel_shape = [300]>(r)
        y = Neg(peaks)
    }"""
    session, oracle = (upflow.InferenceSession(model(graph), device=name) for name in ("ascend-emu", "reference"))
    assert not session.describe()["fallbacks"]
    for length in (302, 302, 302, 305, 302):
        feed = {"x": random.standard_normal((1, 2, length)).astype(np.float32)}
        np.testing.assert_equal(session.run(None, feed), oracle.run(None, feed))


@pytest.mark.parametrize("root", ["910B4", "910B4-cann8.1", "310P3", "310P3-cann8.1", "310B4"])
def test_constant_weights_are_blocked_only_for_a_release_that_reads_them(root):
    x, w = (random.standard_normal(shape).astype(np.float16) for shape in (256, (64, 64)))
    graph = "(float16[256] x, int64[2] shape) => (y) { rows = Reshape(x, shape) y = MatMul(rows, w) }"
    session = upflow.InferenceSession(model(graph, w=w), device=f"ascend-emu:{root}", fallback=False)
    [y] = session.run(None, {"x": x, "shape": np.array([4, 64])})
    np.testing.assert_allclose(y, x.reshape(4, 64).astype(np.float64) @ w, rtol=1e-3, atol=1e-3)


def test_what_must_be_compiled_falls_back_where_cann_has_no_compiler(tmp_path, monkeypatch):
    (tmp_path / "Ascend/nnrt").mkdir(parents=True)
    (tmp_path / "Ascend/nnrt/latest").symlink_to(BUILD / "lib/upflow/ascend-emu/910B4-no-compiler")
    monkeypatch.setenv("HOME", str(tmp_path))
    onnx.save(model("(float[2, 2] x) => (y) { y = Det(x) }"), tmp_path / "det.onnx")
    [fallback] = Upflow().json("inspect", tmp_path / "det.onnx", "--device", "ascend")["fallbacks"]
    assert "nnrt/latest/lib64 has no libacl_op_compiler.so" in fallback["reason"]


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
def test_the_axis_of_old_broadcasting_declines_nothing(op):
    graph = f"g (float[2, 3, 4] x, float[3] b) => (y) {{ y = {op}<broadcast = 1, axis = 1>(x, b) }}"
    old = onnx.parser.parse_model(f'<ir_version: 3, opset_import: ["": 6]> {graph}')
    feed = {"x": random.standard_normal((2, 3, 4)).astype(np.float32), "b": np.float32([1, 2, 4])}
    card, oracle = (upflow.InferenceSession(old, device=name, fallback=False) for name in ("ascend-emu", "reference"))
    np.testing.assert_equal(card.run(None, feed), oracle.run(None, feed))


@pytest.mark.parametrize(("last", "fallbacks"), [("Transpose", ["Add"]), ("Softmax", [])])
def test_a_saturating_chip_leaves_only_the_infinities_that_reach_an_output(last, fallbacks):
    graph = model(
        f"(float[2, 2] x) => (y, y1) {{ s = Add(x, mask) y = {last}(s) y1 = Log(x) }}", mask=np.float32([0, -np.inf])
    )
    card, oracle = (upflow.InferenceSession(graph, device=name) for name in ("ascend-emu:310B4", "reference"))
    assert [each["op"] for each in card.describe()["fallbacks"]] == fallbacks
    feed = {"x": np.float32([[0, 1], [1, 0]])}
    np.testing.assert_equal(card.run(None, feed), oracle.run(None, feed))
