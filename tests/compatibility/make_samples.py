"""Has a released `upflow` write precompiled models and their answers into a folder, which then never changes.

Usage: make_samples.py UPFLOW FOLDER. The folder's sources.tar.gz is `git archive` of that release's public headers and
examples.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

DEVICES = {"cpu": ["--device", "cpu", "--option", "target=baseline"], "ascend-emu": ["--device", "ascend-emu"]}
RANDOM = np.random.default_rng(0)

Arrays = dict[str, NDArray[Any]]


def floats(*shape: int) -> NDArray[Any]:
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def integers(dtype: type, low: int, high: int, *shape: int) -> NDArray[Any]:
    return RANDOM.integers(low, high, shape).astype(dtype)


# For each: its opset, its graph, its weights and its inputs.
SAMPLES: dict[str, tuple[int, str, Arrays, Arrays]] = {
    "attention": (
        23,
        """(float[1, S, 32] x, float[1, 1, P, 16] past_key, float[1, 1, P, 16] past_value, int32[1] last, int32 total)
            => (grouped, key, value, heads, standard) {
            n = com.microsoft.SkipLayerNormalization(x, x, gain)
            k = MatMul(n, wk)
            grouped, key, value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
                n, k, k, past_key, past_value, last, total)
            heads = com.microsoft.MultiHeadAttention<num_heads = 2>(n, x, x)
            r = RotaryEmbedding<num_heads = 2>(x, cos, sin)
            standard = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1>(r, k, k)
        }""",
        {"gain": floats(32), "wk": floats(32, 16), "cos": floats(1, 3, 8), "sin": floats(1, 3, 8)},
        {
            "x": floats(1, 3, 32),
            "past_key": floats(1, 1, 2, 16),
            "past_value": floats(1, 1, 2, 16),
            "last": np.array([4], np.int32),
            "total": np.array(5, np.int32),
        },
    ),
    # Scales are powers of two, so no result lies within a rounding error of a step.
    "quantized": (
        21,
        """(uint8[1, 2, 4, 4] image, uint8[N, 32] a) => (convolved, product, sums, blocked)
            <float step = {0.0625}, float wide = {8}, uint8 zero = {8}, uint8 middle = {128}> {
            x = DequantizeLinear(image, step, zero)  w = DequantizeLinear(filters, step)  c = Conv(x, w)
            convolved = QuantizeLinear(c, step, middle)
            product = QLinearMatMul(a, step, zero, b, wide, zero, wide, middle)
            sums = MatMulInteger(a, b, zero, zero)
            f = DequantizeLinear(a, step, zero)
            blocked = com.microsoft.MatMulNBits<K = 32, N = 4, bits = 4, block_size = 16>(f, nibbles, scales)
        }""",
        {
            "filters": integers(np.int8, -8, 8, 3, 2, 3, 3),
            "b": integers(np.uint8, 0, 16, 32, 4),
            "nibbles": integers(np.uint8, 0, 256, 4, 2, 8),
            "scales": floats(8),
        },
        {"image": integers(np.uint8, 0, 16, 1, 2, 4, 4), "a": integers(np.uint8, 0, 16, 2, 32)},
    ),
    "control_flow": (
        21,
        """(float[N, 4] x, int64 turns, bool flag) => (carried, stacked, chosen, total, running) {
            carried, stacked = Loop(turns, "", x) <body = turn (i, go, v) => (go, next, next) { next = MatMul(v, w) }>
            chosen = If(flag) <then_branch = yes () => (a) { a = Relu(x) }, else_branch = no () => (b) { b = Neg(x) }>
            total, running = Scan(start, x) <num_scan_inputs = 1, body = row (s, r) => (t, t) { t = Add(s, r) }>
        }""",
        {"w": floats(4, 4), "start": floats(4)},
        {"x": floats(3, 4), "turns": np.array(3), "flag": np.array(True)},
    ),
    "old_opset": (
        9,
        """(float[T, 1, 4] x) => (y) {
            h = LSTM<hidden_size = 2>(x, w, r)  s = Squeeze<axes = [1]>(h)  c = Clip<min = -0.1, max = 0.1>(s)
            p = Pad<pads = [0, 0, 1, 0, 0, 0]>(c)  t = Slice<starts = [1], ends = [3], axes = [0]>(p)  y = Softmax(t)
        }""",
        {"w": floats(1, 8, 4), "r": floats(1, 8, 2)},
        {"x": floats(3, 1, 4)},
    ),
}


def run(upflow: str, model: Path, inputs: Path, outputs: list[str], options: list[str]) -> Arrays:
    with tempfile.TemporaryDirectory() as scratch:
        wanted = [f"--output={name}={scratch}/{name}.npy" for name in outputs]
        subprocess.run([upflow, "run", model, "--inputs", inputs, *wanted, *options], check=True)
        return {name: np.load(f"{scratch}/{name}.npy") for name in outputs}


def write_sample(upflow: str, folder: Path, scratch: Path, name: str) -> None:
    opset, text, weights, inputs = SAMPLES[name]
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> g {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, key) for key, value in weights.items())
    onnx.save(model, scratch / "model.onnx", save_as_external_data=True, location="weights", size_threshold=256)
    np.savez(folder / f"{name}.inputs.npz", allow_pickle=False, **inputs)
    for device, options in DEVICES.items():
        stored = folder / f"{name}.{device}.upflow"
        subprocess.run([upflow, "compile", scratch / "model.onnx", "-o", stored, *options], check=True)
        outputs = [output.name for output in model.graph.output]
        answers = run(upflow, stored, folder / f"{name}.inputs.npz", outputs, options)
        np.savez(stored.with_suffix(".npz"), allow_pickle=False, **answers)


if __name__ == "__main__":
    for sample in SAMPLES:
        with tempfile.TemporaryDirectory() as temporary:
            write_sample(sys.argv[1], Path(sys.argv[2]), Path(temporary), sample)
