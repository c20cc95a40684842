"""The models that benchmarks run, each made on first use."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.compose
import onnx.parser
from onnx import helper, numpy_helper

HERE = Path(__file__).resolve().parent
WORKLOADS_DIR = Path(os.environ.get("UPFLOW_WORKLOADS_DIR") or HERE.parents[1] / ".cache/workloads")
# A set's script is make_SET.py, and its folder is WORKLOADS_DIR/SET. The first set lies in WORKLOADS_DIR itself.
SETS = {
    "workloads": "resnet50 mobilenet_v2 efficientnet_b0 vit_small minilm_16 minilm_128 bert_128 gpt2_decode",
    "families": "convnext swin regnet densenet inception mobilevit segformer deberta t5_encoder clip_text "
    "whisper_encoder wav2vec2",
    "quantized": "resnet50_qdq resnet50_qlinear mobilenet_v2_qdq vit_small_qdq minilm_128_dynamic bert_128_dynamic",
    "applications": "random_forest_1 random_forest_1000 gradient_boosting_1000 tfidf_logistic detector_postprocess "
    "flow_warp bilstm_tagger streaming_lstm",
    "decoders": "smollm2_135m llama_wide",
}
HEADER = '<ir_version: 10, opset_import: ["" : 20]>'
WIDTH = 64  # Of the input rows that microbench.cc feeds.


def workload(name: str) -> Path:
    [group] = (group for group, names in SETS.items() if name in names.split())
    parent = WORKLOADS_DIR if group == "workloads" else WORKLOADS_DIR / group
    if not (parent / name).exists():
        WORKLOADS_DIR.mkdir(parents=True, exist_ok=True)
        # An export that is cut short leaves nothing that passes for a workload.
        with tempfile.TemporaryDirectory(dir=WORKLOADS_DIR) as draft:
            subprocess.run([sys.executable, HERE / f"make_{group}.py", draft, name], check=True)
            parent.mkdir(exist_ok=True)
            shutil.move(Path(draft, name), parent)
    return parent / name


def of_set(group: str) -> list[Path]:
    return [workload(name) for name in SETS[group].split()]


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
