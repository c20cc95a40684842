"""Kernels that are built only when a run shows the rank of their input."""

import ctypes

import numpy as np
import onnx.numpy_helper
import onnx.parser
from command_line import BUILD

import upflow

BYTES_TO_DEVICE = 7  # Its place in upflow_emu_counters.


def with_weights(op, weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21]> g (float[] x) => (y) {{ y = {op}(x, w) }}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def test_weights_go_to_the_device_once():
    session = upflow.InferenceSession(with_weights("MatMul", np.ones((64, 64), np.float32)), device="ascend-emu:910B4")
    control = ctypes.CDLL(str(BUILD / "lib/upflow/ascend-emu/910B4/lib64/libupflow_emulator_control.so"))
    session.run(None, {"x": np.ones((1, 64), np.float32)})
    control.upflow_emu_reset()
    x = np.ones((2, 64), np.float32)
    assert (session.run(None, {"x": x})[0] == 64).all()
    control.upflow_emu_read_counters(counters := (ctypes.c_uint64 * 64)())
    assert counters[BYTES_TO_DEVICE] == x.nbytes


def test_a_convolution_takes_other_images_than_its_first_with_one_more_build():
    session = upflow.InferenceSession(with_weights("Conv", np.ones((2, 2, 3, 3), np.float32)), device="cpu")
    stats = []
    for size in (4, 5, 9, 4):
        y = session.run(None, {"x": np.ones((1, 2, size, size), np.float32)})[0]
        np.testing.assert_array_equal(y, np.full((1, 2, size - 2, size - 2), 18))
        stats.append(session.build_stats())
    assert stats[1] == stats[2] == stats[3]
