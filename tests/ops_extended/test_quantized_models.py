"""A small network, in each of the formats that ONNX Runtime's quantiser writes."""

import numpy as np
import onnx
import pytest
from one_node import floats, run_onnxruntime, run_upflow
from onnxruntime import quantization

NETWORK = """
<ir_version: 9, opset_import: ["" : 17]>
network (float[N, 3, 8, 8] x) => (float[N, 5] y) {
  a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
  b = Relu(a)
  c = Conv <group = 2> (b, w2)
  d = Add(b, c)
  e = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
  f = GlobalAveragePool(e)
  g = Flatten(f)
  h = MatMul(g, w3)
  y = Gemm <transB = 1> (h, w4, b4)
}
"""
WEIGHTS = {"w1": (4, 3, 3, 3), "b1": (4,), "w2": (4, 2, 1, 1), "w3": (4, 6), "w4": (5, 6), "b4": (5,)}
INPUTS = {"x": floats(3, 3, 8, 8)}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([INPUTS])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_matches_onnx_runtime(upflow, tmp_path, form):
    original, quantized = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    model = onnx.parser.parse_model(NETWORK)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(floats(*shape), name) for name, shape in WEIGHTS.items()
    )
    onnx.save(model, original)
    # Signed weights would saturate ONNX Runtime's sums on processors without VNNI.
    unsigned = quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(original, quantized, weight_type=unsigned)
    else:
        quantization.quantize_static(
            original,
            quantized,
            Calibration(),
            quantization.QuantFormat[form],
            activation_type=unsigned,
            weight_type=unsigned,
        )
    model = onnx.load(quantized)
    [expected] = run_onnxruntime(model, INPUTS)
    for device in ("reference", "cpu"):
        [found] = run_upflow(upflow, tmp_path, model, INPUTS, device)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
