"""Recurrent layers, spectra, suppression and random numbers, with CANN's arguments against ONNX's evaluator."""

import numpy as np
import pytest
from cann_client import ND, fails
from operator_cases import assert_close, normal, reference

STEPS = normal(5, 2, 3)


def layer(op_type, order, **attributes):
    """CANN's parameters, whose gates are ONNX's in the given order, and the results."""
    gates = len(order)
    w, r, b = normal(1, gates, 4, 3), normal(1, gates, 4, 4), normal(2, gates, 4)
    operands = (w.reshape(1, -1, 3), r.reshape(1, -1, 4), b.reshape(1, -1))
    y, hidden = reference(op_type, STEPS, *operands, outputs=2, hidden_size=4, **attributes)
    parameters = [w[0, order].reshape(-1, 3), r[0, order].reshape(-1, 4), b[0, order].ravel(), b[1, order].ravel()]
    return parameters, y[:, 0], hidden


@pytest.mark.parametrize(
    ("name", "order", "attributes"), [("LSTM", [0, 2, 3, 1], {}), ("GRU", [1, 0, 2], {"linear_before_reset": 1})]
)
def test_recurrent_layers_have_pytorchs_gates(cann, name, order, attributes):
    parameters, y, hidden = layer(name, order, **attributes)
    outputs = [cann.output(like) for like in (y, hidden, hidden)[: len(order) - 1]]
    cann.launch(
        name, STEPS, parameters, None, None, True, 1, 0, False, False, False, *outputs, *[None] * (2 * len(order) - 1)
    )
    assert_close(cann.read(outputs[0]), y)
    assert_close(cann.read(outputs[1]), hidden)


def test_the_310p_has_an_older_lstm(cann310):
    parameters, y, hidden = layer("LSTM", [0, 2, 3, 1])
    x, zeros, *parameters = (array.astype("f2") for array in (STEPS, 0 * hidden, *parameters))
    outputs = [cann310.output(like.astype("f2")) for like in (y, hidden, hidden)]
    cann310.launch("BidirectionLSTM", x, zeros, zeros, *parameters, *[None] * 4, 1, True, False, False, *outputs)
    np.testing.assert_allclose(cann310.read(outputs[0]), y, atol=4e-3)


def test_a_spectrogram_has_bins_before_frames(cann):
    signal, window = normal(2, 20), normal(6)
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(signal, 6, 1)[:, ::4] * window).swapaxes(1, 2)
    expected = np.stack([spectra.real, spectra.imag], -1).astype("f4")
    out = cann.output(expected)
    cann.launch("Stft", signal, window, out, 6, 4, 6, False, True, False)
    assert_close(cann.read(out), expected)


def test_suppression_fills_unused_rows_and_keeps_at_most_700(cann310):
    boxes = np.float32([[[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]])
    operands = [cann310.tensor(array, format=ND) for array in (boxes, np.float32([[[0.5, 0.9, 0.3]]]))]
    out = cann310.output(np.empty((3, 3), "i4"))
    cann310.launch("NonMaxSuppression", *operands, [3], [0.5], [0.1], 0, out)
    assert cann310.read(out).tolist() == [[0, 0, 1], [0, 0, 2], [-1, -1, -1]]
    with fails("161002.*700"):
        cann310.plan("NonMaxSuppression", *operands, [701], [0.5], [0.1], 0, out)


@pytest.mark.parametrize(
    ("name", "arguments", "mean"),
    [("InplaceUniform", (1, 3), 2), ("InplaceNormal", (5, 0.5), 5), ("Multinomial", (), 0.75)],
)
def test_a_seed_and_an_offset_fix_the_numbers(cann, name, arguments, mean):
    def draw(seed, offset):
        out = cann.output(np.empty((1, 4000), "f4" if arguments else "i8"))
        operands = (
            (out, *arguments, seed, offset) if arguments else (np.float32([[1, 3]]), 4000, True, seed, offset, out)
        )
        cann.launch(name, *operands)
        return cann.read(out)

    assert (draw(1, 0) == draw(1, 0)).all() and (draw(1, 0) != draw(2, 0)).any() and (draw(1, 0) != draw(1, 4)).any()
    assert abs(draw(1, 0).mean() - mean) < 0.05
