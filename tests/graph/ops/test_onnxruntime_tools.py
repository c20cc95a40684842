"""Small networks, as each of ONNX Runtime's optimisers and quantisers rewrites them."""

import onnx
import pytest
from one_node import run_upflow
from onnxruntime_tools import assert_as_exact_as_onnx_runtime, rewrite
from small_networks import NETWORKS

# Each with an operator that shows that the tools did their work, and the devices to try besides the reference.
REWRITES = [
    ("convolutional", "extended", "FusedConv", ["cpu", "ascend-emu"]),
    ("convolutional", "dynamic", "ConvInteger", ["cpu"]),
    ("convolutional", "dynamic_per_channel+extended", "DynamicQuantizeMatMul", []),
    ("convolutional", "operators", "QLinearConcat", ["cpu", "ascend-emu"]),
    ("convolutional", "operators_per_channel", "QGemm", []),
    ("convolutional", "qdq", "DequantizeLinear", ["cpu", "ascend-emu"]),
    ("convolutional", "qdq+extended", "QLinearAveragePool", []),
    ("convolutional", "qdq_per_channel", "DequantizeLinear", ["cpu"]),
    ("convolutional", "qdq_symmetric", "DequantizeLinear", []),
    ("convolutional", "qdq_16_bits", "DequantizeLinear", ["cpu"]),
    ("convolutional", "qdq_4_bit_weights", "DequantizeLinear", []),
    ("recurrent", "dynamic", "DynamicQuantizeLSTM", []),
    ("recurrent", "dynamic_per_channel", "DynamicQuantizeLSTM", ["cpu", "ascend-emu"]),
    ("encoder", "extended", "FusedMatMul", ["cpu"]),
    ("encoder", "transformer", "EmbedLayerNormalization", ["cpu", "ascend-emu"]),
    ("encoder", "transformer_float16", "Attention", ["cpu"]),
    ("encoder", "transformer+dynamic", "QEmbedLayerNormalization", []),
    ("encoder", "transformer+dynamic_per_channel", "QAttention", ["cpu", "ascend-emu"]),
    ("encoder", "dynamic", "MatMulInteger", ["cpu"]),
    ("encoder", "dynamic+extended", "MatMulIntegerToFloat", []),
    ("encoder", "operators", "QLinearSoftmax", []),
    ("encoder", "qdq_16_bits", "DequantizeLinear", []),
    ("encoder", "weights_4_bits", "GatherBlockQuantized", ["cpu", "ascend-emu"]),
    ("encoder", "weights_4_bits_asymmetric", "GatherBlockQuantized", []),
    ("encoder", "weights_4_bits_rtn", "MatMulNBits", []),
    ("encoder", "weights_4_bits_qdq", "DequantizeLinear", []),
    ("encoder", "weights_4_bits_qdq+extended", "MatMulNBits", []),
    ("encoder", "weights_2_bits", "MatMulNBits", []),
    ("encoder", "weights_8_bits", "MatMulNBits", []),
    ("encoder", "weights_fp4", "MatMulBnb4", []),
    ("encoder", "weights_nf4", "MatMulBnb4", ["cpu"]),
]


@pytest.mark.parametrize(("name", "tools", "witness", "devices"), REWRITES, ids=[" ".join(row[:2]) for row in REWRITES])
def test_what_the_tools_write_runs(upflow, tmp_path, name, tools, witness, devices):
    network, original = NETWORKS[name], tmp_path / "original.onnx"
    onnx.save(network.model(), original)
    rewritten = rewrite(original, tools, network.inputs, tmp_path)
    model = onnx.load(rewritten)
    assert witness in {node.op_type for node in model.graph.node}
    for device in ["reference", *devices]:
        ours = run_upflow(upflow, tmp_path, model, network.inputs, device)
        assert_as_exact_as_onnx_runtime(ours, original, rewritten, network.inputs)
