#!/usr/bin/env python3
"""Check that a step of generation costs what its valid positions cost, whatever the size of the cache's buffer.

Usage: decode.py [MODEL.onnx]

The model is a decoder as ONNX Runtime GenAI's builder writes it; by default, a small one with seeded weights. It fails
if a step after about 64 tokens takes over 10% longer in a buffer of 8,192 than in one of 128, if a growing cache gives
other tokens, or if anything falls back. Needs `upflow` importable, as with PYTHONPATH=build/python.
"""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from numpy.typing import NDArray

import upflow

VALID, SMALL, LARGE, ROUNDS, MOST = 64, 128, 8192, 200, 1.1
SPREAD = 32  # The length grows through this many around VALID: more than the runtime keeps records of.
LAYER = """
    a{n}, "", "", r{n} = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-5>(x{n}, s{n}, gain)
    qkv{n} = MatMul(a{n}, w_qkv)
    h{n}, "present.{n}.key", "present.{n}.value" = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
        (qkv{n}, "", "", "past_key_values.{n}.key", "past_key_values.{n}.value", last, total, cos, sin)
    o{n} = MatMul(h{n}, w_out)
    b{n}, "", "", s{m} = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-5>(o{n}, r{n}, gain)
    g{n} = MatMul(b{n}, w_gate)  u{n} = MatMul(b{n}, w_up)
    t{n} = Sigmoid(g{n})  e{n} = Mul(g{n}, t{n})  f{n} = Mul(e{n}, u{n})
    x{m} = MatMul(f{n}, w_down)"""


def small_decoder(layers: int, head: int) -> onnx.ModelProto:
    """Its four heads share two heads of keys, and its layers one set of weights."""
    width, words, random = 4 * head, 256, np.random.default_rng(0)
    caches = [f"{n}.{kind}" for n in range(layers) for kind in ("key", "value")]
    pasts = ", ".join(f'float[B, 2, P, {head}] "past_key_values.{cache}"' for cache in caches)
    presents = ", ".join(f'"present.{cache}"' for cache in caches)
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (int64[B, S] input_ids, int64[B, T] attention_mask, {pasts}) => (logits, {presents})
        <int64[1] axis = {{1}}, int64 one = {{1}}> {{
            count = ReduceSum(attention_mask, axis)  before = Sub(count, one)  last = Cast<to = 6>(before)
            shape = Shape(attention_mask)  length = Gather(shape, one)  total = Cast<to = 6>(length)
            x0 = Gather(words, input_ids)  s0 = Abs(x0)
            {"".join(LAYER.format(n=n, m=n + 1) for n in range(layers))}
            logits = MatMul(x{layers}, w_words) }}""")
    columns = {"w_qkv": 8 * head, "w_out": width, "w_gate": width, "w_up": width, "w_down": width, "w_words": words}
    angles = np.outer(np.arange(LARGE), 1e4 ** -np.linspace(0, 1, head // 2))
    weights = {name: random.standard_normal((width, count)) / width**0.5 for name, count in columns.items()}
    weights |= {"words": random.standard_normal((words, width)), "gain": np.ones(width)}
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value.astype(np.float32), name))
    return model


class Decoder:
    """With a capacity, each cache is one buffer that is both past and present. Without one, it grows."""

    def __init__(self, session: upflow.InferenceSession, head: int, capacity: int = 0, device: str = "cpu") -> None:
        self.session, self.binding, self.capacity = session, session.io_binding(), capacity
        self.binding.bind_output("logits")
        self.caches = {}
        for port in session.get_inputs():
            if port.name.startswith("past"):
                shape: list[Any] = [1, port.shape[1], capacity, head]
                cache = self.caches[port.name] = upflow.OrtValue.ortvalue_from_shape_and_type(shape, np.float32, device)
                self.binding.bind_ortvalue_input(port.name, cache)
                present = port.name.replace("past_key_values", "present")
                self.binding.bind_ortvalue_output(present, cache) if capacity else self.binding.bind_output(present)

    def step(self, tokens: list[int], seen: int) -> NDArray[Any]:
        """Gives the last token's logits."""
        self.binding.bind_cpu_input("input_ids", np.array([tokens]))
        self.binding.bind_cpu_input("attention_mask", np.ones((1, seen + len(tokens)), np.int64))
        self.session.run_with_iobinding(self.binding)
        logits, *presents = self.binding.get_outputs()
        for name, present in zip(() if self.capacity else self.caches, presents):
            self.binding.bind_ortvalue_input(name, present)
        return logits.numpy()[0, -1]

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        tokens, seen = prompt, 0
        for _ in range(count):
            tokens, seen = [int(self.step(tokens, seen).argmax())], seen + len(tokens)
            yield tokens[0]


def main() -> int:
    head = 64
    if sys.argv[1:]:
        config = json.loads(Path(sys.argv[1]).with_name("genai_config.json").read_text())
        head = config["model"]["decoder"]["head_size"]
    model = sys.argv[1] if sys.argv[1:] else small_decoder(8, head)
    session = upflow.InferenceSession(model, device="cpu", fallback=False)
    growing, small, large = (Decoder(session, head, capacity) for capacity in (0, SMALL, LARGE))
    tokens = [list(decoder.generate(list(range(100, 148)), VALID - 48)) for decoder in (growing, small, large)]
    kernels = sum(len(graph["kernels"]) for graph in session.describe()["kernel_graphs"])
    agree = tokens[0] == tokens[1] == tokens[2]
    print(f"{2 * kernels / len(small.caches):.1f} kernels a layer; {'the same' if agree else 'OTHER'} tokens in place")

    seconds: dict[Decoder, list[float]] = {small: [], large: []}
    for turn in range(ROUNDS):
        for decoder, samples in seconds.items():
            start = time.perf_counter()
            decoder.step([100], VALID - SPREAD // 2 + turn % SPREAD)
            samples.append(time.perf_counter() - start)
    short, long = map(statistics.median, seconds.values())
    print(f"a step takes {short * 1e3:.3f} ms in {SMALL}, and {long * 1e3:.3f} ms in {LARGE}: {long / short:.3f}")
    return 0 if agree and long <= MOST * short else 1


if __name__ == "__main__":
    sys.exit(main())
