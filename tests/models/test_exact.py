"""The judge of models that amplify rounding still notices a fault."""

import catalog
import exact
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import upflow


def run_with_changed_weights(name, op, which, change):
    """`which` is a slice of the model's nodes of that operator."""
    folder = catalog.case(name)
    model = onnx.load(folder / "model.onnx")
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    options = upflow.SessionOptions()
    for node in [node for node in model.graph.node if node.op_type == op][which]:
        options.add_initializer(node.input[1], change(numpy_helper.to_array(weights[node.input[1]])))
    session = upflow.InferenceSession(folder / "model.onnx", options, device="cpu")
    return [session.run(None, catalog.read_feeds(data, session)) for data in sorted(folder.glob("test_data_set_*"))]


def test_one_layer_of_piper_in_half_precision_is_caught():
    results = run_with_changed_weights("piper", "ConvTranspose", np.s_[1:2], lambda w: w.astype("f2").astype("f4"))
    with pytest.raises(AssertionError, match="distance"):
        exact.judge("piper", results)


def test_one_click_in_pipers_speech_is_caught():
    results = [[speech.copy()] for [speech] in exact.stored("piper")]
    exact.judge("piper", results)
    results[1][0].flat[1000] += 0.01
    with pytest.raises(AssertionError, match="peak_error"):
        exact.judge("piper", results)


def test_integer_products_that_lose_two_bits_are_caught():
    """Quantisation's own noise hides smaller faults from this judge. test_quantized_layers.py is there for those."""
    results = run_with_changed_weights("minilm_int8", "MatMulInteger", np.s_[:], lambda w: w >> 2 << 2)
    with pytest.raises(AssertionError, match="distance"):
        exact.judge("minilm_int8", results)
