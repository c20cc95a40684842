"""Files that the ordinary build has written, each behind the byte that tells stored_fuzzer.cc what it is."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from command_line import ROOT, Upflow

ENTRY_HEADER_SIZE = 40
WIDTH = 600  # Enough weights for a file of their own.
PLANNED = """<ir_version: 10, opset_import: ["" : 20]>
g (float[N, 2, 300] x) => (y, n) <int64[1] k = {3}> {
    f = Flatten(x)  p = MatMul(f, w)  e = Elu<alpha = 0.5>(p)  t = Transpose<perm = [1, 0]>(e)
    y, i = TopK<axis = 0>(t, k)  c = Concat<axis = 0>(y, y)  n = NonZero(c)
}"""


def cache_entries(scratch: Path) -> Iterator[bytes]:
    model = onnx.parser.parse_model(PLANNED)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((WIDTH, WIDTH), np.float32), "w"))
    onnx.save(model, scratch / "model.onnx")
    Upflow()("inspect", scratch / "model.onnx", "--device", "cpu", "--cache-dir", scratch / "cache")
    return (path.read_bytes() for path in sorted(scratch.glob("cache/entries/*")))


def precompiled_models(scratch: Path) -> Iterator[bytes]:
    yield (ROOT / "tests/plugin/cli/format_1.upflow").read_bytes()
    for model in sorted(ROOT.glob("tests/cases/*/model.onnx")):
        Upflow()("compile", model, "--device", "reference", "--output", scratch / "model.upflow")
        yield (scratch / "model.upflow").read_bytes()


def parts_to_sign() -> Iterator[bytes]:
    for path in sorted(ROOT.glob("tests/cases/*/model.onnx")):
        model, data = onnx.load(path), b""
        for tensor in model.graph.initializer:
            if tensor.HasField("raw_data"):
                onnx.external_data_helper.set_external_data(tensor, "data", len(data), len(tensor.raw_data))
                data += tensor.raw_data
                tensor.ClearField("raw_data")
        yield b"model\n" + model.SerializeToString() + b"@@external/data\n" + data + b"@@target\nreference"


def seeds() -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from (b"P" + file for file in precompiled_models(Path(scratch)))
        yield from (b"S" + parts for parts in parts_to_sign())
        for entry in cache_entries(Path(scratch)):
            yield from (b"E" + entry, b"L" + entry[ENTRY_HEADER_SIZE:])
