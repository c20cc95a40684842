"""What a session's options and a sloppy model say reaches the provider as it reaches ONNX Runtime's own kernels."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime_provider import NAME, session
from python_models import zip_map
from test_provider import TAKES_CONTROL_FLOW, check, floats, model

ONES, FIVES = np.ones((32, 32), np.float32), np.full((32, 32), 5, np.float32)
ADDED = ort.OrtValue.ortvalue_from_numpy(FIVES)


@pytest.mark.parametrize("method", ["add_initializer", "add_external_initializers"])
@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_a_replaced_weight_is_used_beside_a_stored_one(tmp_path, method, device):
    text = "g (float[1, 32] x) => (float[1, 32] y) { p = MatMul(x, w) y = MatMul(p, v) }"
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(model(text, w=ONES, v=2 * ONES)), path, save_as_external_data=True)
    settings = ort.SessionOptions()
    getattr(settings, method)(*(("w", ADDED) if method == "add_initializer" else (["w"], [ADDED])))
    [y] = session(str(path), settings, device=device).run(None, {"x": ONES[:1]})
    np.testing.assert_array_equal(y, 32 * 5 * 32 * 2)


@pytest.mark.parametrize("claim", ["fast", "all"])
@pytest.mark.parametrize("inside", [False, True], ids=["captured", "inside"])
def test_a_replaced_weight_is_used_in_a_body(claim, inside):
    parsed = onnx.load_from_string(model("""g (float[32, 32] x, bool c) => (float[32, 32] y) {
        y = If(c) <then_branch = t () => (float[32, 32] a) { a = Add(x, w) },
                   else_branch = e () => (float[32, 32] b) { b = Neg(x) }> }"""))  # fmt: skip
    owner = parsed.graph.node[0].attribute[0].g if inside else parsed.graph
    owner.initializer.append(onnx.numpy_helper.from_array(ONES, "w"))
    settings = ort.SessionOptions()
    settings.add_initializer("w", ADDED)
    ours = session(parsed.SerializeToString(), settings, alone=False, claim=claim)
    np.testing.assert_array_equal(ours.run(None, {"x": ONES, "c": np.array(True)})[0], 6)


def test_bodies_may_name_different_weights_alike():
    parsed = onnx.load_from_string(model("""g (float[32, 32] x, bool c) => (float[32, 32] y) {
        y = If(c) <then_branch = t () => (float[32, 32] a) { a = Add(x, w) },
                   else_branch = e () => (float[32, 32] b) { b = Add(x, w) }> }"""))  # fmt: skip
    for branch, weight in zip(parsed.graph.node[0].attribute, (ONES, FIVES)):
        branch.g.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    source = parsed.SerializeToString()
    check(session(source, alone=TAKES_CONTROL_FLOW), source, *({"x": ONES, "c": np.array(c)} for c in (True, False)))


def test_stale_shapes_of_values_that_pass_between_the_runtimes_are_not_believed():
    source = model("""g (float[n, 4, 4] x) => (float[n, 4, 4] y)
        <float[1, 4, 4] t, float[1, 4, 4] pooled, int32[1, 1, 4] mask = {1, 1, 1, 1}> {
        t = Tanh(x) pooled = com.microsoft.MaxpoolWithMask<kernel_shape = [1]>(t, mask) y = MatMul(pooled, x) }""")
    feeds = ({"x": np.eye(4, dtype=np.float32) + floats(n, 4, 4) / 20} for n in (1, 3))
    check(session(source, alone=False), source, *feeds)


@pytest.mark.parametrize("claim", ["fast", "all"])
def test_zipmap_gives_maps(claim):
    ours = session(zip_map([2, 0], "(float[n, 2] x)"), alone=False, claim=claim)
    assert ours.get_providers()[0] == NAME
    assert ours.run(None, {"x": np.array([[-1, 3]], np.float32)}) == [[{2: 1, 0: 3}]]


def test_settings_that_cannot_reach_upflow_are_named(capfd):
    source = model("g (float x) => (float y) { y = Neg(x) }")
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.intra_op_thread_affinities", "1")
    settings.intra_op_num_threads = 2
    session(source, settings)
    said = capfd.readouterr().err
    assert "cannot read intra_op_num_threads" in said and "intra_op_thread_affinities has no effect" in said
    session(source, threads="1")
    assert "intra_op" not in capfd.readouterr().err


@pytest.mark.parametrize("device", ["example", "cpu"])
def test_a_plugins_operator_takes_the_place_of_the_models_function(example_backend, device):
    """ONNX Runtime loads only operators that it has a definition of. This one differs, to show whose has run."""
    source = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "org.example": 1]>
        g (float[32, 32] x, float[32, 32] z) => (float[32, 32] y) { a = Relu(x)  y = org.example.Gap(a, z) }
        <domain: "org.example", opset_import: ["": 21]> Gap (a, b) => (y) { y = Sub(a, b) }""").SerializeToString()
    feed = {"x": ONES, "z": FIVES}
    np.testing.assert_array_equal(session(source, device=device, backend=str(example_backend)).run(None, feed)[0], 4)
    np.testing.assert_array_equal(session(source, device="cpu").run(None, feed)[0], -4)
