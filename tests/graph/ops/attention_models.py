"""What the tests of attention share."""

from typing import Any

import numpy as np
import onnx
import onnx.parser
from one_node import Array
from onnx import helper, numpy_helper

import upflow

DEVICES = ["cpu", "reference", "ascend-emu"]


def model_of(
    body: str, feed: dict[str, Array], outputs: str = "y", opset: int = 24, **constants: Any
) -> onnx.ModelProto:
    """Nodes in ONNX's text syntax, whose inputs have the types and shapes of `feed`."""
    imports = f'"" : {opset}, "com.microsoft" : 1, "upflow" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g () => ({outputs}) {{ {body} }}")
    for name, value in feed.items():
        dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, dtype, value.shape))
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


def run(model: onnx.ModelProto, feed: dict[str, Array], device: str, **options: Any) -> list[Array]:
    options.setdefault("fallback", False)
    session = upflow.InferenceSession(model, device=device, **options)
    return session.run(None, {port.name: feed[port.name] for port in session.get_inputs()})


def kernels_of(session: upflow.InferenceSession) -> list[str]:
    return [kernel["ops"] for graph in session.describe()["kernel_graphs"] for kernel in graph["kernels"]]
