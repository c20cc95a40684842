"""The caller's floating-point mode changes no result, and is left as it was."""

import ctypes
import platform

import numpy as np
import pytest
from c_abi import Model, create, model_of, open_device, to_numpy
from numpy.testing import assert_array_equal
from processes import in_process

LIBM = ctypes.CDLL("libm.so.6")
# The word of fenv_t that holds the mode, its bits for flushing to zero, FE_UPWARD, and FE_INVALID with FE_DIVBYZERO.
WORD, FLUSH, UPWARD, TRAPS = {"x86_64": (7, 0x8040, 0x800, 5), "aarch64": (0, 1 << 24, 1 << 22, 3)}[platform.machine()]
FLAGS = 0x3F if platform.machine() == "x86_64" else 0
# `folded` is computed during the load.
TEXT = """(float[N, 4] x, float[4] d) => (y) <float[4] a = {1e-20, 1, 1, 0}, float[4] b = {1e20, 25, 0, 0}> {
    folded = Div(a, b)  computed = Div(x, d)  y = Add(folded, computed)
}"""
X, D = np.tile(np.float32([1e-20, 1, 1, 0]), (1 << 16, 1)), np.float32([1e20, 25, 0, 0])


def environment():
    words = (ctypes.c_uint32 * 16)()
    LIBM.fegetenv(words)
    return words


def flush_to_zero():
    words = environment()
    words[WORD] |= FLUSH
    LIBM.fesetenv(words)


MODES = {
    "flush to zero": flush_to_zero,
    "round upward": lambda: LIBM.fesetround(UPWARD),
    "trap": lambda: (LIBM.feclearexcept(TRAPS), LIBM.feenableexcept(TRAPS)),
}


def load_and_run_in_mode(device, mode, file):
    with np.errstate(all="ignore"):
        expected = X / D + X / D
    default = environment()
    MODES[mode]()
    chosen = environment()[WORD] & ~FLAGS
    model = Model(open_device(device, threads=2, cache_dir=b""), file)
    results = [model(X, D), model(X, D), to_numpy(create("uf_run_output", model.start(X, D), 0))]
    kept = environment()[WORD] & ~FLAGS
    LIBM.fesetenv(default)
    assert kept == chosen
    for result in results:
        assert_array_equal(result, expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_folded_and_computed_results_are_those_of_the_default_mode(device, mode, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model_of(TEXT).SerializeToString())
    in_process(load_and_run_in_mode, device, mode, tmp_path / "model.onnx")
