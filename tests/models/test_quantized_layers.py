"""The int8 MiniLM, a layer at a time.

Run whole, it is chaotic: one byte that rounds the other way can move the output by 13%. Here each layer starts from
ONNX Runtime's bytes, so float32's tolerance applies.
"""

import catalog
import numpy as np
import onnx
from test_models import FLOAT32_TOLERANCE, published

import upflow


def with_bytes_as_outputs(model):
    names = [node.output[0] for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return names


def read_bytes_from_inputs(model, names):
    for node in model.graph.node:
        node.input[:] = [f"given/{name}" if name in names else name for name in node.input]
    for name in names:
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(f"given/{name}", onnx.TensorProto.UINT8, [None] * 3)
        )


def test_each_layer_matches_onnx_runtime(tmp_path):
    folder = published("minilm_int8")
    model = onnx.load(folder / "model.onnx")
    names = with_bytes_as_outputs(model)
    assert len(names) == 24
    onnx.save(model, tmp_path / "model.onnx")
    theirs = catalog.open_session(tmp_path / "model.onnx", optimize=False)
    read_bytes_from_inputs(model, names)
    ours = upflow.InferenceSession(model, device="cpu", fallback=False)

    for data in sorted(folder.glob("test_data_set_*")):
        feeds = catalog.read_feeds(data, theirs)
        expected, *their_bytes = theirs.run(None, feeds)
        actual, *our_bytes = ours.run(None, feeds | {f"given/{name}": each for name, each in zip(names, their_bytes)})
        np.testing.assert_allclose(actual, expected, rtol=0, atol=FLOAT32_TOLERANCE * np.abs(expected).max())
        for name, one, other in zip(names, our_bytes, their_bytes, strict=True):
            difference = np.abs(one.astype(int) - other)
            assert difference.max() <= 1 and difference.mean() < 1e-3, name
