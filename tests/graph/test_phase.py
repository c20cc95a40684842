"""The phase of an STFT, as PyTorch exports it. Kokoro's vocoder has frames of 20."""

import numpy as np
import onnx
import onnxruntime
import pytest
from python_models import model

import upflow

PHASE = """(float[1, 200, 1] x) => (phase)
    <int64 step = {5}, int64 first = {0}, int64 second = {1}, float zero = {0}, float pi = {3.1415927}> {
    spectrum = STFT(x, step, window)  parts = Transpose<perm = [0, 2, 1, 3]>(spectrum)
    real = Gather<axis = 3>(parts, first)  imaginary = Gather<axis = 3>(parts, second)
    slope = Div(imaginary, real)  angle = Atan(slope)  up = Add(angle, pi)  down = Sub(angle, pi)
    is_above = Greater(imaginary, zero)  turned = Where(is_above, up, down)
    is_left = Less(real, zero)  phase = Where(is_left, turned, angle)
}"""


def windowed(text, length):
    proto = onnx.load_from_string(model(text))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.hanning(length + 1)[:-1].astype("f"), "window"))
    return proto.SerializeToString()


@pytest.mark.parametrize(("length", "first_bin"), [(20, np.pi), (16, -np.pi)])
def test_a_negative_mean_has_the_phase_that_it_has_in_onnx_runtime(length, first_bin):
    feed = {"x": np.random.default_rng(0).normal(-1, 0.1, (1, 200, 1)).astype(np.float32)}
    [ours], [theirs] = (e.InferenceSession(windowed(PHASE, length)).run(None, feed) for e in (upflow, onnxruntime))
    np.testing.assert_allclose([ours[0, 0], theirs[0, 0]], first_bin, atol=1e-5)
    np.testing.assert_allclose(ours[0, 1:-1], theirs[0, 1:-1], atol=1e-2)


def test_the_exact_zero_of_a_silent_frame_keeps_the_angle_that_the_model_spells():
    text = PHASE.replace("real = Gather<axis = 3>(parts, first)", "real = Neg(pi)")
    [phase] = upflow.InferenceSession(windowed(text, 20)).run(None, {"x": np.zeros((1, 200, 1), np.float32)})
    np.testing.assert_allclose(phase, -np.pi, atol=1e-5)
