"""The models that benchmarks run, each made on first use."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.compose
import onnx.parser
from onnx import helper, numpy_helper

HERE = Path(__file__).resolve().parent
WORKLOADS_DIR = Path(os.environ.get("UPFLOW_WORKLOADS_DIR") or HERE.parents[1] / ".cache/workloads")
STANDARD = (
    "resnet50",
    "mobilenet_v2",
    "efficientnet_b0",
    "vit_small",
    "minilm_16",
    "minilm_128",
    "bert_128",
    "gpt2_decode",
)
HEADER = '<ir_version: 10, opset_import: ["" : 20]>'
WIDTH = 64  # Of the input rows that microbench.cc feeds.


def workload(name: str) -> Path:
    folder = WORKLOADS_DIR / name
    if not (folder / "test_data_set_0/output_0.pb").exists():
        subprocess.run([sys.executable, HERE / "make_workloads.py", WORKLOADS_DIR, name], check=True)
    return folder


def with_weights(text: str, shapes: dict[str, tuple[int, ...]], path: Path) -> Path:
    model, random = onnx.parser.parse_model(f"{HEADER} {text}"), np.random.default_rng(0)
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.1, shape).astype(np.float32), name))
    onnx.save(model, path)
    return path


def three_ops(folder: Path) -> Path:
    text = f"tiny (float[1, {WIDTH}] x) => (float[1, 16] y) {{ p = MatMul(x, w) s = Add(p, b) y = Relu(s) }}"
    return with_weights(text, {"w": (WIDTH, 16), "b": (16,)}, folder / "three_ops.onnx")


def deep_and_narrow(folder: Path, blocks: int = 40) -> Path:
    """Many small kernels, so that inferring and resizing are a large part of a run with a new shape."""
    body = " ".join(
        f"p{i} = MatMul(x{i}, w{i}) s{i} = Softmax(p{i}) r{i} = Add(s{i}, x{i}) x{i + 1} = LayerNormalization(r{i}, g)"
        for i in range(blocks)
    )
    text = f"deep (float[N, {WIDTH}] x0) => (float[N, {WIDTH}] x{blocks}) {{ {body} }}"
    return with_weights(text, {"g": (WIDTH,), **{f"w{i}": (WIDTH, WIDTH) for i in range(blocks)}}, folder / "deep.onnx")


def two_towers(folder: Path) -> Path:
    """MobileNetV2 and MiniLM, whose node names start with image/ and text/, and the product of their embeddings."""
    towers = [
        onnx.compose.add_prefix(onnx.load(workload(name) / "model.onnx"), prefix)
        for name, prefix in (("mobilenet_v2", "image/"), ("minilm_16", "text/"))
    ]
    model = onnx.compose.merge_models(towers[0], towers[1], io_map=[])
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.full((1000, 384), 1e-3, np.float32), "projection"))
    graph.node.append(helper.make_node("MatMul", ["image/output_0", "projection"], ["projected"], "project"))
    graph.node.append(helper.make_node("Mul", ["text/output_0", "projected"], ["match"], "match"))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("match", onnx.TensorProto.FLOAT, [None, None, 384]))
    onnx.save(model, folder / "two_towers.onnx")
    return folder / "two_towers.onnx"
