#!/usr/bin/env python3
"""Quantise float workloads with ONNX Runtime's own tools, as users do.

Usage: make_quantized.py FOLDER [NAME ...]

Two engines can round one byte differently and drift apart from there, so neither is the other's reference: the expected
outputs stay the float model's, and `max_error` allows 1.3 times the distance of ONNX Runtime's result from them. Needs
numpy, onnx and onnxruntime.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from check_cases import read_tensors, relative_error
from onnxruntime import quantization as q
from workloads import workload

Feeds = dict[str, np.ndarray]
Quantiser = Callable[[onnx.ModelProto, Path, Feeds], None]


class Samples(q.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self.remaining = iter([feeds])

    def get_next(self) -> Feeds | None:
        return next(self.remaining, None)


def static(
    model: onnx.ModelProto,
    target: Path,
    feeds: Feeds,
    form: q.QuantFormat = q.QuantFormat.QDQ,
    activations: q.QuantType = q.QuantType.QUInt8,
    only: list[str] | None = None,
) -> None:
    q.quantize_static(
        model,
        target,
        Samples(feeds),
        quant_format=form,
        per_channel=True,
        activation_type=activations,
        weight_type=q.QuantType.QInt8,
        op_types_to_quantize=only,
    )


def dynamic(model: onnx.ModelProto, target: Path, feeds: Feeds) -> None:
    q.quantize_dynamic(model, target, per_channel=True, weight_type=q.QuantType.QInt8)


def write(source: Path, folder: Path, quantise: Quantiser) -> None:
    data = shutil.copytree(source / "test_data_set_0", folder / "test_data_set_0", dirs_exist_ok=True)
    feeds, expected = read_tensors(data, "input"), read_tensors(data, "output")
    model = onnx.load(source / "model.onnx")
    del model.graph.value_info[:]  # The quantiser transposes weights, and then trips over their recorded shapes.
    quantise(model, folder / "model.onnx", feeds)
    # Unoptimised, since ONNX Runtime's fused byte products saturate on processors without VNNI.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = onnxruntime.InferenceSession(folder / "model.onnx", options).run(list(expected), feeds)
    (folder / "max_error").write_text(f"{1.3 * max(map(relative_error, results, expected.values())):.4g}\n")


WORKLOADS: dict[str, tuple[str, Quantiser]] = {
    "resnet50_qdq": ("resnet50", static),
    "resnet50_qlinear": ("resnet50", partial(static, form=q.QuantFormat.QOperator)),
    "mobilenet_v2_qdq": ("mobilenet_v2", static),
    "vit_small_qdq": ("vit_small", partial(static, activations=q.QuantType.QInt8, only=["MatMul", "Gemm", "Conv"])),
    "minilm_128_dynamic": ("minilm_128", dynamic),
    "bert_128_dynamic": ("bert_128", dynamic),
}


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for name in sys.argv[2:] or WORKLOADS:
        source, quantise = WORKLOADS[name]
        write(workload(source), Path(sys.argv[1]) / name, quantise)
        print(name, flush=True)
