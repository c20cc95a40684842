"""With precision=fp16, float16 is used between products, but not where the range needs more."""

import numpy as np
import onnx
import pytest
from command_line import Upflow
from narrow_networks import Network, attend, heads

import upflow

FLAGS = ("--device", "ascend-emu:310P3", "--option", "precision=fp16")


def run(model, feeds, root="910B4"):
    device = upflow.Device(f"ascend-emu:{root}", {"precision": "fp16"})
    return upflow.InferenceSession(model, device=device, fallback=False).run(None, feeds)[0]


def square(net, x):
    return net.op("Div", x, net.op("Sqrt", net.op("ReduceMean", net.op("Mul", x, x))))


def exponential(net, x):
    grown = net.op("Exp", net.op("Mul", x, net.constant(1 / 32)))
    return net.op("Div", grown, net.op("ReduceSum", grown))


def epsilon(net, x):
    zero = net.op("Relu", net.op("Neg", x))
    return net.op("Log", net.op("Add", zero, net.constant(1e-12)))


def factor(net, x):
    return net.op("Div", net.op("Add", net.op("Mul", x, net.constant(1000)), x), net.constant(1e6))


def positions(net, x):
    far = net.op("Cast<to = 1>", net.op("Add", net.op("ArgMax<axis = 1>", x), net.constant(100_000, np.int64)))
    return net.op("Sin", net.op("Add", x, far))


@pytest.mark.parametrize("root", ["910B4", "310P3"])
@pytest.mark.parametrize("between", [square, exponential, epsilon, factor, positions])
def test_what_needs_the_range_stays_in_float32(between, root):
    net = Network()
    x = net.op("MatMul", "x", net.constant(2 * np.eye(4)))
    model = net.model("float[1, 4] x", net.op("MatMul", between(net, x), net.constant(np.eye(4)[::-1])))
    feeds = {"x": np.array([[200, 208, 216, 224]], np.float32)}
    [expected] = upflow.InferenceSession(model, device="reference").run(None, feeds)
    np.testing.assert_allclose(run(model, feeds, root), expected, rtol=0, atol=4e-3 * np.abs(expected).max())


def test_what_follows_the_last_product_keeps_its_range():
    net = Network()
    sides = net.op("Split<axis = 1, num_outputs = 2>", net.op("MatMul", "x", net.constant(2 * np.eye(2))), outputs=2)
    assert run(net.model("float[1, 2] x", net.op("Mul", sides)), {"x": np.float32([[320, 240]])}) == 640 * 480


def test_weights_are_rounded_as_numpy_rounds_them():
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    weights = np.stack([halves[1:], -ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(np.inf))])
    net = Network()
    model = net.model("float[4, 4] x", net.op("MatMul", "x", net.constant(weights)))
    np.testing.assert_array_equal(run(model, {"x": np.eye(4, dtype=np.float32)}), weights.astype(np.float16))


@pytest.mark.parametrize("root", ["910B4", "310P3"])
def test_a_row_that_is_all_padding_stays_finite(root):
    net = Network()
    y = attend(net, heads(net, "x"), heads(net, "x"), heads(net, "x"), "bias")
    feeds = {"x": net.normal(1, 3, 32), "bias": np.full((1, 1, 1, 3), np.finfo(np.float32).min)}
    assert np.isfinite(run(net.model("float[1, 3, 32] x, float[1, 1, 1, 3] bias", y), feeds, root)).all()


@pytest.fixture
def verify(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 21]> g (float[1, 2] x) => (y)
        <float[2, 2] up = {100, 1, 1, 100}, float[2] one = {1, 2}, float[2, 2] mix = {1, 2, 3, 4}> {
        [grow] grown = MatMul(x, up)  [settle] settled = LayerNormalization(grown, one)
        [mix] y = MatMul(settled, mix) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")

    def with_largest(largest, *flags, status):
        np.save(tmp_path / "x.npy", np.float32([[largest, 0.3]]))
        arguments = ("verify", tmp_path / "model.onnx", "--input", f"x={tmp_path / 'x.npy'}", *FLAGS, *flags)
        return Upflow()(*arguments, status=status).stdout

    return with_largest


def test_verify_names_the_node_that_overflows_and_a_way_out(verify):
    assert "agree" in verify(100.1, status=0)
    report = verify(1000, status=1)
    assert 'The first overflow is at node "grow" (MatMul on ascend-emu:310P3), in "grown"' in report
    assert '--place "grow=cpu"' in report
    assert "agree" in verify(1000, "--place", "grow=cpu", status=0)


def test_verify_names_an_input_that_overflows(verify):
    assert 'overflow is at node "grow" (Cast on ascend-emu:310P3), in "x"' in verify(1e5, status=1)
