import numpy as np
import onnx
import pytest
from python_models import CHAIN

import upflow.backend

X = np.array([0, 2], np.float32)


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}], ids=["alone", "list", "mapping"])
def test_a_model_runs_and_its_outputs_have_names(inputs):
    outputs = upflow.backend.run_model(onnx.load_from_string(CHAIN), inputs)
    assert outputs["negative"] is outputs[1]
    np.testing.assert_array_equal(outputs.negative, -X)


def test_a_node_runs_without_a_model():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    np.testing.assert_array_equal(upflow.backend.run_node(node, [X, np.float32(1)], opset_version=13), [[0, 1]])


def test_devices_go_by_onnxs_names_or_upflows():
    assert [upflow.backend.supports_device(name) for name in ("CPU", "ascend-emu", "CUDA")] == [True, True, False]


def test_a_node_runs_with_an_onnx_package_that_is_newer_than_ours(monkeypatch):
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 99)
    [y] = upflow.backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [np.array([-1, 2], np.float32)])
    assert y.tolist() == [0, 2]
