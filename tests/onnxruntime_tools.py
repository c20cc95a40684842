"""ONNX Runtime's optimisers and quantisers, each as a function that rewrites a model file for the CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType, matmul_bnb4_quantizer
from onnxruntime.quantization import matmul_nbits_quantizer as n_bits
from onnxruntime.transformers import optimizer

Feeds = dict[str, Any]
Tool = Callable[[Path, Path, Feeds], None]
Level = onnxruntime.GraphOptimizationLevel


def open_session(model: Path, level: Any = Level.ORT_DISABLE_ALL, save_to: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = level
    if save_to:
        options.optimized_model_filepath = str(save_to)
    else:
        # Without this, its 8-bit products saturate on AVX2.
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


def optimize_graph(source: Path, target: Path, _: Feeds) -> None:
    # Else the result would refer to external data beside the source.
    onnx.save(onnx.load(source), target.with_name("inlined.onnx"))
    open_session(target.with_name("inlined.onnx"), Level.ORT_ENABLE_EXTENDED, target)


def optimize_transformer(source: Path, target: Path, _: Feeds, kind: str = "bert", float16: bool = False) -> None:
    model = optimizer.optimize_model(str(source), kind, opt_level=0)
    if float16:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(target))


def load_for_quantizer(source: Path) -> onnx.ModelProto:
    model = onnx.load(source)
    del model.graph.value_info[:]  # The quantiser transposes weights, and then trips over their recorded shapes.
    return model


def quantize_dynamically(source: Path, target: Path, _: Feeds, **options: Any) -> None:
    defaults = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # ONNX infers no types behind a fused operator.
    quantization.quantize_dynamic(load_for_quantizer(source), target, extra_options=defaults, **options)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self.batches = iter([feeds])

    def get_next(self) -> Feeds | None:
        return next(self.batches, None)


def quantize_statically(source: Path, target: Path, feeds: Feeds, **options: Any) -> None:
    quantization.quantize_static(load_for_quantizer(source), target, Calibration(feeds), **options)


def quantize_weights(source: Path, target: Path, _: Feeds, **options: Any) -> None:
    # The quantiser raises the opset to that of ONNX's 4-bit types, and leaves the nodes as they were.
    model = onnx.load(source)
    if model.opset_import[0].version < 21:
        model = onnx.version_converter.convert_version(model, 21)
        for index, node in enumerate(model.graph.node):
            node.name = node.name or f"converted_{index}"  # It tells nodes apart by their names.
    quantizer = n_bits.MatMulNBitsQuantizer(model, **({"block_size": 16} | options))
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def quantize_as_bitsandbytes(source: Path, target: Path, _: Feeds, code: int) -> None:
    quantizer = matmul_bnb4_quantizer.MatMulBnb4Quantizer(onnx.load(source), code, 16)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def static(form: QuantFormat, activations: QuantType, weights: QuantType, **options: Any) -> Tool:
    return partial(quantize_statically, quant_format=form, activation_type=activations, weight_type=weights, **options)


QDQ, OPERATORS = QuantFormat.QDQ, QuantFormat.QOperator
INT8, UINT8 = QuantType.QInt8, QuantType.QUInt8
WITH_TABLES = ("MatMul", "Gather")

# Signed weights have 7 bits where ONNX Runtime may multiply them by unsigned bytes, which saturates without VNNI.
TOOLS: dict[str, Tool] = {
    "extended": optimize_graph,
    "transformer": optimize_transformer,
    "transformer_gpt2": partial(optimize_transformer, kind="gpt2"),
    "transformer_t5": partial(optimize_transformer, kind="t5"),
    "transformer_vit": partial(optimize_transformer, kind="vit"),
    "transformer_float16": partial(optimize_transformer, float16=True),
    "dynamic": partial(quantize_dynamically, weight_type=UINT8),
    "dynamic_per_channel": partial(quantize_dynamically, weight_type=INT8, per_channel=True, reduce_range=True),
    "operators": static(OPERATORS, UINT8, UINT8),
    "operators_per_channel": static(OPERATORS, UINT8, INT8, per_channel=True, reduce_range=True),
    "qdq": static(QDQ, UINT8, UINT8),
    "qdq_per_channel": static(QDQ, INT8, INT8, per_channel=True, reduce_range=True),
    "qdq_symmetric": static(
        QDQ, INT8, INT8, reduce_range=True, extra_options={"ActivationSymmetric": True, "AddQDQPairToWeight": True}
    ),
    "qdq_16_bits": static(QDQ, QuantType.QUInt16, QuantType.QInt16, extra_options={"UseQDQContribOps": True}),
    "qdq_4_bit_weights": static(QDQ, UINT8, QuantType.QInt4, per_channel=True),
    "weights_4_bits": partial(quantize_weights, is_symmetric=True, accuracy_level=4, op_types_to_quantize=WITH_TABLES),
    "weights_4_bits_asymmetric": partial(quantize_weights, op_types_to_quantize=WITH_TABLES),
    "weights_4_bits_qdq": partial(quantize_weights, quant_format=QDQ),
    "weights_4_bits_rtn": partial(quantize_weights, algo_config=n_bits.RTNWeightOnlyQuantConfig()),
    "weights_2_bits": partial(quantize_weights, bits=2),
    "weights_8_bits": partial(quantize_weights, bits=8),
    "weights_fp4": partial(quantize_as_bitsandbytes, code=0),
    "weights_nf4": partial(quantize_as_bitsandbytes, code=1),
}


def rewrite(model: Path, tools: str, feeds: Feeds, folder: Path) -> Path:
    """Applies tools whose names are joined by "+", in order."""
    for name in tools.split("+"):
        target = folder / f"{name}.onnx"
        TOOLS[name](model, target, feeds)
        model = target
    return model


def distance(found: Sequence[Any], exact: Sequence[Any]) -> float:
    one, other = (np.concatenate([each.ravel() for each in arrays], dtype=np.float64) for arrays in (found, exact))
    return float(np.linalg.norm(one - other) / np.linalg.norm(other))


def assert_as_exact_as_onnx_runtime(
    ours: Sequence[Any], original: Path, rewritten: Path, feeds: Feeds, float32_error: float = 1e-5
) -> None:
    """Two engines can round one byte differently and drift apart from there, so both are held against the original."""
    exact, theirs = (open_session(model).run(None, feeds) for model in (original, rewritten))
    assert [(each.dtype, each.shape) for each in ours] == [(each.dtype, each.shape) for each in theirs]
    # On the CPU it runs a float16 model in float32 from node to node, and so never rounds what the model says to.
    is_narrow = any(each.data_type == onnx.TensorProto.FLOAT16 for each in onnx.load(rewritten).graph.initializer)
    assert distance(ours, exact) <= 1.3 * distance(theirs, exact) + (2**-9 if is_narrow else float32_error)
