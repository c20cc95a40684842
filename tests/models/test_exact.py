"""The judge of models that amplify rounding still notices a fault."""

import catalog
import exact
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import upflow


def run_with_changed_weight(name, op, position, change):
    """`change` is applied to one weight of the model's middle node of that operator."""
    folder = catalog.case(name)
    model = onnx.load(folder / "model.onnx")
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = [node for node in model.graph.node if node.op_type == op and node.input[position] in weights]
    weight = weights[nodes[len(nodes) // 2].input[position]]
    options = upflow.SessionOptions()
    options.add_initializer(weight.name, change(numpy_helper.to_array(weight)))
    session = upflow.InferenceSession(folder / "model.onnx", options, device="cpu")
    return [session.run(None, catalog.read_feeds(data, session)) for data in sorted(folder.glob("test_data_set_*"))]


def test_one_layer_of_piper_in_half_precision_is_caught():
    results = run_with_changed_weight("piper", "ConvTranspose", 1, lambda w: w.astype(np.float16).astype(np.float32))
    with pytest.raises(AssertionError, match="distance"):
        exact.judge("piper", results)


def test_one_click_in_pipers_speech_is_caught():
    results = [[speech.copy()] for [speech] in exact.stored("piper")]
    exact.judge("piper", results)
    results[1][0].flat[1000] += 0.01
    with pytest.raises(AssertionError, match="peak_error"):
        exact.judge("piper", results)


def test_one_layer_of_int8_minilm_with_three_bits_lost_is_caught():
    results = run_with_changed_weight("minilm_int8", "MatMulInteger", 1, lambda w: w >> 3 << 3)
    with pytest.raises(AssertionError, match="distance"):
        exact.judge("minilm_int8", results)
