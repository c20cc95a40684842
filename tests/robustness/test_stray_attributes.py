"""An attribute that an operator lacks would change the answer if it were ignored, so it is refused wherever it is."""

import onnx
import pytest

import upflow

STRAY = "y = LeakyRelu<negative_slope = 0.25>(x)"


def load(body, opset=17, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3, "my": 1]>'
    text = f"{header} g (float[2, 4] x, bool c) => (y) {{ {body} }} {functions}"
    return upflow.InferenceSession(onnx.parser.parse_model(text), device="reference")


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        (STRAY, 17, 'LeakyRelu has no attribute "negative_slope" in opset 17; it has these: alpha'),
        ("y = Relu<alpha = 0.1>(x)", 17, '"alpha" in opset 17; it has none'),
        ("y = ReduceSum<axes = [1]>(x)", 13, '"axes" in opset 13'),
        ("y = ai.onnx.ml.Binarizer<limit = 1.0>(x)", 17, '"limit"'),
        ("y = LayerNormalization<eps = 1.0>(x, x)", 17, '"eps"'),
        ('y = SoftmaxCrossEntropyLoss<reduction = "avg">(x, x)', 17, 'reduction is "avg"'),
        ('v = Unsqueeze<axes = [0]>(x) y = Conv<auto_pad = "VALID", pads = [1, 1]>(v, v)', 11, "both pads"),
        ("y = HardSwish<alpha = 1.0>(x)", 17, '"alpha"'),
        (f"y = If(c) <then_branch = t () => (y) {{ {STRAY} }}, else_branch = e () => (x) {{}}>", 17, "negative_slope"),
    ],
)
def test_it_is_refused_by_name(body, opset, message):
    with pytest.raises(upflow.InvalidModelError, match=message):
        load(body, opset)


def test_it_is_refused_in_a_function():
    with pytest.raises(upflow.InvalidModelError, match="negative_slope"):
        load("y = my.F(x)", functions=f'<domain: "my", opset_import: ["": 17]> F (x) => (y) {{ {STRAY} }}')


def test_it_is_refused_on_a_lone_operator():
    with pytest.raises(upflow.InvalidArgumentError, match="negative_slope"):
        upflow.Op("LeakyRelu", device="reference", negative_slope=0.25)


@pytest.mark.parametrize(("body", "opset"), [("y = ReduceSum<axes = [1]>(x)", 11), ("y = Relu<__note = 1>(x)", 17)])
def test_those_of_the_models_opset_and_of_tools_are_accepted(body, opset):
    assert [port.name for port in load(body, opset).get_outputs()] == ["y"]
